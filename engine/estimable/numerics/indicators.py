"""Least squares on the 0/1 columns of some groupings, of which only the codes are held."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from operator import iadd
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Floats, Ints
from estimable.core.factor import Cells
from estimable.core.records import cached_property, record
from estimable.numerics.blocks import reduce_blocks, row_blocks
from estimable.numerics.triangle import TallMatrix, back_solve, well_conditioned_root

_NO_DIRECTION = 1e-11  # of the squared length of a unit column


class Projection(NamedTuple):
    root: Floats
    """(rank, levels): root'root is the indicators' weighted cross-product."""
    effects: Floats
    """(columns, levels): each column's coefficients on the indicators."""


@record
class Indicators:
    """A column for each level of each grouping, side by side."""

    groupings: Sequence[Cells]
    weights: Floats | None

    @property
    def n_rows(self) -> int:
        return len(self.groupings[0].codes)

    def totals(self, columns: TallMatrix, width: int) -> Floats:
        """(width, levels): each column's weighted sum in each level."""

        def of_block(rows: slice) -> Floats:
            block = columns(rows) if self.weights is None else columns(rows) * self.weights[rows]
            sums = [[np.bincount(g.codes[rows], c, g.count) for c in block] for g in self.groupings]
            return np.hstack(sums, dtype=np.float64)

        total: Floats = reduce_blocks(of_block, iadd, row_blocks(self.n_rows, width))
        return total

    def less(self, columns: TallMatrix, effects: Floats) -> TallMatrix:
        """The columns without the effects of each row's levels."""

        def deviations(rows: slice) -> Floats:
            block = columns(rows)
            for grouping, levels in zip(self.groupings, self._places, strict=True):
                block -= effects[:, levels].take(grouping.codes[rows], axis=1)
            return block

        return deviations

    def project(self, columns: TallMatrix, width: int) -> Projection | None:
        """None if the groupings are so loosely linked that the cross-product loses digits."""
        counts = self._gram(None if self.weights is None else np.sign(self.weights))
        kept, spans = _independent(counts)
        gram = counts if self.weights is None else self._gram(self.weights)
        if not len(kept) or (root := well_conditioned_root(gram[np.ix_(kept, kept)])) is None:
            return None
        effects = np.zeros((width, len(gram)))
        for _ in range(2):  # the second round takes out the rounding of the first
            totals = self.totals(self.less(columns, effects) if effects.any() else columns, width)
            effects[:, kept] += back_solve(root, back_solve(root, totals.T[kept], True)).T
        whole = np.empty((len(kept), len(gram)))
        whole[:, kept], whole[:, np.setdiff1d(np.arange(len(gram)), kept)] = root, root @ spans
        return Projection(whole, effects)

    @cached_property
    def _places(self) -> list[slice]:
        ends = np.cumsum([0, *(grouping.count for grouping in self.groupings)]).tolist()
        return [slice(*own) for own in pairwise(ends)]

    def _gram(self, weights: Floats | None) -> Floats:
        sums = [np.bincount(g.codes, weights, g.count) for g in self.groupings]
        gram = np.diag(np.concatenate(sums, dtype=np.float64))
        for (a, rows), (b, columns) in combinations(
            zip(self.groupings, self._places, strict=True), 2
        ):
            both = np.bincount(a.codes * b.count + b.codes, weights, a.count * b.count)
            gram[rows, columns] = both.reshape(a.count, b.count)
            gram[columns, rows] = gram[rows, columns].T
        return gram


def _independent(counts: Floats) -> tuple[Ints, Floats]:
    """The levels that span all, and each other one in terms of those.

    Counts are exact, so no rounding of weights blurs a dependence. Pivoting leaves out the fullest
    levels, which keeps the rest well conditioned whatever the model's reference levels are.
    """
    scale = np.sqrt(np.maximum(counts.diagonal(), 1))
    unit = counts / scale / scale[:, None]
    factor, pivots, rank, _ = lapack.dpstrf(unit.T, tol=_NO_DIRECTION, overwrite_a=True)
    kept, others = pivots[:rank] - 1, pivots[rank:] - 1
    spans = back_solve(factor[:rank, :rank], factor[:rank, rank:]) * scale[others]
    return kept, (spans / scale[kept, None])[:, others.argsort()]
