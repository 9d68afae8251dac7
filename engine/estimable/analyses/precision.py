from math import nan
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator
from scipy import special

from estimable.analyses.examples import RUNS
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.keyed import OneOrKeyed
from estimable.core.request import Fields, Names, ResponseRequest
from estimable.core.table import Key, Number, Table, Tables
from estimable.design.options import FactorOptions
from estimable.inference.variance_components import VarianceComponents, component_table
from estimable.models.components.estimation import cost_of, decompose
from estimable.models.components.moments import no_variation
from estimable.models.request import ModelRequest
from estimable.plots.components import component_plot

_Sd = Annotated[float, Field(gt=0)]


class Claim(Fields):
    """The largest SDs that the method is said to have."""

    repeatability_sd: _Sd | None = None
    within_lab_sd: _Sd | None = None

    @model_validator(mode="after")
    def _claims_something(self) -> Self:
        if self.repeatability_sd is None and self.within_lab_sd is None:
            raise ValueError("a claim needs `repeatability_sd`, `within_lab_sd` or both")
        return self


def _is_keyed(claim: Any) -> bool:
    return isinstance(claim, dict) and all(isinstance(own, dict | Claim) for own in claim.values())


class PrecisionRequest(ResponseRequest):
    nesting: Names = Field(min_length=1, max_length=limits.VARIANCE_PARAMETERS.most)
    """The random factors, each nested in those before it: day, then run."""
    method: Literal["anova", "reml"] = "anova"
    claim: Annotated[Claim | dict[str, Claim], OneOrKeyed(_is_keyed)] | None = None
    """The SDs to test against. With `split_by` or `responses`, a claim for each split."""

    keyed_by_split = ("claim",)

    def model(self) -> ModelRequest:
        return self.recall("model", self._model)

    def _model(self) -> ModelRequest:
        factors = {
            name: FactorOptions(random=True, nested_in=self.nesting[:depth])
            for depth, name in enumerate(self.nesting)
        }
        response = self.responses[0] if self.response is None else self.response
        return ModelRequest(formula=None, response=response, factors=factors)

    def cost(self, data: Dataset) -> float:
        model = self.model()
        return cost_of(model, model.formulas_to_fit()[0], self.method, data, effects=False)

    @field_validator("claim", mode="before")
    @classmethod
    def _a_claim_for_each_split(cls, claim: Any, info: ValidationInfo) -> Any:
        """By its shape alone, {"lead": 0.1} is one claim with an unknown field."""
        is_split = info.data.get("split_by") or info.data.get("responses")
        if is_split and claim is not None and not _is_keyed(claim):
            raise ValueError(
                "with `split_by` or `responses`, `claim` is keyed by split and holds an object "
                'for each, as in {"lead": {"repeatability_sd": 0.1}}'
            )
        return claim

    @model_validator(mode="after")
    def _response_is_no_factor(self) -> Self:
        if {self.response, *self.responses}.intersection(self.nesting):
            raise ValueError("the response cannot also be in `nesting`")
        return self


class Precision(Table):
    """The SD within a run and over all runs, with a test that it exceeds the claim."""

    measure: Key
    sd: Number
    cv: Number
    df: Number
    conf_low: Number
    conf_high: Number
    p_value: Number


class PrecisionTables(Tables):
    components: VarianceComponents
    precision: Precision


@analysis(
    "precision",
    example={
        "response": "glucose",
        "nesting": ["day", "run"],
        "claim": {"repeatability_sd": 1.0, "within_lab_sd": 2.0},
        "data": RUNS,
    },
)
def precision(request: PrecisionRequest, data: Dataset, context: Context) -> PrecisionTables:
    """Repeatability and within-laboratory precision, from replicates in nested runs."""
    model = request.model()
    found = decompose(model, model.formulas_to_fit()[0], request.method, data, context)
    if not found.raw.any():  # an SD of 0 would read as the best precision of all
        raise no_variation(request.measured)
    components = component_table(found, request.confidence, context)
    sd, cv, df, low, high = (  # of the residual, and of the total
        components.numbers(name)[-2:] for name in ("sd", "cv", "df", "conf_low", "conf_high")
    )
    claim, claimed = request.claim, [nan, nan]
    if isinstance(claim, Claim):
        claimed = [claim.repeatability_sd or nan, claim.within_lab_sd or nan]
    if request.plots:
        context.plots["components"] = component_plot(found)
    return PrecisionTables(
        components=components,
        precision=Precision(
            measure=["repeatability", "within_lab"],
            sd=sd,
            cv=cv,
            df=df,
            conf_low=np.sqrt(low),
            conf_high=np.sqrt(high),
            p_value=special.chdtrc(df, df * (sd / claimed) ** 2),
        ),
    )
