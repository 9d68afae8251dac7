"""Order statistics by group."""

from collections.abc import Sequence
from math import ceil, floor, sqrt

import numpy as np

from estimable.core.arrays import Floats, Ints

_SORTED_ROWS = 8_192
_MARGIN = 3  # standard errors of a place in the sample


def grouped(values: Floats, codes: Ints, n_groups: int) -> tuple[Floats, Ints]:
    """The groups one after the other, and the codes in that order."""
    if n_groups == 1:
        return values, codes
    codes = codes.astype(np.min_scalar_type(-n_groups))  # narrow integers get a radix sort
    order = codes.argsort(kind="stable")
    return values.take(order), codes.take(order)


def quantile_places(count: Ints, shares: Sequence[float]) -> Floats:
    """(shares, groups), at (n + 1)·share: R's type 6, and SPSS's rule."""
    place: Floats = np.multiply.outer(shares, count + 1.0)
    return np.minimum(np.maximum(place, 1), count) - 1


def values_at(values: Floats, count: Ints, places: Floats) -> Floats:
    """What sorting each of the `grouped` values would put at its places, or between two."""
    if not len(values):
        return np.full(places.shape, np.nan)
    stops, is_large = count.cumsum(), count > _SORTED_ROWS
    starts, whole = stops - count, places.astype(np.intp)
    ordered = values if is_large.all() else values.copy()
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        if stop - start <= _SORTED_ROWS:
            ordered[start:stop].sort()
    first = starts + whole
    low, high = (
        ordered.take(first, mode="clip"),
        ordered.take(first + (places > whole), mode="clip"),
    )
    for group in is_large.nonzero()[0].tolist():
        own = values[starts[group] : stops[group]]
        sample = np.sort(own[:: int(len(own) ** 0.35) | 1])
        for i, place in enumerate(places[:, group].tolist()):
            low[i, group], high[i, group] = _around(place, own, sample)
    return np.where(count > 0, low + (places - whole) * (high - low), np.nan)


def _around(place: float, values: Floats, sample: Floats) -> tuple[float, float]:
    """The values either side of a place, from the few that a sorted sample leaves in question."""
    below, above, n = floor(place), ceil(place), len(values)
    if place in (0, n - 1):
        extreme = values.max() if place else values.min()
        return extreme, extreme
    expected = place / n * len(sample)
    margin = _MARGIN * sqrt(expected * (1 - place / n)) + 2
    low, high = sample.take([floor(expected - margin), ceil(expected + margin)], mode="clip")
    inside = values >= low
    passed = n - int(np.count_nonzero(inside))
    inside &= values <= high
    near = values.compress(inside)
    if not passed <= below <= above < passed + len(near):  # the sample misled
        near, passed = values.copy(), 0
    near.partition(below - passed)
    return near[below - passed], near[above - passed :].min()
