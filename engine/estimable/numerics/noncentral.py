"""The power of t and F tests, with its relative accuracy at any alpha, df and noncentrality.

scipy's noncentral t gives NaN or 0 far from the centre, its noncentral F stops summing at a large
noncentrality, and its quantiles fail at a tiny alpha. So powers rest on central tails alone.
"""

from collections.abc import Callable
from functools import lru_cache
from math import exp, inf, log, pi, sqrt

import numpy as np
from scipy import special

from estimable.core.arrays import Floats
from estimable.core.request import Alternative

_NEGLIGIBLE = 40.0  # in natural logarithms
_TINY, _FAR_TAIL, _SMALL_TAIL = 1e-290, 1e-200, 0.1
_STIRLING, _GAMMA_LIMIT = 1e3, 1e40
_SEARCHED_NONCENTRALITY = 2_000  # scipy's search ends at 10,000
_EXACT = 1e-14
_NODES, _FINE_NODES = np.linspace(0, 1, 257), np.linspace(0, 1, 1_028)


def t_power(alpha: float, df: float, shift: float, alternative: Alternative) -> float:
    """`shift` is the noncentrality. Infinite df give the z test."""
    if alternative == "two_sided":
        if df < inf:
            return f_power(alpha, 1, df, shift * shift)
        return sum(t_power(alpha / 2, df, side * shift, "greater") for side in (-1, 1))
    if alternative == "less":
        shift = -shift
    if df == inf or alpha == 0.5:
        return float(special.ndtr(shift + special.ndtri(alpha)))
    if alpha > 0.5:
        return 1 - t_power(1 - alpha, df, shift, "less")
    return min(
        _t_tail(sqrt(df) * exp(_critical_log_odds(2 * alpha, 0.5, df / 2) / 2), df, shift), 1
    )


def f_power(alpha: float, df: float, df_error: float, noncentrality: float) -> float:
    """A Poisson mixture of central tails, whose terms are all positive."""
    log_odds = _critical_log_odds(alpha, df / 2, df_error / 2)
    counts, weights = _poisson(noncentrality / 2, _NEGLIGIBLE - log(alpha))
    return min(float(weights @ _beta_tail(log_odds, df / 2 + counts, df_error / 2)), 1)


def _beta_tail(log_odds: float, a: Floats, b: float) -> Floats:
    """P(χ² on 2a df over χ² on 2b df > e^log_odds), for a rising a."""
    tail: Floats
    x = special.expit(-log_odds)
    if a[0] > _GAMMA_LIMIT and x > _TINY:
        tail = special.gammainc(b, a * np.exp(-log_odds))
    elif log_odds > 0:
        tail = special.betainc(b, a, x)
    else:
        tail = 1 - special.betainc(a, b, share := special.expit(log_odds))
        if small := np.count_nonzero(tail < _SMALL_TAIL):  # `betaincc` is ten times slower
            tail[:small] = special.betaincc(a[:small], b, share)
    # There scipy's x^b underflows before the tail does, and the hypergeometric series is short.
    if x <= _TINY or tail[0] < _FAR_TAIL:
        far = ((tail < _FAR_TAIL) | (x <= _TINY)) & (x * (a + b) < 0.9 * (b + 1))
        own, k = a[far], np.arange(400)[:, None]
        series = np.cumprod(x * (own + b + k) / (b + 1 + k), axis=0).sum(axis=0)
        powers = b * special.log_expit(-log_odds) + own * special.log_expit(log_odds)
        tail[far] = np.exp(powers - log(b) - special.betaln(own, b) + np.log1p(series))
    return tail


@lru_cache(maxsize=256)
def _critical_log_odds(alpha: float, a: float, b: float) -> float:
    def excess(log_odds: float) -> float:
        return log(max(_beta_tail(log_odds, np.array([a]), b)[0] / alpha, 1e-20))

    odds = a / b / float(special.fdtri(2 * b, 2 * a, alpha) or inf)
    if 0 < odds < inf and abs(excess(log(odds))) < _EXACT:
        return log(odds)

    from scipy.optimize import brentq  # slow to import

    centre, step = log(a / b), 1.0
    while excess(centre - step) < 0 or excess(centre + step) > 0:
        step *= 2
    return float(brentq(excess, centre - step, centre + step, xtol=1e-16, maxiter=500))


def _poisson(mean: float, depth: float) -> tuple[Floats, Floats]:
    """Counts and their weights, upward until these fall by e^-depth.

    The terms of a large mean vary so smoothly that two for each standard deviation sum them all.
    """
    sd = sqrt(mean)
    below, above = sqrt(2 * _NEGLIGIBLE) * sd, sqrt(2 * depth) * sd + depth
    if mean < _STIRLING:
        counts = np.arange(max(mean - below, 0) // 1, mean + above, max(sd // 3, 1))
        logs = special.xlogy(counts, mean) - special.gammaln(counts + 1) - mean
    else:
        excess = np.arange(-below, above, sd / 2) / mean
        counts = mean * (1 + excess)
        correction = (1 - counts**-2.0 / 30) / (12 * counts)
        logs = mean * excess - (counts + 0.5) * np.log1p(excess) - correction
    counting = logs > logs.max() - depth
    weights = np.exp(logs[counting])
    return counts[counting], weights / weights.sum()


def _t_tail(critical: float, df: float, shift: float) -> float:
    """P(Z + shift > critical·S), integrated over whichever side varies less."""
    if shift < -_NEGLIGIBLE:
        return 0.0
    if critical < sqrt(2 * df):

        def density(u: Floats) -> Floats:  # of log S, up to a constant
            series = u * u * (2 + u * (4 / 3 + u * (2 / 3 + u * (4 / 15 + u * 4 / 45))))
            return -df / 2 * np.where(np.abs(u) < 3e-3, series, np.expm1(2 * u) - 2 * u)

        def rejecting(u: Floats) -> Floats:
            chance: Floats = special.log_ndtr(shift - critical * np.exp(u))
            return density(u) + chance

        ends = -60 / sqrt(df), min(60 / sqrt(df), 5)
        return exp(_log_integral(rejecting, *ends) - _log_integral(density, *ends))

    # Z + shift = centre·e^v, so that the integrand is smooth where it nears zero.
    centre = max(shift, 1.0)

    def by_normal(v: Floats) -> Floats:
        z, log_square = centre * np.expm1(v) + (centre - shift), 2 * (v + log(centre / critical))
        return v - z * z / 2 + _log_gamma_cdf(df / 2, log_square + log(df / 2))

    low = -60.0 if centre < 100 else -100 / centre
    total = _log_integral(by_normal, low, float(np.log1p(60 / centre)))
    return exp(total + log(centre) - log(2 * pi) / 2)


def _log_gamma_cdf(shape: float, log_x: Floats) -> Floats:
    """Below the mean by Kummer's series, which does not underflow."""
    x = np.exp(log_x.clip(max=700))
    series = np.log(special.hyp1f1(1, shape + 1, x.clip(max=shape)))
    lower = shape * log_x - x - special.gammaln(shape + 1) + series
    upper: Floats = np.log(special.gammainc(shape, x.clip(min=shape)))
    return np.where(x < shape, lower, upper)


def _log_integral(log_function: Callable[[Floats], Floats], low: float, high: float) -> float:
    """Of a function with one peak: close in on where it counts, then take the trapezoid rule."""
    while True:
        values = log_function(points := low + (high - low) * _NODES)
        counting = np.flatnonzero(values >= values.max() - _NEGLIGIBLE)
        first, last = max(counting[0] - 1, 0), min(counting[-1] + 1, len(points) - 1)
        low, high = points[first], points[last]
        if 2 * (last - first) > len(points):
            break
    values = log_function(low + (high - low) * _FINE_NODES)
    peak, step = values.max(), (high - low) * _FINE_NODES[1]
    return float(peak + np.log(np.exp(values - peak).sum() * step))


def f_noncentrality_interval(f: float, df: float, df_error: float, confidence: float) -> Floats:
    """The noncentralities that put an observed F at either tail."""
    tails = (1 + confidence) / 2, (1 - confidence) / 2
    if f * df < _SEARCHED_NONCENTRALITY:
        found: Floats = special.ncfdtrinc(df, df_error, tails, f)
        return found
    found = np.full(2, f * df)  # Patnaik's central approximation is then good to a few digits
    for _ in range(4):
        matched = (df + found) ** 2 / (df + 2 * found)
        found = np.maximum(f * df / special.fdtri(matched, df_error, tails) - df, 0)
    return found
