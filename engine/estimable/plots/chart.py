"""The theme, and the parts from which every plot is put together."""

from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any

import numpy as np

from estimable.core.result import Plot

Json = dict[str, Any]

SCHEMA = "https://vega.github.io/schema/vega-lite/v6.json"
# Okabe and Ito's colours, which stay distinct under the common forms of colour blindness.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
BLUE, ORANGE = PALETTE[:2]
INK, GREY = "#1F2933", "#616E7C"
WIDTH, HEIGHT, LINE_HEIGHT = 360, 220, 22

_LABEL_LENGTH, _TITLE_LENGTH = 40, 70
_SHOWN_DIGITS = 6
_SLANT_FROM = 52
"""The characters that fit side by side along the x axis."""
_UPRIGHT_FROM = 20


def chart(
    title: str, remarks: Iterable[str | None], layers: Sequence[Json], height: float = HEIGHT
) -> Plot:
    subtitle = [shown(remark, 2 * _TITLE_LENGTH) for remark in remarks if remark]
    return {
        "$schema": SCHEMA,
        "title": {"text": shown(title), "subtitle": subtitle},
        "width": WIDTH,
        "height": height,
        "layer": list(layers),
        "config": _theme(),
    }


def layer(mark: str, data: Json, style: Json | None = None, **encoding: Json) -> Json:
    return data | {"mark": {"type": mark} | (style or {}), "encoding": encoding}


def rows(**columns: Any) -> Json:
    """Data from columns of equal length."""
    cells = zip(*map(_cells, columns.values()), strict=True)
    return {"data": {"values": [dict(zip(columns, row, strict=True)) for row in cells]}}


def series(groups: dict[str, dict[str, Any]]) -> Json:
    """Data of many rows in few groups, so that each group's name is written once."""
    values = [
        {"group": name} | {field: _cells(column) for field, column in columns.items()}
        for name, columns in groups.items()
    ]
    fields = list(next(iter(groups.values())))
    return {"data": {"values": values}, "transform": [{"flatten": fields}]}


def field(name: str) -> Json:
    return {"field": name}


def measure(name: str, title: str | None = None, **scale: Any) -> Json:
    """A numeric axis. A title stays on the axis: a field's own is compiled into expressions."""
    channel: Json = {"field": name, "type": "quantitative"}
    if title is not None:
        channel |= {"axis": {"title": shown(title)}, "scale": {"zero": False} | scale}
    return channel


def category(name: str, title: str | None, along_x: Sequence[str] = ()) -> Json:
    """An axis of levels in the order of the data, slanted if those `along_x` would collide."""
    distinct = set(along_x)
    crowded = len(distinct) * (max(map(len, distinct), default=0) + 1) > _SLANT_FROM
    angle = -90 if len(distinct) > _UPRIGHT_FROM else -45 * crowded
    axis = {"title": title and shown(title), "labelAngle": angle, "ticks": False}
    return {"field": name, "type": "nominal", "sort": None, "axis": axis | {"labelPadding": 6}}


def legend(name: str, title: str | None) -> Json:
    key = {"title": title and shown(title)}
    return {"field": name, "type": "nominal", "sort": None, "legend": key}


def reference(axis: str, *values: float, dashed: bool = False) -> Json:
    style = {"color": GREY, "strokeDash": [4, 4] if dashed else [1, 0]}
    return layer(
        "rule", rows(at=[float(v) for v in values if isfinite(v)]), style, **{axis: measure("at")}
    )


def diagonal(low: float, high: float) -> Json:
    ends = np.array([low, high], float)
    return layer(
        "line",
        rows(x=ends, y=ends),
        {"color": GREY, "strokeWidth": 1},
        x=measure("x"),
        y=measure("y"),
    )


def shown(text: str, length: int = _TITLE_LENGTH) -> str:
    """Short, and without the control characters that XML forbids."""
    short = text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in short)


def labels(texts: Iterable[str]) -> list[str]:
    """Each text as `shown`. Those that differed still do, or their marks would merge."""
    texts, taken = list(texts), dict[str, str]()
    for text in dict.fromkeys(texts):
        label = shown(text, _LABEL_LENGTH)
        # Vega looks values up in plain JavaScript objects, which these names are already in.
        label += " " * (label in _INHERITED or label.startswith("__"))
        while label in taken.values():
            label = f"{label} ({len(taken) + 1})"
        taken[text] = label
    return [taken[text] for text in texts]


def if_drawn(remark: str, *limits: Any) -> str | None:
    """A remark on intervals, unless none of them is known."""
    return remark if any(np.isfinite(own).any() for own in limits) else None


def percent(share: float) -> str:
    return f"{100 * share:g}%"


_INHERITED = {
    *("constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable"),
    *("toLocaleString", "toString", "valueOf"),
}


def _cells(column: Any) -> list[Any]:
    """Floats keep enough digits for their spread, however far from zero they lie."""
    if not isinstance(column, np.ndarray):
        return list(column)
    if column.dtype.kind != "f":
        return list(column.tolist())
    known, digits = column[np.isfinite(column)], 17
    if len(known) and (spread := np.ptp(known)):
        digits = min(_SHOWN_DIGITS + int(np.log10(np.abs(known).max() / spread) + 1), 17)
    return [float(f"{v:.{digits}g}") if isfinite(v) else None for v in column.tolist()]


def _theme() -> Json:
    guide = {
        "labelColor": INK,
        "labelFontSize": 11,
        "labelLimit": 170,
        "titleColor": INK,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
    }
    return {
        "font": "Helvetica, Arial, sans-serif",
        "background": "white",
        "view": {"stroke": None},
        "title": {
            "anchor": "start",
            "color": INK,
            "fontSize": 14,
            "offset": 12,
            "subtitleColor": GREY,
            "subtitleFontSize": 11,
        },
        "axis": guide
        | {"domainColor": "#9AA5B1", "tickColor": "#9AA5B1", "gridColor": "#EDF0F3"}
        | {"titlePadding": 8},
        "axisQuantitative": {"tickCount": 6},
        "legend": guide | {"symbolOpacity": 1, "titleLimit": 170},
        "range": {"category": list(PALETTE)},
        "mark": {"color": BLUE},
        "point": {"filled": True, "size": 70, "opacity": 1},
        "text": {"color": INK, "fontSize": 11},
    }
