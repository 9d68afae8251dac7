"""Cleveland's locally weighted regression, with the defaults of R's `lowess`."""

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.plots.thinning import sample_of

_SPAN = 2 / 3
_STEP = 0.01
"""The share of x's range within which the curve is interpolated."""
_MOST_ROWS = 5_000


def lowess(x: Floats, y: Floats, iterations: int = 3) -> tuple[Floats, Floats]:
    """The corners of the curve. Each of the `iterations` gives outliers less weight."""
    rows = np.arange(len(x)) if len(x) <= _MOST_ROWS else sample_of(len(x), _MOST_ROWS)
    rows = rows[np.argsort(x[rows], kind="stable")]
    x, y, width = x[rows], y[rows], np.ptp(x[rows])
    anchors = _anchors(x, _STEP * width)
    offsets = (x - x[anchors, None]) / (width or 1)
    nearness, trust = _tricube(np.abs(offsets)), np.ones(len(x))
    for _ in range(iterations + 1):
        fitted = _local_lines(offsets, y, nearness * trust, y[anchors])
        misses = np.abs(y - np.interp(x, x[anchors], fitted))
        if (limit := 6 * np.median(misses)) <= 1e-7 * misses.mean():
            break
        trust = _taper(misses, limit, 2)
    return x[anchors], fitted


def _anchors(x: Floats, step: float) -> Ints:
    found = [0]
    while x[found[-1]] < x[-1]:
        past_ties, past_step = np.searchsorted(x, x[found[-1]] + np.array([0, step]), "right")
        found.append(max(past_ties, past_step - 1))
    return np.array(found)


def _tricube(distances: Floats) -> Floats:
    count = distances.shape[1]
    neighbours = min(max(int(_SPAN * count + 1e-7), 2), count)
    radius = np.partition(distances, neighbours - 1, axis=1)[:, [neighbours - 1]]
    return _taper(distances, radius, 3)


def _taper(distances: Floats, radius: Floats | float, power: int) -> Floats:
    share = distances / np.where(radius > 0, radius, 1)
    weights = np.where(distances <= 0.001 * radius, 1, (1 - share**power) ** power)
    return weights * (distances <= 0.999 * radius)


def _local_lines(offsets: Floats, y: Floats, weights: Floats, fallback: Floats) -> Floats:
    total = weights.sum(axis=1)
    weights = weights / np.where(total > 0, total, 1)[:, None]
    centre = (weights * offsets).sum(axis=1)
    centred = offsets - centre[:, None]
    spread, level = (weights * centred**2).sum(axis=1), weights @ y
    slope = (weights * centred) @ (y - y[0]) / np.where(spread > 1e-6, spread, np.inf)
    return np.where(total > 0, level - slope * centre, fallback)
