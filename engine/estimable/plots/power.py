"""The power of a planned study."""

import numpy as np

from estimable.core.result import Plot
from estimable.core.table import Table
from estimable.inference.power.exact import MOST_UNITS, PlannedTest
from estimable.plots.chart import (
    INK,
    chart,
    labels,
    layer,
    legend,
    measure,
    percent,
    rows,
)
from estimable.plots.forest import forest, keys_of
from estimable.plots.scatter import point_label
from estimable.plots.thinning import thin_levels

_STEPS = 40
_MOST_CURVES = 6


def power_curve(test: PlannedTest, plans: Table, n_title: str) -> Plot:
    """Exact power against n for each effect, with the plans marked on it."""
    exact = np.array(plans.cells("method")) == "exact"
    n, power, effect = (plans.numbers(name)[exact] for name in ("n", "power", "effect_size"))
    effects = np.unique(effect)
    kept, thinned = thin_levels(effects, "effects", _MOST_CURVES)
    effects = effects[kept]
    names = labels(f"{value:.4g}" for value in effects)
    last = min(max(1.6 * n.max(), test.fewest + 8), MOST_UNITS)
    sizes = np.unique(np.linspace(test.fewest, last, _STEPS).astype(np.int64)).tolist()
    marked = np.flatnonzero(np.isin(effect, effects))
    marked = marked[thin_levels(n[marked], "plans")[0]]
    sizes = sorted({*sizes, *n[marked].astype(np.int64).tolist()})
    curves = rows(
        n=sizes * len(effects),
        power=np.array([test.power(size, value) for value in effects.tolist() for size in sizes]),
        effect=[name for name in names for _ in sizes],
    )
    x, y = measure("n", n_title, nice=False), measure("power", "Power", domain=[0, 1])
    y["axis"]["format"], x["axis"]["tickMinStep"] = ".0%", 1
    tint = {"color": legend("effect", "Effect size")} if len(effects) > 1 else {}
    style = {"color": INK, "size": 45, "tooltip": {"content": "data"}}
    layers = [
        layer("line", curves, x=x, y=y, **tint),
        layer("point", rows(n=n[marked], power=power[marked]), style, x=x, y=y),
    ]
    if len(marked) == 1:
        text, below = f"n = {n[0]:,.0f}: {power[0]:.1%}", {"align": "left", "dx": 6, "dy": 12}
        layers.append(point_label(n[0], power[0], text, INK, below))
    remark = f"α = {test.alpha:.3g}" + f", effect size {names[0]}" * (len(effects) == 1)
    return chart("Power curve", [remark, thinned], layers)


def simulated_power(table: Table, replicates: int, confidence: float) -> Plot:
    power, low, high = map(table.numbers, ("power", "conf_low", "conf_high"))
    remark = f"{replicates:,} experiments, with {percent(confidence)} Wilson intervals"
    plot = forest(
        "Simulated power", "Power", keys_of(table, "by", "term"), (power, low, high), remark
    )
    x = plot["layer"][-1]["encoding"]["x"]
    x["scale"], x["axis"]["format"] = {"domain": [0, 1]}, ".0%"
    return plot
