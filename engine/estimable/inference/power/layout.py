"""A planned study as a model: a row for each cell, or with random groups for each observation."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from estimable.core.arrays import Ints
from estimable.core.columns import Column, NumberColumn
from estimable.core.context import Context
from estimable.core.dataset import SUMMARY_COLUMNS, Dataset
from estimable.core.errors import Refusal, listing, quote, suggestion, unknown_column
from estimable.core.factor import Cells, Factor, cross, rows_by_code
from estimable.core.source import from_records
from estimable.design.formula import Formula, RandomClause, Variable, read_formula, term_label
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
        columns = {**rows.columns, **_groups(study, formula, rows)}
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


def _groups(study: Study, formula: Formula, rows: Dataset) -> dict[str, Column]:
    """Each random factor's level in each row, outer factors first."""
    fixed = {name: rows.factor(name) for name in study.factors}
    groups: dict[str, Factor] = {}
    for term in sorted(formula.random, key=lambda term: len(term.group)):
        label, names = term_label(term.group), [str(variable.column) for variable in term.group]
        plan, known = study.random[label], fixed | groups
        new = [name for name in names if name not in known]
        if len(new) > 1 or set(new) & {"", *SUMMARY_COLUMNS} or set(names) <= fixed.keys():
            raise _bad_group(label, "must bring one random factor of a new name, or hold one")
        if not new:
            if plan.count is not None or plan.within is not None:
                raise _bad_group(label, "follows from its factors, so it takes only `sd`")
            continue
        if plan.count is None:
            raise _bad_group(label, "needs its `count`")
        within = study.factors if plan.within is None else plan.within
        for name in within:
            if name not in fixed:
                detail = f"`within` has {quote(name)}, no factor. {suggestion(name, fixed)}"
                raise Refusal("unknown_column", detail, "/random")
        outer = {n: f for n, f in known.items() if n in names or (n in fixed and n not in within)}
        sets = cross(outer, rows.n_rows)
        runs = cross(fixed | outer, rows.n_rows).codes
        order = np.lexsort([*(group.codes for group in groups.values()), runs])
        codes = _deal(label, plan.count, sets, runs, order, fixed)
        groups[new[0]] = Factor.of_numbers(codes.astype(np.float64))
    return {name: NumberColumn(group.codes.astype(np.float64)) for name, group in groups.items()}


def _deal(
    label: str, count: int, sets: Cells, runs: Ints, order: Ints, fixed: Collection[str]
) -> Ints:
    """Share the groups among the sets of rows, and deal each run of a set to its groups in turn.

    A run is the part of one cell that lies in one set, and `order` sorts the rows by run.
    """
    lengths, turn = np.bincount(runs), np.empty(len(runs), np.intp)
    turn[order] = np.arange(len(runs)) - np.repeat(lengths.cumsum() - lengths, lengths)
    longest = np.zeros(sets.count, np.intp)
    np.maximum.at(longest, sets.codes, lengths[runs])
    if count > longest.sum():
        raise _bad_group(
            label,
            f"has a `count` of {count:,}, but the cells have rows for {longest.sum():,}. A cell's "
            "`n` counts its rows in all groups, and `within` names what varies inside one",
        )
    if not (shares := _shares(count, longest, sets, fixed)).all():
        detail = f"has too small a `count` for the {len(shares):,} sets of rows that share no group"
        raise _bad_group(label, detail)
    codes: Ints = (shares.cumsum() - shares)[sets.codes] + turn % shares[sets.codes]
    return codes


def _shares(count: int, sizes: Ints, sets: Cells, fixed: Collection[str]) -> Ints:
    """First among the arms, whose balance the power rests on; then among each arm's parents."""
    arms, parents = (
        cross({n: f for n, f in sets.factors.items() if (n in fixed) == is_arm}, sets.count)
        for is_arm in (True, False)
    )
    members = rows_by_code(arms.codes)
    quotas = _in_proportion(count, np.array([sizes[own].sum() for own in members]), 0)
    shares, held = np.zeros_like(sizes), np.zeros(parents.count, np.intp)
    for own, quota in zip(members, quotas, strict=True):
        shares[own] = _in_proportion(quota, sizes[own], held[parents.codes[own]])
        held[parents.codes[own]] += shares[own]
    return shares


def _in_proportion(count: int, sizes: Ints, held: Ints | int) -> Ints:
    """By the largest remainders. A tie goes to the one that holds least already."""
    shares, remainders = np.divmod(count * sizes, sizes.sum())
    claims = np.lexsort(np.broadcast_arrays(held, -remainders))
    shares[claims[: count - shares.sum()]] += 1
    return np.asarray(shares)


def _bad_group(label: str, fault: str) -> Refusal:
    return Refusal("invalid_request", f"{quote(label)} in `random` {fault}.", "/random")
