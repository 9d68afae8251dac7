"""What a fit leaves over, and the rows that sway it."""

from collections.abc import Sequence

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.result import Plot
from estimable.inference.descriptives import descriptives
from estimable.inference.influence import observation_table
from estimable.inference.scales import modelled_label
from estimable.models.fit import Fit, Residuals
from estimable.plots.chart import ORANGE, Json, chart, diagonal, layer, measure, reference, rows
from estimable.plots.distributions import box_plot, histogram_plot, probability_plots
from estimable.plots.means import Grouping
from estimable.plots.scatter import cloud, point_label, smooth

# Where the labels of the most influential rows go: these often lie close together.
_SIDES: list[Json] = [{"dx": 8, "align": "left"}, {"dx": -8, "align": "right"}, {"dy": -11}]


def residual_plots(fit: Fit, of: Sequence[str]) -> dict[str, Plot]:
    residuals, model = fit.row_residuals(), fit.model
    if fit.observed is None:  # its residual has neither sign nor one fitted value
        return _influence(fit, residuals)
    plots = {"observed_fitted": _observed(fit, residuals.fitted)}
    if np.isnan(fit.covariance.dispersion):
        return plots
    values, name = residuals.deviance, fit.residual_name
    plots["residuals_fitted"] = _against_fitted(fit, residuals, name)
    cells = model.frame.cells(of) if of else model.cells
    if 1 < cells.count < model.n:
        group, missing = Grouping.of(cells.factors), np.zeros(cells.count, np.int64)
        table = descriptives(name, values, cells.codes, list(group.names), missing, 0.95, Context())
        title = f"Residuals by {group.title}"
        plots["residuals_group"] = box_plot(table, title, group.title, name, [reference("y", 0)])
    if fit.assumes_normality:
        plots["histogram"] = histogram_plot(values, f"{name.lower()}s")
        plots |= probability_plots(values, name)
    return plots | _influence(fit, residuals)


def _observed(fit: Fit, fitted: Floats) -> Plot:
    y, response = fit.model.y, modelled_label(fit)
    points, thinned = cloud(
        fitted, y, _fitted_title(fit), f"Observed {response}", fit.model.frame.row_numbers()
    )
    # Robustness would take the rarer outcome of counts or events for outliers.
    curve = smooth(fitted, y, robust=fit.assumes_normality)
    layers = [diagonal(fitted.min(), fitted.max()), points, *curve]
    return chart(
        "Observed against fitted", ["With the line of equality and LOWESS", thinned], layers
    )


def _against_fitted(fit: Fit, residuals: Residuals, name: str) -> Plot:
    x, y, bound = residuals.fitted, residuals.deviance, 2 * np.sqrt(fit.covariance.dispersion)
    points, thinned = cloud(x, y, _fitted_title(fit), name, fit.model.frame.row_numbers())
    lines = [reference("y", 0), reference("y", -bound, bound, dashed=True)]
    layers = [*lines, points, *smooth(x, y, robust=fit.assumes_normality)]
    return chart("Residuals against fitted", ["With ±2σ bounds and LOWESS", thinned], layers)


def _fitted_title(fit: Fit) -> str:
    return f"Fitted {modelled_label(fit)}" + ", with random effects" * bool(fit.model.random)


def _influence(fit: Fit, residuals: Residuals) -> dict[str, Plot]:
    table = observation_table(fit, residuals, Context())
    x, y, cook = map(table.numbers, ("leverage", "standardized", "cooks_distance"))
    if not len(known := np.flatnonzero(np.isfinite(cook) & np.isfinite(y))):
        return {}
    row = fit.model.frame.row_numbers()
    points, thinned = cloud(x, y, "Leverage", "Standardized residual", row)
    points["encoding"]["x"]["scale"] = {"domain": [0, 1.1 * float(x[known].max()) or 1]}
    points["encoding"]["y"]["scale"]["padding"] = 20
    top = known[np.argsort(-cook[known], kind="stable")[: len(_SIDES)]]
    marked = rows(x=x[top], y=y[top], row=row[top], cooks_distance=cook[top])
    style = {"color": ORANGE, "tooltip": {"content": "data"}}
    layers = [
        reference("y", 0),
        points,
        layer("point", marked, style, x=measure("x"), y=measure("y")),
        *(
            point_label(x[i], y[i], str(row[i]), ORANGE, side)
            for i, side in zip(top, _SIDES, strict=False)
        ),
    ]
    largest = ", ".join(f"{cook[i]:.2g} (row {row[i]})" for i in top)
    return {
        "influence": chart("Influence", [f"Largest Cook's distances: {largest}", thinned], layers)
    }
