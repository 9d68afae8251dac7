"""Intervals and tests for variance components."""

from math import nan

import numpy as np
from scipy import special

from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.errors import listing, listing_where
from estimable.core.table import Count, Key, Number, Table, Text
from estimable.models.components.decomposition import Decomposition
from estimable.models.components.mean_squares import MeanSquares
from estimable.models.components.moments import RESIDUAL, combined
from estimable.numerics.distributions import f_tail

_LEAST_DF = 0.1  # with much fewer, an interval no longer holds its own estimate
_ZERO_MEAN = 1e-14  # of the SD


class VarianceComponents(Table):
    """Each source's variance, with a chi-square interval on Satterthwaite's df."""

    source: Key
    variance: Number
    raw_variance: Number
    sd: Number
    percent: Number
    cv: Number
    df: Number
    conf_low: Number
    conf_high: Number


class ErrorTermTests(Table):
    """Sequential sums of squares, each tested against the mean squares that it calls for."""

    term: Key
    sum_sq: Number
    df: Count
    mean_sq: Number
    statistic: Number
    df_error: Number
    p_value: Number
    error_term: Text


class ExpectedMeanSquares(Table):
    """The multiple of each variance in each mean square's expectation."""

    term: Key
    source: Key
    coefficient: Number


def component_table(
    found: Decomposition, confidence: float, context: Context
) -> VarianceComponents:
    sources, variance, df = [*found.labels, RESIDUAL, "Total"], found.with_total, found.df
    tail, sd = (1 - confidence) / 2, np.sqrt(variance)
    low = variance * df / special.chdtri(df, tail)
    high = variance * df / (2 * special.gammaincinv(df / 2, tail))

    negative, zero = found.raw < 0, found.raw == 0
    unbounded = (variance > 0) & ~((df > _LEAST_DF) & np.isfinite(high))
    if negative.any():
        context.note(
            "negative_variance",
            f"The estimate for {listing_where(sources, negative)} is negative. It stays in "
            "`raw_variance`, and counts as 0, without an interval, everywhere else.",
        )
    if zero.any() and (found.mean_squares or found.error_root is None):
        context.note(
            "zero_variance",
            f"The variance of {listing_where(sources, zero)} is exactly 0, so its interval, and "
            "any figure that divides by it, is null.",
        )
    if unbounded.any() and found.error_root is not None:
        context.note(
            "not_estimable", f"The data set no useful bound to {listing_where(sources, unbounded)}."
        )
    has_cv = abs(found.mean) > _ZERO_MEAN * sd[-1]
    if not has_cv:
        context.note("not_estimable", "The mean is 0, so there is no coefficient of variation.")
    return VarianceComponents(
        source=sources,
        variance=variance,
        raw_variance=np.append(found.raw, found.raw.sum()),
        sd=sd,
        percent=100 * (variance / variance[-1]),
        cv=100 * sd / (found.mean if has_cv else nan),
        df=df,
        conf_low=low,
        conf_high=high,
    )


def error_term_tests(squares: MeanSquares, context: Context) -> ErrorTermTests:
    weights, rows = squares.error_weights(), squares.random
    labels, mean_sq, df = squares.labels, squares.mean_sq, squares.df
    error = combined(weights, mean_sq[rows])
    df_error = 1 / ((weights * mean_sq[rows] / error[:, None]) ** 2 / df[rows]).sum(axis=1)
    single, first = np.count_nonzero(weights, axis=1) == 1, np.abs(weights).argmax(axis=1)
    df_error = np.where(single, df[rows][first], np.where(error > 0, df_error, nan))
    statistic = np.where(error > 0, mean_sq[:-1] / error, nan)
    if untested := [labels[i] for i in np.flatnonzero(error <= 0).tolist()]:
        context.note(
            "not_estimable",
            f"The error mean square for {listing(untested)} is not above 0, so there is no test.",
        )
    p_value: Floats = np.array([*map(f_tail, statistic, df, df_error), nan])
    return ErrorTermTests(
        term=list(labels),
        sum_sq=squares.sum_sq,
        df=df.astype(int),
        mean_sq=mean_sq,
        statistic=np.append(statistic, nan),
        df_error=np.append(df_error, nan),
        p_value=p_value,
        error_term=[
            *(labels[rows][i] if alone else None for i, alone in zip(first, single, strict=True)),
            None,
        ],
    )


def expectation_table(squares: MeanSquares) -> ExpectedMeanSquares:
    sources = [*squares.labels[squares.random][:-1], RESIDUAL]
    return ExpectedMeanSquares(
        term=[term for term in squares.labels for _ in sources],
        source=sources * len(squares.labels),
        coefficient=squares.expected.ravel(),
    )
