from pydantic import Field

from estimable.analyses.examples import TRIAL
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.table import Tables
from estimable.inference.groups import (
    GroupMeans,
    brown_forsythe_test,
    group_table,
    note_degenerate,
    note_small_groups,
    welch_test,
)
from estimable.inference.named_tests import NamedTests
from estimable.inference.sphericity import Sphericity, sphericity_table
from estimable.inference.terms import TermTests, term_tests
from estimable.models.fit import Fit
from estimable.models.fitting import fit_request
from estimable.models.model import summarize_cells
from estimable.models.request import GroupsRequest
from estimable.models.summaries import FitSummary, RandomEffects, Totals
from estimable.plots.means import cell_plots


class AnovaRequest(GroupsRequest):
    ss_type: int = Field(3, ge=1, le=3)
    """Test each term after 1: those before it, 2: those that do not contain it, 3: all others."""


class UnequalVarianceTests(NamedTests):
    """Tests of one factor's means that do not assume equal variances."""


class AnovaTables(Tables):
    anova: TermTests
    totals: Totals | None
    fit: FitSummary | None
    random: RandomEffects | None
    cells: GroupMeans | None
    sphericity: Sphericity | None
    robust: UnequalVarianceTests | None


@analysis("anova", example={"formula": "yield ~ variety*soil", "data": TRIAL})
def anova(request: AnovaRequest, data: Dataset, context: Context) -> AnovaTables:
    """Test each term of a model, with effect sizes."""
    fit = fit_request(request, data, context)
    sums = fit.sums_of_squares()
    if request.plots:
        context.plots |= cell_plots(fit, request.at, request.confidence)
    return AnovaTables(
        anova=term_tests(fit, request.ss_type, request.at, context),
        totals=sums.table(fit.model.n) if sums and context.wants("totals") else None,
        fit=fit.summary() if context.wants("fit") else None,
        random=fit.random_effects(),
        cells=_cells(fit, request.confidence, context)
        if context.wants("cells", "levels")
        else None,
        sphericity=sphericity_table(fit, request.ss_type, request.at, context)
        if context.wants("sphericity")
        else None,
        robust=_unequal_variances(fit, context) if sums and context.wants("robust") else None,
    )


def _cells(fit: Fit, confidence: float, context: Context) -> GroupMeans | None:
    model = fit.model
    if not fit.design.factors or fit.observed is None:
        return None
    if fit.design.offsets:
        groups = summarize_cells(model.frame, model.y, model.cells, model.weights)
    else:
        groups = model.groups
    return group_table(groups, context.label_cells(model.cells.factors), confidence, context)


def _unequal_variances(fit: Fit, context: Context) -> UnequalVarianceTests | None:
    model, design = fit.model, fit.design
    if len(design.predictors) != 1 or design.covariates or not fit.has_independent_rows:
        return None
    note_degenerate(model.groups, context.label_cells(model.cells.factors), context)
    note_small_groups(model.groups, context)
    return UnequalVarianceTests.of(
        {"welch": welch_test(model.groups), "brown_forsythe": brown_forsythe_test(model.groups)}
    )
