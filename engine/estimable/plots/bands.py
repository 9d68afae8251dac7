"""A fitted curve over one covariate, with its confidence and prediction bands."""

from contextlib import suppress

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.errors import Refusal, listing
from estimable.core.result import Plot
from estimable.design.functions import LinearFunctions
from estimable.design.predictors import Categorical
from estimable.inference.estimates import Estimates, evaluate
from estimable.inference.marginal import marginal_means
from estimable.inference.scales import mean_columns, mean_label, response_inverse
from estimable.models.fit import Fit
from estimable.plots.chart import (
    Json,
    chart,
    field,
    if_drawn,
    labels,
    layer,
    legend,
    measure,
    percent,
    series,
)
from estimable.plots.scatter import dots
from estimable.plots.thinning import thin_points

_MOST_BANDS = 4
_MOST_TERMS = 50
_MOST_CURVES = 6
_STEPS = 40


def band_plots(fit: Fit, confidence: float) -> dict[str, Plot]:
    """For each of the first covariates, with the others at their means."""
    plots = {}
    if len(fit.design.terms) <= _MOST_TERMS and len(fit.model.outcomes) <= _MOST_CURVES:
        for name in fit.design.covariate_columns[:_MOST_BANDS]:
            with suppress(Refusal):  # a transformation may be undefined between the data's values
                plots[f"band: {name}"] = band_plot(fit, name, confidence)
    return plots


def band_plot(
    fit: Fit, name: str, confidence: float, weight_power: int | None = None, geometric: bool = False
) -> Plot:
    """`weight_power` says how a weighted fit's variance grows with x, where that is known.

    `geometric` steps keep the curve smooth on a logarithmic axis.
    """
    model, design = fit.model, fit.design
    x, shown = model.frame.numbers(name), _shown_factor(fit)
    # The quantiles add steps where the data are dense, as at the low end of a logarithm.
    dense = np.quantile(x, np.linspace(0, 1, _STEPS // 2), method="nearest")
    steps = (np.geomspace if geometric else np.linspace)(x.min(), x.max(), _STEPS)
    grid = np.unique(np.r_[steps, dense])
    curves, variance = _curves(fit, name, grid, shown), None
    if len(curves) == 1 and (model.weights is None or weight_power is not None):
        variance = fit.observation_variance(grid ** -float(weight_power or 0))
    names = labels(curves)
    drawn = [_limits(fit, grid, curve, variance, confidence) for curve in curves.values()]
    data, tint = series(dict(zip(names, drawn, strict=True))), {}
    if len(curves) > 1:
        tint["color"] = legend("group", shown[0].name if shown else model.response.label)
    across = measure("x", name, padding=10, nice=False)
    up = measure("mean", mean_label(fit), padding=10, nice=False)
    layers = [
        layer("area", data, {"opacity": shade}, x=across, y=measure(low), y2=field(high), **tint)
        for low, high, shade in [("pred_low", "pred_high", 0.08), ("low", "high", 0.18)]
        if low in drawn[0]
    ]
    others = [column for column in design.numeric_columns if column != name]
    others += [factor.name for factor in design.factors.values() if factor not in shown]
    kinds = "confidence band" if variance is None else "confidence and prediction bands"
    remarks = [if_drawn(f"{percent(confidence)} {kinds}", *(own["low"] for own in drawn))]
    if lost := [
        name for name, own in zip(names, drawn, strict=True) if np.isnan(own["mean"]).all()
    ]:
        if others and len(lost) == len(names):
            raise Refusal("invalid_design", "The model has no adjusted curve to draw.")
        remarks.append(f"No curve can be estimated{f' for {listing(lost)}' * (len(names) > 1)}")
    if others:
        remarks.append(f"Adjusted for {', '.join(others)}")
    codes = shown[0].read(model.frame) if shown else np.zeros(len(x), np.intp)
    y = fit.observed
    if others and fit.assumes_normality:
        y = fit.row_residuals().shown.copy()
        for code, curve in enumerate(curves.values()):
            y[codes == code] += np.interp(x[codes == code], grid, curve.estimate)
        remarks[-1] = f"Curve and points are adjusted for {', '.join(others)}"
    elif others:
        y = None
    if y is not None:
        y = response_inverse(fit)(y)
        kept, thinned = thin_points(x, y)
        groups = {label: kept[codes[kept] == code] for code, label in enumerate(names)}
        points = series({label: {"x": x[own], "y": y[own]} for label, own in groups.items()})
        layers.append(layer("point", points, dots(len(kept)), x=across, y=measure("y"), **tint))
        remarks.append(thinned)
    layers.append(layer("line", data, x=across, y=up, **tint))
    return chart(f"{mean_label(fit)} against {name}", remarks, layers)


def _shown_factor(fit: Fit) -> list[Categorical]:
    """The first that is small enough for a curve to each level."""
    small = [f for f in fit.design.factors.values() if f.size <= _MOST_CURVES and not f.nesting]
    return [] if fit.observed is None else small[:1]


def _curves(fit: Fit, name: str, grid: Floats, shown: list[Categorical]) -> dict[str, Estimates]:
    model = fit.model
    at = {column: model.frame.numbers(column).mean() for column in fit.design.numeric_columns}
    steps = [marginal_means(model, shown, at | {name: x}, "equal")[1] for x in grid.tolist()]
    offsets, curves = np.array([step.constant for step in steps]), {}
    for code, level in enumerate(shown[0].levels if shown else [""]):
        functions = LinearFunctions(np.array([step.matrix[code] for step in steps]), offsets)
        for outcome, own in fit.outcomes(functions):
            curves[level if outcome is None else outcome] = evaluate(fit, own)
    return curves


def _limits(
    fit: Fit, grid: Floats, curve: Estimates, variance: Floats | None, confidence: float
) -> Json:
    mean = mean_columns(fit, curve, confidence)
    limits = {"x": grid, "mean": mean["mean"], "low": mean["mean_low"], "high": mean["mean_high"]}
    if variance is not None:
        wide = mean_columns(fit, curve.of_one_observation(variance), confidence)
        limits |= {"pred_low": wide["mean_low"], "pred_high": wide["mean_high"]}
    return limits
