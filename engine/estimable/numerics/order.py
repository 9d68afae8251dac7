"""Order statistics by group."""

from collections.abc import Iterable, Sequence

import numpy as np

from estimable.core.arrays import Floats, Ints, stretches
from estimable.numerics.blocks import map_blocks

_SORTED_ROWS, _THREADED_ROWS = 4_096, 100_000


def arranged(values: Floats, codes: Ints, count: Ints, places: Ints) -> tuple[Floats, Ints]:
    """The groups one after the other, and the codes in that order.

    Each group is in order as far as its `places` (any number, groups) go: there stands what
    sorting would put there, with nothing larger before it and nothing smaller after.
    """
    if len(count) == 1:
        ordered = values.copy()
    else:
        each = np.arange(len(count), dtype=np.min_scalar_type(-len(count)))
        ordered = values.take(np.argsort(codes.astype(each.dtype), kind="stable"))
        codes = each.repeat(count)
    stops = count.cumsum()

    def settle(groups: slice) -> None:
        for group in range(groups.start, groups.stop):
            _settle(ordered[stops[group] - count[group] : stops[group]], places[:, group])

    at_once = max(_THREADED_ROWS * len(count) // max(len(values), 1), 1)
    map_blocks(settle, stretches(0, len(count), at_once))
    return ordered, codes


def quantile_places(count: Ints, shares: Sequence[float]) -> Ints:
    """The places on which `quantiles` draws."""
    place = _place(count, shares)
    return np.concatenate([np.floor(place), np.ceil(place)]).astype(np.intp)


def quantiles(ordered: Floats, count: Ints, shares: Sequence[float]) -> Floats:
    """(shares, groups) of `arranged` values, at (n + 1)·share: R's type 6, and SPSS's rule."""
    if not len(ordered):
        return np.full((len(shares), len(count)), np.nan)
    place = _place(count, shares)
    below, start = place.astype(np.intp), count.cumsum() - count
    low = ordered.take(start + below, mode="clip")
    high = ordered.take(start + below + (place > below), mode="clip")
    return np.where(count > 0, low + (place - below) * (high - low), np.nan)


def _place(count: Ints, shares: Sequence[float]) -> Floats:
    place: Floats = np.multiply.outer(shares, count + 1.0)
    return np.minimum(np.maximum(place, 1), count) - 1


def _settle(values: Floats, places: Iterable[int]) -> None:
    """One place at a time: numpy has no vector code for several."""
    if len(values) <= _SORTED_ROWS:
        values.sort()
    elif inside := [place for place in places if 0 <= place < len(values)]:
        cut = min(inside, key=lambda place: abs(2 * place - len(values)))
        if cut in (0, len(values) - 1):
            extreme = int(values.argmax() if cut else values.argmin())
            values[[cut, extreme]] = values[[extreme, cut]]
        else:
            values.partition(cut)
        _settle(values[:cut], inside)
        _settle(values[cut + 1 :], [place - cut - 1 for place in inside])
