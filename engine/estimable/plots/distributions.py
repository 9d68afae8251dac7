"""The shape of a sample: histograms, probability plots and box plots."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from estimable.core.arrays import Floats
from estimable.core.result import Plot
from estimable.core.table import Table
from estimable.plots.chart import (
    BLUE,
    INK,
    ORANGE,
    WIDTH,
    Json,
    category,
    chart,
    diagonal,
    field,
    labels,
    layer,
    measure,
    rows,
)
from estimable.plots.scatter import cloud
from estimable.plots.thinning import thin_levels, thin_ranks

_MOST_BINS = 60
_PALE_BLUE = "#B3D5E8"


def bars(values: Floats, axis: str) -> tuple[Json, float]:
    """A histogram on round edges, and the width of a bin."""
    low, spread = values.min(), np.ptp(values)
    wanted = (spread or abs(low) or 1) / min(np.ceil(2 * len(values) ** (1 / 3)), _MOST_BINS)
    unit = 10 ** np.floor(np.log10(wanted))
    width = unit * next(step for step in (1, 2, 5, 10) if step * unit >= 0.75 * wanted)
    start = min(np.floor(low / width) * width, low)
    counts = np.bincount(((values - start) / width + 1e-9).astype(np.intp))
    edges = start + width * np.arange(len(counts) + 1)
    histogram = layer(
        "rect",
        rows(x=edges[:-1], to=edges[1:], y=counts),
        {"color": _PALE_BLUE, "stroke": "white", "strokeWidth": 0.5},
        x=measure("x", axis, nice=False, padding=6),
        x2=field("to"),
        y=measure("y", "Count", zero=True),
        y2={"datum": 0},
    )
    histogram["encoding"]["y"]["axis"]["tickMinStep"] = 1
    return histogram, float(width)


def histogram_plot(values: Floats, name: str) -> Plot:
    histogram, width = bars(values, name)
    mean, sd = values.mean(), values.std(ddof=len(values) > 1)
    if not sd:
        return chart(f"Histogram of {name}", ["All values are equal"], [histogram])
    z = np.linspace(-3.5, 3.5, 71)
    height = len(values) * width / (sd * np.sqrt(2 * np.pi)) * np.exp(-(z**2) / 2)
    curve = layer(
        "line", rows(x=mean + sd * z, y=height), {"color": ORANGE}, x=measure("x"), y=measure("y")
    )
    remark = "The curve is normal, with the same mean and SD"
    return chart(f"Histogram of {name}", [remark], [histogram, curve])


def probability_plots(values: Floats, name: str) -> dict[str, Plot]:
    """Against the normal distribution of the same mean and SD, at R's `ppoints`."""
    if (n := len(values)) < 2 or not (sd := values.std(ddof=1)):
        return {}
    kept, thinned = thin_ranks(n)
    offset = 3 / 8 if n <= 10 else 1 / 2
    shares = (kept + 1 - offset) / (n + 1 - 2 * offset)
    z, expected = (np.sort(values)[kept] - values.mean()) / sd, special.ndtri(shares)
    quantiles, _ = cloud(expected, z, "Normal quantile", f"{name}, in SDs")
    probabilities, _ = cloud(shares, special.ndtr(z), "Observed proportion", "Normal probability")
    remarks = ["Normal values lie along the line", thinned]
    return {
        "qq": chart("Normal Q-Q plot", remarks, [diagonal(*expected[[0, -1]]), quantiles]),
        "pp": chart("Normal P-P plot", remarks, [diagonal(0, 1), probabilities]),
    }


def box_plot(
    table: Table, title: str, group: str | None, axis: str, behind: Sequence[Json] = ()
) -> Plot:
    """Of `descriptives`. Where there are too many groups, those that reach farthest stay."""
    figures = {name: table.numbers(name) for name in ("min", "q1", "median", "q3", "max")}
    centre = np.median(figures["median"][np.isfinite(figures["median"])])
    below, above = figures["min"] - centre, figures["max"] - centre
    kept, thinned = thin_levels(np.where(above > -below, above, below), "groups")
    levels = table.cells("level")
    names = labels(levels[i] or "" for i in kept)
    data = rows(level=names, **{name: column[kept] for name, column in figures.items()})
    x, size = category("level", group, names), min(0.6 * WIDTH / len(kept), 48)
    box = {"size": size, "color": _PALE_BLUE, "stroke": BLUE, "tooltip": {"content": "data"}}
    y = measure("min", axis, padding=10, nice=False)
    layers = [
        *behind,
        layer("rule", data, {"color": BLUE}, x=x, y=y, y2=field("max")),
        layer("bar", data, box, x=x, y=measure("q1"), y2=field("q3")),
        layer("tick", data, {"size": size, "color": INK, "thickness": 2}, x=x, y=measure("median")),
    ]
    return chart(title, ["Median, quartiles and full range", thinned], layers)


def sample_plots(table: Table, values: Floats, name: str, by: Sequence[str]) -> dict[str, Plot]:
    """One column: its groups side by side, or without any its histogram."""
    if not len(values):
        return {}
    if not by:
        return {f"histogram: {name}": histogram_plot(values, name)}
    group = " × ".join(by)
    return {f"boxes: {name}": box_plot(table, f"{name} by {group}", group, name)}
