"""Counts, means and sums of squares by group: all that a model of factors needs."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from math import sqrt
from operator import iadd

import numpy as np

from estimable.core.arrays import EPSILON, Floats, Ints, dot, stretches
from estimable.core.records import cached_property, record

# These passes are too short for threads to pay.
_FEW_ROWS, _BLOCK_ROWS = 4_096, 32_768
_RUNS = 16
_ROWS_PER_GROUP = 16
_INDICATED_GROUPS = 3
_BITS_SPARED = 3

Product = tuple[Floats, ...]
"""Of two arrays, of one, or of none, which counts the rows."""
Terms = Callable[[slice, Ints | int], Sequence[Product]]
"""Given some rows and their codes, the terms of each sum."""
Values = Floats | Callable[[slice, Ints | int], Floats]
"""Derived values come the same way, so that they never exist whole."""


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


def sum_by_group(terms: Terms, codes: Ints, n_groups: int) -> Floats:
    """(sums, groups), in blocks that stay in the cache. All terms must be finite."""
    if len(codes) <= _FEW_ROWS:
        return _sums(terms, slice(None), codes, n_groups)
    blocks = stretches(0, len(codes), max(_BLOCK_ROWS, _ROWS_PER_GROUP * n_groups))
    return reduce(iadd, (_long_sums(terms, rows, codes, n_groups) for rows in blocks))


def _sums(terms: Terms, rows: slice, codes: Ints, n_groups: int) -> Floats:
    own = codes[rows]
    if n_groups == 1:
        return np.array([[_total(term, len(own))] for term in terms(rows, 0)], float)
    own = own.astype(np.intp, copy=False)
    return np.array([np.bincount(own, _formed(t), n_groups) for t in terms(rows, own)], float)


def _long_sums(terms: Terms, rows: slice, codes: Ints, n_groups: int) -> Floats:
    """`bincount` stalls on a sum that it has just added to: in long runs, and with few groups."""
    if n_groups == 1:
        return _sums(terms, rows, codes, 1)
    own = codes[rows]
    if np.count_nonzero(ends := own[1:] != own[:-1]) < _RUNS:
        edges, sums = [0, *(ends.nonzero()[0] + 1).tolist(), len(own)], []
        for start, stop in pairwise(edges):
            run = terms(slice(rows.start + start, rows.start + stop), int(own[start]))
            sums.append([_total(term, stop - start) for term in run])
        total = np.zeros((n_groups, len(sums[0])))
        np.add.at(total, own[edges[:-1]], sums)
        return total.T
    if n_groups > _INDICATED_GROUPS:
        return _sums(terms, rows, codes, n_groups)
    members = [own == group for group in range(n_groups)]
    weights = [member.astype(np.float64) for member in members]
    return np.array(
        [
            list(map(np.count_nonzero, members)) if t is None else [dot(w, t) for w in weights]
            for t in map(_formed, terms(rows, own.astype(np.intp, copy=False)))
        ]
    )


def _formed(term: Product) -> Floats | None:
    return term[0] * term[1] if len(term) == 2 else term[0] if term else None


def _total(term: Product, n_rows: int) -> float:
    return dot(*term) if len(term) == 2 else float(np.add.reduce(term[0])) if term else n_rows


def summarize(
    values: Values,
    codes: Ints,
    n_groups: int,
    weights: Floats | None = None,
    size: Floats | float = 0.0,
) -> Groups:
    """If the values are differences, `size` is that of the operands, whose rounding they carry."""
    sample = slice(0, None, 1 + len(codes) // max(_FEW_ROWS, _ROWS_PER_GROUP * n_groups))
    total, seen = _sums(lambda *part: [(_read(values, *part),), ()], sample, codes, n_groups)
    return _about(
        total / np.maximum(seen, 1),
        lambda origin: sum_by_group(_deviations(values, weights, origin), codes, n_groups),
        size,
    )


def summarize_pairs(first: Floats, second: Floats) -> tuple[Groups, Groups]:
    """Two groups for the samples, and one for their differences."""

    def terms(origin: Floats, rows: slice, _: Ints | int) -> list[Product]:
        a, b, d = first[rows] - origin[0], second[rows] - origin[1], first[rows] - second[rows]
        d -= origin[2]
        return [(a,), (b,), (d,), (a, a), (b, b), (d, d), (), (), ()]

    codes, step = np.zeros(len(first), np.int8), 1 + len(first) // _FEW_ROWS
    a, b = first[::step], second[::step]
    origin = np.array([a, b, a - b]).sum(axis=1) / len(a)
    size = np.array([0, 0, sqrt((a @ a + b @ b) / len(a))])
    found = _about(origin, lambda o: sum_by_group(partial(terms, o), codes, 1).reshape(3, 3), size)
    return found.take(slice(2)), found.take(slice(2, 3))


def _read(values: Values, rows: slice, own: Ints | int) -> Floats:
    return values(rows, own) if callable(values) else values[rows]


def _deviations(values: Values, weights: Floats | None, origin: Floats) -> Terms:
    def terms(rows: slice, own: Ints | int) -> list[Product]:
        d = _read(values, rows, own) - origin[own]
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
        correction, origin = shift - (mean - origin), mean
        if not np.count_nonzero(sum_sq * 2**_BITS_SPARED < squares):
            break
    noise = weight * (2 * EPSILON * (np.abs(mean) + size)) ** 2 + count * EPSILON * squares
    sum_sq[sum_sq <= noise] = 0
    return Groups(count, weight, mean, correction, sum_sq)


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
