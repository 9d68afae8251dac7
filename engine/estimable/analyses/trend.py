from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pydantic import Field

from estimable.core.analysis import analysis
from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.core.limits import POLYNOMIAL_DEGREE
from estimable.core.request import Names
from estimable.core.table import Count, CountKey, Key, Number, Table, Tables
from estimable.design.functions import LinearFunctions
from estimable.design.predictors import Categorical
from estimable.inference.estimates import estimate
from estimable.inference.joint import sums_of_squares
from estimable.inference.marginal import find_factors, marginal_means
from estimable.models.fit import Fit, Test
from estimable.models.fitting import fit_request
from estimable.models.request import GroupsRequest
from estimable.models.unequal import with_unequal_variances
from estimable.numerics.polynomials import Polynomials
from estimable.plots.means import trend_plots

_DEFAULT_DEGREE = 5


class TrendRequest(GroupsRequest):
    of: Names = Field(min_length=1, max_length=1)
    """The ordered factor."""
    degree: int | None = Field(None, ge=1)
    """The highest degree. Default: one less than the levels, and at most 5."""
    unequal_variances: bool = False
    """Allow each group its own variance, with Welch's degrees of freedom."""

    def named_factors(self) -> list[str]:
        return [*super().named_factors(), *self.of]


class Trend(Table):
    """A test of each degree of the polynomial through the means."""

    outcome: Key
    degree: CountKey
    kind: Key
    sum_sq: Number
    df: Count
    statistic: Number
    df_error: Number
    p_value: Number


class TrendTables(Tables):
    trend: Trend


@analysis(
    "trend",
    example={
        "formula": "uptake ~ dose",
        "of": "dose",
        "data": {
            "summary": [
                {"dose": 0, "n": 6, "mean": 11.2, "sd": 1.4},
                {"dose": 5, "n": 5, "mean": 14.9, "sd": 1.7},
                {"dose": 10, "n": 6, "mean": 17.1, "sd": 1.2},
                {"dose": 25, "n": 4, "mean": 19.4, "sd": 1.6},
            ]
        },
    },
)
def trend(request: TrendRequest, data: Dataset, context: Context) -> TrendTables:
    """Test for linear, quadratic and higher trends over the levels of an ordered factor."""
    fit = fit_request(request, data, context)
    (factor,) = find_factors(fit, request.of, "of")
    scores, degree = _scores(factor, request, context), _degree(factor, request)
    if request.unequal_variances:
        fit = with_unequal_variances(fit, [factor], "`unequal_variances`")
    _, means = marginal_means(fit.model, [factor], request.at, "equal")
    if request.plots:
        context.plots |= trend_plots(fit, factor, means, request.confidence)
    tables = (
        replace(_trend(fit, factor, functions, scores, degree, context), outcome=outcome)
        for outcome, functions in fit.outcomes(means)
    )
    return TrendTables(trend=Trend.concatenate(tables))


def _trend(
    fit: Fit,
    factor: Categorical,
    means: LinearFunctions,
    scores: Floats,
    degree: int,
    context: Context,
) -> Trend:
    names = [f"degree {d}" for d in range(1, degree + 1)]
    functions = means.combine(Polynomials.on(scores, degree).at(scores), names)
    estimates = estimate(fit, functions, context)
    sums = sums_of_squares(fit, functions, estimates.estimate)
    figures = np.column_stack(np.broadcast_arrays(estimates.statistic() ** 2, estimates.df, sums))
    tests = [
        (d, "unweighted", Test(f, 1, df, sum_sq))
        for d, (f, df, sum_sq) in enumerate(figures.tolist(), 1)
    ]
    if fit.design.predictors == (factor,) and fit.sums_of_squares() and fit.has_sums_of_squares:
        tests = sorted([*tests, *_by_group_size(fit, scores, degree)], key=lambda row: row[0])
    rows = (
        (None, d, kind, t.sum_sq, t.df, t.statistic, t.df_error, t.p_value) for d, kind, t in tests
    )
    return Trend.of_rows(rows)


def _by_group_size(fit: Fit, scores: Floats, degree: int) -> Iterator[tuple[int, str, Test]]:
    """Sequential sums of squares, as from regressing the rows on the scores."""

    def test(sum_sq: float, df: int) -> Test:
        return Test(sum_sq / df / fit.covariance.dispersion, df, fit.df_residual, sum_sq)

    weight = fit.model.groups.weight
    left = fit.model.groups.mean_from(fit.model.groups.rough_mean[0])
    left -= weight @ left / weight.sum()
    for d, polynomial in enumerate(Polynomials.on(scores, degree, weight).at(scores), 1):
        effect = float(polynomial @ (weight * left))
        left -= effect * polynomial
        yield d, "weighted", test(effect**2, 1)
        if df := len(scores) - 1 - d:
            yield d, "deviation", test(float(weight @ left**2), df)


def _scores(factor: Categorical, request: TrendRequest, context: Context) -> Floats:
    if factor.parents:
        detail = f"{quote(factor.name)} is nested, so its levels lie on no common scale."
        raise Refusal("invalid_design", f"{detail} Choose a crossed factor.", "/of")
    stacked = request.stack is not None and request.stack.names_to == factor.name
    is_ordered = factor.options.levels or factor.values() or stacked
    if factor.scores and not is_ordered:
        pairs = listing(list(map("{} = {:g}".format, factor.levels, factor.scores)))
        context.note(
            "scores_by_order",
            f"`scores` go with the levels in their default order: {pairs}. `levels` sets another.",
        )
    elif not is_ordered:
        raise Refusal(
            "ambiguous_variable",
            f"A trend needs the order of {quote(factor.name)}, whose levels are text: "
            f"{listing(factor.levels)}. Give its `levels` or `scores` in `factors`.",
        )
    scores = np.array(factor.spacing(), dtype=np.float64)
    # An exact change of unit, so that no square overflows or vanishes.
    np.ldexp(scores, -np.frexp(np.abs(scores).max())[1], out=scores)
    return scores


def _degree(factor: Categorical, request: TrendRequest) -> int:
    degree = request.degree or min(factor.size - 1, _DEFAULT_DEGREE)
    if degree >= factor.size:
        detail = f"{factor.size} levels allow a `degree` of at most {factor.size - 1}."
        raise Refusal("invalid_request", detail, "/degree")
    POLYNOMIAL_DEGREE.check(degree)
    return degree
