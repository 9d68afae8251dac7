"""Choosing what to draw when there is too much. The extremes always stay."""

import numpy as np

from estimable.core.arrays import Floats, Ints

MOST_POINTS = 1_000
MOST_LEVELS = 30

_GRID = 28


def thin_points(x: Floats, y: Floats) -> tuple[Ints, str | None]:
    """A sample, which shows the density, and a row from every part of the plane that it misses."""
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(known) <= MOST_POINTS:
        return known, None
    x, y = x[known], y[known]
    cell, sample = _bins(x) * _GRID + _bins(y), sample_of(len(known), MOST_POINTS)
    example = np.full(_GRID**2, -1)
    example[cell] = np.arange(len(known))
    example[cell[sample]] = -1
    ends = [x.argmin(), x.argmax(), y.argmin(), y.argmax()]
    kept = np.unique(np.r_[sample, example[example >= 0], ends])
    return known[kept], f"{len(kept):,} of {len(known):,} points: a sample, and the outlying ones"


def thin_ranks(count: int) -> tuple[Ints, str | None]:
    """Of sorted values: evenly spaced ones, and ever more of them towards both ends."""
    if count <= MOST_POINTS:
        return np.arange(count), None
    tail = np.geomspace(1, count / 2, MOST_POINTS // 3).astype(np.intp) - 1
    even = np.linspace(0, count - 1, MOST_POINTS // 3).astype(np.intp)
    kept = np.unique(np.r_[tail, even, count - 1 - tail])
    return kept, f"{len(kept):,} of {count:,} points, with all of the most extreme"


def thin_levels(values: Floats, what: str, most: int = MOST_LEVELS) -> tuple[Ints, str | None]:
    """The lowest and the highest, in their own order."""
    if len(values) <= most:
        return np.arange(len(values)), None
    known = np.flatnonzero(np.isfinite(values))
    if len(known) <= most:
        return known, f"The {len(known)} of {len(values):,} {what} that can be estimated"
    order, half = known[np.argsort(values[known], kind="stable")], most // 2
    remark = f"The {half} lowest and {half} highest of {len(values):,} {what}"
    return np.sort(np.r_[order[:half], order[-half:]]), remark


def sample_of(count: int, size: int) -> Ints:
    """At random, since every k-th row could follow a design's own period."""
    return np.random.default_rng(0).choice(count, size, replace=False)


def _bins(values: Floats) -> Ints:
    places = (values - values.min()) / (np.ptp(values) or 1) * _GRID
    bins: Ints = np.minimum(places.astype(np.intp), _GRID - 1)
    return bins
