"""Counts, means and sums of squares by group: all that a model of factors needs."""

from collections.abc import Callable, Sequence
from dataclasses import astuple

import numpy as np

from estimable.core.arrays import EPSILON, Floats, Ints
from estimable.core.records import cached_property, record

# These passes are too short for threads to pay, and BLAS starts none for so few rows.
_BLOCK_ROWS = 8_192
_LONG_BLOCK_ROWS = 32_768
_ROWS_PER_GROUP = 16
_INDICATED_GROUPS = 4
_BITS_SPARED = 3

Terms = Callable[[slice, Ints | int], Sequence[Floats | None]]
"""Given some rows and their codes, the terms of each sum. None counts the rows."""


@record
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

    def deviations(self, values: Floats, codes: Ints | int) -> Floats:
        deviations: Floats = values - self.rough_mean.take(codes)
        deviations -= self.correction.take(codes)
        return deviations

    @cached_property
    def variance(self) -> Floats:
        """Of a row of the group's average weight. NaN for a group of one."""
        return np.where(
            self.count > 1, self.sum_sq / (self.count - 1) * (self.count / self.weight), np.nan
        )


def sum_by_group(terms: Terms, codes: Ints, n_groups: int) -> Floats:
    """(sums, groups), in blocks that stay in the cache. All terms must be finite."""
    is_indicated = 1 < n_groups <= _INDICATED_GROUPS
    size = _BLOCK_ROWS if is_indicated else max(_LONG_BLOCK_ROWS, _ROWS_PER_GROUP * n_groups)
    total = _sums(terms, slice(size), codes, n_groups)
    for start in range(size, len(codes), size):
        total += _sums(terms, slice(start, start + size), codes, n_groups)
    return total


def _sums(terms: Terms, rows: slice, codes: Ints, n_groups: int) -> Floats:
    """`bincount` stalls on a sum that it has just added to, so few groups go other ways."""
    own = codes[rows]
    if n_groups == 1:
        return np.array([[len(own) if t is None else t.sum()] for t in terms(rows, 0)], float)
    if len(own) >= _BLOCK_ROWS and own[0] == own[-1] and (own == own[0]).all():
        sums = [len(own) if t is None else t.sum() for t in terms(rows, int(own[0]))]
        return np.outer(sums, np.eye(1, n_groups, own[0]))
    if len(own) >= _BLOCK_ROWS and n_groups <= _INDICATED_GROUPS:
        members = (own == np.arange(n_groups)[:, None]).astype(np.float64)
        return np.array([np.vecdot(members, members if t is None else t) for t in terms(rows, own)])
    return np.array([np.bincount(own, t, n_groups) for t in terms(rows, own)], float)


def summarize(
    values: Floats,
    codes: Ints,
    n_groups: int,
    weights: Floats | None = None,
    size: Floats | float = 0.0,
) -> Groups:
    """About origins near the means, so that a large mean costs the spread no digits.

    If the values are differences, `size` is that of their operands, whose rounding they carry.
    """

    def deviations(rows: slice, own: Ints | int) -> list[Floats | None]:
        d = values[rows] - origin.take(own)
        if weights is None:
            return [d, d * d, None]
        weighted = d * weights[rows]
        return [weighted, weighted * d, weights[rows], None]

    sample = slice(0, None, 1 + len(values) // max(_BLOCK_ROWS, _ROWS_PER_GROUP * n_groups))
    total, seen = _sums(lambda rows, _: [values[rows], None], sample, codes, n_groups)
    origin = total / np.maximum(seen, 1)
    for _ in range(2):  # again if the sample missed a group's mean by much
        sums = sum_by_group(deviations, codes, n_groups)
        squares, weight, count = sums[1], sums[2], sums[-1]
        shift = sums[0] / weight
        sum_sq, mean = squares - sums[0] * shift, origin + shift
        correction, origin = shift - (mean - origin), mean
        if not (sum_sq * 2**_BITS_SPARED < squares).any():
            break
    noise = weight * (2 * EPSILON * (np.abs(mean) + size)) ** 2 + count * EPSILON * squares
    sum_sq[sum_sq <= noise] = 0
    return Groups(count, weight, mean, correction, sum_sq)


def summarize_each(samples: Sequence[Floats], size: float = 0.0) -> Groups:
    """A group for each array."""
    parts = [summarize(values, np.zeros(len(values), np.int8), 1, size=size) for values in samples]
    return Groups(*np.concatenate([astuple(part) for part in parts], axis=1))


def standardized_moments(values: Floats, codes: Ints, groups: Groups) -> Floats:
    """Each group's sums of z³ and z⁴. 0 without a spread."""
    unit = np.where(groups.sum_sq > 0, groups.variance**-0.5, 0)

    def powers(rows: slice, own: Ints | int) -> list[Floats]:
        z = groups.deviations(values[rows], own)
        z *= unit.take(own)
        square = z * z
        return [np.multiply(square, z, out=z), np.square(square, out=square)]

    return sum_by_group(powers, codes, len(unit))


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
