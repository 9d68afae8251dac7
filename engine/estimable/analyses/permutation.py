from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np
from pydantic import field_validator

from estimable.analyses.examples import TRIAL
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, quote
from estimable.core.request import Names, Replicates, Seed
from estimable.core.table import Count, Key, Number, Table, Tables
from estimable.inference.resampling.strata import check_strata
from estimable.inference.terms import tested_terms
from estimable.models.fit import Hypothesis
from estimable.models.fitting import fit_request
from estimable.models.linear import LinearFit, require_linear
from estimable.models.request import GroupsRequest
from estimable.numerics.permutation import FreedmanLane, TermNulls, shuffles
from estimable.numerics.replicates import exceedance_p, in_batches, replicate

# In the multiplications that a matrix product would do in the same time.
_SHUFFLE, _MOVE = 400, 60
_BATCH_VALUES, _FEWEST = 200_000, 4
_PER_FIT = 20  # permutations of one term


class PermutationRequest(GroupsRequest):
    within: Names = []
    """Permute rows only inside the cells of these factors, which do not join the model."""
    replicates: Replicates = 9_999
    seed: Seed = 0

    def repeated_factors(self) -> list[str]:
        return []

    def grouping_columns(self) -> list[str]:
        return self.within

    def encodes_rows(self) -> bool:
        return True

    def cost(self, data: Dataset) -> float:
        once, terms = super().cost(data), len(self.formulas_to_fit()[0].terms)
        return once + self.replicates * (once * (1 + sqrt(terms)) / _PER_FIT + 1e-7 * terms)

    @field_validator("subject")
    @classmethod
    def _no_subject(cls, subject: Any) -> None:
        if subject is not None:
            detail = "permutation is for linear models. Name the subject in `within` instead."
            raise Refusal("unsupported", detail, "/subject")


class PermutationTests(Table):
    """Each term's Type III F, against its values under Freedman and Lane's permutations."""

    term: Key
    statistic: Number
    df: Count
    p_value: Number
    replicates: Count


class PermutationTables(Tables):
    permutation: PermutationTests


@analysis("permutation", example={"formula": "yield ~ variety*soil", "data": TRIAL})
def permutation(request: PermutationRequest, data: Dataset, context: Context) -> PermutationTables:
    """Test each term of a linear model without assuming normal errors."""
    data.require_rows("A permutation test")
    if request.vcov != "classical":
        detail = "A permutation test takes errors as exchangeable, which a robust `vcov` denies."
        raise Refusal("unsupported", f"{detail} Leave it out, or use bootstrap.", "/vcov")
    fit = require_linear(fit_request(request, data, context), "permutation")
    asked, tests = tested_terms(fit, 3, request.at, context)
    if not asked:
        detail = "No permutation changes the mean. Add a term to test, or use bootstrap."
        raise Refusal("invalid_design", detail)
    limits.RESAMPLED_VALUES.check(fit.model.n * (fit.rank + len(asked)))
    if (first := fit.design.term_of_mean) and first.predictors:
        context.note(
            "not_permuted",
            f"Without an intercept, the F of {quote(first.label)} tests that all its means are 0. "
            "No permutation moves their average, so its p-value tells only whether they differ.",
        )
    elif not first:
        context.note(
            "not_permuted",
            "Without an intercept, the slopes also carry the mean, which no permutation moves. "
            "Their p-values can then be far off; add an intercept, or use bootstrap.",
        )
    blocks = request.with_parents(request.within)
    strata = fit.model.frame.cells(blocks) if blocks else None
    if strata:
        check_strata(fit, asked, strata, context)
    observed, p_value = np.array([test.f for test in tests]), np.full(len(tests), np.nan)
    if live := np.flatnonzero(~np.isnan(observed)).tolist():
        codes = strata.codes if strata else None
        simulated = _permuted(fit, [asked[i] for i in live], codes, request, context)
        p_value[live] = [
            exceedance_p(*pair) for pair in zip(observed[live], simulated.T, strict=True)
        ]
    return PermutationTables(
        permutation=PermutationTests(
            term=[hypothesis.term.label for hypothesis in asked],
            statistic=observed,
            df=[test.df for test in tests],
            p_value=p_value,
            replicates=request.replicates,
        )
    )


def _permuted(
    fit: LinearFit,
    hypotheses: Sequence[Hypothesis],
    strata: Ints | None,
    request: PermutationRequest,
    context: Context,
) -> Floats:
    """(replicates, terms): the F ratios."""
    n, solution = fit.model.n, fit.solution
    operations = n * (_SHUFFLE + len(hypotheses) * (_MOVE + fit.rank))
    limits.REPLICATE_VALUES.check(len(hypotheses) * request.replicates)
    limits.REPLICATE_WORK.check(operations * request.replicates)
    basis = fit.row_basis()
    # Residuals are tested against minus the estimates, so that a large mean costs no digits.
    nulls = TermNulls(
        [
            FreedmanLane.of(
                basis,
                h.matrix @ solution.inverse,
                -h.matrix @ solution.coefficients,
                fit.scaled_residuals[None],
            )
            for h in hypotheses
        ]
    )

    def of_batch(generator: np.random.Generator, count: int) -> Floats:
        return nulls.f_ratios(shuffles(generator, count, n, strata))

    draw = in_batches(of_batch, max(_BATCH_VALUES // n, _FEWEST))
    return replicate(draw, request.replicates, request.seed, operations, context.host)
