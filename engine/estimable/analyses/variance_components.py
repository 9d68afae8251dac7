from math import sqrt
from typing import Self

import numpy as np
from pydantic import model_validator

from estimable.analyses.examples import RUNS
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.table import Count, Key, Number, OnRequest, Table, Tables
from estimable.inference.variance_components import (
    ErrorTermTests,
    ExpectedMeanSquares,
    VarianceComponents,
    component_table,
    error_term_tests,
    expectation_table,
)
from estimable.models.components.decomposition import Decomposition
from estimable.models.components.estimation import Method, cost_of, decompose
from estimable.models.request import ModelRequest
from estimable.plots.components import component_plot, shrinkage_plots


class VarianceComponentsRequest(ModelRequest):
    method: Method = "reml"
    """By likelihood; `anova`, Henderson III; or `moments`, Henderson I, for any number of rows."""

    def refuses_group_codes(self) -> bool:
        return True

    def shows_coefficients(self) -> bool:
        return False

    def shows_intercept(self) -> bool:
        return False

    def cost(self, data: Dataset) -> float:
        (formula,) = self.formulas_to_fit()
        effects = self.plots or "effects" in (self.tables or ())
        return cost_of(self, formula, self.method, data, effects)

    @model_validator(mode="after")
    def _one_method(self) -> Self:
        if self.estimation == "ml" and self.method != "ml":
            raise ValueError("here `method` takes the place of `estimation`: set it to ml")
        return self


class GrandMean(Table):
    """The mean of the response, with its standard error under the components."""

    estimate: Number
    std_error: Number


class Effects(Table):
    """Each level's predicted effect (BLUP), and the simpler shrunken deviation of its mean."""

    source: Key
    level: Key
    n: Count
    estimate: Number
    shrinkage: Number
    shrunken: Number


class VarianceComponentsTables(Tables):
    components: VarianceComponents
    anova: ErrorTermTests | None
    expected_mean_squares: ExpectedMeanSquares | None
    mean: GrandMean
    effects: OnRequest[Effects]


@analysis(
    "variance-components",
    example={"formula": "glucose ~ 1 + (1|day/run)", "method": "anova", "data": RUNS},
)
def variance_components(
    request: VarianceComponentsRequest, data: Dataset, context: Context
) -> VarianceComponentsTables:
    """Divide the variance of a response among its random factors."""
    (formula,) = request.formulas_to_fit()
    found = decompose(request, formula, request.method, data, context)
    squares = found.mean_squares
    if request.weights is not None:
        context.note(
            "unit_weight",
            "`Residual` is the variance of a row of weight 1, and so `Total` and every `percent` "
            "are for such a row too. Scale the weights so that 1 is the row that you mean.",
        )
    if request.plots:
        context.plots["components"] = component_plot(found)
        response = formula.response.label if formula.response else "y"
        context.plots |= shrinkage_plots(found, response, has_fixed=any(formula.terms))
    return VarianceComponentsTables(
        components=component_table(found, request.confidence, context),
        anova=error_term_tests(squares, context) if squares and context.wants("anova") else None,
        expected_mean_squares=expectation_table(squares) if squares else None,
        mean=GrandMean(estimate=found.mean, std_error=sqrt(found.mean_weights @ found.variances)),
        effects=_effects(found, context) if context.wants("effects") else None,
    )


def _effects(found: Decomposition, context: Context) -> Effects:
    variances, parts = found.variances, []
    for t, levels in enumerate(found.effects(variances)):
        if not variances[-1] and np.isnan(levels.predicted).any():
            context.note("not_estimable", "Without residual variance, no effect is predicted.")
        own = variances[t]
        others = np.delete(variances[:-1], t).sum() + variances[-1] * levels.error_scale
        shrinkage = own / (own + others / levels.counts) if own else np.zeros(len(levels.counts))
        parts.append(
            Effects(
                source=found.labels[t],
                level=context.label_cells(levels.factors),
                n=levels.counts,
                estimate=levels.predicted,
                shrinkage=shrinkage,
                shrunken=shrinkage * levels.deviations + 0.0,
            )
        )
    return Effects.concatenate(parts)
