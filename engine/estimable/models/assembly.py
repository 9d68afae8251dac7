"""A formula's terms, learned from the rows and put together as a model."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod

from estimable.core.errors import Refusal, listing, quote
from estimable.core.frame import Frame
from estimable.core.memo import Memo
from estimable.core.records import record
from estimable.design.design import SHARED_WIDTH, Design, RandomTerm
from estimable.design.formula import Formula, Variable, WrittenTerm, term_label
from estimable.design.options import DEFAULT_OPTIONS
from estimable.design.predictors import Categorical, Covariate, Predictor
from estimable.models.model import Model
from estimable.models.request import ModelOptions
from estimable.models.response import read_response

_FAR_FROM_ZERO = 100  # ranges
_designs = Memo(64)


@record
class Assembly:
    options: ModelOptions
    factors: Mapping[Variable, str]
    """The variables that are factors, each with its name in the frame."""
    with_unused_levels: Frame
    frame: Frame

    def model(self, formula: Formula, computed: Mapping[str, Covariate]) -> Model:
        assert formula.response is not None
        if not formula.terms:
            raise Refusal("invalid_formula", "The model has no terms. Add one, or 1.")
        response = Covariate.learn(formula.response, self.frame)
        design = _designs.recall(
            self._signature(formula),
            lambda: self._design(formula.terms, formula.variables, formula.offsets),
        )
        y, weights, outcomes = read_response(response, self.options, self.frame)
        random = tuple(self._random(formula))
        return Model(
            self.options, self.frame, design, response, y, weights, computed, outcomes, random
        )

    def _signature(self, formula: Formula) -> Hashable | None:
        """All that the design depends on, if that is only its terms, their levels and options."""
        terms, variables = formula.terms, formula.variables
        names = [self.factors[variable] for variable in variables if variable in self.factors]
        crossed = sum(len(term) == 1 for term in terms) == len(variables)
        if formula.offsets or not crossed:
            return None
        slopes = {v: Covariate(v) for v in variables if v not in self.factors}
        if not all(variable.column for variable in slopes) or self._moved(slopes, terms):
            return None
        levels = tuple(self.frame.factors[name].levels for name in names)
        cells = prod(len(self.with_unused_levels.factors[name].levels) for name in names)
        if max(cells, len(terms)) > SHARED_WIDTH:
            return None
        return terms, variables, tuple(slopes), levels, tuple(map(self._declared, names))

    def _declared(self, name: str) -> Hashable:
        """With the unused levels too, as `scores` count them."""
        if (options := self.options.options_for(name)) is DEFAULT_OPTIONS:
            return None
        return options.model_dump_json(), self.with_unused_levels.factors[name].levels

    def _random(self, formula: Formula) -> Iterator[RandomTerm]:
        for effects, group in formula.random:
            label, cells = term_label(group), self.frame.cells(self.factors[v] for v in group)
            if has_own_variance(formula, label, cells.count, self.frame.n_rows):
                variables = list(dict.fromkeys(variable for term in effects for variable in term))
                yield RandomTerm(label, cells, self._design(effects, variables, movable=False))

    def _design(
        self,
        terms: Sequence[WrittenTerm],
        variables: Sequence[Variable],
        offsets: Sequence[Variable] = (),
        movable: bool = True,
    ) -> Design:
        factors = [variable for variable in variables if variable in self.factors]
        names = [self.factors[variable] for variable in factors]
        if repeated := [name for name in set(names) if names.count(name) > 1]:
            detail = f"The factor {listing(repeated)} is written in two ways. Keep one."
            raise Refusal("invalid_formula", detail)
        learned: dict[Variable, Predictor] = {v: self._learn(v) for v in variables}
        for child, parents in _nesting(terms, factors):
            line = [learned[variable] for variable in (child, *parents)]
            factor, *outer = (own for own in line if isinstance(own, Categorical))
            learned[child] = factor.nested(outer, self.frame, bool(factor.options.nested_in))
        if movable:
            learned |= self._moved(learned, terms)
        return Design.of(
            (tuple(map(learned.__getitem__, term)) for term in terms),
            list(learned.values()),
            [Covariate.learn(offset, self.frame) for offset in offsets],
        )

    def _learn(self, variable: Variable) -> Predictor:
        if (name := self.factors.get(variable)) is None:
            return Covariate.learn(variable, self.frame)
        options = self.options.options_for(name)
        levels = self.with_unused_levels.factors[name].levels
        return Categorical.learn(name, variable.label, self.frame, options, levels)

    def _moved(
        self, learned: Mapping[Variable, Predictor], terms: Sequence[WrittenTerm]
    ) -> dict[Variable, Predictor]:
        """A product with a timestamp loses digits that no later shift brings back."""
        moved: dict[Variable, Predictor] = {}
        if self.options.shows_coefficients():
            return moved
        least = 2 if self.options.shows_intercept() else 1
        for variable, own in learned.items():
            if isinstance(own, Covariate) and any(variable in t for t in terms if len(t) >= least):
                values = own.values(self.frame)
                low, high = values.min(), values.max()
                far = 0 < _FAR_FROM_ZERO * (high - low) < abs(low) and not own.polynomials
                if far and _has_margins(terms, variable):
                    moved[variable] = replace(own, origin=float(values[0]))
        return moved


def _has_margins(terms: Sequence[WrittenTerm], variable: Variable) -> bool:
    """Whether each term is there without the variable too, so that its origin is of no account."""
    present = {frozenset(term) for term in terms}
    return all(term - {variable} in present for term in present)


def has_own_variance(formula: Formula, label: str, levels: int, n_rows: int) -> bool:
    """False for a random term that only names the residual."""
    if levels < 2:
        detail = f"The random factor {quote(label)} has one level in the complete rows."
        raise Refusal(
            "insufficient_data", f"{detail} Its variance needs two, and many more to be reliable."
        )
    return not (formula.residual_is_implied and levels == n_rows)


def _nesting(
    terms: Sequence[WrittenTerm], factors: Sequence[Variable]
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
