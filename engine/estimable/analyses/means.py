import numpy as np

from estimable.analyses.examples import TRIAL
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.table import Key, OnRequest, Tables
from estimable.design.design import Term
from estimable.design.grid import levels_of
from estimable.design.predictors import cell_index
from estimable.inference.estimates import Inference, estimate
from estimable.inference.joint import JointTests, cells_of, test_equal
from estimable.inference.marginal import MarginalRequest, MeanFamily, families, marginal_means
from estimable.inference.scales import Means, mean_columns
from estimable.inference.terms import note_untestable
from estimable.models.fit import Fit
from estimable.models.fitting import fit_request
from estimable.plots.means import marginal_plot


class MeansRequest(MarginalRequest):
    pass


class MarginalMeans(Means):
    """Each level's mean, with the other factors averaged over and covariates held fixed."""

    by: Key
    level: Key


class SimpleEffects(JointTests):
    """Whether the means within each `by` cell are equal."""

    by: Key


class LevelEffects(Inference):
    """Each level's effect, such that the effects of a term sum to zero along each factor."""

    outcome: Key
    term: Key
    level: Key


class MeansTables(Tables):
    means: MarginalMeans
    tests: SimpleEffects | None
    effects: OnRequest[LevelEffects]


@analysis(
    "means",
    example={"formula": "yield ~ variety + soil + nitrogen", "of": "variety", "data": TRIAL},
)
def means(request: MeansRequest, data: Dataset, context: Context) -> MeansTables:
    """Estimate marginal means, and test simple effects."""
    fit = fit_request(request, data, context)
    found = families(fit, request.margins, context)
    if request.plots:
        context.plots["means"] = marginal_plot(fit, found, request.of, request.confidence)
    return MeansTables(
        means=MarginalMeans.concatenate(
            MarginalMeans(
                by=family.by,
                level=family.means.labels,
                **mean_columns(
                    fit, estimate(fit, family.means, context), request.confidence, context
                ),
            )
            for family in found
        ),
        tests=_simple_effects(fit, found, context) if context.wants("tests") else None,
        effects=_effects(fit, request, context) if context.wants("effects") else None,
    )


def _simple_effects(fit: Fit, found: list[MeanFamily], context: Context) -> SimpleEffects:
    tests = [test_equal(fit, family.means) for family in found]
    note_untestable(fit, [family.by or "the means" for family in found], tests, context)
    return SimpleEffects.of_rows(
        (family.by, *cells_of(test)) for family, test in zip(found, tests, strict=True)
    )


def _effects(fit: Fit, request: MeansRequest, context: Context) -> LevelEffects:
    def is_asked(term: Term) -> bool:
        outer = {parent for factor in term.factors for parent in factor.parents}
        named = all(factor.name in request.of or factor in outer for factor in term.factors)
        return bool(term.factors) and not term.has_covariate and named

    def effects_of(term: Term) -> LevelEffects:
        slots, means = marginal_means(fit.model, term.factors, request.at, "equal")
        limits.GRID.check(len(means) ** 2)
        centring = np.eye(len(means))
        for factor in term.factors:
            if not any(factor in other.parents for other in term.factors):
                others = [other for other in term.factors if other is not factor]
                line = np.broadcast_to(cell_index(others, [slots[f] for f in others]), len(means))
                same = line[:, None] == line
                centring -= (same / same.sum(axis=1, keepdims=True)) @ centring
        labels = context.label_cells({f.name: levels_of(f, slots) for f in term.factors})
        return LevelEffects.concatenate(
            LevelEffects(
                outcome=outcome,
                term=term.label,
                level=labels,
                **estimate(fit, own.combine(centring, labels), context).columns(request.confidence),
            )
            for outcome, own in fit.outcomes(means)
        )

    return LevelEffects.concatenate(map(effects_of, filter(is_asked, fit.design.terms)))
