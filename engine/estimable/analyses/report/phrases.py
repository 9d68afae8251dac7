"""The parts that many sentences share."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from estimable.analyses.report import figures
from estimable.analyses.report.figures import is_known, number
from estimable.design.design import Term
from estimable.design.functions import LinearFunctions
from estimable.design.predictors import Covariate, Predictor
from estimable.inference.scales import mean_label, modelled_label
from estimable.models.fit import Fit
from estimable.models.links import LINKS

Row = dict[str, Any]

WHY = "the notes say why"

_PLACES_IN_RANGE = 10


def within(by: str | None, request: Any, fit: Fit) -> str:
    """Where means are taken: in which cell, and at which values that are not a matter of course."""
    names, design = [*getattr(request, "by", ()), *fit.model.outcome_factors], fit.design
    lead = "" if by is None else f"for {':'.join(names)} = {by}, "
    interacting = (name for c in design.covariates if c in design.interacting for name in c.columns)
    if not request.of or not (columns := dict.fromkeys([*request.at, *interacting])):
        return lead
    row = fit.model.typical_row(request.at, columns)
    values = [f"{name} = {_place(row.numbers(name)[0], name, fit)}" for name in columns]
    return f"{lead}at {figures.series(values)}, "


def _place(value: float, name: str, fit: Fit) -> str:
    """With the digits that tell the covariate's values apart, as those of a date."""
    return number(value, float(np.ptp(fit.model.frame.numbers(name))) / _PLACES_IN_RANGE)


def conditions(coefficient: Row, fit: Fit) -> str:
    """Where it holds, if its term is part of an interaction."""
    design = fit.design
    column = design.column_labels().index(coefficient["term"])
    if not fit.identifies(LinearFunctions(np.eye(1, design.width, column)))[0]:
        is_shown = is_known(coefficient["estimate"])
        return ", which also holds the effect of an aliased column," * is_shown
    term = next(term for term in design.terms if column < term.columns.stop)
    parts: dict[Predictor, str] = {}
    for wider in design.terms:
        for other in wider.predictors if term.members < wider.members else ():
            if other not in term.members and (baseline := _baseline(other, wider)):
                parts.setdefault(other, baseline)
    return f", {figures.series(list(parts.values()))}," if term.predictors and parts else ""


def _baseline(predictor: Predictor, term: Term) -> str | None:
    if isinstance(predictor, Covariate):
        return f"at {predictor.label} = 0"
    if not (coding := term.bases[predictor].coding):
        return None
    if coding != "treatment":
        return f"averaged over {predictor.label}"
    if predictor.nesting:
        return f"for the reference level of {predictor.label}"
    return f"for {predictor.label} = {predictor.levels[predictor.reference]}"


def scale(fit: Fit) -> str:
    """Of a difference, where it is not that of the means in the sentences."""
    return transformed(fit) if fit.link is LINKS["identity"] else " on the link's scale"


def transformed(fit: Fit) -> str:
    """The response, where the means in the sentences have undone its arithmetic."""
    return f" in {modelled_label(fit)}" * (mean_label(fit) != modelled_label(fit))


def rest(count: int, noun: str, of: str = "") -> Iterator[str]:
    if count > 0:
        yield f"the table has {figures.counted(count, f'more {noun}')}{of}"


def level(name: str, factor: str) -> str:
    """A difference of two numbered levels must not read as arithmetic."""
    return f"({factor} = {name})" if name.lstrip("-.")[:1].isdigit() else name


def verdict(p: float, request: Any) -> str:
    return "significant" if p < 1 - request.confidence else "not significant"


def outcome(row: Row, request: Any, method: str) -> str:
    if not is_known(row["p_value"]):
        return f"cannot be tested; {WHY}"
    statistic = figures.f_statistic(row["statistic"], row["df"], row["df_error"])
    found = verdict(row["p_value"], request)
    return f"is {found} ({method}): {statistic}, {figures.p_value(row['p_value'])}"


def figure(row: Row, column: str, request: Any, kind: str = "CI") -> str:
    """A value with its interval, if it has one."""
    stem = "conf" if column == "estimate" else column
    low, high = row[f"{stem}_low"], row[f"{stem}_high"]
    return figures.with_interval(row[column], low, high, request.confidence, kind)


def estimate(
    row: Row,
    request: Any,
    adjusted: bool = False,
    column: str = "estimate",
    also: str = "",
    method: str | None = None,
) -> str:
    if not is_known(row[column]):
        return f"cannot be estimated; {WHY}"
    if not is_known(row["p_value"]):
        return f"is {number(row[column])}, and cannot be tested; {WHY}"
    value = figure(row, column, request, "simultaneous CI" if adjusted else "CI")
    statistic = figures.t_statistic(row["statistic"], row["df"])
    p_value = figures.p_value(row["p_value"], "adjusted p" if adjusted else "p")
    return f"is {value}{also}: {statistic}, {p_value}" + (f" ({method})" if method else "")


def ratio_name(fit: Fit) -> str:
    return "odds ratio" if fit.link is LINKS["logit"] else "ratio"
