"""What every fitted model can answer. Inference sees models through this interface alone."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, isnan, nan, sqrt
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.frame import Frame
from estimable.core.records import cached_property, record
from estimable.design.design import Design, Term
from estimable.design.functions import LinearFunctions
from estimable.models.covariance import Covariance, Units
from estimable.models.links import LINKS, Link
from estimable.models.model import Model
from estimable.models.summaries import (
    Criteria,
    FitSummary,
    PredictedEffects,
    RandomCorrelations,
    RandomEffects,
    SumsOfSquares,
    information_criteria,
)
from estimable.numerics.distributions import f_tail
from estimable.numerics.least_squares import Solution
from estimable.numerics.triangle import back_solve, row_norms, triangle_of

# A robust standard error this far below the classical one is rounding noise.
_NO_VARIANCE = 1e-9


class Hypothesis(NamedTuple):
    """That `matrix`·β is 0, in a model where `given`·β is 0. All rows are independent."""

    term: Term
    matrix: Floats
    given: Floats


class Test(NamedTuple):
    """An F test, or with infinite `df_error` a chi-square test."""

    f: float
    df: int
    df_error: float
    sum_sq: float = nan

    @property
    def name(self) -> str:
        return "chi_square" if self.df_error == inf else "F"

    @property
    def statistic(self) -> float:
        return self.f * self.df if self.df_error == inf else self.f

    @property
    def p_value(self) -> float:
        return float(f_tail(self.f, self.df, self.df_error))


class Residuals(NamedTuple):
    fitted: Floats
    """On the response's scale."""
    shown: Floats
    deviance: Floats
    pearson: Floats
    """Like `deviance`, scaled so that all rows have the same variance."""


class Move(NamedTuple):
    """What adding or removing one term would give."""

    test: Test
    log_likelihood: float
    parameters: int


@record
class Fit(ABC):
    model: Model
    solution: Solution
    covariance: Covariance

    @property
    def design(self) -> Design:
        return self.model.design

    @property
    def structure(self) -> Solution:
        """The geometry of the design's own columns, from which hypotheses about terms follow."""
        return self.solution

    @property
    def rank(self) -> int:
        return self.solution.rank

    @property
    def diverges(self) -> bool:
        """By separation, or by coming so near it that no information is left to be measured."""
        return self.solution.rank < self.rank

    @property
    def df_residual(self) -> int:
        return self.model.n - self.rank

    @property
    def df_of_random_effects(self) -> float:
        """What predicting them takes from the residuals."""
        return 0.0

    @cached_property
    def residual_variances(self) -> Floats:
        """What equal errors give the rows' residuals, over its mean."""
        variances = 1 - self.leverage()
        return variances / float(variances.mean())

    @property
    def assumes_normality(self) -> bool:
        return True

    @property
    def has_known_dispersion(self) -> bool:
        return False

    @property
    def residuals_give_dispersion(self) -> bool:
        """Whether their sum of squares tells what σ would be without one of the rows."""
        return True

    @property
    def link(self) -> Link:
        return LINKS["identity"]

    @property
    def has_sums_of_squares(self) -> bool:
        """Whether F·df·σ² of a test is a sum of squares."""
        return not self.covariance.robust

    @property
    def df_depend_on_rows(self) -> bool:
        """Whether a joint test's df change with the way that its hypothesis is written."""
        return False

    @property
    def has_independent_rows(self) -> bool:
        return self.covariance.independent_rows

    @property
    def method_phrase(self) -> str:
        """How a sentence goes on after a test's name: what its errors and df rest on."""
        return self.covariance.method_phrase

    @property
    def term_test_name(self) -> str:
        return "Wald test" if self.covariance.robust else "F test"

    @property
    def residual_name(self) -> str:
        return "Residual" if self.model.weights is None else "Weighted residual"

    @property
    def observed(self) -> Floats | None:
        """The response, if it is a number that one mean describes."""
        return self.model.y

    @abstractmethod
    def summary(self) -> FitSummary: ...

    @property
    @abstractmethod
    def deviance(self) -> float:
        """What the likelihood-ratio or F test of two nested fits takes the difference of."""

    @property
    @abstractmethod
    def log_likelihood(self) -> float: ...

    @property
    def parameters(self) -> int:
        """As AIC counts them."""
        return self.rank + 1

    @abstractmethod
    def restrict(self, terms: Sequence[Term]) -> "Fit":
        """The fit of some of this model's terms, to the same rows."""

    @abstractmethod
    def row_residuals(self) -> Residuals: ...

    @abstractmethod
    def leverage(self) -> Floats: ...

    def row_units(self) -> Units | None:
        """What a sandwich needs of each row. None for a kind of model that has none."""
        return None

    def checks(self, context: Context) -> dict[str, Test]:
        """The tests of those assumptions that are peculiar to this kind of model."""
        return {}

    def observation_variance(self, weights: Floats | float) -> Floats | None:
        """Of one new observation about its mean, where prediction intervals are defined."""
        return None

    @property
    def cases(self) -> float:
        """BIC's n."""
        return self.model.n

    @property
    def weight_unit(self) -> float:
        """A factor in the log-likelihood that only the units of the weights have put there."""
        return 1.0

    def criteria(self) -> Criteria:
        return information_criteria(self.log_likelihood, self.parameters, self.cases)

    def remark(self, context: Context) -> None:
        """Note what a reader must know of this fit, whatever was asked of it."""
        if not isnan(self.covariance.dispersion):
            return
        if self.df_residual:
            context.note(
                "perfect_fit",
                "The model fits the data exactly, so there is no error to test against: standard "
                "errors, tests and likelihoods are null.",
            )
        else:
            context.note(
                "no_residual_df",
                "The model has as many parameters as rows, so nothing is left to estimate the "
                "error, and tests are null. Leave out the highest interaction, or add replicates.",
            )

    def coefficient_names(self) -> list[tuple[str | None, str | None]]:
        """Each one's outcome, where there are several, and its label."""
        return [(None, label) for label in self.design.column_labels()]

    def known_coefficients(self) -> Bools:
        return self.solution.kept

    def lift(self, matrix: Floats) -> Floats:
        """A hypothesis on the design's columns, as one on all the coefficients."""
        return matrix

    def outcomes(self, functions: LinearFunctions) -> list[tuple[str | None, LinearFunctions]]:
        """Rows of the design, as the functions of the coefficients that they stand for."""
        return [(None, functions)]

    def profile_intervals(self, columns: Sequence[int], confidence: float) -> Floats | None:
        """None where they are the Wald intervals."""
        return None

    def deviance_of(self, other: "Fit") -> float:
        """Of a model that this one contains, on this one's scale."""
        return other.deviance

    def improvement(self, smaller: "Fit", larger: "Fit") -> float:
        """What this kind of model tests when it compares two nested fits."""
        return self.deviance_of(smaller) - self.deviance_of(larger)

    def random_part(self, frame: Frame) -> Floats | None:
        """What the predicted random effects add to these rows."""
        return None

    def sums_of_squares(self) -> SumsOfSquares | None:
        return None

    def standardized(self) -> Floats | None:
        return None

    def random_effects(self) -> RandomEffects | None:
        return None

    def random_correlations(self) -> RandomCorrelations | None:
        return None

    def predicted_effects(self, context: Context) -> PredictedEffects | None:
        return None

    def estimable(self, functions: LinearFunctions) -> Bools:
        return _estimable(self.solution, functions)

    def identifies(self, functions: LinearFunctions) -> Bools:
        """Whether the design alone would let them be estimated, were there no separation."""
        return _estimable(self.structure, functions)

    def limit_of(self, weights: Floats) -> float:
        """For a function that is identified but not estimable: ±∞ if it must go there, or NaN."""
        return nan

    def std_errors(self, functions: LinearFunctions) -> Floats:
        """NaN where the data cannot tell, and exactly 0 where all that they show is rounding."""
        covariance = self.covariance
        variance = functions.inner(covariance.root)
        if covariance.robust:
            classical = functions.inner(self.solution.inverse)
            variance[variance <= _NO_VARIANCE**2 * classical] = 0
            if covariance.blind is not None:
                noise = max(_NO_VARIANCE, self.solution.blur) ** 2 * classical
                variance[functions.inner(covariance.blind) > noise] = nan
        return np.sqrt(variance) * sqrt(covariance.dispersion)

    def df(self, functions: LinearFunctions) -> Floats | float:
        """The degrees of freedom of each function's t test."""
        return self.covariance.df

    def test(self, matrix: Floats, value: Floats | float = 0.0) -> Test:
        """The Wald test that independent, estimable functions all equal `value`."""
        covariance, count = self.covariance, len(matrix)
        if not 0 < count <= covariance.root.shape[1]:  # as with more functions than clusters
            return Test(nan, count, covariance.df)
        triangle = covariance.recall(
            covariance.memo and matrix.tobytes(), lambda: triangle_of(matrix.dot(covariance.root).T)
        )
        if covariance.robust and not self._is_testable(matrix, triangle):
            return Test(nan, count, covariance.df)
        distance = back_solve(triangle, matrix.dot(self.solution.coefficients) - value, True)
        sum_sq = float(distance.dot(distance))
        f = sum_sq / count / covariance.dispersion
        return Test(f, count, covariance.df, sum_sq if self.has_sums_of_squares else nan)

    def interacts(self, term: Term) -> bool:
        """Whether a term that contains it has coefficients."""
        wider = (other for other in self.design.terms if term.members < other.members)
        return any(self.structure.kept[other.columns].any() for other in wider)

    def test_term(self, hypothesis: Hypothesis) -> Test:
        return self.test(hypothesis.matrix)

    def test_coefficients(self, term: Term) -> Test:
        """The Wald test that all of a term's are 0."""
        return self.test(self.lift(np.eye(term.width, self.design.width, term.start)))

    def test_change(self, change: float, df: int) -> Test:
        """The test of a fall in deviance, on this model's dispersion."""
        change = max(change, 0.0)
        f = change / df / self.covariance.dispersion if df > 0 else nan
        return Test(f, df, self.covariance.df, change)

    def moves(self, kept: Sequence[Term], current: "Fit", terms: Sequence[Term]) -> Iterator[Move]:
        """For each term: `current`, the fit of the terms `kept`, without it or with it."""
        for term in terms:
            yield (self._removal if term in kept else self._entry)(kept, current, term)

    def _entry(self, kept: Sequence[Term], current: "Fit", term: Term) -> Move:
        larger = self.restrict([*kept, term])
        return Move(self._test_added(current, larger), larger.log_likelihood, larger.parameters)

    def _removal(self, kept: Sequence[Term], current: "Fit", term: Term) -> Move:
        others = [other for other in kept if other is not term]
        smaller = self._without_sandwich.restrict(others)
        if not self.covariance.robust:
            test = self._test_added(smaller, current)
        elif current.structure.is_full_rank:
            test = current.test_coefficients(current.design.terms[kept.index(term)])
        else:
            test = self._test_added(smaller, self.restrict([*others, term]))
        return Move(test, smaller.log_likelihood, smaller.parameters)

    @cached_property
    def _without_sandwich(self) -> "Fit":
        """For refits of which only the rank and the likelihood are wanted."""
        options = self.model.options.model_copy(update={"vcov": "classical"})
        return replace(self, model=replace(self.model, options=options))

    def _test_added(self, smaller: "Fit", larger: "Fit") -> Test:
        """Of what `larger` adds. For a robust test, that must be its last term."""
        if self.covariance.robust:
            return larger.test(larger.sequence()[smaller.rank :])
        return larger.test_change(self.improvement(smaller, larger), larger.rank - smaller.rank)

    def sequence(self) -> Floats:
        """The triangle whose rows are the Type I hypotheses."""
        return self.structure.upper

    def conditioning_root(self) -> Floats:
        """A root of the covariance under which Type II sets the containing terms aside."""
        return self.covariance.root

    def _is_testable(self, matrix: Floats, triangle: Floats) -> bool:
        """Too few clusters, or constant groups, leave a robust covariance singular."""
        if not triangle.diagonal().all():
            return False
        classical = triangle_of((matrix @ self.solution.inverse).T)
        # Without pivoting, the diagonals alone need not show it.
        varies = row_norms(back_solve(triangle, classical.T, True)) * _NO_VARIANCE < 1
        return bool(varies.all() and (self.std_errors(LinearFunctions(matrix)) > 0).all())


def _estimable(solution: Solution, functions: LinearFunctions) -> Bools:
    if not solution.null_space.size:
        return ~np.isnan(functions.times(solution.scale))
    length = functions.inner(np.diag(1 / solution.scale))
    return functions.inner(solution.null_space) <= solution.tolerance**2 * length
