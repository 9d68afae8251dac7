"""All that the criterion needs of the rows, formed once.

With Z₁ = QR the nested part, block by block, and W = [Z₂ X y] the rest:
W'V₁⁻¹W = W'(I - QQ')W + B'NB, where B = Q'W and N = (I + RΓR')⁻¹. No two large terms cancel.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from estimable.core.arrays import Floats
from estimable.core.records import cached_property, record
from estimable.models.mixed.layout import Part, sparse_rows

_DENSE_WORK = 3e7
_MOST_PAIRS = 2e7
_NO_DIRECTION = 1e-13


@record
class Coupling:
    """B, whose crossed columns are a sparse matrix unless they are few."""

    crossed: Any
    """(blocks·size, m)."""
    dense: Floats
    """(blocks, size, columns): of X and y."""

    def times(self, right: Floats) -> Floats:
        """(blocks, size, k)."""
        m, (blocks, size, _) = self.crossed.shape[1], self.dense.shape
        product = self._flat @ right[m:] + self.crossed @ right[:m] if m else self._flat @ right
        return product.reshape(blocks, size, -1)

    def transposed_times(self, left: Floats) -> Floats:
        flat = left.reshape(len(self._flat), -1)
        return np.vstack([self._transposed @ flat, self._flat.T @ flat])

    def sandwich(self, blocks: Floats) -> Floats:
        """B'·diag(blocks)·B, for symmetric blocks."""
        m, border = self.crossed.shape[1], self.transposed_times(product(blocks, self.dense))
        if not m:
            return border
        if self._pairs is not None:
            entries = self._transposed
            weights = entries.data[:, None] * blocks.reshape(-1, blocks.shape[2])[entries.indices]
            result: Floats = (self._pairs @ weights.ravel()).reshape(len(border), -1)
        else:
            result = np.empty((len(border), len(border)))
            result[:m, :m] = self._crossed_sandwich(blocks)
        result[:, m:], result[m:, :m] = border, border[:m].T
        return result

    def _crossed_sandwich(self, blocks: Floats) -> Any:
        if sparse.issparse(self.crossed):
            return (self._transposed @ (block_diagonal(blocks) @ self.crossed)).toarray()
        scaled = product(blocks, self.crossed.reshape(*blocks.shape[:2], -1))
        return self._transposed @ scaled.reshape(self.crossed.shape)

    @cached_property
    def _pairs(self) -> Any:
        """What each entry of B' adds to a flat sandwich, through each row of its block.

        With these places known, the product is three times as fast. None if they are too many.
        """
        _, size, columns = self.dense.shape
        if not sparse.issparse(self.crossed) or _meetings(self.crossed, size) > _MOST_PAIRS:
            return None
        entries, width = self._transposed, self.crossed.shape[1] + columns
        met = self.crossed[(entries.indices[:, None] // size * size + np.arange(size)).ravel()]
        starts = np.arange(len(entries.indptr) - 1, dtype=np.int32) * width
        met.indices += starts.repeat(np.diff(met.indptr[entries.indptr * size]))
        return sparse.csc_array((met.data, met.indices, met.indptr), (width**2, met.shape[0]))

    @cached_property
    def _flat(self) -> Floats:
        return self.dense.reshape(-1, self.dense.shape[2])

    @cached_property
    def _transposed(self) -> Any:
        return self.crossed.T.tocsr() if sparse.issparse(self.crossed) else self.crossed.T


@record
class CrossProducts:
    nested: Part
    crossed: Part
    basis: sparse.csr_array
    """Q."""
    roots: Floats
    """R: (blocks, size, size)."""
    crossed_rows: sparse.csr_array
    """Z₂."""
    dense_rows: Floats
    """[X y], with X orthonormal."""
    coupling: Coupling
    within: Floats

    @classmethod
    def of(cls, nested: Part, crossed: Part, z1: Any, z2: Any, dense: Floats) -> "CrossProducts":
        entries, gram = (z1.T @ z1).tocoo(), np.zeros((nested.blocks, nested.size, nested.size))
        gram[entries.row // nested.size, entries.row % nested.size, entries.col % nested.size] = (
            entries.data
        )
        values, vectors = np.linalg.eigh(gram)
        lengths = np.sqrt(np.where(values > _NO_DIRECTION * values[:, -1:], values, 0))[:, None]
        basis = z1 @ block_diagonal(np.where(lengths > 0, vectors / lengths, 0))
        roots, m = (vectors * lengths).mT.copy(), crossed.size
        links: Any = (basis.T @ z2).tocsr() if m else np.empty((basis.shape[1], 0))
        if m and links.shape[0] * m**2 <= max(_DENSE_WORK, 100 * _meetings(links, nested.size)):
            links = links.toarray()
        empty, within = Coupling(links, np.empty(0)), np.zeros((m + dense.shape[1],) * 2)
        products = cls(nested, crossed, basis, roots, z2, dense, empty, within).with_dense(dense)
        if m:
            explained = products.coupling.sandwich(np.broadcast_to(np.eye(nested.size), gram.shape))
            products.within[:m, :m] = (z2.T @ z2).toarray() - explained[:m, :m]
        return products

    def with_dense(self, dense: Floats) -> "CrossProducts":
        """The same random effects with other columns X and y."""
        m, between = self.crossed.size, self.basis.T @ dense
        left, within = dense - self.basis @ between, self.within.copy()
        within[m:, m:] = left.T @ left
        if m:
            within[:m, m:] = self.crossed_rows.T @ left
            within[m:, :m] = within[:m, m:].T
        coupling = Coupling(self.coupling.crossed, between.reshape(*self.roots.shape[:2], -1))
        return replace(self, dense_rows=dense, coupling=coupling, within=within)


def _meetings(links: Any, size: int) -> float:
    """The pairs of entries that share a block."""
    return float((np.diff(links.indptr[::size]) ** 2.0).sum())


def product(left: Floats, right: Floats) -> Floats:
    """Of stacks of matrices. For 1×1 ones, `matmul` spends far longer in its loop than on them."""
    return left * right if left.shape[-1] == 1 else left @ right


def block_diagonal(blocks: Floats) -> sparse.csr_array:
    count, size, _ = blocks.shape
    columns = np.broadcast_to(np.arange(count * size).reshape(count, 1, size), blocks.shape)
    return sparse_rows(blocks, columns, count * size)
