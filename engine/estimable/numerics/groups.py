"""Counts, means and sums of squares by group: all that a model of factors needs."""

from collections.abc import Callable
from math import sqrt

import numpy as np

from estimable.core.arrays import EPSILON, Floats, Ints
from estimable.core.records import cached_property, record
from estimable.numerics.sums import Product, Terms, sum_by_group, sum_sample

_BITS_SPARED = 3
_MANY_ROWS = 32_768
_NEAR = 4  # squared SDs from an origin, which surely cost fewer bits than that

Values = Floats | Callable[[slice, Ints | int], Floats]
"""Derived values come for some rows and their codes at a time, and so never exist whole."""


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

    def take(self, groups: slice) -> "Groups":
        parts = self.count, self.weight, self.rough_mean, self.correction, self.sum_sq
        return Groups(*(part[groups] for part in parts))

    def mean_from(self, origin: float) -> Floats:
        return (self.rough_mean - origin) + self.correction

    def deviations(self, values: Floats, codes: Ints | int) -> Floats:
        deviations: Floats = values - self.rough_mean[codes]
        deviations -= self.correction[codes]
        return deviations

    @cached_property
    def variance(self) -> Floats:
        """Of a row of the group's average weight. NaN for a group of one."""
        return np.where(
            self.count > 1, self.sum_sq / (self.count - 1) * (self.count / self.weight), np.nan
        )


def summarize(
    values: Values,
    codes: Ints,
    n_groups: int,
    weights: Floats | None = None,
    size: Floats | float = 0.0,
) -> Groups:
    """If the values are differences, `size` is that of the operands, whose rounding they carry."""
    origin = _origins(values, codes, n_groups)
    return _about(origin, lambda o: sum_by_group(_terms(values, weights, o), codes, n_groups), size)


def summarize_pairs(first: Floats, second: Floats) -> tuple[Groups, Groups]:
    """Two groups for the samples, and one for their differences."""
    samples: list[Values] = [first, second, lambda rows, _: first[rows] - second[rows]]
    codes = np.zeros(len(first), np.int8)

    def sums_about(origin: Floats) -> Floats:
        each = [_terms(own, None, origin[i : i + 1]) for i, own in enumerate(samples)]
        sums = sum_by_group(lambda *part: (t for terms in each for t in terms(*part)), codes, 1)
        return sums.reshape(3, -1).T

    origin = np.concatenate([_origins(own, codes, 1) for own in samples])
    found = _about(origin, sums_about, 0.0)
    shown, differences = found.take(slice(2)), found.take(slice(2, 3))
    size = sqrt((shown.mean**2 + shown.sum_sq / shown.count).sum())
    if differences.sum_sq[0] <= _rounding(differences.weight, differences.mean, size)[0]:
        differences.sum_sq[0] = 0
    return shown, differences


def _origins(values: Values, codes: Ints, n_groups: int) -> Floats:
    """Near the means. With many rows, 0 or one for all is worth looking for: it spares passes."""
    total, seen = sum_sample(lambda *part: [(_read(values, *part),), ()], codes, n_groups)
    means: Floats = total / np.maximum(seen, 1)
    if len(codes) > _MANY_ROWS:
        squares = sum_sample(_terms(values, None, means), codes, n_groups)[1]
        for common in 0.0, means.mean():
            if (seen * (means - common) ** 2 < _NEAR * squares).all():
                return np.full(n_groups, common)
    return means


def _read(values: Values, rows: slice, own: Ints | int) -> Floats:
    return values(rows, own) if callable(values) else values[rows]


def _terms(values: Values, weights: Floats | None, origin: Floats) -> Terms:
    is_common = len(origin) == 1 or not np.count_nonzero(origin != origin[0])

    def terms(rows: slice, own: Ints | int) -> list[Product]:
        d = _read(values, rows, own)
        if not is_common or origin[0]:
            d = d - origin[0 if is_common else own]
        if weights is None:
            return [(d,), (d, d), ()]
        weighted = d * weights[rows]
        return [(weighted,), (weighted, d), (weights[rows],), ()]

    return terms


def _about(origin: Floats, sums_about: Callable[[Floats], Floats], size: Floats | float) -> Groups:
    """The origins are near the means, so that a large mean costs the spread no digits."""
    for _ in range(2):  # again if one was missed by much
        sums = sums_about(origin)
        total, squares, weight, count = sums[0], sums[1], sums[2], sums[-1]
        shift = total / weight
        sum_sq, mean = squares - total * shift, origin + shift
        correction, origin = shift - (mean - origin), np.where(weight > 0, mean, origin)
        if not np.count_nonzero(sum_sq * 2**_BITS_SPARED < squares):
            break
    sum_sq[sum_sq <= _rounding(weight, mean, size) + count * EPSILON * squares] = 0
    return Groups(count, weight, mean, correction, sum_sq)


def _rounding(weight: Floats, mean: Floats, size: Floats | float) -> Floats:
    """The sum of squares that storing the values, or their operands, may give."""
    return weight * (2 * EPSILON * (np.abs(mean) + size)) ** 2


def standardized_moments(values: Floats, codes: Ints, groups: Groups, unit: Floats) -> Floats:
    """Each group's sums of z³ and z⁴, where z is a deviation times the group's `unit`."""

    def powers(rows: slice, own: Ints | int) -> list[Product]:
        z = groups.deviations(values[rows], own)
        z *= unit[own]
        square = z * z
        return [(square, z), (square, square)]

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
