"""The distribution of M / S: a maximum of standard normals over an independent √(χ²/df).

P(M / S > t) is the mean of P(M > t·S). The tail of M is tabulated once against log w, and the mean
is a trapezoid sum over log S, whose error falls exponentially with the number of nodes.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import gammaln, stdtrit

from estimable.core.arrays import Floats
from estimable.core.memo import Memo

LARGEST_NORMAL = 36.6  # its tail is 1e-293, so sums of far smaller terms do not yet underflow

_FIRST_EDGES = (-30.0, -8.0, -3.0, -1.0, 0.5, 1.25, 2.0, 2.75, math.log(LARGEST_NORMAL))
_PANEL_NODES = chebyshev.chebpts1(24)
_CELLS = 64  # each panel is resampled as this many quintics, which are quick to evaluate
_DEPTH = 28.0  # the integrand is followed until it has fallen by this much on the log scale
_INFINITE_DF = 1e13
_SMALLEST_DF = 1e-15  # every tail is within 1e-12 of its limit here
_BLOCK = 2**15
_FEW, _USUAL_DF, _USUAL_T = 32, (4, 200), (1e-3, 1e2)


class StudentizedMaximum:
    """M / S, given the function P(M > w) for w > 0 and the number of normals behind M."""

    def __init__(self, normal_tail: Callable[[Floats], Floats], count: int) -> None:
        self._count, self._nodes = count, Memo(16)
        self._edges, self._quintics = _tabulate(normal_tail)
        self._first_cells = _CELLS * np.arange(len(self._edges), dtype=float)
        self._first_cells[-1] *= 1 - 1e-15
        grid = np.linspace(-3, 2, 256)
        log_tail = self._log_normal_tail(grid)
        self._log_median = float(grid[np.argmax(log_tail < log_tail[0] - math.log(2))])
        self._at_zero = round(math.exp(self._quintics[0, 0]), 11)  # so that certainty is exactly 1

    def tail(self, t: Floats, df: Floats | float) -> Floats:
        """P(M / S > t) for t ≥ 0; NaN where t or df is NaN or df is not positive."""
        if not isinstance(df, np.ndarray) and t.ndim == 1 and t.size:
            if (
                t.size <= _FEW
                and _USUAL_DF[0] <= df <= _USUAL_DF[1]
                and all(_USUAL_T[0] < own < _USUAL_T[1] for own in t.tolist())
            ):
                return self._on_fixed_nodes(t, df)
            if t.min() > 0 and t.max() < np.inf and _SMALLEST_DF < df < _INFINITE_DF:
                return self._mix(np.log(t), df, math.floor(math.log2(df)))
        t, df = np.broadcast_arrays(t, df)
        p = np.where(df > 0, np.where(t <= 0, self._at_zero, np.where(t > 0, 0.0, np.nan)), np.nan)
        inside = (t > 0) & (t < np.inf) & (df > 0)
        log_t, df = np.log(t[inside]), np.maximum(df[inside], _SMALLEST_DF)
        octaves = np.where(df < _INFINITE_DF, np.floor(np.log2(df)), np.inf)
        values = np.empty(len(df))
        for octave in np.unique(octaves):
            rows = octaves == octave
            if octave == np.inf:
                values[rows] = np.exp(self._log_normal_tail(np.minimum(log_t[rows], 5)))
            else:
                values[rows] = self._mix(log_t[rows], df[rows], int(octave))
        p[inside] = np.minimum(values, 1)
        return p

    def _on_fixed_nodes(self, t: Floats, df: float) -> Floats:
        """One set of nodes in log w serves every usual t, so the tail of M is read only once."""

        def nodes() -> Floats:
            step, offsets, _ = _trapezoid_rule(math.floor(math.log2(df)), self._count)
            count = (_FIRST_EDGES[-1] - math.log(_USUAL_T[0]) - offsets[0]) // step
            log_w = _FIRST_EDGES[-1] - step * np.arange(count)
            constant = math.log(step) + _log_peak_density(df / 2) + df / 2
            free = self._log_normal_tail(log_w) + df * log_w + constant
            return np.array([free, np.full(len(free), -df), -df / 2 * np.exp(2 * log_w)])

        powers = np.array([(1, math.log(own), own**-2) for own in t.tolist()])
        p: Floats = np.exp(powers @ self._nodes.recall(df, nodes)).sum(axis=1)
        return np.minimum(p, 1)

    def _log_normal_tail(self, log_w: Floats) -> Floats:
        position = np.interp(log_w, self._edges, self._first_cells)
        cell = position.astype(np.intp)
        position -= cell
        coefficients = self._quintics.take(cell, axis=1)
        value: Floats = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            value *= position
            value += coefficient
        value -= 0.5 * np.exp(2 * log_w)
        return value

    def _mix(self, log_t: Floats, df: Floats | float, octave: int) -> Floats:
        """Integrate over log S, for df within one octave, on nodes around each integrand's peak."""
        step, offsets, basis = _trapezoid_rule(octave, self._count)
        # The peak under a normal tail, unless that lies where the tail of M is still flat.
        normal_peak = -0.5 * np.logaddexp(-2 * log_t, -np.log(df))
        centre = np.maximum(normal_peak, np.minimum(log_t, self._log_median))
        if len(log_t) * len(offsets) <= _BLOCK // 8:
            terms = self._log_normal_tail(centre[:, None] + offsets)
            terms += _log_density_factors(centre - log_t, df) @ basis
            p: Floats = np.exp(terms, out=terms).sum(axis=1)
            return np.minimum(p, 1)

        # Centres moved to a lattice share their nodes, and sorted ones do so within a block.
        lattice = np.rint(centre / step)
        factors = _log_density_factors(lattice * step - log_t, df)
        order, size = np.argsort(lattice), _BLOCK // len(offsets) + 1
        p = np.empty(len(log_t))
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            centres, which = np.unique(lattice[rows], return_inverse=True)
            terms = self._log_normal_tail(step * centres[:, None] + offsets).take(which, axis=0)
            terms += factors.take(rows, axis=0) @ basis
            p[rows] = np.exp(terms, out=terms) @ np.ones(len(offsets))
        return np.minimum(p, 1)


def invert_tail(
    tail: Callable[[Floats, Floats], Floats], alpha: float, count: int, df: Floats
) -> Floats:
    """Solve tail(t, df) = alpha for the maximum of `count` t statistics, once for each df.

    The log tail is concave in asinh t, so secants descend safely from Bonferroni's bound.
    """
    distinct, which = np.unique(df, return_inverse=True)
    ceiling = 709.0  # sinh overflows beyond it

    def gap(y: Floats, rows: Floats) -> Floats:
        return np.log(np.maximum(tail(np.sinh(y), rows), 5e-324) / alpha)

    y = np.minimum(np.arcsinh(-stdtrit(distinct, alpha / count)), ceiling - 1)
    step = np.full(len(y), 0.01)
    current, previous = gap(y, distinct), gap(y - step, distinct)
    active = np.isfinite(current)
    for _ in range(100):
        active &= (current != previous) & (np.abs(current) > 1e-14)
        if not active.any():
            break
        step[active] *= current[active] / (previous[active] - current[active])
        y[active] = np.minimum(y[active] + step[active], ceiling)
        previous[active], current[active] = current[active], gap(y[active], distinct[active])
        active &= np.abs(step) > 1e-10 * np.abs(y)
    return np.where(y == ceiling, np.inf, np.sinh(y))[which].reshape(df.shape)


def _tabulate(normal_tail: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Fit log P(M > w) + w²/2 on panels of log w, halving those that a polynomial does not fit."""
    to_series, to_quintics = _panel_transforms()
    edges, panels = [_FIRST_EDGES[0]], []
    pending = list(_FIRST_EDGES[:0:-1])
    while pending:
        middle, radius = (pending[-1] + edges[-1]) / 2, (pending[-1] - edges[-1]) / 2
        w = np.exp(middle + radius * _PANEL_NODES)
        series = to_series @ (np.log(normal_tail(w)) + w * w / 2)
        if np.abs(series[-3:]).max() > 2e-11 and radius > 0.1:
            pending.append(middle)
        else:
            edges.append(pending.pop())
            panels.append(to_quintics @ series)
    return np.array(edges), np.concatenate(panels, axis=1)


@cache
def _panel_transforms() -> tuple[Floats, Floats]:
    """Maps from a panel's values to its Chebyshev series, and from that to each cell's quintic."""
    degree = len(_PANEL_NODES) - 1
    within = (chebyshev.chebpts2(6) + 1) / 2
    points = 2 * (within[:, None] + np.arange(_CELLS)) / _CELLS - 1
    to_powers = np.linalg.inv(np.vander(within, increasing=True))
    to_series = np.linalg.inv(chebyshev.chebvander(_PANEL_NODES, degree)).astype(float)
    return to_series, np.tensordot(to_powers, chebyshev.chebvander(points, degree), axes=1)


@lru_cache(maxsize=512)
def _trapezoid_rule(octave: int, count: int) -> tuple[float, Floats, Floats]:
    """The step, the nodes' offsets in log S, and the basis of their log weights."""
    df = 2.0**octave
    # The step resolves both the density of S and the fall of M's tail, which steepens with count.
    step = 1 / math.sqrt(9 * df + 60 + 8 * math.log(count) ** 2)
    reach = math.sqrt(_DEPTH / df)
    left, right = reach + _DEPTH / df, math.log1p(2 * reach + 2 * _DEPTH / df) / 2
    # With few df the left tail is long and featureless, so there the steps grow exponentially.
    index = np.arange(-math.ceil(min(left / step, 2 / step + 200)), right / step + 2)
    stretch = 4 * np.exp(np.minimum(-(index + 2 / step) / 4, 50))
    offsets, widths = step * (index - stretch), step * (1 + stretch / 4)
    keep = df * (np.expm1(2 * offsets) / 2 - offsets) < _DEPTH
    keep = np.convolve(keep, np.ones(3), "same") > 0
    offsets, growth = offsets[keep], np.expm1(2 * offsets[keep])
    basis = [np.ones(len(offsets)), 2 * offsets - growth, growth, np.log(widths[keep])]
    return step, offsets, np.array(basis)


def _log_density_factors(centre: Floats, df: Floats | float) -> Floats:
    """Rows that, times a rule's basis, give the log density of log S plus the log node width."""
    shape, growth = df / 2, np.expm1(2 * centre)
    factors = np.ones((len(centre), 4))
    factors[:, 0] = _log_peak_density(shape) + shape * (2 * centre - growth)
    factors[:, 1] = shape
    factors[:, 2] = -shape * growth
    return factors


def _log_peak_density(shape: Floats | float) -> Floats | float:
    """log(2 aᵃ e⁻ᵃ / Γ(a)), by Stirling's series where its terms would cancel."""
    log_shape = np.log(shape)
    direct = math.log(2) + shape * (log_shape - 1) - gammaln(shape)
    series = (log_shape + math.log(2 / math.pi)) / 2 - (1 - 1 / (30 * shape**2)) / (12 * shape)
    return np.where(shape < 100, direct, series)
