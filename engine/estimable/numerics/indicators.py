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
from estimable.numerics.triangle import (
    TallMatrix,
    back_solve,
    reduce_rows,
    weighted,
    well_conditioned_root,
)

_NO_DIRECTION = 1e-11  # of the squared length of a unit column
_ROUGH_TOTALS = 100  # a long sum in one level rounds this much worse than a sum by BLAS


class Projection(NamedTuple):
    effects: Floats
    """(columns, levels): each column's coefficients on the indicators."""
    left: Floats
    """The triangle of what they leave of the columns."""


class _Sums(NamedTuple):
    totals: Floats
    """(columns, levels): each column's weighted sum in each level."""
    gram: Floats


@record
class Indicators:
    """A column for each level of each grouping, side by side."""

    groupings: Sequence[Cells]
    weights: Floats | None

    @property
    def n_rows(self) -> int:
        return len(self.groupings[0].codes)

    def means(self, columns: TallMatrix, width: int) -> tuple[Floats, Projection]:
        """For one grouping, with its levels' weights. The first column is the constant."""
        totals, gram = self._sums(columns, width)
        sums, means = _Sums(totals[1:], gram[1:, 1:]), np.nan_to_num(totals[1:] / totals[0])
        if (left := self._by_difference(sums, means)) is None:
            left = self._by_rows(lambda rows: columns(rows)[1:], means)
        return totals[0], Projection(means, left)

    def project(self, columns: TallMatrix, width: int) -> tuple[Floats, Projection] | None:
        """With a root, (rank, levels), of the indicators' cross-product.

        None if the groupings are so loosely linked that it loses digits.
        """
        counts = self._gram(None if self.weights is None else np.sign(self.weights))
        kept, spans = _independent(counts)
        gram = counts if self.weights is None else self._gram(self.weights)
        if not len(kept) or (root := well_conditioned_root(gram[kept][:, kept])) is None:
            return None

        def solved(sums: _Sums) -> Floats:
            effects = np.zeros((width, len(gram)))
            effects[:, kept] = back_solve(root, back_solve(root, sums.totals.T[kept], True)).T
            return effects

        effects = solved(sums := self._sums(columns, width))
        if (left := self._by_difference(sums, effects)) is None:
            effects += solved(self._sums(self._less(columns, effects), width))  # their rounding
            left = self._by_rows(columns, effects)
        whole = np.empty((len(kept), len(gram)))
        whole[:, kept], whole[:, np.setdiff1d(np.arange(len(gram)), kept)] = root, root @ spans
        return whole, Projection(effects, left)

    def _sums(self, columns: TallMatrix, width: int) -> _Sums:
        def of_block(rows: slice) -> Floats:
            plain = columns(rows)
            block = plain if self.weights is None else plain * self.weights[rows]
            sums = [[np.bincount(g.codes[rows], c, g.count) for c in block] for g in self.groupings]
            return np.hstack([*sums, np.dot(block, plain.T)], dtype=np.float64)

        both = reduce_blocks(of_block, iadd, row_blocks(self.n_rows, width))
        return _Sums(both[:, :-width], both[:, -width:])

    def _by_difference(self, sums: _Sums, effects: Floats) -> Floats | None:
        """It spares a long pass over the rows, unless the effects leave too little to tell."""
        if len(row_blocks(self.n_rows, len(effects))) == 1:
            return None
        left = sums.gram - effects @ sums.totals.T
        return well_conditioned_root(left, _ROUGH_TOTALS * sums.gram.diagonal())

    def _by_rows(self, columns: TallMatrix, effects: Floats) -> Floats:
        deviations = weighted(self._less(columns, effects), self.weights)
        return reduce_rows(deviations, self.n_rows, len(effects))

    def _less(self, columns: TallMatrix, effects: Floats) -> TallMatrix:
        """The columns without the effects of each row's levels."""

        def deviations(rows: slice) -> Floats:
            block = columns(rows)
            for grouping, levels in zip(self.groupings, self._places, strict=True):
                block -= effects[:, levels].take(grouping.codes[rows], axis=1)
            return block

        return deviations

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
