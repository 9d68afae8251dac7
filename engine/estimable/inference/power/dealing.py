"""Which block, subject or other random group each row of a planned study falls in."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Ints
from estimable.core.columns import Column, NumberColumn
from estimable.core.context import Context
from estimable.core.dataset import SUMMARY_COLUMNS, Dataset
from estimable.core.errors import Refusal, quote, suggestion
from estimable.core.factor import Cells, Factor, cross, rows_by_code
from estimable.design.formula import Formula, term_label
from estimable.inference.power.study import Study


class _Term(NamedTuple):
    label: str
    names: list[str]


def dealt_groups(
    study: Study, formula: Formula, rows: Dataset, context: Context
) -> dict[str, Column]:
    """Each random factor's level in each row."""
    fixed = {name: _as_listed(rows.factor(name)) for name in study.factors}
    groups: dict[str, Factor] = {}
    for label, names in _in_turn(study, formula):
        plan, known = study.random[label], fixed | groups
        new = [name for name in names if name not in known]
        if len(new) > 1 or set(new) & {"", *SUMMARY_COLUMNS} or set(names) <= fixed.keys():
            raise _bad_group(label, "must bring one random factor of a new name, or hold one")
        if not new:
            if plan.count is not None or plan.within is not None or plan.dropout:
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
        sets, runs = cross(outer, rows.n_rows), cross(fixed | outer, rows.n_rows).codes
        order = np.lexsort([*(group.codes for group in groups.values()), runs])
        dealt = Factor.of_numbers(_deal(label, study, sets, runs, order).astype(np.float64))
        _note_uneven(new[0], dealt, groups, runs, context)
        groups[new[0]] = dealt
    return {name: NumberColumn(own.codes.astype(np.float64) + 1) for name, own in groups.items()}


def _as_listed(factor: Factor) -> Factor:
    """So that spare groups go to the first of the `cells`, whatever the levels are called."""
    order = np.unique(factor.codes, return_index=True)[1].argsort()
    return factor.recode(order.argsort(), [factor.levels[code] for code in order])


def _in_turn(study: Study, formula: Formula) -> list[_Term]:
    """Outer factors first, and of crossed ones the most numerous, however they are written."""

    def rank(term: _Term) -> tuple[bool, int, int, str]:
        count = study.random[term.label].count
        return count is None, len(set(term.names) - set(study.factors)), -(count or 0), term.label

    terms = (_Term(term_label(t.group), [str(v.column) for v in t.group]) for t in formula.random)
    return sorted(terms, key=rank)


def _deal(label: str, study: Study, sets: Cells, runs: Ints, order: Ints) -> Ints:
    """Share the groups among the sets of rows, and deal each run of a set to its groups in turn.

    A run is the part of one cell that lies in one set, and `order` sorts the rows by run.
    """
    plan = study.random[label]
    assert plan.count is not None
    count = plan.count
    lengths, turn = np.bincount(runs), np.empty(len(runs), np.intp)
    turn[order] = np.arange(len(runs)) - np.repeat(lengths.cumsum() - lengths, lengths)
    longest, length = np.zeros(sets.count, np.intp), lengths[runs]
    np.maximum.at(longest, sets.codes, length)
    if count > longest.sum():
        raise _bad_group(
            label,
            f"has a `count` of {count:,}, but the cells have rows for {longest.sum():,}. A cell's "
            "`n` counts its rows in all groups, and `within` names what varies inside one",
        )
    if not (shares := _shares(count, longest, sets, study.factors)).all():
        detail = f"has too small a `count` for the {len(shares):,} sets of rows that share no group"
        raise _bad_group(label, detail)
    present = shares[sets.codes]
    if plan.dropout:
        present = -(-length * present // longest[sets.codes])
    codes: Ints = (shares.cumsum() - shares)[sets.codes] + turn % present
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
    return shares if shares.all() else _in_proportion(count, sizes, 0)  # every set needs a group


def _in_proportion(count: int, sizes: Ints, held: Ints | int) -> Ints:
    """By the largest remainders. A tie goes to the one that holds least already."""
    shares, remainders = np.divmod(count * sizes, sizes.sum())
    claims = np.lexsort(np.broadcast_arrays(held, -remainders))
    shares[claims[: count - shares.sum()]] += 1
    return np.asarray(shares)


def _note_uneven(
    name: str, dealt: Factor, earlier: Mapping[str, Factor], runs: Ints, context: Context
) -> None:
    """Where the counts leave the design open, its planner may have meant another."""
    run, sizes = Factor.of_numbers(runs.astype(np.float64)), np.bincount(dealt.codes)

    def in_each_run(**factors: Factor) -> Ints:
        return np.bincount(cross({"run": run, **factors}, len(runs)).factors["run"].codes)

    found = []
    if sizes.min() < sizes.max():
        found.append(f"a group of {quote(name)} has {sizes.min():,} to {sizes.max():,} rows")
    own = in_each_run(a=dealt)
    for label, other in earlier.items():
        if (in_each_run(a=dealt, b=other) < own * in_each_run(b=other)).any():
            found.append(f"{quote(name)} and {quote(label)} are only partly crossed within a cell")
    for fact in found:
        context.note(
            "uneven_layout",
            f"With these counts {fact}, which affects the power. The table `layout`, on request, "
            "shows whether this is the study that you plan.",
        )


def _bad_group(label: str, fault: str) -> Refusal:
    return Refusal("invalid_request", f"{quote(label)} in `random` {fault}.", "/random")
