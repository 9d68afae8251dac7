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
from estimable.core.request import Names
from estimable.design.design import Term
from estimable.design.functions import LinearFunctions
from estimable.design.grid import Slots, all_cells, levels_of
from estimable.design.predictors import Categorical, cell_index
from estimable.models.fit import Fit
from estimable.models.model import Model
from estimable.models.request import GroupsRequest

Weighting = Literal["equal", "proportional", "cells"]


class MarginalRequest(GroupsRequest):
    of: Names = Field(min_length=1)
    """The factors whose means are wanted."""
    by: Names = []
    """Answer separately within each cell of these factors."""
    weighting: Weighting = "equal"
    """How other factors are averaged over: equally, by their overall frequencies, or by cell."""

    def named_factors(self) -> list[str]:
        return [*super().named_factors(), *self.of, *self.by]

    @model_validator(mode="after")
    def _of_or_by(self) -> Self:
        if both := [name for name in self.of if name in self.by]:
            raise ValueError(f"{listing(both)} cannot be in both `of` and `by`")
        return self


class Family(NamedTuple):
    """The means of one `by` cell."""

    by: str | None
    means: LinearFunctions
    slots: Slots
    """Where each mean stands, on the factors of `by` and `of`."""


def families(fit: Fit, request: MarginalRequest, context: Context) -> list[Family]:
    by = with_parents(find_factors(fit, request.by, "by"))
    asked = find_factors(fit, request.of, "of")
    if outer := [factor.name for factor in asked if factor in by]:
        detail = f"A factor of `by` is nested in {listing(outer)}. Swap `of` and `by`."
        raise Refusal("invalid_request", detail, "/by")
    of = [factor for factor in with_parents(asked) if factor not in by]
    slots, means = marginal_means(fit.model, [*by, *of], request.at, request.weighting)
    _note_interactions(fit, of, by, context)
    keys = cell_index(by, [slots[factor] for factor in by])
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    outer_levels = {factor.name: levels_of(factor, slots).take(starts) for factor in by}
    names: Sequence[str | None] = [*context.label_cells(outer_levels)] or [None]
    found = []
    for label, start, stop in zip(names, starts, [*starts[1:], len(means)], strict=True):
        own = {factor: slot[start:stop] for factor, slot in slots.items()}
        labels = context.label_cells({factor.name: levels_of(factor, own) for factor in of})
        functions = LinearFunctions(means.matrix[start:stop], means.constant, labels)
        found.append(Family(label, functions, own))
    return found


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


def with_parents(factors: Sequence[Categorical]) -> list[Categorical]:
    """A nested level means nothing without its parent."""
    return list(dict.fromkeys(f for factor in factors for f in (*factor.parents, factor)))


def marginal_means(
    model: Model, shown: Sequence[Categorical], at: Mapping[str, float], weighting: Weighting
) -> tuple[Slots, LinearFunctions]:
    """A mean for each cell of the shown factors."""
    design, size = model.design, prod(factor.size for factor in shown)
    limits.MEANS.check(size)
    limits.GRID.check(size * design.width)
    slots, row = all_cells(shown), model.typical_row(at, design.numeric_columns)
    covariates: dict[Any, Any] = {covariate: covariate.read(row) for covariate in design.covariates}
    matrix = np.empty((len(slots[shown[0]]), design.width))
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
    n_means, n_cells = len(next(iter(slots.values()))), len(next(iter(cells.values())))
    hidden = [factor for factor in term.factors if factor not in slots]
    if weighting == "cells":
        mean, cell = _place_of_observed(model, slots), _place_of_observed(model, cells)
        counts = np.bincount(mean * n_cells + cell, model.groups.weight, n_means * n_cells)
        return counts.reshape(n_means, n_cells).astype(np.float64)
    share = np.ones(n_cells)
    if weighting == "proportional":
        counted = with_parents(hidden)
        observed = cell_index(counted, [factor.read(model.cell_frame) for factor in counted])
        totals = np.bincount(observed, model.groups.weight, prod(f.size for f in counted))
        share *= totals[_index(counted, cells)]
    else:
        for factor in hidden:
            if factor.nesting:
                share /= (factor.nesting.members >= 0).sum(axis=1)[_index(factor.parents, cells)]
    common = [factor for factor in term.factors if factor in slots]
    weights: Floats = (_index(common, slots)[:, None] == _index(common, cells)) * share
    return weights


def _place_of_observed(model: Model, slots: Slots) -> Ints:
    factors = list(slots)
    observed = cell_index(factors, [factor.read(model.cell_frame) for factor in factors])
    return np.searchsorted(_index(factors, slots), observed)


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
