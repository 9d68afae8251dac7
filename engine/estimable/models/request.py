"""The fields that describe a model."""

from math import prod
from typing import Literal, Self

from pydantic import model_validator

from estimable.core.columns import TextColumn
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing
from estimable.core.limits import DESIGN_COLUMNS
from estimable.core.request import Fields, Names
from estimable.design.factorial import factorial_formula
from estimable.design.formula import Formula, Variable, read_formula
from estimable.design.options import FactorRequest

_SECONDS_PER_PRODUCT = 2e-9


class Clustered(Fields):
    cluster: str
    """The column whose levels are independent of one another."""


class ModelOptions(FactorRequest):
    """How a model is fitted, whatever its terms."""

    covariates: Names = []
    """The numeric columns that enter as slopes."""
    weights: str | None = None
    """A column of precision weights. A zero drops the row."""
    vcov: Literal["classical", "HC0", "HC1", "HC2", "HC3"] | Clustered = "classical"
    """The covariance of the estimates: classical, robust to unequal variances, or clustered."""

    def named_factors(self) -> list[str]:
        """The columns that some field of the request makes factors."""
        return list(self.factors)

    def grouping_columns(self) -> list[str]:
        """The factors that are read with the model's rows, whether or not it holds them."""
        return [self.vcov.cluster] if isinstance(self.vcov, Clustered) else []

    def named_covariates(self) -> list[str]:
        return self.covariates

    def refuses_group_codes(self) -> bool:
        """Whether a predictor that looks like group codes must be declared one way or the other."""
        return False

    def formulas_to_fit(self) -> list[Formula]:
        return []

    def cost(self, data: Dataset) -> float:
        named = set(self.named_factors())

        def width(variable: Variable) -> int:
            name = variable.column
            column = data.columns[name] if name is not None and name in data.columns else None
            if isinstance(column, TextColumn):
                return len(column.vocabulary.texts)
            is_factor = variable.role == "factor" or name in named
            return data.n_rows if is_factor else variable.degree

        columns = 0
        for formula in self.formulas_to_fit():
            widths = {variable: width(variable) for variable in formula.variables}
            columns += sum(prod(map(widths.__getitem__, term)) for term in formula.terms)
        columns = min(columns, DESIGN_COLUMNS.most)
        return super().cost(data) + (data.n_rows + columns) * columns**2 * _SECONDS_PER_PRODUCT

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        if both := sorted(set(self.named_factors()).intersection(self.named_covariates())):
            raise ValueError(f"{listing(both)} cannot be both a factor and a covariate")
        return self


class ModelRequest(ModelOptions):
    """A model, by `formula` or by `response`, `factors`, `covariates` and `terms`."""

    formula: str | None = None
    """As in R: `y ~ a*b + log(x)`."""
    response: str | None = None
    """The measured column, for a model without a formula."""
    terms: list[Names] | None = None
    """Without a formula: the terms. Default: the covariates, then all crossings of the factors."""

    def formulas_to_fit(self) -> list[Formula]:
        if self.formula is None:
            formula = factorial_formula(self.factors, self.covariates, self.terms)
        else:
            formula = read_formula(self.formula)
        return [with_response(formula, self.response, self.responses)]

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.formula is None and not (self.response or self.responses):
            raise ValueError("give a `formula`, or a `response` with `factors` and `covariates`")
        structured = any(options.random or options.nested_in for options in self.factors.values())
        if self.formula is not None and (structured or self.terms is not None):
            raise ValueError(
                "`terms`, `random` and `nested_in` belong to the form without a formula; "
                "in a formula write a:b, (1|g) and a/b"
            )
        return self


def with_response(formula: Formula, response: str | None, responses: list[str]) -> Formula:
    if (formula.response is None) != bool(response or responses):
        raise Refusal(
            "invalid_request",
            "Name the response once: left of the formula's ~, or else in `response` or "
            "`responses` with a formula that starts at ~.",
        )
    return formula.explaining(response) if response else formula


class GroupsRequest(ModelRequest):
    """A question about a model's groups, whose answer may depend on where its covariates stand."""

    at: dict[str, float] = {}
    """The value of each covariate at which groups are compared. Default: its mean."""

    def named_covariates(self) -> list[str]:
        return [*self.covariates, *self.at]

    def refuses_group_codes(self) -> bool:
        return True
