from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from estimable.analyses.examples import TRIAL
from estimable.core.analysis import analysis
from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.core.request import Measurement
from estimable.core.table import Count, Key, Number, Table, Tables, Text
from estimable.design.predictors import cell_index
from estimable.inference.estimates import evaluate, name_some, note_not_estimable
from estimable.inference.marginal import Margins, MeanFamily, families, find_factors
from estimable.inference.scales import mean_columns, mean_label, modelled_label, response_inverse
from estimable.inference.terms import TermTests, term_tests
from estimable.models.fit import Fit
from estimable.models.fitting import fit_request
from estimable.models.request import GroupsRequest

Goal = Literal["maximize", "minimize"] | Measurement

_TIED = 1e-13  # of the largest mean


class RobustDesignRequest(GroupsRequest):
    goal: Goal
    """`maximize`, `minimize`, or a target on the response's own scale."""

    def with_role(self, role: str) -> list[str]:
        return [name for name, options in self.factors.items() if options.role == role]

    @model_validator(mode="after")
    def _has_both_roles(self) -> Self:
        if not (self.with_role("control") and self.with_role("noise")):
            raise ValueError("in `factors`, give at least one the `role` control, and one noise")
        return self


class ControlSettings(Table):
    """How each setting of the control factors holds up over the cells of the noise factors."""

    level: Key
    mean: Number
    noise_sd: Number
    worst: Number
    rank: Count


class BestByNoise(Table):
    """The best setting, were the noise factors' levels known."""

    by: Key
    level: Text
    mean: Number


class RobustDesignTables(Tables):
    settings: ControlSettings
    best_by_noise: BestByNoise
    anova: TermTests | None


@analysis(
    "robust-design",
    example={
        "response": "yield",
        "factors": {"variety": {"role": "control"}, "soil": {"role": "noise"}},
        "goal": "maximize",
        "data": TRIAL,
    },
)
def robust_design(
    request: RobustDesignRequest, data: Dataset, context: Context
) -> RobustDesignTables:
    """Find the setting of the control factors whose worst case over the noise factors is best."""
    if request.family == "multinomial":
        detail = "Several outcomes have no one mean. Use the binomial family with an `event`."
        raise Refusal("unsupported", detail, "/family")
    fit = fit_request(request, data, context)
    found = _by_noise(fit, request, context)
    labels = list(found[0].means.labels)
    means = _means(fit, found, request, context)
    if fit.model.response.variable.column is None and mean_label(fit) == modelled_label(fit):
        context.note(
            "transformed_response",
            f"The means, and the `goal`, are on the scale of {quote(modelled_label(fit))}.",
        )
    loss, tie = _loss(means, request.goal), _TIED * np.nan_to_num(np.abs(means)).max()
    worst = means[loss.argmax(axis=0), np.arange(len(labels))]  # NaN if any cell is
    worst_loss = loss.max(axis=0)
    ranks = 1 + np.searchsorted(np.sort(worst_loss), worst_loss - tie)
    known_loss = np.where(np.isnan(loss), np.inf, loss)
    best = (known_loss <= known_loss.min(axis=1, keepdims=True) + tie).argmax(axis=1)
    return RobustDesignTables(
        settings=ControlSettings(
            level=labels,
            mean=means.mean(axis=0),
            noise_sd=means.std(axis=0),
            worst=worst,
            rank=[None if np.isnan(w) else int(r) for w, r in zip(worst, ranks, strict=True)],
        ),
        best_by_noise=BestByNoise.of_rows(
            (family.by, None if np.isnan(own[i]) else labels[i], float(own[i]))
            for family, own, i in zip(found, means, best.tolist(), strict=True)
        ),
        anova=term_tests(fit, 3, request.at, context) if context.wants("anova") else None,
    )


def _means(
    fit: Fit, found: list[MeanFamily], request: RobustDesignRequest, context: Context
) -> Floats:
    """(noise cells, settings)."""
    estimates = [evaluate(fit, family.means) for family in found]
    means = np.array([mean_columns(fit, own, request.confidence)["mean"] for own in estimates])
    if fit.diverges:
        lacking = np.isnan([own.estimate for own in estimates])
        means[lacking] = _limits(fit, found, lacking, request.goal)[lacking]
    for family, own in zip(found, means, strict=True):
        if (unknown := np.isnan(own)).any():
            note_not_estimable(name_some(family.means.label, unknown), context, fit.diverges)
    return means


def _limits(fit: Fit, found: list[MeanFamily], lacking: Bools, goal: Goal) -> Floats:
    """A cell of only zeros may well be the best, so it counts with the mean that it tends to."""
    factors, highest = list(found[0].slots), fit.model.options.distribution().highest
    cell_of_row = cell_index(factors, [factor.read(fit.model.frame) for factor in factors])
    cells = np.array([cell_index(factors, list(family.slots.values())) for family in found])
    unseparated = ~np.isin(fit.row_residuals().fitted, [0, highest])
    diverging = lacking & np.array([fit.identifies(family.means) for family in found])
    # Such a cell has real means of its own, which an average with a block of zeros hides.
    hidden = diverging & np.isin(cells, cell_of_row[unseparated])
    limits = np.full(lacking.shape, np.nan)
    for noise, setting in np.argwhere(diverging & ~hidden).tolist():
        limits[noise, setting] = fit.limit_of(found[noise].means.matrix[setting])
    limits = fit.link.mean(limits)
    # Where it would win for want of rivals, only a limit that none could beat may stand.
    unrivalled = (hidden.any(axis=1) & lacking.all(axis=1))[:, None]
    ideals: dict[Goal, float] = {"minimize": 0, "maximize": highest}
    limits[unrivalled & (limits != ideals.get(goal, goal))] = np.nan
    return response_inverse(fit)(limits)


def _by_noise(fit: Fit, request: RobustDesignRequest, context: Context) -> list[MeanFamily]:
    of, by = request.with_role("control"), request.with_role("noise")
    control, noise = (set(find_factors(fit, names, "factors")) for names in (of, by))
    for own, other in (control, noise), (noise, control):
        if nested := sorted(f.name for f in own if not other.isdisjoint(f.parents)):
            detail = f"{listing(nested)} is nested in a factor of the other role"
            raise Refusal("invalid_design", f"{detail}. Each setting must meet every noise level.")
    if not any(term.members & control and term.members & noise for term in fit.design.terms):
        context.note(
            "no_interaction",
            "The model has no interaction of a control factor with a noise factor, so it cannot "
            "find one setting more robust than another. Add one.",
        )
    return families(fit, Margins(of, by, request.at), context)


def _loss(means: Floats, goal: Goal) -> Floats:
    if isinstance(goal, str):
        return -means if goal == "maximize" else means
    return np.abs(means - goal)
