"""Sequential sums of squares of a model in memory, with the traces that their expectations need.

Each step projects on X and the random terms so far. The term with the most levels is absorbed by
taking out its means, and those that it is nested in add nothing. Only the rest is held densely.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from estimable.core import limits
from estimable.core.arrays import Floats, Ints, stretches
from estimable.core.factor import Cells, parent_of
from estimable.models.components.mean_squares import MeanSquares
from estimable.models.components.weighted_columns import WeightedColumns
from estimable.models.linear import LinearFit
from estimable.models.model import Model
from estimable.numerics.triangle import back_solve

_NO_DIRECTION = 1e-10  # of the squared length of a unit column
_ARITHMETIC_NOISE = 1e-13
_BLOCK_VALUES = 2**21


def plan_steps(cells: Sequence[Cells], width: int) -> list[tuple[int, list[int]]]:
    """For each step, the term to absorb and those that cross it. Refuses what is too large."""
    steps, work = [], 0
    finest: list[int] = []
    for t, own in enumerate(cells):
        if all(parent_of(cells[s], own) is None for s in finest):
            finest = [*(s for s in finest if parent_of(own, cells[s]) is None), t]
        absorbed = max(finest, key=lambda s: cells[s].count)
        crossing = [s for s in finest if s != absorbed]
        size = width + sum(cells[s].count for s in crossing)
        limits.SWEPT_LEVELS.check(size, "The model")
        work += size**2 * (size + sum(later.count for later in cells[t + 1 :]))
        steps.append((absorbed, crossing))
    limits.SWEEP_WORK.check(work, "The model")
    return steps


def mean_squares(
    model: Model,
    ordinary: LinearFit,
    columns: WeightedColumns,
    steps: Sequence[tuple[int, list[int]]],
) -> MeanSquares:
    solution, random = ordinary.solution, [columns.indicators([t]) for t in range(len(steps))]
    explained = np.column_stack([((z.T @ columns.fixed) ** 2).sum(axis=0) for z in random])
    owned = np.append(0, solution.kept.cumsum())
    terms = [term for term in model.design.terms if term.predictors]
    own = [slice(owned[term.columns.start], owned[term.columns.stop]) for term in terms]
    sum_sq = [float(solution.effects[rows] @ solution.effects[rows]) for rows in own]
    df, traces = [rows.stop - rows.start for rows in own], [explained[rows].sum(0) for rows in own]

    residuals, rank = columns.residuals, solution.rank
    weight = float(columns.roots @ columns.roots)
    left = weight - explained.sum(axis=0)
    for t, (absorbed, crossing) in enumerate(steps):
        step = _TermProjection(columns, absorbed, crossing)
        after = step.residuals(step.residuals(residuals))  # twice, to undo the Gram's rounding
        now = np.array([weight - step.explained(z) if s > t else 0 for s, z in enumerate(random)])
        sum_sq.append(float((residuals - after) @ (residuals - after)))
        df.append(step.rank - rank)
        traces.append(left - now)
        residuals, rank, left = after, step.rank, now

    sums = np.array([*sum_sq, residuals @ residuals + columns.within])
    noise = _ARITHMETIC_NOISE**2 * sums.sum() + (np.spacing(solution.size)) ** 2
    labels = [term.label for term in terms] + [term.label for term in model.random]
    return MeanSquares.of(
        labels, sums * (sums > noise), np.array([*df, model.n - rank], float), np.array(traces)
    )


class _TermProjection:
    """On one term's indicators A, on X, and on the indicators C of some terms that cross A."""

    def __init__(self, columns: WeightedColumns, absorbed: int, crossing: Sequence[int]) -> None:
        self.absorbed = columns.indicators([absorbed], unit_length=True)
        self.fixed = self._within(columns.fixed)
        self.crossing = columns.indicators(crossing, unit_length=True)
        self.links = self.crossing.T @ self.absorbed
        self.kept, self.root = self._factorize()
        self.rank = columns.sizes[absorbed] + len(self.kept)

    def residuals(self, y: Floats) -> Floats:
        y = self._within(y)
        totals = np.append(self.fixed.T @ y, self.crossing.T @ y)
        slopes, p = np.zeros(len(totals)), self.fixed.shape[1]
        slopes[self.kept] = back_solve(self.root, self._whiten(totals))
        return y - self._within(self.fixed @ slopes[:p] + self.crossing @ slopes[p:])

    def explained(self, z: Any) -> float:
        """tr Z'PZ, for a later term's indicators."""
        between = self.absorbed.T @ z
        trace = float((between * between).sum())
        if not len(self.kept):
            return trace
        on_fixed, on_crossing = (z.T @ self.fixed).T, self.crossing.T @ z
        step = max(_BLOCK_VALUES // (len(on_fixed) + on_crossing.shape[0]), 1)
        for some in stretches(0, z.shape[1], step):
            within = _dense(on_crossing[:, some] - self.links @ between[:, some])
            trace += float((self._whiten(np.vstack([on_fixed[:, some], within])) ** 2).sum())
        return trace

    def _factorize(self) -> tuple[Ints, Floats]:
        """The independent columns of [X C] once A is taken out, and their Cholesky factor."""
        both = self.crossing.T @ self.fixed
        crossed = _dense(self.crossing.T @ self.crossing - self.links @ self.links.T)
        gram = np.block([[self.fixed.T @ self.fixed, both.T], [both, crossed]])
        if gram.diagonal().max() <= _NO_DIRECTION:  # LAPACK takes any positive first pivot
            return np.empty(0, np.intp), np.empty((0, 0))
        factor, pivots, rank, _ = lapack.dpstrf(gram.T, tol=_NO_DIRECTION, overwrite_a=True)
        return pivots[:rank] - 1, np.asfortranarray(factor[:rank, :rank])

    def _within(self, y: Floats) -> Floats:
        within: Floats = y - self.absorbed @ (self.absorbed.T @ y)
        return within

    def _whiten(self, totals: Floats) -> Floats:
        return back_solve(self.root, totals[self.kept], transposed=True)


def _dense(matrix: Any) -> Floats:
    dense: Floats = matrix.toarray() if sparse.issparse(matrix) else matrix
    return dense
