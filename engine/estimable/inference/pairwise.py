"""Comparisons of pairs of means, by each method of keeping a family's error rate."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from math import sqrt
from typing import Literal, NamedTuple

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.core.factor import Level
from estimable.core.frame import Frame
from estimable.core.request import Alternative
from estimable.design.functions import LinearFunctions
from estimable.design.predictors import cell_index, index_of
from estimable.inference.estimates import Estimates, InferenceColumns, estimate, note_missing_errors
from estimable.inference.marginal import MeanFamily
from estimable.inference.multiplicity import (
    Adjustment,
    adjust_p,
    alpha_each,
    in_direction,
    scheffe_critical,
    scheffe_p,
)
from estimable.models.fit import Fit
from estimable.models.linear import LinearFit, require_linear
from estimable.models.model import summarize_cells
from estimable.numerics import dunnett
from estimable.numerics.distributions import satterthwaite_df, t_critical, t_p_value
from estimable.numerics.studentized_range import range_quantile, range_tail
from estimable.numerics.triangle import correlation_of

Method = Literal[
    "tukey",
    "lsd",
    "bonferroni",
    "sidak",
    "holm",
    "fdr",
    "scheffe",
    "games_howell",
    "games_howell_residual",
    "dunnett",
]
_BY_RANGE = ("tukey", "games_howell", "games_howell_residual")
BY_MEANS = (*_BY_RANGE, "scheffe")
"""The size of their family is its number of means; of the others', its number of pairs."""
_ADJUSTMENTS: dict[Method, Adjustment] = {
    "lsd": "none",
    "bonferroni": "bonferroni",
    "sidak": "sidak",
    "holm": "holm",
    "fdr": "fdr",
}


def require_dunnett(
    methods: Collection[Method], control: Level | None, alternative: Alternative
) -> None:
    if (control is not None or alternative != "two_sided") and "dunnett" not in methods:
        raise ValueError("`control` and `alternative` belong to the method dunnett. Ask for that")


class Pairs(NamedTuple):
    first: Ints
    second: Ints
    columns: InferenceColumns


def all_pairs(
    method: Method, fit: Fit, family: MeanFamily, alpha: float, context: Context
) -> Pairs:
    first, second = every_pair(len(family.means))
    differences = family.means.differences(first, second)
    estimates = estimate(fit, differences, context)
    if method == "games_howell_residual":
        estimates = _from_residuals(require_linear(fit, method), family, differences, estimates)
        note_missing_errors(fit, estimates, differences.label, context)
    known = ~np.isnan(estimates.estimate)
    statistic, count = estimates.statistic(), int(np.count_nonzero(known))
    if method in BY_MEANS:
        members = np.bincount(np.concatenate([first[known], second[known]]))
        count = max(int(np.count_nonzero(members)), 2)
    if method in _BY_RANGE:
        p_value = range_tail(np.abs(statistic) * sqrt(2), count, estimates.df)
    elif method == "scheffe":
        p_value = scheffe_p(statistic, count - 1, estimates.df)
    else:
        p_value = adjust_p(_ADJUSTMENTS[method], t_p_value(statistic, estimates.df, "two_sided"))
    critical = critical_value(method, alpha, count, estimates.df)
    return Pairs(first, second, estimates.columns_with(statistic, p_value, critical, "two_sided"))


def critical_value(method: Method, alpha: float, size: int, df: Floats | float) -> Floats:
    """For |t| in a family of this size, by any method but Dunnett's. NaN for a stepwise one."""
    if method in _BY_RANGE:
        return range_quantile(alpha, size, df) / sqrt(2)
    if method == "scheffe":
        return scheffe_critical(alpha, size - 1, df)
    return t_critical(alpha_each(_ADJUSTMENTS[method], alpha, size), df)


def against_control(
    fit: Fit,
    family: MeanFamily,
    pairs: tuple[Ints, Ints],
    alpha: float,
    alternative: Alternative,
    context: Context,
) -> Pairs:
    """Dunnett's test."""
    first, second = pairs
    differences = family.means.differences(first, second)
    estimates = estimate(fit, differences, context)
    statistic = estimates.statistic()
    p_value, critical = np.full((2, len(first)), np.nan)
    if (tested := ~np.isnan(statistic)).any():
        correlation = correlation_of(differences.times(fit.covariance.root)[tested])
        size = in_direction(statistic[tested], alternative)
        df, both = np.broadcast_to(estimates.df, len(first))[tested], alternative == "two_sided"
        p_value[tested] = dunnett.dunnett_tail(size, correlation, df, both)
        critical[tested] = dunnett.dunnett_quantile(alpha, correlation, df, both)
    return Pairs(first, second, estimates.columns_with(statistic, p_value, critical, alternative))


def _from_residuals(
    fit: LinearFit, family: MeanFamily, differences: LinearFunctions, estimates: Estimates
) -> Estimates:
    """Welch's comparison of each row's marginal mean plus its residual."""
    assert differences.pairs
    model, factors = fit.model, list(family.slots)
    cells = model.frame.cells(factor.name for factor in factors)
    groups = summarize_cells(model.frame, fit.residuals, cells, model.weights)
    filled = Frame.of_cells(cells)
    keys = cell_index(factors, [factor.read(filled) for factor in factors])
    place = {key: i for i, key in enumerate(keys.tolist())}
    rows = [place.get(key, -1) for key in cell_index(factors, list(family.slots.values())).tolist()]

    def of_pairs(values: Floats) -> Floats:
        return np.append(values, np.nan)[rows].take(np.array(differences.pairs))

    shift, variance = of_pairs(groups.mean), of_pairs(groups.variance / groups.count)
    values, total = estimates.estimate + shift[0] - shift[1], variance.sum(axis=0)
    df = satterthwaite_df(variance, of_pairs(groups.count - 1))
    return Estimates(values, np.where(np.isnan(values), np.nan, np.sqrt(total)), df)


@lru_cache(maxsize=8)
def every_pair(count: int) -> tuple[Ints, Ints]:
    first, second = np.triu_indices(count, 1)
    return first, second


def control_pairs(
    family: MeanFamily, control: Level | None, of: Sequence[str]
) -> tuple[Ints, Ints]:
    """Each other level, and the control, which by default is the first."""
    labels = family.means.labels
    place = 0 if control is None else index_of(control, ":".join(of), labels)
    return np.delete(np.arange(len(labels)), place), np.full(len(labels) - 1, place)
