"""Tails and quantiles of t and F. Infinite degrees of freedom give z and chi-square."""

from math import inf

import numpy as np
from scipy import special

from estimable.core.arrays import Floats
from estimable.core.request import Alternative


def t_p_value(statistic: Floats, df: Floats | float, alternative: Alternative) -> Floats:
    match alternative:
        case "two_sided":
            p: Floats = 2 * special.stdtr(df, -np.abs(statistic))
        case "less":
            p = special.stdtr(df, statistic)
        case "greater":
            p = special.stdtr(df, -statistic)
    return p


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
