"""Numbers as a lab report writes them."""

from math import inf, isfinite

import numpy as np
from scipy import special

_LARGE_NONCENTRALITY = 2_000  # scipy's search ends at 10,000


def is_known(value: float | None) -> bool:
    return value is not None and isfinite(value)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


def p_value(p: float, name: str = "p") -> str:
    if p < 0.001:
        return f"{name} < 0.001"
    # 0.0496 must not read as 0.050 beside the word "significant".
    return f"{name} = {p:.4f}" if round(p, 3) in (0.01, 0.05) else f"{name} = {p:.3f}"


def t_statistic(statistic: float, df: float) -> str:
    return f"z = {statistic:.2f}" if df == inf else f"t({_df(df)}) = {statistic:.2f}"


def f_statistic(statistic: float, df: float, df_error: float) -> str:
    name = f"χ²({_df(df)})" if df_error == inf else f"F({_df(df)}, {_df(df_error)})"
    return f"{name} = {statistic:.2f}"


def interval(low: float, high: float, confidence: float, kind: str = "CI") -> str:
    level = f"{100 * confidence:g}% {kind}"
    if isfinite(low) and isfinite(high):
        return f"{level} {number(low)} to {number(high)}"
    if isfinite(low) or isfinite(high):
        return f"{level} above {number(low)}" if isfinite(low) else f"{level} below {number(high)}"
    return "no interval"


def partial_eta_sq(f: float, df: float, df_error: float, confidence: float) -> str:
    """The share that this F implies, with the interval from its noncentrality (Smithson)."""
    tails = np.array([1 + confidence, 1 - confidence]) / 2
    if f * df < _LARGE_NONCENTRALITY:
        noncentrality = special.ncfdtrinc(df, df_error, tails, f)
    else:  # Patnaik's central approximation is then good to the digits shown
        noncentrality = np.full(2, f * df)
        for _ in range(4):
            matched = (df + noncentrality) ** 2 / (df + 2 * noncentrality)
            noncentrality = np.maximum(f * df / special.fdtri(matched, df_error, tails) - df, 0)
    low, high = (noncentrality / (noncentrality + df + df_error + 1)).tolist()
    share = f * df / (f * df + df_error)
    return (
        f"partial η² = {share:.2f} ({100 * confidence:g}% CI {low:.2f} to {max(high, share):.2f})"
    )


def _df(df: float) -> str:
    return f"{df:.0f}" if abs(df - round(df)) < 0.005 else f"{df:.1f}"
