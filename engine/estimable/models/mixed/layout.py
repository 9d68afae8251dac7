"""The order of the random effects: one hierarchy in independent blocks, and the rest together.

Terms that are nested in one factor never join two of its levels, so they form small blocks that
are eliminated in a batch. Only terms that cross them need a dense matrix.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from estimable.core import limits
from estimable.core.arrays import Floats, Ints
from estimable.core.errors import Refusal, quote
from estimable.core.factor import Cells, parent_of
from estimable.core.records import cached_property, record
from estimable.design.design import RandomTerm
from estimable.models.model import Model
from estimable.numerics.triangle import invert, row_norms, triangle_of

_BATCH_OVERHEAD = 30  # how much slower a product in a small block is than in a large matrix


@record
class Placed:
    """A random term in a part. Its effects are made orthonormal, so Γ starts well scaled."""

    term: RandomTerm
    whitening: Floats
    """The effects as written are `whitening` times ours."""
    block: Ints
    slot: Ints
    """For each level: its block, and its place among the term's levels there."""
    start: int
    slots: int

    @property
    def width(self) -> int:
        return len(self.whitening)

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.slots * self.width)

    @cached_property
    def index(self) -> Ints:
        """(slots, width): its columns."""
        return self.start + np.arange(self.slots * self.width).reshape(self.slots, self.width)

    def places(self, size: int) -> Ints:
        """(levels, width): where its effects stand in a part with blocks of this size."""
        first: Ints = self.block * size + self.start + self.slot * self.width
        return first[:, None] + np.arange(self.width)

    def repeat(self, matrix: Floats, values: Floats) -> Floats:
        """`matrix` times each level's rows of (..., columns, k) values; 0 on other terms' rows."""
        own, result = values[..., self.columns, :], np.zeros_like(values)
        if self.width == 1:
            result[..., self.columns, :] = matrix[0, 0] * own
        else:
            levels = own.reshape(*own.shape[:-2], self.slots, self.width, -1)
            result[..., self.columns, :] = (matrix @ levels).reshape(own.shape)
        return result

    def diagonal_blocks(self, matrix: Floats) -> Floats:
        """(..., slots, width, width) of (..., columns, columns)."""
        return matrix[..., self.index[:, :, None], self.index[:, None, :]]


@record
class Part:
    terms: Sequence[Placed]
    blocks: int

    @cached_property
    def size(self) -> int:
        """Of one block."""
        return self.terms[-1].columns.stop if self.terms else 0

    def matrix(self, model: Model) -> sparse.csr_array:
        """Z, times the root of the weights."""
        if not self.terms:
            return sparse.csr_array((model.n, 0))
        values = np.hstack([_effects(t.term, model) @ t.whitening for t in self.terms])
        columns = np.hstack([t.places(self.size)[t.term.cells.codes] for t in self.terms])
        return sparse_rows(values, columns, self.blocks * self.size)


def sparse_rows(values: Floats, columns: Ints, width: int) -> sparse.csr_array:
    """From the same number of entries in every row. The limits keep them within 32 bits."""
    starts = np.arange(0, values.size + 1, values.shape[-1], dtype=np.int32)
    entries = (values.ravel(), columns.astype(np.int32).ravel(), starts)
    return sparse.csr_array(entries, shape=(len(starts) - 1, width))


def lay_out(model: Model) -> tuple[Part, Part]:
    """The nested part and the crossed one, for the hierarchy that leaves the least work."""
    whitenings = {term: _whitening(term, model) for term in model.random}

    def parts(top: Cells) -> tuple[Part, Part]:
        nested: list[Placed] = []
        crossed: list[Placed] = []
        for term, whitening in whitenings.items():
            block = parent_of(term.cells, top)
            own = crossed if block is None else nested
            block = np.zeros(term.cells.count, dtype=np.intp) if block is None else block
            order, slot = np.argsort(block, kind="stable"), np.empty_like(block)
            slot[order] = np.arange(len(block)) - np.searchsorted(block[order], block[order])
            start = own[-1].columns.stop if own else 0
            own.append(Placed(term, whitening, block, slot, start, int(slot.max()) + 1))
        return Part(nested, top.count), Part(crossed, 1)

    def work(layout: tuple[Part, Part]) -> int:
        return _BATCH_OVERHEAD * layout[0].blocks * layout[0].size ** 3 + layout[1].size ** 3

    nested, crossed = min(map(parts, dict.fromkeys(t.cells for t in model.random)), key=work)
    limits.CROSSED_EFFECTS.check(crossed.size, "The model")
    limits.MIXED_VALUES.check(10 * nested.blocks * nested.size**2, "The model")
    return nested, crossed


def _effects(term: RandomTerm, model: Model) -> Floats:
    columns = term.effects.encode(model.frame)
    return (columns if model.weights is None else columns * np.sqrt(model.weights)).T


def _whitening(term: RandomTerm, model: Model) -> Floats:
    """Scaled so that a level's effects have a cross-product of about 1."""
    limits.VARIANCE_PARAMETERS.check(term.effects.width * (term.effects.width + 1) / 2, "The model")
    triangle = triangle_of(_effects(term, model))
    if not (np.abs(triangle.diagonal()) > 1e-12 * row_norms(triangle.T)).all():
        detail = f"The random effects of {quote(term.label)} are constant or dependent."
        raise Refusal("invalid_design", f"{detail} Remove the redundant slope.")
    return invert(triangle) * float(np.sqrt(term.cells.count))
