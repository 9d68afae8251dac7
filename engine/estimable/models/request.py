"""The fields that describe a model."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field, model_validator

from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing
from estimable.core.factor import Level
from estimable.core.request import Fields, Measurement, Names
from estimable.design.factorial import ancestry, factorial_formula
from estimable.design.formula import Formula, read_formula
from estimable.design.options import FactorRequest
from estimable.models.cost import seconds_to_fit
from estimable.models.families import FAMILIES, Family, FamilyName, tweedie
from estimable.models.links import LINKS, Link, LinkName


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
    family: FamilyName = "gaussian"
    """The response's distribution."""
    link: LinkName | None = None
    """Default: the family's usual one, as in R."""
    variance_power: float | None = Field(None, ge=0, le=10)
    """For Tweedie: the variance is the mean to this power."""
    trials: str | None = None
    """Binomial: the column of totals, where the response counts successes."""
    event: Level | None = None
    """Binomial: the level that counts as success. Default: the second."""
    firth: bool = False
    """Binomial with the logit link: Firth's penalty, which keeps every estimate finite."""
    estimation: Literal["reml", "ml"] = "reml"
    """For a model with random terms."""
    df_method: Literal["satterthwaite", "kenward_roger", "asymptotic"] = "satterthwaite"
    """For a model with random terms."""

    @property
    def is_binomial(self) -> bool:
        return self.family in ("binomial", "quasibinomial")

    @property
    def is_generalized(self) -> bool:
        return self.family != "gaussian" or self.link not in (None, "identity")

    @property
    def cluster(self) -> str | None:
        return self.vcov.cluster if isinstance(self.vcov, Clustered) else None

    def distribution(self) -> Family:
        power = self.variance_power
        return FAMILIES[self.family] if power is None else tweedie(power)

    def link_function(self) -> Link:
        return LINKS[self.link or FAMILIES[self.family].links[0]]

    def refuse_penalty(self) -> None:
        if self.firth:
            detail = "Firth's penalty differs between models, so their likelihoods do not compare."
            raise Refusal("unsupported", f"{detail} Leave out `firth`, or use anova.", "/firth")

    def shows_coefficients(self) -> bool:
        """If not, the model may be fitted in whatever coordinates are most exact."""
        return True

    def shows_intercept(self) -> bool:
        """If not, nor any test of it, even a covariate in no product may move its origin."""
        return True

    def named_factors(self) -> list[str]:
        """The columns that some field of the request makes factors."""
        return list(self.factors)

    def grouping_columns(self) -> list[str]:
        """The factors that are read with the model's rows, whether or not it holds them."""
        return [] if self.cluster is None else [self.cluster]

    def with_parents(self, names: Iterable[str]) -> list[str]:
        """These factors, each after those that it is declared to be nested in."""
        return list(dict.fromkeys(own for name in names for own in (*self._parents(name), name)))

    def _parents(self, name: str) -> Iterable[str]:
        return ()

    def named_covariates(self) -> list[str]:
        return self.covariates

    def required_columns(self) -> list[str]:
        return [*self.named_factors(), *self.named_covariates()]

    def refuses_group_codes(self) -> bool:
        """Whether a predictor that looks like group codes must be declared one way or the other."""
        return False

    def encodes_rows(self) -> bool:
        """Whether the answer needs every column of the design on every row, and not just cells."""
        needs_leverage = self.firth or (self.vcov != "classical" and self.cluster is None)
        return needs_leverage or self.family == "multinomial"

    def formulas_to_fit(self) -> list[Formula]:
        return []

    def repeated_factors(self) -> list[str]:
        return []

    def cost(self, data: Dataset) -> float:
        how = self.named_factors(), not self.encodes_rows(), self.is_generalized, self.cluster
        fits = (seconds_to_fit(formula, data, *how) for formula in self.formulas_to_fit())
        return super().cost(data) + sum(fits)

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        if both := sorted(set(self.named_factors()).intersection(self.named_covariates())):
            raise ValueError(f"{listing(both)} cannot be both a factor and a covariate")
        return self

    @model_validator(mode="after")
    def _fields_suit_the_family(self) -> Self:
        links, power = FAMILIES[self.family].links, self.variance_power
        if self.link not in (None, *links):
            raise ValueError(f"the `link` of the {self.family} family is one of {', '.join(links)}")
        if (self.family == "tweedie") != (power is not None):
            raise ValueError("the tweedie family, and only it, needs a `variance_power`")
        if power is not None and 0 < power < 1:
            raise ValueError("no distribution has a `variance_power` between 0 and 1")
        if (self.trials is not None) + (self.event is not None) > self.is_binomial:
            raise ValueError("a binomial family takes `trials` or `event`; others take neither")
        if self.firth and (self.family != "binomial" or self.link not in (None, "logit")):
            raise ValueError("`firth` needs the binomial family with the logit link")
        if (self.estimation, self.df_method) == ("ml", "kenward_roger"):
            raise ValueError("`df_method` kenward_roger needs `estimation` reml")
        return self


class ModelRequest(ModelOptions):
    """A model, by `formula` or by `response`, `factors`, `covariates` and `terms`."""

    formula: str | None = None
    """As in R: `y ~ a*b + log(x)`."""
    response: str | None = None
    """The measured column, for a model without a formula."""
    terms: list[Names] | None = None
    """Without a formula: the terms. Default: the covariates, then all crossings of the factors."""
    subject: str | None = None
    """Without a formula: the column of ids, for repeated measures."""
    within: Names = []
    """With `subject`: the factors that vary within each subject."""

    def repeated_factors(self) -> list[str]:
        return self.within

    def named_factors(self) -> list[str]:
        subject = [] if self.subject is None else [self.subject]
        return [*super().named_factors(), *subject, *self.within]

    def _parents(self, name: str) -> Iterable[str]:
        if name == self.subject:
            return [own for own in self.factors if own not in (name, *self.within)]
        return ancestry(self.factors).get(name, ())

    def formulas_to_fit(self) -> list[Formula]:
        return self.recall("formulas", self._read_formulas)

    def _read_formulas(self) -> list[Formula]:
        if self.formula is None:
            responses = (self.response, *self.responses) if self.is_generalized else ()
            factors = {name: o for name, o in self.factors.items() if name not in responses}
            formula = factorial_formula(
                factors, self.covariates, self.terms, self.subject, self.repeated_factors()
            )
        else:
            formula = read_formula(self.formula)
        return [with_response(formula, self.response, self.responses)]

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.formula is None and not (self.response or self.responses):
            raise ValueError("give a `formula`, or a `response` with `factors` and `covariates`")
        if (self.subject is None) != (not self.repeated_factors()) or self.subject in self.within:
            raise ValueError("repeated measures need a `subject`, and other columns as `within`")
        structured = self.subject or any(o.random or o.nested_in for o in self.factors.values())
        if self.formula is not None and (structured or self.terms is not None):
            raise ValueError(
                "`terms`, `random`, `nested_in` and `subject` belong to the form without a "
                "formula; in a formula write a:b, (1|g) and a/b"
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

    at: dict[str, Measurement] = {}
    """The value of each covariate at which groups are compared. Default: its mean."""

    def named_covariates(self) -> list[str]:
        return [*self.covariates, *self.at]

    def refuses_group_codes(self) -> bool:
        return True

    def shows_coefficients(self) -> bool:
        return False
