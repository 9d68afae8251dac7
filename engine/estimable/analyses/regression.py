from typing import Literal

from estimable.analyses.examples import TRIAL
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.table import OnRequest, Tables
from estimable.inference.coefficients import (
    CoefficientCovariance,
    Coefficients,
    coefficient_table,
    covariance_table,
)
from estimable.models.cost import count_columns
from estimable.models.fitting import fit_request
from estimable.models.request import ModelRequest
from estimable.models.summaries import (
    FitSummary,
    PredictedEffects,
    RandomCorrelations,
    RandomEffects,
    Totals,
)
from estimable.plots.bands import band_plots
from estimable.plots.forest import coefficient_plots


class RegressionRequest(ModelRequest):
    interval: Literal["wald", "profile"] = "wald"
    """For a generalized model, `profile` takes the intervals from the likelihood itself."""

    def cost(self, data: Dataset) -> float:
        if not (self.interval == "profile" and self.is_generalized):
            return super().cost(data)
        columns = count_columns(self.formulas_to_fit()[0], data, self.named_factors())
        return super().cost(data) * (1 + columns)


class RegressionTables(Tables):
    coefficients: Coefficients
    fit: FitSummary
    totals: Totals | None
    random: RandomEffects | None
    random_correlations: RandomCorrelations | None
    covariance: OnRequest[CoefficientCovariance]
    effects: OnRequest[PredictedEffects]


@analysis("regression", example={"formula": "yield ~ nitrogen + variety", "data": TRIAL})
def regression(request: RegressionRequest, data: Dataset, context: Context) -> RegressionTables:
    """Fit a model and report its coefficients."""
    fit = fit_request(request, data, context)
    sums = fit.sums_of_squares()
    table = coefficient_table(fit, request.confidence, context, request.interval == "profile")
    if request.plots:
        context.plots |= coefficient_plots(table, fit.model.response.label, request.confidence)
        context.plots |= band_plots(fit, request.confidence)
    return RegressionTables(
        coefficients=table,
        fit=fit.summary(),
        totals=sums.table(fit.model.n) if sums else None,
        random=fit.random_effects(),
        random_correlations=fit.random_correlations(),
        covariance=covariance_table(fit) if context.wants("covariance") else None,
        effects=fit.predicted_effects(context) if context.wants("effects") else None,
    )
