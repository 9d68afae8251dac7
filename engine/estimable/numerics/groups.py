"""Counts, means and sums of squares by group: all that a model of factors needs."""

from dataclasses import dataclass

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
        return self.sum_sq / (self.count - 1) * (self.count / self.weight)


def summarize(values: Floats, codes: Ints, n_groups: int, weights: Floats | None = None) -> Groups:
    """Two passes, so that a large mean costs the spread no digits."""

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
    noise = weight * (2 * EPSILON * rough_mean) ** 2 + count * EPSILON * squares
    sum_sq[sum_sq <= noise] = 0
    return Groups(count, weight, rough_mean, correction, sum_sq)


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
