"""Binding formulas to data: which columns are factors, which rows are used, what is learned."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote, unknown_column
from estimable.core.factor import Factor, level_name
from estimable.core.frame import Frame, complete_rows, drop_unused_levels
from estimable.design.design import Design
from estimable.design.expressions import columns_in
from estimable.design.factorial import ancestry
from estimable.design.formula import Formula, Term, Variable
from estimable.design.predictors import Categorical, Covariate, Predictor, index_of
from estimable.models.model import SUMMARY_COLUMNS, Model, require_rows
from estimable.models.request import Clustered, ModelOptions

_MOST_GROUP_CODES = 10


def bind(
    options: ModelOptions, formulas: Sequence[Formula], data: Dataset, context: Context
) -> list[Model]:
    """A model for each formula, on the rows that are complete for them all."""
    variables = list(dict.fromkeys(v for formula in formulas for v in _predictors(formula)))
    factors = _factor_names(options, formulas, variables, data)
    frame = _rows(options, formulas, variables, factors, data, context)
    if options.refuses_group_codes():
        for variable in variables:
            if variable not in factors and variable.column not in options.named_covariates():
                _refuse_group_codes(variable, frame)
    computed = {n: Covariate.learn(v, frame) for v, n in factors.items() if v.column is None}
    frame = _with_computed_factors(frame, computed)
    binder = _Binder(options, factors, frame, drop_unused_levels(frame, context))
    return [binder.model(formula, computed) for formula in formulas]


def new_rows(model: Model, data: Dataset, context: Context) -> Frame:
    """Other data, coded as the model's own. A level that it has not seen is refused."""
    design, weights = model.design, model.options.weights
    computed = {name: c for name, c in model.computed.items() if name in design.factors}
    numbers = [*design.numeric_columns, *(name for c in computed.values() for name in c.columns)]
    if weights is not None and weights in data.columns:
        numbers.append(weights)
    levels = {name: f.levels for name, f in design.factors.items() if name not in computed}
    frame = _with_computed_factors(
        complete_rows(data, dict.fromkeys(numbers), levels, context), computed
    )
    factors = dict(frame.factors)
    for name in computed:
        known = design.factors[name].levels
        factors[name] = factors[name].recode(
            [index_of(v, name, known) for v in factors[name].levels], known
        )
    return replace(frame, factors=factors)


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
    for name in (*named, *covariates):
        if name not in data.columns and all(v.label != name for v in variables):
            raise unknown_column(name, data.columns)
    groups = {v for formula in formulas for term in formula.random for v in term.group}

    def is_factor(variable: Variable) -> bool:
        if variable.role == "factor" or variable in groups or variable.column in named:
            return True
        if variable.column is None or variable.column in covariates:
            return False
        return data.is_text(variable.column) or data.is_summary

    return {v: v.column or v.label for v in variables if is_factor(v)}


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
    if isinstance(options.vcov, Clustered):
        require_rows(data.is_summary, "A clustered `vcov`")
    levels |= {name: options.declared_levels(name) for name in options.grouping_columns()}
    if data.is_summary:
        require_rows(bool(numeric or options.weights), "A model with covariates or weights")
        require_rows(any(v.column is None for v in responses), "A transformed response")
        return complete_rows(data, SUMMARY_COLUMNS, levels, context)
    numbers = [name for v in (*responses, *numeric) for name in columns_in(v.expression)]
    if options.weights is None:
        return complete_rows(data, dict.fromkeys(numbers), levels, context)
    frame = complete_rows(data, dict.fromkeys([*numbers, options.weights]), levels, context)
    return _with_positive_weights(frame, options.weights, context)


def _with_positive_weights(frame: Frame, name: str, context: Context) -> Frame:
    weights = frame.numbers(name)
    if weights.min() > 0:
        return frame
    if weights.min() < 0:
        cell = frame.cite(name, int(np.argmax(weights < 0)))
        raise Refusal("invalid_data", f"The weight {cell} is negative. Weights must be 0 or more.")
    if not weights.any():
        raise Refusal("insufficient_data", f"Every weight in {quote(name)} is 0. No row is left.")
    kept = frame.keep(weights > 0)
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


class _Binder:
    def __init__(
        self,
        options: ModelOptions,
        factors: Mapping[Variable, str],
        all_levels: Frame,
        frame: Frame,
    ) -> None:
        self.options, self.factors, self.all_levels, self.frame = (
            options,
            factors,
            all_levels,
            frame,
        )

    def model(self, formula: Formula, computed: Mapping[str, Covariate]) -> Model:
        assert formula.response is not None
        if formula.random:
            raise Refusal("unsupported", "Random terms are not available. Make the factor fixed.")
        if not formula.terms:
            raise Refusal("invalid_formula", "The model has no terms. Add one, or 1.")
        frame, weights = self.frame, self.options.weights
        response = Covariate.learn(formula.response, frame)
        return Model(
            self.options,
            frame,
            self.design(formula.terms, formula.variables, formula.offsets),
            response,
            frame.numbers("mean") if frame.is_summary else response.values(frame),
            None if weights is None else frame.numbers(weights),
            computed,
        )

    def design(
        self, terms: Sequence[Term], variables: Sequence[Variable], offsets: Sequence[Variable] = ()
    ) -> Design:
        names = [self.factors[v] for v in variables if v in self.factors]
        if repeated := [name for name in set(names) if names.count(name) > 1]:
            detail = f"The factor {listing(repeated)} is written in two ways. Keep one."
            raise Refusal("invalid_formula", detail)
        learned: dict[Variable, Predictor] = {v: self._learn(v) for v in variables}
        declared = ancestry(self.options.factors)
        for child, parents in _nesting(terms, [v for v in variables if v in self.factors]):
            factor, *outer = (
                p for v in (child, *parents) if isinstance(p := learned[v], Categorical)
            )
            learned[child] = factor.nested(outer, self.frame, bool(declared.get(factor.name)))
        return Design.of(
            (tuple(map(learned.__getitem__, term)) for term in terms),
            list(learned.values()),
            [Covariate.learn(offset, self.frame) for offset in offsets],
        )

    def _learn(self, variable: Variable) -> Predictor:
        if (name := self.factors.get(variable)) is None:
            return Covariate.learn(variable, self.frame)
        options, levels = self.options.options_for(name), self.all_levels.factors[name].levels
        return Categorical.learn(name, variable.label, self.frame, options, levels)


def _nesting(
    terms: Sequence[Term], factors: Sequence[Variable]
) -> list[tuple[Variable, list[Variable]]]:
    """Children with their parents, outermost first. A child never appears without its parents."""
    company: dict[Variable, set[Variable]] = {}
    for term in terms:
        for variable in term:
            company.setdefault(variable, set(term)).intersection_update(term)
    families = [
        (child, [p for p in factors if p in company[child] and child not in company[p]])
        for child in factors
        if len(company[child]) > 1
    ]
    return sorted((family for family in families if family[1]), key=lambda f: len(f[1]))
