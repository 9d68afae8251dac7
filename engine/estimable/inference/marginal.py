"""Marginal means as linear functions. Each term is averaged alone, so no full grid is built."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from estimable.core import limits
from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.core.errors import Refusal, listing, quote, suggestion
from estimable.core.factor import Factor
from estimable.core.request import Names, require_apart
from estimable.design.design import Term
from estimable.design.functions import LinearFunctions
from estimable.design.grid import Slots, all_cells, levels_of
from estimable.design.predictors import Categorical, cell_index
from estimable.models.fit import Fit
from estimable.models.model import Model
from estimable.models.request import GroupsRequest

Weighting = Literal["equal", "proportional", "cells"]


class Margins(NamedTuple):
    """Which means are wanted."""

    of: Sequence[str]
    by: Sequence[str] = ()
    at: Mapping[str, float] = {}
    weighting: Weighting = "equal"


class MarginalRequest(GroupsRequest):
    of: Names = Field(min_length=1)
    """The factors whose means are wanted."""
    by: Names = []
    """Answer separately within each cell of these factors."""
    weighting: Weighting = "equal"
    """How other factors are averaged over: equally, by their overall frequencies, or by cell."""

    @property
    def margins(self) -> Margins:
        return Margins(self.of, self.by, self.at, self.weighting)

    def named_factors(self) -> list[str]:
        return [*super().named_factors(), *self.of, *self.by]

    @model_validator(mode="after")
    def _of_or_by(self) -> Self:
        require_apart(self.of, self.by, "`of` and `by`")
        return self


class MeansOrCoefficientsRequest(MarginalRequest):
    """A question about the means of `of`, or without it about the coefficients."""

    of: Names = []

    def shows_coefficients(self) -> bool:
        return not self.of

    @model_validator(mode="after")
    def _means_need_of(self) -> Self:
        if not self.of and (self.by or self.at or self.weighting != "equal"):
            raise ValueError("`by`, `at` and `weighting` describe means, so they need `of`")
        return self


class MeanFamily(NamedTuple):
    """The means of one `by` cell."""

    by: str | None
    means: LinearFunctions
    slots: Slots
    """Where each mean stands, on the factors of `by` and `of`."""


def families(fit: Fit, margins: Margins, context: Context) -> list[MeanFamily]:
    def derive() -> tuple[list[MeanFamily], Context]:
        return _families(fit, margins, remarks := Context()), remarks

    plain = margins.weighting == "equal" and not (
        fit.design.numeric_columns or margins.at or fit.model.outcomes
    )
    key = (tuple(margins.of), tuple(margins.by)) if plain else None
    found, remarks = fit.design.recall(key, derive)
    context.levels |= remarks.levels
    for note in remarks.notes:
        context.note(note.code, note.message)
    return found


def _families(fit: Fit, margins: Margins, context: Context) -> list[MeanFamily]:
    of, by = _shown_factors(fit, margins)
    slots, means = marginal_means(fit.model, [*by, *of], margins.at, margins.weighting)
    _note_interactions(fit, of, by, context)
    # A nested factor's slots need not run in the order of its levels.
    codes = np.array([levels_of(factor, slots).codes for factor in slots])
    order = np.lexsort(codes[::-1])
    slots, matrix = {factor: slot[order] for factor, slot in slots.items()}, means.matrix[order]
    starts = np.flatnonzero(np.r_[True, np.diff(codes[: len(by), order]).any(axis=0)])
    outer_levels = {factor.name: levels_of(factor, slots).take(starts) for factor in by}
    names: Sequence[str | None] = [*context.label_cells(outer_levels)] or [None]
    found = []
    for label, start, stop in zip(names, starts, [*starts[1:], len(means)], strict=True):
        own = {factor: slot[start:stop] for factor, slot in slots.items()}
        labels = context.label_cells({factor.name: levels_of(factor, own) for factor in of})
        functions = LinearFunctions(matrix[start:stop], means.constant, labels)
        for outcome, of_outcome in fit.outcomes(functions):
            name = label if outcome is None else _with_outcome(fit, own, by, outcome, context)
            found.append(MeanFamily(name, of_outcome, own))
    return found


def _with_outcome(
    fit: Fit, slots: Slots, by: Sequence[Categorical], outcome: str, context: Context
) -> str:
    """Each outcome of a multinomial response is a family, as if the response were in `by`."""
    cell = {factor.name: levels_of(factor, slots).take(slice(1)) for factor in by}
    cell[fit.model.response.label] = Factor(np.zeros(1, dtype=np.intp), (outcome,))
    return context.label_cells(cell)[0]


def _shown_factors(fit: Fit, margins: Margins) -> tuple[list[Categorical], list[Categorical]]:
    """Those of `of` and `by`. A nested level means nothing without its parent, so that joins."""
    of, by = find_factors(fit, margins.of, "of"), find_factors(fit, margins.by, "by")
    for factor in by:
        outer = [parent.name for parent in factor.parents if parent in of]
        if outer and factor.nesting and factor.nesting.renumbered:
            detail = f"A factor of `by` is nested in {listing(outer)}. Swap `of` and `by`."
            raise Refusal("invalid_request", detail, "/by")

    def with_parents(factors: list[Categorical], placed: list[Categorical]) -> list[Categorical]:
        lines = ([*(p for p in f.parents if p not in placed), f] for f in factors)
        return list(dict.fromkeys(factor for line in lines for factor in line))

    by = with_parents(by, [*of, *by])
    return with_parents(of, [*of, *by]), by


def find_factors(fit: Fit, names: Sequence[str], field: str) -> list[Categorical]:
    known = fit.design.factors
    for name in names:
        if name not in known:
            raise Refusal(
                "invalid_request",
                f"`{field}` names {quote(name)}, which is not a fixed factor of the model. "
                f"{suggestion(name, known)}",
                f"/{field}",
            )
    return [known[name] for name in names]


def marginal_means(
    model: Model, shown: Sequence[Categorical], at: Mapping[str, float], weighting: Weighting
) -> tuple[Slots, LinearFunctions]:
    """A mean for each cell of the shown factors."""
    design, size = model.design, prod(factor.size for factor in shown)
    limits.MEANS.check(size)
    limits.GRID.check(size * design.width)
    slots, row = all_cells(shown), model.typical_row(at, design.numeric_columns)
    covariates: dict[Any, Any] = {covariate: covariate.read(row) for covariate in design.covariates}
    matrix = np.empty((len(slots[shown[0]]) if shown else 1, design.width))
    for term in design.terms:
        if all(factor in slots for factor in term.factors):
            matrix[:, term.columns] = np.transpose(term.encode(covariates | dict(slots)))
        else:
            cells = all_cells(term.factors)
            weights = _weights(model, term, slots, cells, weighting)
            encoded = np.transpose(term.encode(covariates | cells))
            matrix[:, term.columns] = (weights @ encoded) / weights.sum(axis=1, keepdims=True)
    return slots, LinearFunctions(matrix, float(np.sum(design.offset(row))))


def _weights(model: Model, term: Term, slots: Slots, cells: Slots, weighting: Weighting) -> Floats:
    """(means, the term's cells): how much each cell counts in each mean."""
    hidden = [factor for factor in term.factors if factor not in slots]
    if weighting == "equal":
        share = np.ones(len(cells[hidden[0]]))
        for factor in hidden:
            if factor.nesting:
                children = (factor.nesting.members >= 0).sum(axis=1)
                share = share / children[_index(factor.parents, cells)]
    else:
        observed = {f: f.read(model.cell_frame) for f in model.design.factors.values()}
        given, counts = list(slots), model.groups.weight
        if weighting == "proportional":
            given, counts = _within_parents(observed, slots, counts)
        table = np.zeros([prod(factor.size for factor in side) for side in (given, hidden)])
        np.add.at(table, (_index(given, observed), _index(hidden, observed)), counts)
        share = table[_index(given, slots)[:, None], _index(hidden, cells)]
    common = [factor for factor in term.factors if factor in slots]
    weights: Floats = (_index(common, slots)[:, None] == _index(common, cells)) * share
    return weights


def _within_parents(
    observed: Slots, shown: Slots, counts: Floats
) -> tuple[list[Categorical], Floats]:
    """The shown factors on which proportions depend, and each observed cell's count for them.

    As in emmeans, a nested factor makes all proportions those within its parents' cells, and
    parents that are averaged over then count by their overall frequencies.
    """

    def totals(factors: list[Categorical]) -> Floats:
        cell = np.broadcast_to(_index(factors, observed), len(counts))
        return np.bincount(cell, counts).astype(np.float64)[cell]

    nested = [factor for factor in observed if factor.parents and factor not in shown]
    outer = list(dict.fromkeys(p for factor in nested for p in factor.parents if p not in nested))
    averaged = [parent for parent in outer if parent not in shown]
    return [p for p in outer if p in shown], counts * (totals(averaged) / totals(outer))


def _index(factors: Sequence[Categorical], slots: Slots) -> Ints:
    return cell_index(factors, [slots[factor] for factor in factors])


def _note_interactions(
    fit: Fit, of: Sequence[Categorical], by: Sequence[Categorical], context: Context
) -> None:
    averaged = dict.fromkeys(
        factor.name
        for term in fit.design.terms
        for factor in term.factors
        if factor not in of and factor not in by
        if any(own in term.bases and own not in factor.parents for own in of)
    )
    if averaged:
        context.note(
            "interaction_averaged",
            f"The means of {listing([factor.name for factor in of])} are averaged over "
            f"{listing(list(averaged))}, with which they interact. If the interaction is real, "
            "name that factor in `by`.",
        )
