"""Descriptive statistics by group, as SPSS defines them."""

from collections.abc import Sequence

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.core.errors import listing_where
from estimable.core.table import Count, Key, Number, Table
from estimable.inference.groups import mean_estimates
from estimable.numerics.groups import standardized_moments, summarize
from estimable.numerics.order import grouped, quantile_places, values_at
from estimable.numerics.sums import sum_by_group

_TRIMMED_ONE_IN = 20
_SHARES = (0, 0.25, 0.5, 0.75, 1)


class Descriptives(Table):
    """Location, spread and shape."""

    variable: Key
    level: Key
    n: Count
    missing: Count
    mean: Number
    std_error: Number
    conf_low: Number
    conf_high: Number
    trimmed_mean: Number
    median: Number
    variance: Number
    sd: Number
    min: Number
    max: Number
    range: Number
    q1: Number
    q3: Number
    iqr: Number
    skewness: Number
    skewness_se: Number
    kurtosis: Number
    kurtosis_se: Number


def descriptives(
    variable: str,
    values: Floats,
    codes: Ints,
    levels: Sequence[str] | None,
    missing: Ints,
    confidence: float,
    context: Context,
) -> Descriptives:
    """`values` are those present; `missing` counts the others, for each group."""
    values, codes = grouped(values, codes, len(missing))
    groups = summarize(values, codes, len(missing))
    n, sd, means = groups.count, np.sqrt(groups.variance), mean_estimates(groups)
    count, cuts = n.astype(np.intp), n // _TRIMMED_ONE_IN
    places = np.concatenate([quantile_places(count, _SHARES), [cuts, n - cuts - 1]])
    low, q1, median, q3, high, first, last = values_at(values, count, places)
    third, fourth = standardized_moments(values, codes, groups, np.where(sd > 0, 1 / sd, 0))
    skewness_se = np.where(n > 2, np.sqrt(6 * n * (n - 1) / ((n - 2) * (n + 1) * (n + 3))), np.nan)
    kurtosis = (n * (n + 1) * fourth / (n - 1) - 3 * (n - 1) ** 2) / ((n - 2) * (n - 3))
    conf_low, conf_high = means.confidence_interval(confidence)
    names = [f"{variable} in {level}" for level in levels] if levels else [variable]
    for code, lacking, reason in [
        ("too_few_values", n < 4, "The SD needs 2 values, skewness 3 and kurtosis 4. Fewer are in"),
        ("zero_variance", sd == 0, "Shape and intervals are null for constant values:"),
    ]:
        if lacking.any():
            context.note(code, f"{reason} {listing_where(names, lacking)}.")
    return Descriptives(
        variable=variable,
        level=levels,
        n=count,
        missing=missing,
        mean=means.estimate,
        std_error=means.std_error,
        conf_low=conf_low,
        conf_high=conf_high,
        trimmed_mean=np.minimum(
            np.maximum(_trimmed_mean(values, codes, n, first, last), low), high
        ),
        median=median,
        variance=groups.variance,
        sd=sd,
        min=low,
        max=high,
        range=high - low,
        q1=q1,
        q3=q3,
        iqr=q3 - q1,
        skewness=np.where((n > 2) & (sd > 0), n * third / ((n - 1) * (n - 2)), np.nan),
        skewness_se=skewness_se,
        kurtosis=np.where((n > 3) & (sd > 0), kurtosis, np.nan),
        kurtosis_se=np.where(
            n > 3, 2 * skewness_se * np.sqrt((n**2 - 1) / ((n - 3) * (n + 5))), np.nan
        ),
    )


def _trimmed_mean(values: Floats, codes: Ints, n: Floats, first: Floats, last: Floats) -> Floats:
    """`first` and `last` stand at the cuts, and count with the share of them that lies inside."""
    (winsorized,) = sum_by_group(
        lambda rows, own: [(values[rows].clip(first[own], last[own]) - first[own],)], codes, len(n)
    )
    cut = n / _TRIMMED_ONE_IN
    mean: Floats = first + (winsorized - cut * (last - first)) / (n - 2 * cut)
    return mean
