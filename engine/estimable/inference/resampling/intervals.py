"""From replicates to confidence limits. Each array has a column for each statistic."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import special

from estimable.core.arrays import Floats

Interval = Literal["studentized", "percentile", "basic", "bca"]


def moments(values: Floats) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of the replicates that did not fail."""
    count = np.count_nonzero(~np.isnan(values), axis=0)
    mean = np.nansum(values, axis=0) / count
    squares = np.nansum((values - mean) ** 2, axis=0)
    return mean, np.sqrt(squares / np.where(count > 1, count - 1, np.nan))


def quantiles(values: Floats, shares: Floats) -> Floats:
    """At (count + 1)·share, R's type 6. `shares` has a row for each end."""
    ordered, count = np.sort(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0)
    place = np.round(np.nan_to_num(shares) * (count + 1), 9).clip(1, np.maximum(count, 1)) - 1
    low, high = (
        np.take_along_axis(ordered, side(place).astype(np.intp), 0) for side in (np.floor, np.ceil)
    )
    return np.where(np.isnan(shares), np.nan, low + place % 1 * (high - low))


def tail_shares(confidence: float) -> Floats:
    return np.array([[(1 - confidence) / 2], [(1 + confidence) / 2]])


def studentized_limits(shifts: Floats, errors: Floats, own_error: Floats, shares: Floats) -> Floats:
    """About the estimate. A replicate that moves without an error has an infinite t."""
    t = np.where(shifts == 0, 0, shifts / errors)
    return -quantiles(t, shares)[::-1] * np.where(own_error > 0, own_error, np.nan)


def bca_shares(shifts: Floats, jackknives: Sequence[Floats], shares: Floats) -> Floats:
    """Efron's correction for median bias and for an error that changes with the estimate."""
    below = np.nansum(1 - np.sign(shifts), axis=0) / 2
    bias = special.ndtri(below / np.count_nonzero(~np.isnan(shifts), axis=0))
    z = bias + special.ndtri(shares)
    stretch = 1 - acceleration(jackknives) * z
    corrected = special.ndtr(bias + z / stretch.clip(min=0))
    return np.where(np.isfinite(bias), corrected, np.nan)


def acceleration(jackknives: Sequence[Floats]) -> Floats:
    """From the statistics without each unit. Crossed factors add their cumulants."""
    influence = np.concatenate([(moments(j)[0] - j) * (1 - 1 / len(j)) for j in jackknives])
    influence /= np.sqrt(np.nansum(influence**2, axis=0))
    total: Floats = np.nansum(influence**3, axis=0) / 6
    return total
