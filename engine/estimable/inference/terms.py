"""The analysis of variance: a test for each term of a model."""

from collections.abc import Mapping
from math import isnan, nan

from estimable.core.context import Context
from estimable.core.errors import listing
from estimable.core.table import Count, Key, Number, Table, Text
from estimable.inference import hypotheses
from estimable.inference.empty_cells import note_empty_cells
from estimable.models.fit import Fit, Hypothesis, Test

UNTESTABLE = "there are groups that are constant or have one row, or too few clusters"


class TermTests(Table):
    """A test of each term, with its effect sizes."""

    term: Key
    sum_sq: Number
    df: Count
    mean_sq: Number
    test: Text
    statistic: Number
    df_error: Number
    p_value: Number
    eta_sq: Number
    partial_eta_sq: Number
    omega_sq: Number


def term_hypotheses(
    fit: Fit, ss_type: int, at: Mapping[str, float], context: Context
) -> list[Hypothesis]:
    note_empty_cells(fit, context)
    if at:
        fit.model.typical_row(at, [])  # a mistyped name is refused under every type
    if ss_type == 3:
        is_fixed = fit.design.interacting.isdisjoint(fit.design.covariates)
        key = "Type III" if is_fixed and fit.structure.is_full_rank else None
        return fit.design.recall(key, lambda: list(hypotheses.partial(fit, at, context)))
    of_type = hypotheses.sequential if ss_type == 1 else hypotheses.marginal
    return fit.covariance.recall(ss_type, lambda: list(of_type(fit)))


def tested_terms(
    fit: Fit, ss_type: int, at: Mapping[str, float], context: Context, intercept: bool = False
) -> tuple[list[Hypothesis], list[Test]]:
    asked = [
        h for h in term_hypotheses(fit, ss_type, at, context) if intercept or h.term.predictors
    ]
    tests = [fit.test_term(hypothesis) for hypothesis in asked]
    note_untestable(fit, [hypothesis.term.label for hypothesis in asked], tests, context)
    return asked, tests


def term_tests(fit: Fit, ss_type: int, at: Mapping[str, float], context: Context) -> TermTests:
    sums = fit.sums_of_squares()
    asked, tests = tested_terms(fit, ss_type, at, context, intercept=sums is not None)
    rows: list[tuple[object, ...]] = []
    for hypothesis, test in zip(asked, tests, strict=True):
        label, sizes = hypothesis.term.label, (nan, nan, nan)
        if sums and sums.corrected and hypothesis.term.predictors:
            error = sums.mean_sq_error
            sizes = (
                test.sum_sq / sums.corrected,
                test.sum_sq / (test.sum_sq + sums.residual) if sums.residual else nan,
                (test.sum_sq - test.df * error) / (sums.corrected + error),
            )
        shown = (test.name, test.statistic, test.df_error, test.p_value)
        rows.append((label, test.sum_sq, test.df, test.sum_sq / (test.df or nan), *shown, *sizes))
    if sums and sums.corrected and not (fit.design.has_intercept or fit.covariance.robust):
        context.note(
            "no_intercept",
            "Without an intercept, a term's sum of squares can hold the mean, which the corrected "
            "total lacks. Its `eta_sq` and `omega_sq` are then no shares; use `partial_eta_sq`.",
        )
    if sums:
        residual = (nan, nan) if fit.covariance.robust else (sums.residual, sums.mean_sq_error)
        rows.append(("Residuals", residual[0], sums.df_residual, residual[1], *[None] * 7))
    return TermTests.of_rows(rows)


def note_untestable(fit: Fit, labels: list[str], tests: list[Test], context: Context) -> None:
    named = list(zip(labels, tests, strict=True))
    if confounded := [label for label, test in named if not test.df]:
        context.note(
            "not_estimable",
            f"The data cannot tell {listing(confounded)} from the other terms, so nothing is left "
            "to test. Remove one of the confounded terms, or declare the nesting.",
        )
    singular = [label for label, test in named if test.df and isnan(test.f)]
    if singular and fit.covariance.robust:
        context.note(
            "singular_covariance",
            f"The robust covariance cannot test {listing(singular)}: {UNTESTABLE}.",
        )
    elif singular and fit.diverges:
        context.note(
            "not_estimable",
            f"The test of {listing(singular)} averages over cells with infinite estimates, and is "
            "null. Test the term with `ss_type` 2, or leave out those cells.",
        )
