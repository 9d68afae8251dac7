"""All that the criterion needs of the rows, formed once.

With Z₁ = QR the nested part, block by block, and W = [Z₂ X y] the rest:
W'V₁⁻¹W = W'(I - QQ')W + B'NB, where B = Q'W and N = (I + RΓR')⁻¹. No two large terms cancel.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from estimable.core.arrays import Floats
from estimable.models.mixed.layout import Part

_DENSE_WORK = 3e7
_NO_DIRECTION = 1e-13


@dataclass(frozen=True, eq=False)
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
        """B'·diag(blocks)·B."""
        m, border = self.crossed.shape[1], self.transposed_times(product(blocks, self.dense))
        if not m:
            return border
        result = np.empty((len(border), len(border)))
        result[:, m:], result[m:, :m] = border, border[:m].T
        if isinstance(self.crossed, np.ndarray):
            scaled = product(blocks, self.crossed.reshape(*blocks.shape[:2], m))
            result[:m, :m] = self._transposed @ scaled.reshape(-1, m)
        else:
            result[:m, :m] = (self._transposed @ (block_diagonal(blocks) @ self.crossed)).toarray()
        return result

    @cached_property
    def _flat(self) -> Floats:
        return self.dense.reshape(-1, self.dense.shape[2])

    @cached_property
    def _transposed(self) -> Any:
        return self.crossed.T.tocsr() if sparse.issparse(self.crossed) else self.crossed.T


@dataclass(frozen=True, eq=False)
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
        entries, gram = (z1.T @ z1).tocoo(), np.zeros((nested.blocks * nested.size, nested.size))
        gram[entries.row, entries.col % nested.size] = entries.data
        values, vectors = np.linalg.eigh(gram.reshape(-1, nested.size, nested.size))
        lengths = np.sqrt(np.where(values > _NO_DIRECTION * values[:, -1:], values, 0))[:, None]
        basis = z1 @ block_diagonal(np.where(lengths > 0, vectors / lengths, 0))
        links, m = (basis.T @ z2).tocsr(), crossed.size
        within = np.zeros((m + dense.shape[1],) * 2)
        if m:
            within[:m, :m] = (z2.T @ z2 - links.T @ links).toarray()
        if links.shape[0] * m**2 <= max(
            _DENSE_WORK, 100 * float((np.diff(links.indptr) ** 2.0).sum())
        ):
            links = links.toarray()
        roots, empty = (vectors * lengths).transpose(0, 2, 1), Coupling(links, np.empty(0))
        return cls(nested, crossed, basis, roots, z2, dense, empty, within).with_dense(dense)

    def with_dense(self, dense: Floats) -> "CrossProducts":
        """The same random effects with other columns X and y."""
        m, between = self.crossed.size, self.basis.T @ dense
        left, within = dense - self.basis @ between, self.within.copy()
        within[m:, m:] = left.T @ left
        within[:m, m:] = self.crossed_rows.T @ left
        within[m:, :m] = within[:m, m:].T
        coupling = Coupling(self.coupling.crossed, between.reshape(*self.roots.shape[:2], -1))
        return replace(self, dense_rows=dense, coupling=coupling, within=within)


def product(left: Floats, right: Floats) -> Floats:
    """Of stacks of matrices. For 1×1 ones, `matmul` spends far longer in its loop than on them."""
    return left * right if left.shape[-1] == 1 else left @ right


def block_diagonal(blocks: Floats) -> sparse.csr_array:
    count, size, _ = blocks.shape
    columns = np.broadcast_to(np.arange(count * size).reshape(count, 1, size), blocks.shape)
    starts = np.arange(0, blocks.size + 1, size)
    return sparse.csr_array((blocks.ravel(), columns.ravel(), starts), shape=(count * size,) * 2)
