"""Numbers as a lab report writes them."""

from math import inf, isfinite, log10

from estimable.numerics.noncentral import f_noncentrality_interval


def is_known(value: float | None) -> bool:
    return value is not None and isfinite(value)


def number(value: float, spread: float = 0.0) -> str:
    """Four digits, or more if that is what tells apart two limits `spread` from each other."""
    extra = log10(abs(value)) - log10(spread) - 1 if value and 0 < spread < inf else 0
    digits = min(4 + int(max(extra, 0)), 15)
    if 10.0 ** (digits - 1) - 0.5 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:#,.{digits}g}" if value else "0"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def series(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def p_value(p: float, name: str = "p") -> str:
    if p < 0.001:
        return f"{name} < 0.001"
    if p > 0.999:
        return f"{name} > 0.999"
    # 0.0496 must not read as 0.050 beside the word "significant".
    for decimals in range(3, 9):
        if float(text := f"{p:.{decimals}f}") not in (0.01, 0.05, 0.1):
            return f"{name} = {text}"
    return f"{name} = {p:.3f}"


def t_statistic(statistic: float, df: float) -> str:
    return f"z = {statistic:.2f}" if df == inf else f"t({_df(df)}) = {statistic:.2f}"


def f_statistic(statistic: float, df: float, df_error: float) -> str:
    name = f"χ²({_df(df)})" if df_error == inf else f"F({_df(df)}, {_df(df_error)})"
    return f"{name} = {statistic:.2f}"


def with_interval(value: float, low: float, high: float, confidence: float, kind: str) -> str:
    level = f"{100 * confidence:g}% {kind}"
    if isfinite(low) and isfinite(high):
        centre, first, second = (number(own, high - low) for own in (value, low, high))
        return f"{centre} ({level} {first} to {second})"
    if isfinite(low) or isfinite(high):
        end = f"above {number(low)}" if isfinite(low) else f"below {number(high)}"
        return f"{number(value)} ({level} {end})"
    return number(value)


def partial_eta_sq(
    f: float, df: float, df_error: float, confidence: float, exact: bool = True
) -> str:
    """The share that this F implies, with the interval from its noncentrality (Smithson)."""
    noncentralities = f_noncentrality_interval(f, df, df_error, confidence)
    low, high = (own / (own + df + df_error + 1) for own in noncentralities.tolist())
    share = f * df / (f * df + df_error)
    ends = f"{min(low, share):.2f} to {max(high, share):.2f}"
    return f"partial η² {'=' if exact else '≈'} {share:.2f} ({100 * confidence:g}% CI {ends})"


def _df(df: float) -> str:
    return f"{df:.0f}" if abs(df - round(df)) < 0.005 else f"{df:.1f}"
