"""Counts, means and sums of squares by group: all that a model of factors needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from estimable.core.arrays import EPSILON, Floats, Ints


@dataclass(frozen=True, eq=False)
class Groups:
    count: Floats
    weight: Floats
    rough_mean: Floats
    correction: Floats
    """What rounding took from `rough_mean`. It matters for differences between large means."""
    sum_sq: Floats
    """Weighted, about the mean. Exactly 0 where it is only rounding noise."""

    @property
    def mean(self) -> Floats:
        return self.rough_mean + self.correction

    def mean_from(self, origin: float) -> Floats:
        return (self.rough_mean - origin) + self.correction

    @property
    def variance(self) -> Floats:
        """Of a row of the group's average weight. NaN for a group of one."""
        return np.where(
            self.count > 1, self.sum_sq / (self.count - 1) * (self.count / self.weight), np.nan
        )


def summarize(
    values: Floats,
    codes: Ints,
    n_groups: int,
    weights: Floats | None = None,
    size: Floats | float = 0.0,
) -> Groups:
    """Two passes, so that a large mean costs the spread no digits.

    If the values are differences, `size` is that of their operands, whose rounding they carry.
    """

    def add_up(terms: Floats | None) -> Floats:
        return np.bincount(codes, terms, n_groups).astype(np.float64, copy=False)

    count = add_up(None)
    weight = count if weights is None else add_up(weights)
    rough_mean = add_up(values if weights is None else values * weights) / weight
    deviations = rough_mean[codes]
    np.subtract(values, deviations, out=deviations)
    weighted = deviations if weights is None else deviations * weights
    correction = add_up(weighted) / weight
    squares = add_up(np.multiply(deviations, weighted, out=deviations))
    sum_sq = squares - weight * correction**2
    noise = weight * (2 * EPSILON * (np.abs(rough_mean) + size)) ** 2 + count * EPSILON * squares
    sum_sq[sum_sq <= noise] = 0
    return Groups(count, weight, rough_mean, correction, sum_sq)


def summarize_each(samples: Sequence[Floats], size: float = 0.0) -> Groups:
    """A group for each array."""
    parts = [summarize(values, np.zeros(len(values), np.intp), 1, size=size) for values in samples]
    return Groups(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def sorted_by_group(values: Floats, codes: Ints, count: Ints) -> Floats:
    """The groups one after the other, each in rising order."""
    if len(count) == 1:
        return np.sort(values)
    ordered = values[np.argsort(codes.astype(np.min_scalar_type(len(count))), kind="stable")]
    for start, stop in pairwise([0, *np.cumsum(count).tolist()]):
        ordered[start:stop].sort()
    return ordered


def quantiles(ordered: Floats, count: Ints, share: float) -> Floats:
    """Of each group of `sorted_by_group`, at (n + 1)·share: R's type 6, and SPSS's rule."""
    if not len(ordered):
        return np.full(len(count), np.nan)
    place = np.clip((count + 1) * share, 1, count) - 1
    below, start = np.floor(place).astype(np.intp), np.cumsum(count) - count
    low = ordered.take(start + below, mode="clip")
    high = ordered.take(start + np.minimum(below + 1, count - 1), mode="clip")
    return np.where(count > 0, low + (place - below) * (high - low), np.nan)


def pool(count: Floats, mean: Floats, sd: Floats, codes: Ints, n_groups: int) -> Groups:
    """Groups from the published statistics of their parts."""
    between = summarize(mean, codes, n_groups, count)
    within = np.bincount(codes, (count - 1) * sd**2, n_groups)
    return Groups(
        between.weight,
        between.weight,
        between.rough_mean,
        between.correction,
        between.sum_sq + within,
    )
