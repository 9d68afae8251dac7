"""Tests of a linear model's form that need its design."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf, nan, sqrt

import numpy as np

from estimable.core.arrays import EPSILON, Floats
from estimable.core.context import Context
from estimable.core.factor import Factor, cross, places_among
from estimable.models.fit import Fit, Test
from estimable.models.model import Model
from estimable.models.reduction import triangle_for
from estimable.numerics.groups import summarize
from estimable.numerics.least_squares import Solution, solve
from estimable.numerics.sums import sum_by_group

_NORMALITY = ["shapiro_wilk", "anderson_darling", "lilliefors"]
_VARIANCES = ["bartlett", "box", "levene", "brown_forsythe"]
_MIRRORED, _UNEVEN = 0.15, 0.5  # from about here, simulated tests at 5% reject 10%
_MANY_ROWS, _OVERSTATED = 20_000, 2
_ALL_ALIKE = 1e-9
_COEFFICIENT_NOISE = 16 * EPSILON


def _magnitude(values: Floats) -> float:
    return float(max(values.max(), -values.min()))


def shaped_by_design(fit: Fit, of: Sequence[str]) -> list[str]:
    """The tests that would tell more of the constraints on the residuals than of the errors."""
    if not fit.assumes_normality:
        return []
    n, predicted = fit.model.n, fit.df_of_random_effects
    levels = min(fit.design.factor_width, fit.rank)
    # Residuals of unequal leverage have heavy tails. That takes a mean leverage above the bound.
    bound = 1 / sqrt(n)
    is_mixture = fit.rank + predicted > bound * n and _variances_show(
        fit, lambda own: own.var() > bound
    )
    # Those of a small block mirror one another, which inflates χ²: in pairs it equals n.
    cells_differ = partial(_cells_differ, fit.model, of)
    by_groups = predicted > _MIRRORED * n or (predicted > 0 and _variances_show(fit, cells_differ))
    return (
        _NORMALITY * (fit.df_residual < 3 or is_mixture)
        + _VARIANCES * by_groups
        + ["breusch_pagan"] * (levels**3 > fit.df_residual**2)
    )


def _variances_show(fit: Fit, test: Callable[[Floats], bool]) -> bool:
    """On many rows these are slow, so a guess from the levels' sizes goes first where it can."""
    model = fit.model
    has_slopes = any(term.effects.predictors for term in model.random)
    if model.n > _MANY_ROWS and model.weights is None and not has_slopes:
        leverage = _OVERSTATED * model.rough_leverage
        if not test(1 - leverage + leverage.mean()):
            return False
    return bool(test(fit.residual_variances))


def _cells_differ(model: Model, of: Sequence[str], variances: Floats) -> bool:
    """By enough in leverage to shift the χ² of a test of their variances."""
    cells = model.frame.cells(of) if of else model.cells
    excess = np.bincount(cells.codes, variances - 1)
    return bool(excess @ (excess / np.bincount(cells.codes)) > _UNEVEN * sqrt(cells.count))


def breusch_pagan(model: Model, residuals: Floats) -> Test | None:
    """Koenker's form: n·R² of the squared residuals on the predictors."""
    largest = _magnitude(residuals) or 1
    squares = (residuals / largest) ** 2
    design = replace(model.design, offsets=())
    triangle = triangle_for(replace(model, design=design, y=squares, weights=None))
    solution = solve(triangle, range(len(triangle) - 1))
    if not (df := solution.rank - 1):
        return None
    explained = float(solution.effects[1:] @ solution.effects[1:])
    total = explained + solution.residual_sum_sq
    operands = _magnitude(model.y if model.weights is None else model.y * np.sqrt(model.weights))
    varies = sqrt(total / model.n) > _ALL_ALIKE + 2 * EPSILON * operands / largest
    return Test(model.n * explained / total / df if varies else nan, df, inf)


def lack_of_fit(
    model: Model, solution: Solution, residuals: Floats, context: Context
) -> Test | None:
    """The means of rows with equal predictors against the pure error among them."""
    codes, count = model.cells.codes, model.cells.count
    for name in model.design.covariate_columns:
        values = model.frame.numbers(name)
        if len(distinct := np.unique(values)) == model.n:
            return None
        own = Factor(places_among(distinct, values), ("",) * len(distinct))
        if count > 1:
            cells = cross({"so far": Factor(codes, ("",) * count), "next": own}, model.n)
            own = Factor(cells.codes, ("",) * cells.count)
        codes, count = own.codes, len(own.levels)
        if count == model.n:
            return None
    if not solution.rank < count < model.n:
        return None
    size = _magnitude(model.y) if model.design.offsets else 0.0
    groups = summarize(model.target, codes, count, model.weights, size)
    weighted = residuals if model.weights is None else residuals * model.weights
    (totals,) = sum_by_group(lambda rows, _: [(weighted[rows],)], codes, count)
    lacking, pure = float(totals.dot(totals / groups.weight)), float(groups.sum_sq.sum())
    lacking *= sqrt(lacking) > _COEFFICIENT_NOISE * solution.size
    df, df_error = count - solution.rank, model.n - count
    if not pure:
        context.note("zero_variance", "All replicates agree exactly, so lack of fit has no test.")
    return Test(lacking / df / (pure / df_error) if pure else nan, df, df_error)
