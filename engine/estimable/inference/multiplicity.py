"""Adjustments for a family of tests. Null p-values are no part of the family."""

from math import expm1, log1p, nan
from typing import Literal

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.request import Alternative
from estimable.inference.estimates import Estimates
from estimable.numerics.distributions import f_critical, f_tail

Adjustment = Literal["none", "bonferroni", "sidak", "holm", "fdr"]


def adjust_p(method: Adjustment, p: Floats) -> Floats:
    if method == "none":
        return p
    count = np.count_nonzero(~np.isnan(p))
    if method == "bonferroni":
        return (p * count).clip(max=1)
    if method == "sidak":
        any_error: Floats = -np.expm1(count * np.log1p(-p))
        return any_error
    order, adjusted = np.argsort(p)[:count], np.full(len(p), nan)
    if method == "holm":
        adjusted[order] = np.maximum.accumulate(p[order] * np.arange(count, 0, -1))
    else:
        largest_first = order[::-1]
        adjusted[largest_first] = np.minimum.accumulate(
            p[largest_first] * count / np.arange(count, 0, -1)
        )
    return adjusted.clip(max=1)


def alpha_each(method: Adjustment, alpha: float, count: int) -> float:
    """The error rate of each interval. Stepwise methods have no intervals."""
    count = max(count, 1)
    shares = {"none": alpha, "bonferroni": alpha / count, "sidak": -expm1(log1p(-alpha) / count)}
    return shares.get(method, nan)


def scheffe(
    statistic: Floats, estimates: Estimates, dimension: int, alpha: float, alternative: Alternative
) -> tuple[Floats, Floats]:
    """p-values and critical values that hold for every contrast in a space of this dimension."""
    dimension, size = max(dimension, 1), np.maximum(in_direction(statistic, alternative), 0)
    p_value = scheffe_p(size, dimension, estimates.df)
    return p_value, scheffe_critical(alpha, dimension, estimates.df)


def scheffe_p(statistic: Floats, dimension: int, df: Floats | float) -> Floats:
    return f_tail(statistic**2 / dimension, dimension, df)


def scheffe_critical(alpha: float, dimension: int, df: Floats | float) -> Floats:
    return np.sqrt(dimension * f_critical(alpha, dimension, df))


def in_direction(statistic: Floats, alternative: Alternative) -> Floats:
    """So that large values speak for the alternative."""
    if alternative == "two_sided":
        return np.abs(statistic)
    return statistic if alternative == "greater" else -statistic
