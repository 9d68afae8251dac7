"""A fitted generalized model: likelihood-ratio tests, profiles, and what separation leaves."""

from abc import abstractmethod
from collections.abc import Sequence
from math import copysign, inf, isfinite, isnan, nan, sqrt

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.errors import Refusal, listing, quote
from estimable.core.records import cached_property, record
from estimable.design.functions import LinearFunctions
from estimable.models.fit import Fit, Hypothesis, Test
from estimable.models.generalized.likelihood import Likelihood, not_converged, step_of
from estimable.models.generalized.profile import profile_end
from estimable.models.generalized.scoring import Constraint, Optimum, maximize, maximize_from
from estimable.models.links import Link
from estimable.models.summaries import FitSummary
from estimable.numerics.distributions import t_critical
from estimable.numerics.least_squares import ESTIMABILITY, Solution
from estimable.numerics.triangle import row_norms

NO_CHANGE = 1e-6  # in scaled deviance


@record
class LikelihoodFit(Fit):
    likelihood: Likelihood
    optimum: Optimum
    all_rows: Solution
    """The geometry of the whole design. `solution` lacks the separated rows, if there are any."""

    @property
    def structure(self) -> Solution:
        return self.all_rows

    @property
    def rank(self) -> int:
        return self.all_rows.rank

    @property
    def link(self) -> Link:
        return self.model.options.link_function()

    @property
    def deviance(self) -> float:
        return max(self.optimum.objective, 0.0)

    @property
    def assumes_normality(self) -> bool:
        return False

    @property
    def has_sums_of_squares(self) -> bool:
        return False

    @property
    def term_test_name(self) -> str:
        if self.covariance.robust:
            return "Wald test"
        return "likelihood-ratio test" if self.has_known_dispersion else "F test of deviance"

    @property
    def residual_name(self) -> str:
        return "Deviance residual"

    @property
    def theta(self) -> float | None:
        return None

    @cached_property
    @abstractmethod
    def null_deviance(self) -> float: ...

    def summary(self) -> FitSummary:
        overall = self.overall_test()
        return FitSummary(
            n=self.model.n,
            rank=self.rank,
            df_residual=self.df_residual,
            statistic=overall.statistic,
            df=overall.df or None,
            p_value=overall.p_value,
            **self.criteria(),
            deviance=self.deviance,
            null_deviance=self.null_deviance,
            dispersion=self.covariance.dispersion,
            theta=self.theta,
        )

    def overall_test(self) -> Test:
        slopes = self.lift(self.structure.upper[self.design.has_intercept :])
        if self.covariance.robust:
            return self.test(slopes)
        return self.test_change(self.null_deviance - self.deviance, len(slopes))

    def remark(self, context: Context) -> None:
        super().remark(context)
        overall = self.overall_test() if self.covariance.robust and not self.diverges else None
        if overall and overall.df and isnan(overall.f):
            context.note(
                "singular_covariance",
                "The robust covariance cannot test all slopes at once, so the overall test is "
                "null: there are too few clusters, or rows that the model fits exactly.",
            )
        if not self.diverges:
            return
        diverging = self.all_rows.kept & ~self.known_coefficients()
        names = [":".join(filter(None, name)) for name in self.coefficient_names()]
        context.note(
            "separation",
            "The model predicts some outcomes with certainty, as in a group of only zeros. These "
            "coefficients have no finite estimate and are null, like all that rests on them: "
            f"{listing([names[i] for i in np.flatnonzero(diverging).tolist()])}. Without "
            "a robust `vcov`, anova's likelihood-ratio tests and profile intervals still hold. For "
            "a binomial model, `firth` gives finite estimates.",
        )

    def known_coefficients(self) -> Bools:
        return self._finite

    def limit_of(self, weights: Floats) -> float:
        return free.limit_of(weights) if (free := self.optimum.separation) else nan

    def test(self, matrix: Floats, value: Floats | float = 0.0) -> Test:
        if not self.estimable(LinearFunctions(matrix)).all():
            return Test(nan, len(matrix), self.covariance.df)
        return super().test(matrix, value)

    def test_term(self, hypothesis: Hypothesis) -> Test:
        matrix, given = self.lift(hypothesis.matrix), self.lift(hypothesis.given)
        if self.covariance.robust or not len(matrix):
            return self.test(matrix)
        try:
            larger = self._objective_under(given) if len(given) else self.optimum.objective
            smaller = self._objective_under(np.vstack([matrix, given]))
        except Refusal:
            raise not_converged(f"The fit without {quote(hypothesis.term.label)}") from None
        test = self.test_change(smaller - larger, len(matrix))
        # Type III averages over an interaction's cells, and separated ones can absorb any effect.
        is_absorbed = self.diverges and test.f * test.df < NO_CHANGE and not len(given)
        is_void = is_absorbed and self.interacts(hypothesis.term)
        return test._replace(f=nan, sum_sq=nan) if is_void else test

    def conditioning_root(self) -> Floats:
        usable = self.covariance.robust and not self.diverges
        return self.covariance.root if usable else self.structure.inverse

    def profile_intervals(self, columns: Sequence[int], confidence: float) -> Floats:
        """(2, columns): where the deviance has risen by the critical amount; ±inf if never."""
        if self.covariance.robust:
            detail = "A profile rests on the likelihood, which a robust `vcov` distrusts. Drop one."
            raise Refusal("unsupported", detail, "/interval")
        critical = float(t_critical(1 - confidence, self.covariance.df))
        rise = critical * sqrt(self.covariance.dispersion)
        return np.array([[self._profile_end(j, side * rise) for j in columns] for side in (-1, 1)])

    def _profile_end(self, column: int, rise: float) -> float:
        kept, finite = self.all_rows.kept, self._finite[column]
        if not (kept[column] and isfinite(rise)):
            return nan
        each = np.eye(len(kept))
        if not finite and (free := self.optimum.separation) and free.allows(rise * each[column]):
            return copysign(inf, rise)
        basis = each[:, kept & (each[column] == 0)]
        visited: dict[float, Optimum] = {}

        def excess(value: float) -> float:
            """Each fit starts from the nearest before it, and has the same cases separated."""
            near = visited[min(visited, key=lambda v: abs(v - value))] if visited else None
            own = basis if near is None or near.basis is None else near.basis
            visited[value] = self._maximize(Constraint(value * each[column], own), near)
            return visited[value].objective - self.optimum.objective

        error, moderate = (row_norms(s.inverse)[column] for s in (self.solution, self._moderate))
        if not finite:
            return profile_end(excess, 0.0, rise * moderate, abs(rise))
        # Near separation the standard error is far too large a step.
        step, estimate = rise * min(error, 4 * moderate), self.solution.coefficients[column]
        end = profile_end(excess, estimate, step, abs(rise))
        return nan if (end - estimate) * rise < 0 else end  # then the refits went astray

    def _objective_under(self, matrix: Floats) -> float:
        """The least deviance with matrix·β = 0."""
        inverse = self.all_rows.inverse
        free = np.linalg.qr((matrix @ inverse).T, mode="complete")[0][:, len(matrix) :]
        return self._objective_within(inverse @ free)

    def _objective_within(self, basis: Floats) -> float:
        return self._maximize(Constraint(np.zeros(len(basis)), basis)).objective

    def _maximize(self, constraint: Constraint, near: Optimum | None = None) -> Optimum:
        """`near` is an optimum under the same basis. Failing that, this fit's own may serve."""
        if near is None and self.diverges:
            return maximize(self.likelihood, constraint)
        near = near or self.optimum
        return maximize_from(near, near.likelihood, constraint)

    @cached_property
    def _moderate(self) -> Solution:
        """The design under weights that no extreme fitted mean has shrunk."""
        return step_of(next(self.likelihood.guesses()), self.likelihood.width)[0]

    @cached_property
    def _finite(self) -> Bools:
        """The coefficients that the rows which are not separated determine."""
        kept, solution = self.all_rows.kept, self.solution
        if not self.diverges:
            return kept
        # Aliased coefficients are held at 0, so only directions that leave them there count.
        directions = solution.null_space * solution.scale[:, None]
        _, singular, vectors = np.linalg.svd(directions[~kept])
        diverging = directions @ vectors[np.count_nonzero(singular > ESTIMABILITY) :].T
        return kept & (row_norms(diverging) <= ESTIMABILITY)
