from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from estimable.analyses.examples import TRIAL
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.factor import Factor, Level
from estimable.core.request import Alternative, OneOrMore, distinct
from estimable.core.result import Plot
from estimable.core.table import Key, Number, Table, Tables, Text
from estimable.inference.estimates import Inference, name_some, note_not_estimable
from estimable.inference.letters import compact_letters
from estimable.inference.marginal import MarginalRequest, MeanFamily, families
from estimable.inference.pairwise import (
    Method,
    Pairs,
    against_control,
    all_pairs,
    control_pairs,
    require_dunnett,
)
from estimable.inference.scales import difference_antilog, ratio_columns
from estimable.models.cost import seconds_to_compare
from estimable.models.fit import Fit
from estimable.models.fitting import fit_request
from estimable.models.linear import require_linear
from estimable.models.unequal import with_unequal_variances
from estimable.plots.forest import comparison_plot
from estimable.plots.means import marginal_plot

_DUNNETT_SECONDS = 0.05


class PosthocRequest(MarginalRequest):
    methods: Annotated[list[Method], AfterValidator(distinct), OneOrMore] = Field(
        ["tukey"], min_length=1
    )
    """Each is answered from the same fit."""
    control: Level | None = None
    """For Dunnett: the level that the others are compared with. Default: the first."""
    alternative: Alternative = "two_sided"
    """For Dunnett: the direction of treatment minus control."""

    def cost(self, data: Dataset) -> float:
        pairs = seconds_to_compare(self.of, self.by, data)
        return super().cost(data) + pairs + _DUNNETT_SECONDS * ("dunnett" in self.methods)

    @model_validator(mode="after")
    def _options_have_a_method(self) -> Self:
        require_dunnett(self.methods, self.control, self.alternative)
        return self


class Comparisons(Inference):
    """Differences of pairs of means, with adjusted p-values and simultaneous intervals."""

    method: Key
    by: Key
    level_1: Key
    level_2: Key
    ratio: Number = None
    ratio_low: Number = None
    ratio_high: Number = None


class Letters(Table):
    """The compact letter display."""

    method: Key
    by: Key
    level: Key
    estimate: Number
    letters: Text


class PosthocTables(Tables):
    comparisons: Comparisons
    letters: Letters | None


@analysis(
    "posthoc",
    example={"formula": "yield ~ variety + soil + nitrogen", "of": "variety", "data": TRIAL},
)
def posthoc(request: PosthocRequest, data: Dataset, context: Context) -> PosthocTables:
    """Compare means in pairs, keeping the error rate of each family."""
    fit = fit_request(request, data, context)
    found, alpha = families(fit, request.margins, context), 1 - request.confidence
    _check_size(request, [len(family.means) for family in found])
    if fit.link.is_falling:
        context.note(
            "falling_link",
            "Under this link a higher `estimate` is a lower mean. Signs, `alternative` and the "
            "order of letters follow `estimate`. The log `link` keeps the means' own order.",
        )
    comparisons, letters = [], []
    for method in request.methods:
        judged = _fit_for(method, fit, found[0], context)
        for family in found:
            labels = tuple(family.means.labels)
            if method == "dunnett":
                asked = control_pairs(family, request.control, request.of)
                pairs = against_control(fit, family, asked, alpha, request.alternative, context)
            else:
                pairs = all_pairs(method, judged, family, alpha, context)
                if context.wants("letters") or request.plots:
                    letters.append(_letters(method, fit, family, pairs, alpha, context))
            comparisons.append(
                Comparisons(
                    method=method,
                    by=family.by,
                    level_1=Factor(pairs.first, labels),
                    level_2=Factor(pairs.second, labels),
                    **pairs.columns,
                    **ratio_columns(pairs.columns, difference_antilog(fit), context),
                )
            )
        if request.plots:
            context.plots |= _plots(request, method, judged, found, comparisons, letters)
    return PosthocTables(
        comparisons=Comparisons.concatenate(comparisons),
        letters=Letters.concatenate(letters) if letters else None,
    )


def _plots(
    request: PosthocRequest,
    method: Method,
    fit: Fit,
    found: list[MeanFamily],
    comparisons: list[Comparisons],
    letters: list[Letters],
) -> dict[str, Plot]:
    table = Comparisons.concatenate(own for own in comparisons if own.method == method)
    marks = [mark for own in letters if own.method == method for mark in own.cells("letters")]
    suffix = "" if method == request.methods[0] else f": {method}"
    return {
        f"means{suffix}": marginal_plot(fit, found, request.of, request.confidence, method, marks),
        f"comparisons{suffix}": comparison_plot(table, fit, request.of, method, request.confidence),
    }


def _check_size(request: PosthocRequest, sizes: list[int]) -> None:
    limits.FAMILY.check(max(sizes))
    limits.COMPARISONS.check(
        sum(
            k if method == "dunnett" else k * (k - 1) / 2
            for method in request.methods
            for k in sizes
        )
    )


def _fit_for(method: Method, fit: Fit, family: MeanFamily, context: Context) -> Fit:
    if method == "games_howell":
        return with_unequal_variances(fit, family.slots, "games_howell")
    if method == "games_howell_residual":
        require_linear(fit, method)
        context.note(
            "adjusted_response",
            "games_howell_residual compares each row's marginal mean plus its residual. It ignores "
            "the degrees of freedom spent on other terms, so its family-wise error can be 10 to "
            "17% at a nominal 5%. Prefer games_howell.",
        )
    return fit


def _letters(
    method: Method, fit: Fit, family: MeanFamily, pairs: Pairs, alpha: float, context: Context
) -> Letters:
    size = len(family.means)
    first, second, columns = pairs
    p_values = np.ones((size, size))
    p_values[first, second] = p_values[second, first] = columns["p_value"]
    means = family.means.times(fit.solution.coefficients) + family.means.constant
    order = (-means).argsort(kind="stable")  # of unknown means too, whose differences may be known
    if not (known := fit.estimable(family.means)).all():
        means[~known] = np.nan
        note_not_estimable(name_some(family.means.label, ~known), context, fit.diverges)
    if (untested := np.isnan(p_values)).any():
        # A level gets letters only if it could be compared with all that could be with any.
        compared = untested.sum(axis=1) < size - 1
        order = order[(compared & ~untested[:, compared].any(axis=1))[order]]
    letters: list[str | None] = [None] * size
    if len(order):
        found = compact_letters(p_values[order[:, None], order] >= alpha)
        if found is None:
            context.note(
                "too_many_letters",
                f"The levels fall into too many overlapping sets under {method} for letters to "
                "help, so they are null. Read the comparisons.",
            )
        for level, text in zip(order.tolist(), found or (), strict=False):
            letters[level] = text
    return Letters(
        method=method, by=family.by, level=family.means.labels, estimate=means, letters=letters
    )
