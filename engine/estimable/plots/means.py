"""Means with their intervals: side by side, with letters, or as interaction profiles."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.core.errors import Refusal
from estimable.core.factor import Factor, joined_names
from estimable.core.result import Plot
from estimable.design.functions import LinearFunctions
from estimable.design.grid import levels_of
from estimable.design.predictors import Categorical
from estimable.inference.estimates import Estimates, evaluate
from estimable.inference.groups import GroupMeans, mean_estimates
from estimable.inference.marginal import Margins, MeanFamily, families
from estimable.inference.scales import mean_columns, mean_label, modelled_label
from estimable.models.fit import Fit
from estimable.models.model import summarize_cells
from estimable.plots.chart import (
    BLUE,
    PALETTE,
    Json,
    category,
    chart,
    field,
    if_drawn,
    labels,
    layer,
    legend,
    measure,
    percent,
    rows,
)
from estimable.plots.forest import method_name
from estimable.plots.thinning import MOST_LEVELS, thin_levels

_MOST_MEANS = 120
_MOST_TERMS = 6
_UPRIGHT_LETTERS = 45


class Grouping(NamedTuple):
    title: str
    names: Sequence[str]
    """One for each mean."""
    outer: Sequence[str] = ()
    """Each mean's cell of all the factors but the last. No line joins two of these."""

    @classmethod
    def of(cls, factors: Mapping[str, Factor]) -> "Grouping":
        *outer, _ = factors.values()
        names = joined_names(factors.values())
        return cls(" × ".join(factors), names, joined_names(outer) if outer else ())


def group_plots(table: GroupMeans, group: str, response: str, confidence: float) -> dict[str, Plot]:
    mean, low, high = map(table.numbers, ("mean", "conf_low", "conf_high"))
    across = Grouping(group, table.cells("level"))
    remark = if_drawn(f"{percent(confidence)} intervals, each from its own group", low, high)
    return {"means": _means(f"Mean {response}", [remark], response, (mean, low, high), across)}


def cell_plots(fit: Fit, at: Mapping[str, float], confidence: float) -> dict[str, Plot]:
    """The means of each interaction of the model; without any, those of each factor."""
    if fit.observed is None:
        return {}
    plots: dict[str, Plot] = {}
    for names in _crossings(fit):
        key = "interaction" if len(names) > 1 else "means"
        key += f": {':'.join(names)}" * bool(plots)
        if len(names) == len(fit.design.factors):
            plots[key] = _observed_plot(fit, confidence)
        else:  # raw averages would carry the other factors' effects wherever rows are missing
            with suppress(Refusal):  # too many means for a plot must not cost the tests
                found = families(fit, Margins(names, at=at), Context())
                plots[key] = marginal_plot(fit, found, names, confidence)
    return plots


def _crossings(fit: Fit) -> list[list[str]]:
    """The sets of factors that share a term and lie within no other such set, largest first."""
    sets = dict.fromkeys(frozenset(f.name for f in term.factors) for term in fit.design.terms)
    least = 2 if any(len(own) > 1 for own in sets) else 1
    outermost: list[frozenset[str]] = []
    for own in sorted(sets, key=len, reverse=True):
        if len(own) >= least and not any(own < other for other in outermost):
            outermost.append(own)
        if len(outermost) == _MOST_TERMS:
            break
    return [[name for name in fit.design.factors if name in own] for own in outermost]


def _observed_plot(fit: Fit, confidence: float) -> Plot:
    """Intervals are drawn only where rows are independent and normal."""
    model = fit.model
    means = mean_estimates(summarize_cells(model.frame, model.y, model.cells, model.weights))
    if not (fit.has_independent_rows and fit.assumes_normality):
        means = Estimates(means.estimate, means.std_error * np.nan, means.df)
    low, high = means.confidence_interval(confidence)
    remark = if_drawn(f"{percent(confidence)} intervals, each from its own cell", low, high)
    response, figures = modelled_label(fit), (means.estimate, low, high)
    title = f"Observed means of {response}"
    return _means(title, [remark], response, figures, *_axes(model.cells.factors))


def marginal_plot(
    fit: Fit,
    found: Sequence[MeanFamily],
    of: Sequence[str],
    confidence: float,
    method: str | None = None,
    letters: Sequence[str | None] | None = None,
) -> Plot:
    """With a `method` of comparison, the means of each family stand together."""
    estimates = Estimates.concatenate([evaluate(fit, family.means) for family in found])
    columns, response = mean_columns(fit, estimates, confidence), mean_label(fit)
    shown = list(found[0].slots)
    levels = [label for family in found for label in family.means.labels]
    across, colour = Grouping(" × ".join(of), levels), None
    if found[0].by is not None:
        by = [factor.name for factor in shown if factor.name not in of]
        by += fit.model.outcome_factors
        names = [family.by or "" for family in found for _ in family.means.labels]
        colour = Grouping(" × ".join(by), names)
        if len(found) > len(PALETTE) or (method and len(set(levels)) <= len(PALETTE)):
            across, colour = colour, across
    elif method is None:
        across, colour = _axes({f.name: levels_of(f, found[0].slots) for f in shown})
    others = [p.label for p in fit.design.predictors if p not in shown]
    figures = columns["mean"], columns["mean_low"], columns["mean_high"]
    said = [
        if_drawn(f"{percent(confidence)} intervals", *figures[1:]),
        f"adjusted for {', '.join(others)}" * bool(others),
    ]
    remark = ", ".join(filter(None, said))
    remarks: list[str | None] = [remark[:1].upper() + remark[1:]]
    if method and letters and any(letters):
        within = "" if found[0].by is None else f" within a level of {' × '.join(by)}"
        remarks.append(f"No significant difference{within} if a letter is shared")
    title = f"Marginal means of {response}"
    title += f" ({method_name(method)})" if method and len(remarks) > 1 else ""
    return _means(title, remarks, response, figures, across, colour, letters, joined=not method)


def trend_plots(
    fit: Fit, factor: Categorical, means: LinearFunctions, confidence: float
) -> dict[str, Plot]:
    """The means over the scores of an ordered factor."""
    if fit.observed is None:
        return {}
    columns = mean_columns(fit, evaluate(fit, means), confidence)
    kept, thinned = thin_levels(columns["mean"], "means", _MOST_MEANS)
    data = rows(
        x=np.array(factor.spacing(), float)[kept],
        mean=columns["mean"][kept],
        low=columns["mean_low"][kept],
        high=columns["mean_high"][kept],
    )
    x = measure("x", factor.name, padding=16, nice=False)
    y = measure("mean", mean_label(fit), padding=10, nice=False)
    layers = [
        layer("line", data, {"strokeWidth": 1.5, "opacity": 0.6}, x=x, y=y),
        *_points_and_bars(data, y, x=x),
    ]
    title = f"Trend of {mean_label(fit)} over {factor.name}"
    intervals = if_drawn(f" with {percent(confidence)} intervals", columns["mean_low"])
    remark = f"Marginal means{intervals or ''}"
    return {"trend": chart(title, [remark, thinned], layers)}


def _axes(factors: Mapping[str, Factor]) -> tuple[Grouping, Grouping | None]:
    """The factor of fewest levels takes the colours, and the others run along the axis."""
    if len(factors) == 1:
        return Grouping.of(factors), None
    least = min(reversed(list(factors)), key=lambda name: len(factors[name].levels))
    others = {name: factor for name, factor in factors.items() if name != least}
    return Grouping.of(others), Grouping.of({least: factors[least]})


def _means(
    title: str,
    remarks: list[str | None],
    response: str,
    figures: tuple[Floats, Floats, Floats],
    across: Grouping,
    colour: Grouping | None = None,
    letters: Sequence[str | None] | None = None,
    joined: bool = True,
) -> Plot:
    mean = figures[0]
    kept, most = np.arange(len(mean)), MOST_LEVELS
    if colour:
        kept, thinned = _thin(colour, mean, kept, len(PALETTE))
        most = min(most, _MOST_MEANS // max(len({colour.names[i] for i in kept.tolist()}), 1))
        remarks.append(thinned)
    kept, thinned = _thin(across, mean, kept, most)
    columns: Json = dict(zip(("mean", "low", "high"), np.array(figures)[:, kept], strict=True))
    columns["level"] = labels(across.names[i] for i in kept.tolist())
    place = {"x": category("level", across.title or None, columns["level"])}
    tint: dict[str, Json] = {}
    if colour:
        columns["group"] = labels(colour.names[i] for i in kept.tolist())
        place["x"]["scale"] = {"paddingInner": 0.65 if joined else 0.3, "paddingOuter": 0.3}
        place["xOffset"] = {"field": "group", "type": "nominal", "sort": None}
        tint["color"] = legend("group", colour.title)
    y = measure("mean", response, padding=16, nice=False)
    if unknown := np.count_nonzero(np.isnan(columns["mean"])):
        remarks.append(f"{unknown} of these means cannot be estimated")
        y["scale"] |= {"domain": [0, 1]} if unknown == len(kept) else {}
    apart: dict[str, Json] = {}
    if colour and across.outer:
        columns["outer"] = labels(across.outer[i] for i in kept.tolist())
        apart["detail"] = field("outer")
    data = rows(**columns)
    layers = _points_and_bars(data, y, **place, **tint)
    if colour and joined:
        style = {"strokeWidth": 1.5, "opacity": 0.6}
        layers.insert(0, layer("line", data, style, y=y, **place, **tint, **apart))
    if letters and any(letters):
        tops: Json = {name: columns[name] for name in ("level", "group") if name in columns}
        tops["top"] = np.fmax(columns["mean"], columns["high"])
        marks = rows(**tops, letters=labels(letters[i] or "" for i in kept.tolist()))
        font = {"dy": -9, "fontWeight": "bold", "fontSize": 12}
        if len(kept) * max(len(own or "") for own in letters) > _UPRIGHT_LETTERS:
            font = {"angle": -90, "align": "left", "dx": 3, "fontSize": 9, "limit": 60}
        layers.append(layer("text", marks, font, y=measure("top"), text=field("letters"), **place))
    return chart(title, [*remarks, thinned], layers)


def _points_and_bars(data: Json, y: Json, **place: Json) -> list[Json]:
    bar = {"strokeWidth": 2, "color": BLUE}
    return [
        layer("rule", data, bar, y=measure("low"), y2=field("high"), **place),
        layer("point", data, {"tooltip": {"content": "data"}}, y=y, **place),
    ]


def _thin(grouping: Grouping, mean: Floats, kept: Ints, most: int) -> tuple[Ints, str | None]:
    """Whole levels stay or go, by their means' average."""
    codes = np.unique(np.array(grouping.names, object)[kept], return_inverse=True)[1]
    known = np.isfinite(mean[kept])
    average = np.bincount(codes, np.where(known, mean[kept], 0)) / np.bincount(codes, known)
    chosen, remark = thin_levels(average, f"levels of {grouping.title}", most)
    return kept[np.isin(codes, chosen)], remark
