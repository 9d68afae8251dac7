"""A planned study as a model: a row for each cell, or with random groups for each observation."""

from dataclasses import replace

import numpy as np

from estimable.core.columns import Column, NumberColumn
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote, unknown_column
from estimable.core.factor import cross
from estimable.core.source import from_records
from estimable.design.formula import Formula, RandomClause, Variable, read_formula, term_label
from estimable.inference.power.dealing import dealt_groups
from estimable.inference.power.study import Study
from estimable.models.binding import bind
from estimable.models.model import Model
from estimable.models.request import GroupsRequest


def planned_model(study: Study, context: Context) -> Model:
    """Its response is all zeros, and its rows run in the order of the study's cells."""
    formula, cells = _formula(study), from_records([cell.levels for cell in study.cells])
    _check_cells(study, cells)
    sizes = np.array([cell.n for cell in study.cells])
    columns: dict[str, Column]
    if study.random:
        rows = cells.take(np.repeat(np.arange(len(sizes)), sizes))
        columns = {**rows.columns, **dealt_groups(study, formula, rows, context)}
    else:
        rows, weights = cells, sizes * float(study.trials or 1)
        columns = {**cells.columns, "n": NumberColumn(weights)}
        columns["sd"] = NumberColumn(np.ones(len(sizes)))
    columns["mean"] = NumberColumn(np.zeros(rows.n_rows))
    counted = study.family != "gaussian"
    options = GroupsRequest.model_validate(
        {"response": "mean", "factors": study.factors, "weights": "n" if counted else None}
    )
    data = Dataset(columns, rows.n_rows, is_summary=not (counted or study.random))
    return bind(options, [formula], data, context)[0]


def _formula(study: Study) -> Formula:
    formula = read_formula(study.formula)
    if not formula.variables:
        raise Refusal("invalid_formula", "The model has no term to test. Add a factor.", "/formula")
    grouping = [variable for term in formula.random for variable in term.group]
    for variable in (*formula.variables, *formula.offsets, *grouping):
        if variable.column is None:
            detail = f"A simulation has factors only. Replace {quote(variable.label)} by one."
            raise Refusal("unsupported", detail, "/formula")
    names = [str(variable.column) for variable in formula.variables]
    for name in names:
        if name not in study.factors:
            raise unknown_column(name, study.factors)
    if unused := [name for name in study.factors if name not in names]:
        detail = f"`cells` has {listing(unused)}, which is no fixed factor of the formula."
        raise Refusal("invalid_request", f"{detail} Add it there, or leave it out.", "/cells")
    written = [term_label(term.group) for term in formula.random]
    if lacking := [label for label in written if label not in study.random]:
        detail = f"The formula's random term {listing(lacking)} needs an entry in `random`."
        raise Refusal("invalid_request", detail, "/random")
    if any(term.effects != ((),) for term in formula.random):
        detail = "Random slopes are not simulated. For a factor's, write (1 | group:factor)."
        raise Refusal("unsupported", detail, "/formula")
    if study.random and study.family != "gaussian":
        detail = "`random` cannot be combined with a `family` other than gaussian. Leave out one."
        raise Refusal("unsupported", detail, "/random")
    added = (
        RandomClause(((),), tuple(map(Variable.named, label.split(":"))))
        for label in study.random
        if label not in written
    )
    return replace(formula, response=Variable.named("mean"), random=(*formula.random, *added))


def _check_cells(study: Study, cells: Dataset) -> None:
    factors = {name: cells.factor(name) for name in study.factors}
    if blank := [name for name, factor in factors.items() if factor.codes.min() < 0]:
        detail = f"One of the `cells` has no level of {listing(blank)}. Give it one."
        raise Refusal("invalid_request", detail, "/cells")
    codes = cross(factors, cells.n_rows).codes
    if len(same := np.flatnonzero(codes == np.bincount(codes).argmax())) > 1:
        detail = f"`cells` {same[0] + 1} and {same[1] + 1} have the same levels. Keep one."
        raise Refusal("invalid_request", detail, "/cells")
