"""The studentized range, behind Tukey's and Games and Howell's comparisons."""

import math
from functools import lru_cache, partial

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import ndtr

from estimable.core.arrays import EPSILON, Floats
from estimable.numerics.studentized import StudentizedMaximum, invert_tail

_ROOT_TWO = math.sqrt(2)
_LAST_OCTAVE = 10  # one polynomial in 1/df serves from 2¹⁰ df to infinity


def range_tail(q: Floats, k: int, df: Floats | float) -> Floats:
    """P(Q > q) for the studentized range Q of k means, on one df or one for each q."""
    return _largest_difference(k).tail(q / _ROOT_TWO, df)


def range_quantile(alpha: float, k: int, df: Floats | float) -> Floats:
    """The q whose upper tail is alpha, in the shape of df."""
    if not isinstance(df, np.ndarray) or not df.ndim:
        return np.array(_single_quantile(alpha, k, float(df)))
    df = np.asarray(df, dtype=float)
    q = np.full(df.shape, np.nan)
    octaves = np.minimum(np.floor(np.log2(np.maximum(df, 0.5))), _LAST_OCTAVE)
    for octave in np.unique(octaves[df > 0]):
        rows = octaves == octave
        if octave < 0:
            q[rows] = _solve(alpha, k, df[rows])
        else:
            q[rows] = np.exp(_log_quantile_curve(alpha, k, int(octave))(1 / df[rows]))
    return q


@lru_cache(maxsize=4096)
def _single_quantile(alpha: float, k: int, df: float) -> float:
    return float(_solve(alpha, k, np.array(df)))


@lru_cache(maxsize=1024)
def _log_quantile_curve(alpha: float, k: int, octave: int) -> Chebyshev:
    """The log quantile as a polynomial in 1/df, for df from 2^octave to twice that."""
    domain = (0 if octave == _LAST_OCTAVE else 0.5 / 2**octave, 1 / 2**octave)
    return Chebyshev.interpolate(lambda inverse: np.log(_solve(alpha, k, 1 / inverse)), 12, domain)


def _solve(alpha: float, k: int, df: Floats) -> Floats:
    return _ROOT_TWO * invert_tail(_largest_difference(k).tail, alpha, k * (k - 1), df)


@lru_cache(maxsize=128)
def _largest_difference(k: int) -> StudentizedMaximum:
    """Q / √2, the largest t statistic among the k(k - 1) signed differences."""
    return StudentizedMaximum(partial(_normal_tail, k), k * (k - 1))


def _normal_tail(k: int, w: Floats) -> Floats:
    """P(range of k standard normals > √2·w), integrated over their maximum without cancellation."""
    step = 0.6 / (1 + 0.7 * math.log(k))
    half = w[:, None] / _ROOT_TWO
    top = half + step * np.arange(-7.5 // step, 8.5 // step)
    below = ndtr(top)
    far_below = np.minimum(ndtr(top - 2 * half) / below, 1 - EPSILON)
    any_far_below = -np.expm1((k - 1) * np.log1p(-far_below))
    density = k * below ** (k - 1) * np.exp(-top * top / 2) / math.sqrt(2 * math.pi)
    tail: Floats = step * (density * any_far_below).sum(axis=1)
    return tail
