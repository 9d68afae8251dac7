import numpy as np

from estimable.analyses.examples import TRIAL
from estimable.core.analysis import analysis
from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import listing
from estimable.core.request import Names
from estimable.core.table import OnRequest, Tables
from estimable.inference.descriptives import Descriptives, descriptives
from estimable.inference.groups import note_degenerate
from estimable.inference.homogeneity import homogeneity_tests
from estimable.inference.influence import (
    Collinearity,
    Observations,
    collinearity_table,
    observation_table,
)
from estimable.inference.named_tests import AssumptionTests, rows_of
from estimable.models.checks import shaped_by_design
from estimable.models.fit import Fit, Test
from estimable.models.fitting import fit_request
from estimable.models.request import ModelRequest
from estimable.numerics.groups import summarize
from estimable.numerics.normality import normality_tests
from estimable.numerics.order import grouped
from estimable.plots.residuals import residual_plots


class DiagnosticsRequest(ModelRequest):
    of: Names = []
    """The groups whose variances are compared. Default: the cells of all fixed factors."""

    def encodes_rows(self) -> bool:
        return self.plots or "observations" in (self.tables or ()) or super().encodes_rows()

    def named_factors(self) -> list[str]:
        return [*super().named_factors(), *self.of]

    def grouping_columns(self) -> list[str]:
        return [*super().grouping_columns(), *self.of]


class DiagnosticsTables(Tables):
    tests: AssumptionTests | None
    residual_summary: Descriptives | None
    collinearity: Collinearity | None
    observations: OnRequest[Observations]


@analysis("diagnostics", example={"formula": "yield ~ variety + soil + nitrogen", "data": TRIAL})
def diagnostics(request: DiagnosticsRequest, data: Dataset, context: Context) -> DiagnosticsTables:
    """Check a model's assumptions, and find the rows that sway it."""
    fit = fit_request(request, data, context)
    data.require_rows("diagnostics")
    of = request.with_parents(request.of)
    tests = summary = observations = None
    if context.wants("tests", "residual_summary", "observations"):
        residuals = fit.row_residuals()
    if context.wants("tests", "residual_summary"):
        one_group, values = np.zeros(fit.model.n, np.int8), residuals.deviance
        whole = summarize(values, one_group, 1, size=_operand_size(fit))
        if not whole.sum_sq:  # as where all that a model lacks is its intercept
            values = np.full(len(values), whole.mean)
    if context.wants("tests"):
        tests = _tests(fit, values, of, context)
    if context.wants("residual_summary"):
        summary = descriptives(
            "residual", values, one_group, None, np.zeros(1, np.int64), request.confidence, context
        )
    if context.wants("observations"):
        observations = observation_table(fit, residuals, context)
    if request.plots:
        context.plots |= residual_plots(fit, of)
    return DiagnosticsTables(
        tests=tests,
        residual_summary=summary,
        collinearity=collinearity_table(fit) if context.wants("collinearity") else None,
        observations=observations,
    )


def _operand_size(fit: Fit) -> float:
    """Of the numbers whose difference a residual is, and whose rounding it carries."""
    return float(fit.solution.size / np.sqrt(fit.model.n))


def _tests(fit: Fit, residuals: Floats, of: list[str], context: Context) -> AssumptionTests:
    if not fit.assumes_normality:
        return AssumptionTests.of(fit.checks(context))
    normality = [(name, s, None, None, p) for name, (s, p) in normality_tests(residuals).items()]
    tests = _equal_variances(fit, residuals, of, context) | fit.checks(context)
    if "breusch_pagan" in tests and np.isnan(tests["breusch_pagan"].f) and residuals.any():
        context.note("zero_variance", "All residuals have one size, so no spread can be tested.")
    given = {row[0] for row in normality} | tests.keys()
    shaped = shaped_by_design(fit, of) if residuals.any() else []
    if doubtful := [own for own in shaped if own in given]:
        context.note(
            "few_residual_df",
            f"The model uses {fit.rank + fit.df_of_random_effects:,.0f} of {fit.model.n:,} df, "
            f"so the design shapes the residuals. Do not rely on {listing(doubtful)}.",
        )
    steps = np.diff(residuals)
    serial = ("durbin_watson", float(steps @ steps / (residuals @ residuals)), None, None, None)
    return AssumptionTests.of_rows([*normality, *rows_of(tests), serial])


def _equal_variances(
    fit: Fit, residuals: Floats, of: list[str], context: Context
) -> dict[str, Test]:
    model = fit.model
    cells = model.frame.cells(of) if of else model.cells
    if not 1 < cells.count < model.n:
        return {}
    size = _operand_size(fit)
    residuals, codes = grouped(residuals, cells.codes, cells.count)
    groups = summarize(residuals, codes, cells.count, size=size)
    if residuals.any() and not groups.sum_sq.all():
        note_degenerate(groups, context.label_cells(cells.factors), context)
    return homogeneity_tests(residuals, codes, groups, context, size)
