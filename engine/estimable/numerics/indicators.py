"""Least squares on a column for each level of some groupings, of which only the codes are held."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations, pairwise
from math import prod
from operator import iadd, mul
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
_CLEAR_SLOPE = 1e-2  # likewise
_LOOSE_SHARE = 0.1  # of all levels; beyond it, spelling out the design is quicker
_ROUGH_TOTALS = 100  # a long sum in one level rounds this much worse than a sum by BLAS
_NARROW = 32  # of more columns, the cross-product is too dear to form in vain


class Projection(NamedTuple):
    effects: Floats
    """(columns, levels): each column's coefficients on the indicators."""
    left: Floats
    """The triangle of what they leave of the columns."""


@record
class Margin:
    """A column for each cell, which is 0 in all other cells."""

    cells: Cells
    values: Floats | None = None
    """Of a slope: what each row holds in the place of the 1."""

    @classmethod
    def centred(
        cls, cells: Cells, values: Floats, weights: Floats | None
    ) -> tuple["Margin", Floats]:
        """The slope about each cell's mean, and those means."""
        weight = _squares(cls(cells), weights)
        means, left = np.zeros(cells.count), values
        for _ in range(2):  # the second round leaves exact zeros where a cell is constant
            totals = np.bincount(cells.codes, _product(left, weights), cells.count)
            means += np.nan_to_num(totals / weight)
            left = values - means.take(cells.codes)
        return cls(cells, left), means

    def totals(self, block: Floats, rows: slice) -> Floats:
        codes, count = self.cells.codes[rows], self.cells.count
        return np.array([np.bincount(codes, own, count) for own in self._scaled(block, rows)])

    def times(self, effects: Floats, rows: slice) -> Floats:
        return self._scaled(effects.take(self.cells.codes[rows], axis=1), rows)

    def _scaled(self, block: Floats, rows: slice) -> Floats:
        return block if self.values is None else block * self.values[rows]


@record
class Indicators:
    """The columns of some margins, side by side."""

    margins: Sequence[Margin]
    """Slopes come last."""
    weights: Floats | None

    @property
    def n_rows(self) -> int:
        return len(self.margins[0].cells.codes)

    def means(self, columns: TallMatrix, width: int) -> tuple[Floats, Projection]:
        """For one margin, with its levels' weights."""
        weight = _squares(self.margins[0], self.weights)
        return weight, self._fit(columns, width, weight, lambda own: np.nan_to_num(own / weight))

    def root(self, columns: TallMatrix, width: int) -> Floats | None:
        """Of the cross-product of its own columns, and after them these.

        None if the margins are so loosely linked that it loses digits.
        """
        gram, plain = self._gram(), [own for own in self.margins if own.values is None]
        size = sum(own.cells.count for own in plain)
        counts = gram if self.weights is None else Indicators(plain, np.sign(self.weights))._gram()
        kept, spans = _independent(counts[:size, :size])
        spanned, slopes = np.setdiff1d(np.arange(size), kept), np.arange(size, len(gram))
        if not len(kept) or (root := well_conditioned_root(gram[kept][:, kept])) is None:
            return None
        # Only the rows can tell if a slope is aliased or merely near it, so it joins the columns.
        clear, loose = _clear_and_loose(gram, kept, root, slopes)
        if len(loose) > _LOOSE_SHARE * len(gram):
            return None
        if len(clear):
            kept = np.append(kept, clear)
            if (root := well_conditioned_root(gram[kept][:, kept])) is None:
                return None

        def solve(totals: Floats) -> Floats:
            effects = np.zeros_like(totals)
            effects[:, kept] = back_solve(root, back_solve(root, totals.T[kept], True)).T
            return effects

        others = np.append(loose, np.arange(width) + len(gram))
        effects, left = self._fit(self._with(loose, columns), len(others), gram.diagonal(), solve)
        whole = np.zeros((len(kept) + len(others), len(gram) + width))
        between, within = whole[: len(kept)], whole[len(kept) :]
        between[:, kept], between[:, spanned] = root, root[:, : len(spans)] @ spans
        between[:, others], within[:, others] = root @ effects.T[kept], left
        return whole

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
            sums = [margin.totals(block, rows) for margin in self.margins]
            return np.hstack([*sums, np.dot(block, plain[:crossed].T)], dtype=np.float64)

        both = reduce_blocks(of_block, iadd, row_blocks(self.n_rows, width))
        levels = both.shape[1] - crossed
        return both[:, :levels], both[:, levels:]

    def _less(self, columns: TallMatrix, effects: Floats) -> TallMatrix:
        """The columns without the effects of each row's levels."""

        def deviations(rows: slice) -> Floats:
            block = columns(rows)
            for margin, levels in zip(self.margins, self._places, strict=True):
                block -= margin.times(effects[:, levels], rows)
            return block

        return deviations

    def _with(self, levels: Ints, columns: TallMatrix) -> TallMatrix:
        """The own columns of these levels, and then the others."""
        if not len(levels):
            return columns
        chosen = np.equal.outer(levels, np.arange(self._places[-1].stop)).astype(np.float64)
        each = [(m, chosen[:, own]) for m, own in zip(self.margins, self._places, strict=True)]
        return lambda rows: np.vstack(
            [sum(margin.times(own, rows) for margin, own in each if own.any()), columns(rows)]
        )

    @cached_property
    def _places(self) -> list[slice]:
        ends = np.cumsum([0, *(margin.cells.count for margin in self.margins)]).tolist()
        return [slice(*own) for own in pairwise(ends)]

    def _gram(self) -> Floats:
        gram = np.diag(np.concatenate([_squares(own, self.weights) for own in self.margins]))
        for (a, rows), (b, columns) in combinations(
            zip(self.margins, self._places, strict=True), 2
        ):
            shape = a.cells.count, b.cells.count
            products = _product(a.values, b.values, self.weights)
            both = np.bincount(a.cells.codes * shape[1] + b.cells.codes, products, prod(shape))
            gram[rows, columns] = both.reshape(shape)
            gram[columns, rows] = gram[rows, columns].T
        return gram


def _product(*factors: Floats | None) -> Floats | None:
    """None stands for ones."""
    given = [factor for factor in factors if factor is not None]
    return reduce(mul, given) if given else None


def _squares(margin: Margin, weights: Floats | None) -> Floats:
    """Each column's weighted sum of them."""
    squares = _product(margin.values, margin.values, weights)

    def terms(rows: slice, _: object) -> list[Product]:
        return [() if squares is None else (squares[rows],)]

    return sum_by_group(terms, margin.cells.codes, margin.cells.count).ravel()


def _clear_and_loose(gram: Floats, kept: Ints, root: Floats, slopes: Ints) -> tuple[Ints, Ints]:
    """The slopes well apart from the kept levels and from each other; and the rest but zeros."""
    if not len(slopes := slopes[gram.diagonal()[slopes] != 0]):
        return slopes, slopes
    scale = np.sqrt(gram.diagonal()[slopes])
    explained = back_solve(root, gram[kept][:, slopes] / scale, True)
    left = gram[slopes][:, slopes] / scale / scale[:, None] - explained.T @ explained
    _, pivots, rank, _ = lapack.dpstrf(left.T, tol=_CLEAR_SLOPE, overwrite_a=True)
    return slopes[pivots[:rank] - 1], slopes[pivots[rank:] - 1]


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
