"""Least squares on the 0/1 columns of some groupings, of which only the codes are held."""

from collections.abc import Callable, Sequence
from itertools import combinations, pairwise
from operator import iadd
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Floats, Ints
from estimable.core.factor import Cells
from estimable.core.records import cached_property, record
from estimable.numerics.blocks import reduce_blocks, row_blocks
from estimable.numerics.sums import Product, sum_by_group
from estimable.numerics.triangle import (
    TallMatrix,
    back_solve,
    reduce_rows,
    weighted,
    well_conditioned_root,
)

_NO_DIRECTION = 1e-11  # of the squared length of a unit column
_ROUGH_TOTALS = 100  # a long sum in one level rounds this much worse than a sum by BLAS
_NARROW = 32  # of more columns, the cross-product is too dear to form in vain


class Projection(NamedTuple):
    effects: Floats
    """(columns, levels): each column's coefficients on the indicators."""
    left: Floats
    """The triangle of what they leave of the columns."""


@record
class Indicators:
    """A column for each level of each grouping, side by side."""

    groupings: Sequence[Cells]
    weights: Floats | None

    @property
    def n_rows(self) -> int:
        return len(self.groupings[0].codes)

    def means(self, columns: TallMatrix, width: int) -> tuple[Floats, Projection]:
        """For one grouping, with its levels' weights."""
        weight = self._sizes(self.weights)
        return weight, self._fit(columns, width, weight, lambda own: np.nan_to_num(own / weight))

    def project(self, columns: TallMatrix, width: int) -> tuple[Floats, Projection] | None:
        """With a root, (rank, levels), of the indicators' cross-product.

        None if the groupings are so loosely linked that it loses digits.
        """
        counts = self._gram(None if self.weights is None else np.sign(self.weights))
        kept, spans = _independent(counts)
        gram = counts if self.weights is None else self._gram(self.weights)
        if not len(kept) or (root := well_conditioned_root(gram[kept][:, kept])) is None:
            return None

        def solve(totals: Floats) -> Floats:
            effects = np.zeros_like(totals)
            effects[:, kept] = back_solve(root, back_solve(root, totals.T[kept], True)).T
            return effects

        whole = np.empty((len(kept), len(gram)))
        whole[:, kept], whole[:, np.setdiff1d(np.arange(len(gram)), kept)] = root, root @ spans
        return whole, self._fit(columns, width, gram.diagonal(), solve)

    def _fit(
        self, columns: TallMatrix, width: int, weight: Floats, solve: Callable[[Floats], Floats]
    ) -> Projection:
        """On long data in one pass, unless the effects leave too little to tell by a difference."""
        is_tried = width <= _NARROW and len(row_blocks(self.n_rows, width)) > 1
        totals, gram = self._sums(columns, width, with_gram=is_tried)
        effects = solve(totals)
        if is_tried:
            squares = np.maximum(gram.diagonal(), effects**2 @ weight)  # crossed effects can cancel
            left = well_conditioned_root(gram - effects @ totals.T, _ROUGH_TOTALS * squares)
            if left is not None:
                return Projection(effects, left)
        # Without a second round, the totals' rounding could pass for variation within a level.
        effects += solve(self._sums(self._less(columns, effects), width)[0])
        deviations = weighted(self._less(columns, effects), self.weights)
        return Projection(effects, reduce_rows(deviations, self.n_rows, width))

    def _sums(
        self, columns: TallMatrix, width: int, with_gram: bool = False
    ) -> tuple[Floats, Floats]:
        """The columns' weighted totals in each level, and if asked their cross-product."""
        crossed = width * with_gram

        def of_block(rows: slice) -> Floats:
            plain = columns(rows)
            block = plain if self.weights is None else plain * self.weights[rows]
            sums = [[np.bincount(g.codes[rows], c, g.count) for c in block] for g in self.groupings]
            return np.hstack([*sums, np.dot(block, plain[:crossed].T)], dtype=np.float64)

        both = reduce_blocks(of_block, iadd, row_blocks(self.n_rows, width))
        levels = both.shape[1] - crossed
        return both[:, :levels], both[:, levels:]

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

    def _sizes(self, weights: Floats | None) -> Floats:
        def terms(rows: slice, _: object) -> list[Product]:
            return [() if weights is None else (weights[rows],)]

        return np.concatenate([sum_by_group(terms, g.codes, g.count)[0] for g in self.groupings])

    def _gram(self, weights: Floats | None) -> Floats:
        gram = np.diag(self._sizes(weights))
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
