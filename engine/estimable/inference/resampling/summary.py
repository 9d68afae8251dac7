"""The figures of a bootstrap, and a note for each that is null or not to be trusted."""

from typing import TypedDict

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.inference.resampling import intervals
from estimable.inference.resampling.intervals import Interval
from estimable.inference.resampling.lone import (
    rests_on_one_cluster,
    rests_on_one_row,
    rests_on_penalty,
)
from estimable.inference.resampling.run import Drawn
from estimable.inference.resampling.schemes import ResamplingPlan
from estimable.inference.resampling.statistics import Statistics
from estimable.numerics.triangle import row_norms

_ROUNDING = 1e-7  # of the model's own standard error

_LONE = (
    "{} rests on a row that the model fits exactly, such as a group of one. Its own variance is "
    "unknown, so the interval is null. The `scheme` parametric with the `interval` percentile "
    "borrows the other rows' variance."
)
_ONE_CLUSTER = (
    "{} has no estimate without one particular cluster, so resampling cannot show how that cluster "
    "varies, and the figures are null. Where clusters are a random term and no fixed one, the "
    "`scheme` parametric borrows the others' variance."
)
_PENALIZED = (
    "The data are separated, as by a group without events, and only Firth's penalty keeps {} "
    "finite. Every sample of the rows is separated too, so the figures are null. Use regression "
    "with the `interval` profile."
)
_FAILED = (
    "Some replicates have no estimate of {}: they lack a level, are separated, or found no "
    "optimum. `failed` counts them. The figures are those of the others, and are too hopeful if "
    "many failed."
)
_CONSTANT = (
    "The interval of {} is null: all replicates agree, since the rows behind it are constant, or "
    "the model itself fixes its value."
)
_ENDLESS = (
    "A limit of {} is null: so few distinct rows or clusters stand behind it that replicates have "
    "no error of their own, or all fall on one side. Use the model's own interval, from "
    "regression or means."
)
_NO_SPREAD = "{} has fewer than two replicates, so its error is null. Ask for more `replicates`."
_EXTREME = (
    "A limit of {} lies beyond the most extreme replicate, which stands in for it, so the "
    "interval is too short. Ask for more `replicates`."
)


class Summary(TypedDict):
    bias: Floats
    std_error: Floats
    conf_low: Floats
    conf_high: Floats
    failed: list[int | None]


def summarize(
    statistics: Statistics,
    plan: ResamplingPlan,
    drawn: Drawn,
    interval: Interval,
    confidence: float,
    context: Context,
) -> Summary:
    dispersion, known = statistics.fit.covariance.dispersion, ~np.isnan(statistics.estimate)
    noise = _ROUNDING * row_norms(statistics.whitened) * np.sqrt(dispersion)

    def denoised(values: Floats) -> Floats:
        return np.where(np.abs(values) <= noise, 0, values)

    found, shares = denoised(drawn.replicates), intervals.tail_shares(confidence)
    failed = np.isnan(found).any(axis=1)
    shifts = np.where(failed, np.nan, found[:, 0])
    bias, error = map(denoised, intervals.moments(shifts))
    if interval == "bca":
        shares = intervals.bca_shares(shifts, [*map(denoised, drawn.jackknives)], shares)
    if drawn.own_errors is not None:
        ends = intervals.studentized_limits(shifts, found[:, 1], denoised(drawn.own_errors), shares)
    else:
        ends = intervals.quantiles(-shifts if interval == "basic" else shifts, shares)

    def note(code: str, chosen: Bools | np.bool_, message: str) -> None:
        if (chosen := chosen & answered).any():
            context.note(code, message.format(statistics.name(chosen)))

    answered = statistics.answerable
    if plan.scheme in ("cluster", "pigeonhole") and failed.any():
        note("single_cluster", lone := rests_on_one_cluster(statistics, plan.units), _ONE_CLUSTER)
        answered = answered & ~lone
    if plan.scheme != "parametric":
        note("separation", separated := rests_on_penalty(statistics), _PENALIZED)
        answered = answered & ~separated
    note("failed_replicates", failed.any(axis=0), _FAILED)
    by_own_residual = plan.scheme in ("wild", "case")
    if plan.units[0].codes is None and (by_own_residual or interval == "studentized"):
        note("no_residual_df", lone := rests_on_one_row(statistics), _LONE)
        shown, answered = answered & ~(lone & by_own_residual), answered & ~lone
    else:
        shown = answered
    note("zero_variance", error == 0, _CONSTANT)
    note("few_replicates", np.isnan(error), _NO_SPREAD)
    answered = answered & (error > 0)
    note("unbounded_interval", ~np.isfinite(ends).all(axis=0), _ENDLESS)
    outside = np.minimum(shares, 1 - shares).min(axis=0) * ((~failed).sum(axis=0) + 1)
    note("few_replicates", outside < 1 - 1e-9, _EXTREME)
    low, high = np.where(answered, statistics.estimate + ends, np.nan)
    return Summary(
        bias=np.where(shown, bias, np.nan),
        std_error=np.where(shown, error, np.nan),
        conf_low=low,
        conf_high=high,
        failed=[int(n) if k else None for n, k in zip(failed.sum(axis=0), known, strict=True)],
    )
