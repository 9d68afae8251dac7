from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import special

from estimable.analyses.examples import TRIAL
from estimable.core.analysis import analysis
from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.core.frame import Frame, complete_rows, drop_unused_levels
from estimable.core.request import Measurement
from estimable.core.result import Plot
from estimable.core.table import Key, Number, Table, Tables
from estimable.inference.estimates import Estimates, Inference
from estimable.inference.groups import GroupMeans, group_table
from estimable.inference.samples import (
    SampleRequest,
    read_samples,
    require_spread,
    require_two_levels,
)
from estimable.numerics.distributions import satterthwaite_df, t_critical, t_p_value
from estimable.numerics.groups import Groups, summarize_pairs
from estimable.plots.forest import inference_forest, keys_of
from estimable.plots.means import group_plots

_Sigma = Annotated[float, Field(ge=1e-100, le=1e100)]


class TTestRequest(SampleRequest):
    paired_with: str | None = None
    """A second column, which is subtracted row by row."""
    subject: str | None = None
    """With `group`: the ids by which the rows of the two levels are paired."""
    mu: Measurement = 0.0
    """The mean or difference under the null hypothesis."""
    sigma: _Sigma | tuple[_Sigma, _Sigma] | None = None
    """A known SD, or one for each level. It makes the test a z test."""
    equivalence: tuple[Measurement, Measurement] | None = None
    """The bounds within which the mean or difference counts as no effect."""

    @model_validator(mode="after")
    def _one_design(self) -> Self:
        if self.paired_with is not None and (self.group or self.subject):
            raise ValueError("pair by `paired_with`, or by `group` and `subject`, not both")
        if self.subject is not None and self.group in (None, self.subject):
            raise ValueError("`subject` pairs the two levels of another column, named in `group`")
        if isinstance(self.sigma, tuple) and (self.group is None or self.subject is not None):
            raise ValueError("a pair for `sigma` needs two independent samples; give one number")
        if self.equivalence and self.equivalence[0] >= self.equivalence[1]:
            raise ValueError("`equivalence` is [low, high], with low below high")
        return self


class TTests(Inference):
    """The test of the mean or difference. The estimate and its interval do not subtract `mu`."""

    method: Key
    cohens_d: Number
    hedges_g: Number


class Equivalence(Table):
    """Two one-sided tests, with the interval that agrees with them."""

    method: Key
    p_lower: Number
    p_upper: Number
    p_value: Number
    conf_low: Number
    conf_high: Number


class TTestTables(Tables):
    test: TTests
    groups: GroupMeans
    equivalence: Equivalence | None


class _Method(NamedTuple):
    name: str
    std_error: float
    df: float
    sd: float
    """The unit of the effect size."""


@analysis("t-test", example={"response": "yield", "group": "soil", "data": TRIAL})
def t_test(request: TTestRequest, data: Dataset, context: Context) -> TTestTables:
    """Test one mean, or the difference of two, independent or paired."""
    paired = request.paired_with is not None or request.subject is not None
    if paired:
        data.require_rows("A paired test")
        labels, first, second = _pairs(request, data, context)
        shown, tested = summarize_pairs(first, second)
    else:
        labels, shown, _ = read_samples(request, data, context)
        _refuse_more_levels(request, labels)
        tested = shown
    methods = _methods(tested, request.sigma, paired)
    names = [method.name for method in methods]
    errors, df, sd = np.array([(m.std_error, m.df, m.sd) for m in methods]).T
    effect = tested.mean[0]
    if len(tested.count) == 2:
        effect = np.subtract(*tested.mean_from(tested.rough_mean[0]))
    estimates = Estimates(np.full(len(methods), effect), errors, df)
    if (errors == 0).any():
        context.note(
            "zero_variance", "The values do not vary, so there is no error to test against."
        )
    d = (effect - request.mu) / np.where(sd > 0, sd, np.nan)
    unbiasing = np.where(df > 1, special.poch((df - 1) / 2, 0.5) / np.sqrt(df / 2), np.nan)
    if (df <= 1).any():
        context.note("too_few_values", "On one degree of freedom, Hedges' g does not exist.")
    tables = TTestTables(
        test=TTests(
            method=names,
            **estimates.columns(request.confidence, request.alternative, request.mu),
            cohens_d=d,
            hedges_g=d * np.where(np.isinf(df), 1, unbiasing),
        ),
        groups=group_table(shown, labels, request.confidence, context),
        equivalence=_equivalence(names, estimates, request),
    )
    if request.plots:
        context.plots |= _plots(tables, labels, request)
    return tables


def _plots(tables: TTestTables, labels: list[str], request: TTestRequest) -> dict[str, Plot]:
    test, level, response = tables.test, request.confidence, request.measured
    title = " − ".join(labels) if len(labels) > 1 else f"Mean {response}"
    estimate = inference_forest(test, title, keys_of(test, "method"), level, response, request.mu)
    shown = " and ".join(labels) if request.paired_with else response
    return group_plots(tables.groups, request.group or "", shown, level) | {"estimate": estimate}


def _methods(
    groups: Groups, sigma: float | tuple[float, float] | None, paired: bool
) -> list[_Method]:
    n = groups.count
    if sigma is not None:
        known = np.broadcast_to(np.square(sigma), len(n))
        return [_Method("z", np.sqrt(known @ (1 / n)), np.inf, np.sqrt(known.mean()))]
    require_spread(groups)
    df = n.sum() - len(n)
    pooled = np.sqrt(groups.sum_sq.sum() / df)
    student = (pooled * np.sqrt((1 / n).sum()), df, pooled)
    if len(n) == 1:
        return [_Method("paired" if paired else "one_sample", *student)]
    parts = groups.variance / n
    welch_df = float(satterthwaite_df(parts, n - 1))
    welch = _Method("welch", np.sqrt(parts.sum()), welch_df, np.sqrt(groups.variance.mean()))
    return [welch, _Method("student", *student)]


def _equivalence(
    names: list[str], estimates: Estimates, request: TTestRequest
) -> Equivalence | None:
    if request.equivalence is None:
        return None
    if request.confidence <= 0.5:
        raise Refusal(
            "invalid_request", "Equivalence needs a `confidence` above 0.5.", "/confidence"
        )
    lower = t_p_value(estimates.statistic(request.equivalence[0]), estimates.df, "greater")
    upper = t_p_value(estimates.statistic(request.equivalence[1]), estimates.df, "less")
    low, high = estimates.interval(t_critical(1 - request.confidence, estimates.df, "greater"))
    return Equivalence(
        method=names,
        p_lower=lower,
        p_upper=upper,
        p_value=np.maximum(lower, upper),
        conf_low=low,
        conf_high=high,
    )


def _refuse_more_levels(request: TTestRequest, levels: list[str]) -> None:
    if len(levels) > 2:
        raise Refusal(
            "invalid_design",
            f"{quote(request.group or '')} has {len(levels):,} levels: {listing(levels)}. A t test "
            "compares two; use anova and posthoc for more.",
        )


def _pairs(
    request: TTestRequest, data: Dataset, context: Context
) -> tuple[list[str], Floats, Floats]:
    if request.paired_with is not None:
        names = [request.measured, request.paired_with]
        frame = complete_rows(data, names, {}, context)
        return names, frame.numbers(names[0]), frame.numbers(names[1])
    assert request.group is not None and request.subject is not None
    declared = {name: request.declared_levels(name) for name in (request.group, request.subject)}
    frame = drop_unused_levels(complete_rows(data, [request.measured], declared, context), context)
    group, subject = frame.factors[request.group], frame.factors[request.subject]
    levels = list(group.levels)
    require_two_levels(request.group, levels)
    _refuse_more_levels(request, levels)
    wide = np.full((2, len(subject.levels)), np.nan)
    wide[group.codes, subject.codes] = frame.numbers(request.measured)
    if np.count_nonzero(~np.isnan(wide)) < frame.n_rows:
        raise _duplicate(frame, request.group, request.subject)
    complete = ~np.isnan(wide).any(axis=0)
    if not complete.any():
        detail = f"No id in {quote(request.subject)} has both levels. Leave out `subject`."
        raise Refusal("insufficient_data", detail)
    if lone := [subject.levels[i] for i in np.flatnonzero(~complete).tolist()]:
        context.note("rows_dropped", f"Subjects without both levels are left out: {listing(lone)}.")
    first, second = wide.compress(complete, axis=1)
    return levels, first, second


def _duplicate(frame: Frame, group: str, subject: str) -> Refusal:
    cells = frame.cells([subject, group])
    twice = int(np.argmax(np.bincount(cells.codes) > 1))
    who, level = (factor.levels[factor.codes[twice]] for factor in cells.factors.values())
    first, second = frame.row_numbers()[cells.codes == twice][:2]
    return Refusal(
        "invalid_data",
        f"{quote(who)} in column {quote(subject)} has the level {quote(level)} twice, in rows "
        f"{first} and {second}. Remove one, or average them.",
    )
