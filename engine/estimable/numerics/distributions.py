"""Tails and quantiles of t and F. Infinite degrees of freedom give z and chi-square."""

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
    if np.isinf(df_error).any():
        return np.where(np.isinf(df_error), special.chdtrc(df, df * statistic), tail)
    return tail


def f_critical(alpha: float, df: float, df_error: Floats | float) -> Floats:
    """By the lower tail of 1/F, which keeps its digits for a small alpha."""
    finite = 1 / special.fdtri(df_error, df, alpha)
    critical: Floats = np.where(np.isinf(df_error), special.chdtri(df, alpha) / df, finite)
    return critical
