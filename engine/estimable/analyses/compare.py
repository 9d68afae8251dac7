from itertools import pairwise
from math import nan

from pydantic import Field

from estimable.analyses.examples import TRIAL
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable.core.table import Count, CountKey, Number, Table, Tables, Text
from estimable.design.formula import Formula, read_formula
from estimable.inference.terms import note_untestable
from estimable.models.binding import bind
from estimable.models.fit import Fit, Test
from estimable.models.fitting import fit_model, note_weight_unit, remarked
from estimable.models.nesting import plainly_nested, random_terms_nested, restriction
from estimable.models.request import ModelOptions, with_response


class CompareRequest(ModelOptions):
    formulas: list[str] = Field(min_length=2)
    """Smallest first. All are fitted to the rows that are complete for all."""
    response: str | None = None
    """The measured column, for formulas that start at ~."""

    def formulas_to_fit(self) -> list[Formula]:
        limits.FORMULAS.check(len(self.formulas))
        self.refuse_penalty()
        formulas = []
        for place, text in enumerate(self.formulas):
            try:
                formulas.append(with_response(read_formula(text), self.response, self.responses))
            except Refusal as refusal:
                detail = f"Model {place + 1}: {refusal.detail}"
                raise Refusal(refusal.code, detail, f"/formulas/{place}") from None
        if len({formula.response.expression for formula in formulas if formula.response}) > 1:
            detail = "Models of different responses cannot be compared. Give all the same one."
            raise Refusal("invalid_request", detail, "/formulas")
        return formulas


class ModelComparison(Table):
    """Each model, with its test against the one before."""

    model: CountKey
    formula: Text
    df_residual: Count
    deviance: Number
    df: Count
    sum_sq: Number
    test: Text
    statistic: Number
    p_value: Number
    log_likelihood: Number
    aic: Number
    bic: Number


class CompareTables(Tables):
    comparison: ModelComparison


@analysis(
    "compare",
    example={
        "formulas": [
            "yield ~ nitrogen",
            "yield ~ nitrogen + variety + soil",
            "yield ~ nitrogen + variety*soil",
        ],
        "data": TRIAL,
    },
)
def compare(request: CompareRequest, data: Dataset, context: Context) -> CompareTables:
    """Test whether larger models explain more than smaller ones."""
    # Restricted likelihoods of different fixed terms are of different data.
    options = request.model_copy(update={"estimation": "ml", "df_method": "asymptotic"})
    models = bind(options, request.formulas_to_fit(), data, context)
    fits = [remarked(fit_model(model), context) for model in models]
    largest = max(fits, key=lambda fit: (bool(fit.model.random), fit.parameters))
    advice = "Unless the weights count rows, divide them by that before comparing AIC or BIC."
    note_weight_unit(largest, advice, context)
    tests = [None, *(_test(i, *pair, largest, context) for i, pair in enumerate(pairwise(fits), 1))]
    rows = []
    for number, (formula, fit, test) in enumerate(
        zip(request.formulas, fits, tests, strict=True), 1
    ):
        tested = (
            (test.df, test.sum_sq, test.name, test.statistic, test.p_value) if test else [None] * 5
        )
        deviance = largest.deviance_of(fit)
        rows.append((number, formula, fit.df_residual, deviance, *tested, *fit.criteria().values()))
    return CompareTables(comparison=ModelComparison.of_rows(rows))


def _test(number: int, smaller: Fit, larger: Fit, largest: Fit, context: Context) -> Test | None:
    df, wald = larger.parameters - smaller.parameters, larger.covariance.robust
    plain = plainly_nested(smaller.design, larger.design) and not wald
    hypothesis = None if plain or df < 0 else restriction(smaller, larger)
    if not ((plain or hypothesis) and df >= 0 and random_terms_nested(smaller.model, larger.model)):
        context.note(
            "not_nested",
            f"Model {number} is not a special case of model {number + 1}, so they have no test. "
            "List the smallest first, or compare by AIC.",
        )
        return None
    if not df:
        context.note(
            "same_model",
            f"Models {number} and {number + 1} are the same model, so they have no test.",
        )
        return Test(nan, 0, larger.covariance.df, 0.0)
    if wald and hypothesis:
        test = larger.test(*hypothesis)
        note_untestable(larger, [f"model {number + 1}"], [test], context)
        return test
    return largest.test_change(largest.improvement(smaller, larger), df)
