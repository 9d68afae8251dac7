"""Clouds of points, and the curves drawn through them."""

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.result import Plot
from estimable.plots.chart import (
    ORANGE,
    WIDTH,
    Json,
    category,
    chart,
    labels,
    layer,
    measure,
    rows,
)
from estimable.plots.lowess import lowess
from estimable.plots.thinning import thin_points

_MOST_CORRELATED = 20
_CROWD = 150


def dots(count: int) -> Json:
    """The style of that many points."""
    return {"size": 38, "opacity": 0.7} if count < _CROWD else {"size": 14, "opacity": 0.45}


def cloud(
    x: Floats, y: Floats, x_title: str, y_title: str, row: Ints | None = None
) -> tuple[Json, str | None]:
    """The points, and a remark if they were thinned."""
    kept, remark = thin_points(x, y)
    columns = {"x": x[kept], "y": y[kept]} | ({} if row is None else {"row": row[kept]})
    points = layer(
        "point",
        rows(**columns),
        dots(len(kept)) | {"tooltip": {"content": "data"}},
        x=measure("x", x_title, padding=10, nice=False),
        y=measure("y", y_title, padding=10, nice=False),
    )
    return points, remark


def smooth(x: Floats, y: Floats, robust: bool = True) -> list[Json]:
    known = np.isfinite(x) & np.isfinite(y)
    if known.sum() < 3:
        return []
    x, y = lowess(x[known], y[known], 3 * robust)
    return [layer("line", rows(x=x, y=y), {"color": ORANGE}, x=measure("x"), y=measure("y"))]


def correlation_plots(
    columns: dict[str, Floats], first: Ints, second: Ints, r: Floats, kind: str
) -> dict[str, Plot]:
    """Two columns as points, and more as a map of their correlations."""
    if len(columns) > 2:
        return {"correlations": _heat_map(list(columns), first, second, r, kind)}
    (x_name, x), (y_name, y) = columns.items()
    points, thinned = cloud(x, y, x_name, y_name)
    found = f"{kind} {r[0]:.3f}. " if np.isfinite(r[0]) else ""
    remarks = [f"{found}Raw values, with LOWESS", thinned]
    return {"scatter": chart(f"{y_name} against {x_name}", remarks, [points, *smooth(x, y)])}


def _heat_map(names: list[str], first: Ints, second: Ints, r: Floats, kind: str) -> Plot:
    strongest = np.zeros(len(names))
    for side in (first, second):
        np.fmax.at(strongest, side, np.abs(r))
    chosen = np.sort(np.argsort(-strongest, kind="stable")[:_MOST_CORRELATED])
    kept = np.isin(first, chosen) & np.isin(second, chosen)
    name = dict(zip(chosen, labels(names[i] for i in chosen), strict=True))
    across = [name[i] for i in first[kept]]
    data = rows(x=across, y=[name[i] for i in second[kept]], r=r[kept])
    place = {"x": category("x", None, across), "y": category("y", None)}
    scale = {"domain": [-1, 0, 1], "range": ["#E8853D", "#F7F7F7", "#4BA3D8"], "interpolate": "lab"}
    colour = measure("r") | {"scale": scale, "legend": {"title": None}}
    layers = [layer("rect", data, {"stroke": "white", "tooltip": True}, color=colour, **place)]
    if len(chosen) <= 12:
        layers.append(layer("text", data, text=measure("r") | {"format": ".2f"}, **place))
    remark = f"The {len(chosen)} of {len(names):,} columns with the strongest correlations"
    height = min(WIDTH, 45 * (len(chosen) - 1))
    return chart(kind, [remark if len(chosen) < len(names) else None], layers, height)


def point_label(x: float, y: float, text: str, colour: str, side: Json) -> Json:
    return layer(
        "text",
        rows(x=[float(x)], y=[float(y)], label=[text]),
        {"color": colour} | side,
        x=measure("x"),
        y=measure("y"),
        text={"field": "label"},
    )
