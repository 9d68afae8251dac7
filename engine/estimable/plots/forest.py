"""Estimates with their intervals, one to a line."""

from collections.abc import Callable, Sequence

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.result import Plot
from estimable.core.table import Table
from estimable.inference.scales import difference_antilog, modelled_label
from estimable.models.fit import Fit
from estimable.models.links import LINKS
from estimable.plots.chart import (
    BLUE,
    LINE_HEIGHT,
    category,
    chart,
    field,
    labels,
    layer,
    measure,
    percent,
    reference,
    rows,
)
from estimable.plots.thinning import thin_levels


def forest(
    title: str,
    axis: str,
    label: Callable[[int], str],
    figures: tuple[Floats, Floats, Floats],
    remark: str,
    null: float | None = None,
    significant: Bools | None = None,
    logarithmic: bool = False,
) -> Plot:
    """`figures` are the estimates and their two limits. An open end runs off with an arrow."""
    kept, thinned = thin_levels(figures[0], "estimates")
    values = np.array(figures)[:, kept]
    values[~np.isfinite(values) | (logarithmic & (values <= 0))] = np.nan
    estimate, low, high = values
    names, y = labels(map(label, kept.tolist())), category("label", None)
    span = np.r_[values[np.isfinite(values)], [] if null is None else null]
    arrows = []
    for end, other, pick, shape in [(low, high, np.min, "left"), (high, low, np.max, "right")]:
        if (is_open := np.isnan(end) & ~np.isnan(other)).any():
            edge = np.log(span) if logarithmic else span
            reach = pick(edge) + 0.3 * (pick(edge) - edge.mean())
            end[is_open] = np.exp(reach) if logarithmic else reach
            tips = rows(label=np.array(names)[is_open], at=end[is_open])
            style = {"shape": f"triangle-{shape}", "size": 50}
            arrows.append(layer("point", tips, style, x=measure("at"), y=y))
    solid = np.ones(len(kept), bool) if significant is None else significant[kept]
    data = rows(label=names, estimate=estimate, low=low, high=high, significant=solid)
    x = measure("estimate", axis, type="log" if logarithmic else "linear", padding=12, nice=False)
    if logarithmic:
        del x["scale"]["zero"]
    fill = {"condition": {"test": "datum.significant", "value": BLUE}, "value": "white"}
    style = {"stroke": BLUE, "strokeWidth": 1.5, "tooltip": {"content": "data"}}
    layers = [
        layer("rule", rows(label=names), {"color": "#EDF0F3"}, y=y),
        *([] if null is None else [reference("x", null)]),
        layer(
            "rule", data, {"strokeWidth": 2, "color": BLUE}, x=measure("low"), x2=field("high"), y=y
        ),
        *arrows,
        layer("point", data, style, x=x, y=y, fill=fill),
    ]
    return chart(title, [remark, thinned], layers, LINE_HEIGHT * max(len(kept), 2))


def inference_forest(
    table: Table,
    title: str,
    label: Callable[[int], str],
    confidence: float,
    axis: str = "Estimate",
    null: float | None = 0.0,
    adjusted: bool = False,
    skip: Callable[[int], bool] | None = None,
) -> Plot:
    """Of a table of inference columns: as ratios, where it has them."""
    as_ratios = "ratio" in table.kinds and bool(np.isfinite(table.numbers("ratio")).any())
    names = (
        ("ratio", "ratio_low", "ratio_high") if as_ratios else ("estimate", "conf_low", "conf_high")
    )
    shown = np.flatnonzero(
        [not skip(i) for i in range(len(table))] if skip else np.ones(len(table))
    )
    estimate, low, high = (table.numbers(name)[shown] for name in names)
    remark = f"Filled: {'adjusted p' if adjusted else 'p'} < {1 - confidence:.3g}"
    if np.isfinite([low, high]).any():
        kind = "simultaneous" if adjusted else "confidence"
        remark = f"{percent(confidence)} {kind} intervals. {remark}"
    return forest(
        title,
        "Ratio (log scale)" if as_ratios else axis,
        lambda i: label(shown[i]),
        (estimate, low, high),
        remark,
        null=1.0 if as_ratios else null,
        significant=table.numbers("p_value")[shown] < 1 - confidence,
        logarithmic=as_ratios,
    )


def keys_of(table: Table, *columns: str) -> Callable[[int], str]:
    """Labels a row by its cells in these columns."""
    cells = [table.cells(name) for name in columns]
    return lambda i: ": ".join(str(own[i]) for own in cells if own[i] is not None)


def coefficient_plots(table: Table, response: str, confidence: float) -> dict[str, Plot]:
    """Without the intercept, which would dwarf the others."""
    terms = table.cells("term")
    if set(terms) == {"(Intercept)"}:
        return {}
    title, label = f"Coefficients for {response}", keys_of(table, "outcome", "term")
    plot = inference_forest(
        table, title, label, confidence, skip=lambda i: terms[i] == "(Intercept)"
    )
    return {"coefficients": plot}


def comparison_plot(
    table: Table, fit: Fit, of: Sequence[str], method: str, confidence: float
) -> Plot:
    by, first, second = (table.cells(name) for name in ("by", "level_1", "level_2"))
    sign = "−" if difference_antilog(fit) is None else "/"
    scale = "" if fit.link is LINKS["identity"] else ", on the link's scale"
    return inference_forest(
        table,
        f"Comparisons of {' × '.join(of)} ({method_name(method)})",
        lambda i: f"{by[i]}: " * (by[i] is not None) + f"{first[i]} {sign} {second[i]}",
        confidence,
        f"Difference in {modelled_label(fit)}{scale}",
        adjusted=method != "lsd",
    )


def method_name(method: str) -> str:
    special = {"lsd": "LSD", "fdr": "FDR", "sidak": "Šidák", "scheffe": "Scheffé"}
    return special.get(method) or method.title().replace("_", "-", 1).replace("_R", ", r")
