"""How many digits a reader is shown. A column shares its decimals, so that they line up."""

from math import isfinite

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.table import Table

P_VALUES = {"p_value", "p_adjusted", "p_lower", "p_upper", "p_gg", "p_hf", "mauchly_p"}
P_VALUES |= {"model_p_value"}
SMALL_P = 0.0001

_CENTRES = {
    f"{stem}_{end}": centres
    for stem, centres in {
        "conf": ["estimate", "mean"],
        "mean": ["mean"],
        "ratio": ["ratio"],
    }.items()
    for end in ("low", "high")
}
_DIGITS = 4
_MOST_DECIMALS = 7
_LARGEST_PLAIN = 1e15
_ROUNDING_NOISE = 1e-12


def _decimals(column: Floats) -> int | None:
    """Enough for a typical value, and for the differences between them. None: use exponents."""
    values = column[np.isfinite(column)]
    if not (sizes := np.abs(values)).any():
        return 0
    if sizes.max() >= _LARGEST_PLAIN:
        return None
    if (values == np.rint(values)).all():
        return 0
    typical = np.median(sizes[sizes > _ROUNDING_NOISE * sizes.max()])
    if (spread := np.ptp(values)) > _ROUNDING_NOISE * sizes.max():
        typical = min(typical, 100 * spread)
    decimals = max(_DIGITS - 1 - int(np.floor(np.log10(typical))), 0)
    return decimals if decimals <= _MOST_DECIMALS or sizes.max() >= 1 else None


def decimals_of(table: Table, name: str) -> int | None:
    """Limits are shown like the figure that they surround."""
    centres = [own for own in _CENTRES.get(name, ()) if own in table.kinds]
    return (centres and _decimals(table.numbers(centres[0]))) or _decimals(table.numbers(name))


def readable(table: Table, name: str) -> list[str]:
    decimals, column = decimals_of(table, name), table.numbers(name)

    def figure(value: float) -> str:
        if name in P_VALUES:
            return f"{value:.4f}" if value >= SMALL_P else f"{value:.1e}" if value else "<1e-300"
        if decimals is None:
            return f"{value:.{_DIGITS - 1}e}" if value else "0"
        if 0 < abs(value) < 10.0 ** (1 - decimals) and not value.is_integer():
            return f"{value:#.2g}"  # the column's decimals would leave one digit or none
        return f"{value + 0.0:,.{decimals}f}"

    return [figure(v).replace("-", "−") if isfinite(v) else "" for v in column.tolist()]
