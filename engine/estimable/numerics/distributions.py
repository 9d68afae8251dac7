"""Tails and quantiles of t and F. Infinite degrees of freedom give z and chi-square."""

from functools import lru_cache
from math import inf

import numpy as np
from scipy import special

from estimable.core.arrays import Floats
from estimable.core.request import Alternative

# With this many statistics on one df, interpolating is several times faster, and as exact.
_MANY_STATISTICS = 20_000
_KNOTS_PER_UNIT, _LAST_KNOT = 1_024, 8


def t_p_value(statistic: Floats, df: Floats | float, alternative: Alternative) -> Floats:
    if alternative == "two_sided":
        return 2 * _t_tail(np.abs(statistic), df)
    return _t_tail(statistic if alternative == "greater" else -statistic, df)


def _t_tail(t: Floats, df: Floats | float) -> Floats:
    if np.size(t) < _MANY_STATISTICS or isinstance(df, np.ndarray) or not df > 0:
        direct: Floats = special.stdtr(df, -t)
        return direct
    beyond = ~(np.abs(t) < _LAST_KNOT)
    position = (np.where(beyond, 0, t) + _LAST_KNOT) * _KNOTS_PER_UNIT
    knot = position.astype(np.intp)
    position -= knot
    cubics = _log_tail_cubics(df)
    tail: Floats = cubics[0].take(knot, mode="clip")
    for coefficients in cubics[1:]:
        tail *= position
        tail += coefficients.take(knot, mode="clip")
    np.exp(tail, out=tail)
    tail[beyond] = special.stdtr(df, -t[beyond])
    return tail


@lru_cache(maxsize=8)
def _log_tail_cubics(df: float) -> Floats:
    """Through each four neighbouring knots, for the middle interval; the highest power first."""
    last = _LAST_KNOT * _KNOTS_PER_UNIT
    values = np.log(special.stdtr(df, -np.arange(-last - 1, last + 3) / _KNOTS_PER_UNIT))
    first, second, third = (np.diff(values, order)[: 2 * last + 1] for order in (1, 2, 3))
    return np.array([third / 6, second / 2, first + second / 2 - third / 6, values[1:-2]])


def t_critical(alpha: float, df: Floats | float, alternative: Alternative = "two_sided") -> Floats:
    critical: Floats = -special.stdtrit(df, alpha / 2 if alternative == "two_sided" else alpha)
    return critical


def f_tail(statistic: Floats | float, df: float, df_error: Floats | float) -> Floats:
    tail: Floats = special.fdtrc(df, df_error, statistic)
    if df == inf:
        tail = special.chdtr(df_error, df_error / statistic)
    elif np.isinf(df_error).any() if isinstance(df_error, np.ndarray) else df_error == inf:
        tail = np.where(np.isinf(df_error), special.chdtrc(df, df * statistic), tail)
    return tail


def f_critical(alpha: float, df: float, df_error: Floats | float) -> Floats:
    """By the lower tail of 1/F, which keeps its digits for a small alpha."""
    critical: Floats = 1 / special.fdtri(df_error, df, alpha)
    if df == inf:
        critical = df_error / (2 * special.gammaincinv(df_error / 2, alpha))
    elif np.isinf(df_error).any():
        critical = np.where(np.isinf(df_error), special.chdtri(df, alpha) / df, critical)
    return critical


def satterthwaite_df(variances: Floats, df: Floats) -> Floats:
    """Of a sum of independent variances, which run along the first axis."""
    shares = variances / variances.sum(axis=0)
    pooled: Floats = 1 / (shares**2 / df).sum(axis=0)
    return pooled
