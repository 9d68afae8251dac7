"""A standard curve with its unknowns, and the recovery of its standards."""

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.result import Plot
from estimable.core.table import Table
from estimable.models.fit import Fit
from estimable.plots.bands import band_plot
from estimable.plots.chart import (
    INK,
    ORANGE,
    chart,
    field,
    if_drawn,
    layer,
    measure,
    reference,
    rows,
)
from estimable.plots.scatter import cloud
from estimable.plots.thinning import thin_levels

_LOGARITHMIC_FROM = 100
"""The ratio of the highest standard to the lowest."""
_MARGIN = 1.5


def calibration_plots(
    fit: Fit,
    weight_power: int,
    standards: Table,
    unknowns: Table | None,
    readings: Floats,
    confidence: float,
) -> dict[str, Plot]:
    """The curve with the unknowns at their mean `readings`, and the standards' recovery."""
    name, frame = fit.design.numeric_columns[0], fit.model.frame
    x, y = frame.numbers(name), fit.model.y
    log_x = bool(0 < _LOGARITHMIC_FROM * x.min() <= x.max())
    log_y = log_x and bool(y.min() > 0)
    curve = band_plot(fit, name, confidence, weight_power, geometric=log_x)
    found = np.empty((2, 0))
    if unknowns:
        found = _add_unknowns(curve, unknowns, readings, log_x, log_y)
    points, thinned = cloud(
        x, standards.numbers("recovery"), name, "Recovery (%)", frame.row_numbers()
    )
    remarks = ["Each standard as read from the curve, in percent of its nominal value", thinned]
    recovery = chart("Recovery", remarks, [reference("y", 100), points])
    if log_x:
        _make_logarithmic(recovery, "x", x)
        _make_logarithmic(curve, "x", np.r_[x, found[0]])
    if log_y:
        _make_logarithmic(curve, "y", np.r_[y, found[1]])
    return {"curve": curve, "recovery": recovery}


def _add_unknowns(
    curve: Plot, unknowns: Table, readings: Floats, log_x: bool, log_y: bool
) -> Floats:
    """Returns the x and y of those that are drawn."""
    x, low, high = map(unknowns.numbers, ("estimate", "conf_low", "conf_high"))
    off_scale = (log_x & (x <= 0)) | (log_y & (readings <= 0))
    placed = np.flatnonzero(~np.isnan(x) & ~off_scale)
    some, thinned = thin_levels(x[placed], "unknowns")
    kept, remarks = placed[some], curve["title"]["subtitle"]
    if len(kept):
        data, at = rows(x=x[kept], y=readings[kept], low=low[kept], high=high[kept]), measure("y")
        curve["layer"] += [
            layer("rule", data, {"color": INK}, x=measure("low"), x2=field("high"), y=at),
            layer("point", data, {"color": ORANGE, "shape": "diamond"}, x=measure("x"), y=at),
        ]
        diamonds = "Diamonds: unknowns" + (if_drawn(", with intervals", low[kept]) or "")
        remarks += filter(None, [diamonds, thinned])
    if count := np.count_nonzero(off_scale):
        remarks.append(f"Unknowns at or below 0 are off the log scale: {count:,}")
    return np.array([x[kept], readings[kept]])


def _make_logarithmic(plot: Plot, axis: str, values: Floats) -> None:
    """A band or an interval may reach below zero, so it is cut at the edge."""
    domain = [float(values.min()) / _MARGIN, float(values.max()) * _MARGIN]
    for own in plot["layer"]:
        if "scale" in (channel := own["encoding"].get(axis, {})):
            title = f"{channel['axis']['title']} (log scale)"
            own["encoding"][axis] = channel | {
                "scale": {"type": "log", "domain": domain, "clamp": True, "nice": False},
                "axis": {"title": title, "tickCount": round(np.ptp(np.log10(domain))) or 3},
            }
