"""Binding formulas to data: which columns are factors, which rows are used, what is learned."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from estimable.core import limits
from estimable.core.columns import TextColumn
from estimable.core.context import Context
from estimable.core.dataset import SUMMARY_COLUMNS, Dataset, refuse_rounding, respellings_of
from estimable.core.errors import Refusal, listing, quote, unknown_column
from estimable.core.factor import Factor, Level, level_name
from estimable.core.frame import Frame, complete_rows, drop_unused_levels
from estimable.design.expressions import columns_in
from estimable.design.formula import Formula, Variable
from estimable.design.predictors import Covariate, index_of
from estimable.models.assembly import Assembly
from estimable.models.cost import HOPELESS_LEVELS
from estimable.models.model import Model
from estimable.models.request import ModelOptions
from estimable.models.response import is_categorical

_MOST_GROUP_CODES = 10


def bind(
    options: ModelOptions, formulas: Sequence[Formula], data: Dataset, context: Context
) -> list[Model]:
    """A model for each formula, on the rows that are complete for them all."""
    variables = list(dict.fromkeys(v for formula in formulas for v in _predictors(formula)))
    factors = _factor_names(options, formulas, variables, data)
    if data.n_rows > HOPELESS_LEVELS:
        _refuse_ids(options, formulas, variables, factors, data, context)
    frame = _rows(options, formulas, variables, factors, data, context)
    _note_unused_covariates(options, formulas, variables, context)
    if options.repeated_factors():
        _refuse_shared_ids(formulas[0], factors, frame)
    if options.refuses_group_codes():
        for variable in variables:
            if variable not in factors and variable.column not in options.named_covariates():
                _refuse_group_codes(variable, frame)
    computed = {n: Covariate.learn(v, frame) for v, n in factors.items() if v.column is None}
    frame = _with_computed_factors(frame, computed)
    for name in computed:
        refuse_rounding(name, frame.factors[name].levels)
    binder = Assembly(options, factors, frame, drop_unused_levels(frame, context))
    return [binder.model(formula, computed) for formula in formulas]


def new_rows(model: Model, data: Dataset, context: Context) -> Frame:
    """Other data, coded as the model's own. Only a random factor may have new levels."""
    given = [term for term in model.random if all(n in data.columns for n in term.cells.factors)]
    designs, weights = [model.design, *(term.effects for term in given)], model.options.weights
    known = {name: f.levels for design in designs for name, f in design.factors.items()}
    computed = {name: c for name, c in model.computed.items() if name in known}
    numbers = [name for design in designs for name in design.numeric_columns]
    numbers += [name for c in computed.values() for name in c.columns]
    if weights is not None and weights in data.columns:
        numbers.append(weights)
    levels = {name: known[name] for name in known if name not in computed}
    for name, fitted in levels.items():
        _refuse_unfitted_spellings(name, fitted, model.options.declared_levels(name) or [], data)
    frame = complete_rows(data, dict.fromkeys(numbers), levels, context)
    factors = dict(_with_computed_factors(frame, computed).factors)
    for name in computed:
        codes = [index_of(level, name, known[name]) for level in factors[name].levels]
        factors[name] = factors[name].recode(codes, known[name])
    groups = {name: own.levels for term in given for name, own in term.cells.factors.items()}
    for name in groups.keys() - factors.keys():
        spelled = model.options.declared_levels(name) or groups[name]
        factors[name] = data.as_found(name, spelled).take(frame.places())
    return replace(frame, factors=factors)


def _refuse_unfitted_spellings(
    name: str, fitted: Sequence[str], declared: Sequence[Level], data: Dataset
) -> None:
    """The id 1.10 is not 1.1, even if no fitted row has it."""
    unused = set(respellings_of(declared)).difference(fitted)
    if unused and (asked := unused.intersection(data.as_found(name, declared).levels)):
        detail = f"No fitted row has the level {quote(min(asked))} of {quote(name)}. Leave it out."
        raise Refusal("unknown_level", detail)


def _with_computed_factors(frame: Frame, computed: Mapping[str, Covariate]) -> Frame:
    """Add the factors that are arithmetic on columns, such as factor(dose/10)."""
    if not computed:
        return frame
    added = {name: Factor.of_numbers(c.values(frame)) for name, c in computed.items()}
    return replace(frame, factors={**frame.factors, **added})


def _predictors(formula: Formula) -> list[Variable]:
    random = [v for effects, group in formula.random for term in (*effects, group) for v in term]
    return [*formula.variables, *random]


def _factor_names(
    options: ModelOptions, formulas: Sequence[Formula], variables: Sequence[Variable], data: Dataset
) -> dict[Variable, str]:
    """The variables that are factors, each with its name in the frame."""
    named, covariates = options.named_factors(), options.named_covariates()
    for name in options.required_columns():
        if name not in data.columns and all(v.label != name for v in variables):
            raise unknown_column(name, data.columns)
    groups = {v for formula in formulas for term in formula.random for v in term.group}

    if slopes := [v.label for v in groups if v.role == "plain" and v.column in options.covariates]:
        detail = f"{listing(slopes)} is in `covariates`, but a column after a | is a factor."
        raise Refusal(
            "invalid_request", f"{detail} After the |, put it in factor().", "/covariates"
        )

    def is_factor(variable: Variable) -> bool:
        if variable.role == "factor" or variable in groups or variable.column in named:
            return True
        if variable.column is None or variable.column in covariates:
            return False
        return data.is_text(variable.column) or data.is_summary

    return {v: v.column or v.label for v in variables if is_factor(v)}


def _refuse_shared_ids(formula: Formula, factors: Mapping[Variable, str], frame: Frame) -> None:
    """Only `factors` nest a subject. Where ids restart in another, two people would be one."""
    occasion = list(dict.fromkeys(factors[v] for clause in formula.random for v in clause.group))
    for name in (own for own in factors.values() if own not in occasion):
        if frame.cells([*occasion, name]).count > frame.cells(occasion).count:
            raise Refusal(
                "ambiguous_variable",
                f"One subject has several levels of {quote(name)} on one occasion. Name it in "
                "`factors` if the ids restart in each level, or else in `within`.",
            )


def _note_unused_covariates(
    options: ModelOptions,
    formulas: Sequence[Formula],
    variables: Sequence[Variable],
    context: Context,
) -> None:
    if not options.covariates:
        return
    others = [v for f in formulas for v in (*f.offsets, f.response) if v]
    used = {name for v in (*variables, *others) for name in columns_in(v.expression)}
    if unused := [name for name in options.covariates if name not in used]:
        context.note(
            "unused_covariate",
            f"The model is not adjusted for {listing(unused)}, which `covariates` names but no "
            "term holds. Add it to the formula, or to `terms`.",
        )


def _refuse_ids(
    options: ModelOptions,
    formulas: Sequence[Formula],
    variables: Sequence[Variable],
    factors: Mapping[Variable, str],
    data: Dataset,
    context: Context,
) -> None:
    """Before the levels of a fixed factor are sorted, which takes seconds for a million texts."""
    fixed = {v for formula in formulas for term in formula.terms for v in term if v in factors}
    wide = {
        v: column
        for v in fixed
        if v.column
        and isinstance(column := data.columns[v.column], TextColumn)
        and len(column.vocabulary.texts) > HOPELESS_LEVELS
    }
    if not wide:
        return
    others = {v: name for v, name in factors.items() if v not in wide}
    rest, unheard = [v for v in variables if v not in wide], Context(context.wanted, context.host)
    rows = _rows(options, formulas, rest, others, data, unheard).places()
    for column in wide.values():
        if (levels := int(np.count_nonzero(column.take(rows).counts))) > HOPELESS_LEVELS:
            limits.DESIGN_COLUMNS.check(levels, "The model")


def _rows(
    options: ModelOptions,
    formulas: Sequence[Formula],
    variables: Sequence[Variable],
    factors: Mapping[Variable, str],
    data: Dataset,
    context: Context,
) -> Frame:
    responses = [formula.response for formula in formulas if formula.response]
    numeric = [v for v in variables if v not in factors or v.column is None]
    numeric += [offset for formula in formulas for offset in formula.offsets]
    levels = {v.column: options.declared_levels(v.column) for v in factors if v.column}
    if options.cluster is not None:
        data.require_rows("A clustered `vcov`")
    groupings = options.with_parents(options.grouping_columns())
    levels |= {name: options.declared_levels(name) for name in groupings}
    if data.is_summary:
        if numeric or options.weights:
            data.require_rows("A model with covariates or weights")
        if any(variable.column is None for variable in responses):
            data.require_rows("A transformed response")
        if options.is_generalized:
            data.require_rows("A generalized model")
        if any(formula.random for formula in formulas):
            data.require_rows("A random term")
        return complete_rows(data, SUMMARY_COLUMNS, levels, context)
    outcome = str(responses[0].column)
    if is_categorical(responses[0], options, data):
        levels[outcome], responses = options.declared_levels(outcome), []
    sizes = [name for name in (options.weights, options.trials) if name is not None]
    numbers = [name for v in (*responses, *numeric) for name in columns_in(v.expression)]
    if not responses and outcome in numbers + sizes:
        detail = f"{quote(outcome)} is the response, so the model cannot also compute with it."
        raise Refusal("invalid_request", detail)
    frame = complete_rows(data, dict.fromkeys(numbers + sizes), levels, context)
    for name in sizes:
        frame = _where_positive(frame, name, context)
    return frame


def _where_positive(frame: Frame, name: str, context: Context) -> Frame:
    """For weights and trials."""
    sizes = frame.numbers(name)
    if sizes.min() > 0:
        return frame
    if sizes.min() < 0:
        cell = frame.cite(name, int(np.argmax(sizes < 0)))
        raise Refusal("invalid_data", f"{cell} is negative. Weights and trials must be 0 or more.")
    if not sizes.any():
        raise Refusal("insufficient_data", f"{quote(name)} is 0 in every row, so none is left.")
    kept = frame.keep(sizes > 0)
    dropped = frame.n_rows - kept.n_rows
    context.note("rows_dropped", f"{dropped:,} rows with 0 in {quote(name)} are left out.")
    return kept


def _refuse_group_codes(variable: Variable, frame: Frame) -> None:
    if (name := variable.column) is None:
        return
    if len(set(frame.block(slice(0, 256)).numbers(name).tolist())) > _MOST_GROUP_CODES:
        return
    values, counts = np.unique(frame.numbers(name), return_counts=True)
    if 2 <= len(values) <= _MOST_GROUP_CODES and counts.min() >= 2:
        raise Refusal(
            "ambiguous_variable",
            f"{quote(name)} holds only the repeated numbers "
            f"{listing([level_name(value) for value in values.tolist()])}, which may be group "
            "codes. Name it in `factors` to compare groups, or in `covariates` to fit a slope.",
        )
