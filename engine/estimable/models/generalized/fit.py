"""A fitted generalized model: likelihood-ratio tests, profiles, and what separation leaves."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import copysign, inf, isfinite, nan, sqrt

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.errors import Refusal, listing
from estimable.design.functions import LinearFunctions
from estimable.models.fit import Fit, Hypothesis, Test
from estimable.models.generalized.scoring import Constraint, Likelihood, Optimum, maximize
from estimable.models.links import Link
from estimable.models.summaries import FitSummary
from estimable.numerics.distributions import t_critical
from estimable.numerics.least_squares import ESTIMABILITY, Solution
from estimable.numerics.triangle import row_norms

_PROFILE_DOUBLINGS = 10


@dataclass(frozen=True, eq=False)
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
    def theta(self) -> float | None:
        return None

    @abstractmethod
    def null_deviance(self) -> float: ...

    def summary(self) -> FitSummary:
        null_deviance = self.null_deviance()
        overall = self.overall_test(null_deviance)
        return FitSummary(
            n=self.model.n,
            rank=self.rank,
            df_residual=self.df_residual,
            statistic=overall.statistic,
            df=overall.df or None,
            p_value=overall.p_value,
            **self.criteria(),
            deviance=self.deviance,
            null_deviance=null_deviance,
            dispersion=self.covariance.dispersion,
            theta=self.theta,
        )

    def overall_test(self, null_deviance: float) -> Test:
        slopes = self.lift(self.structure.upper[self.design.has_intercept :])
        if self.covariance.robust:
            return self.test(slopes)
        return self.test_change(null_deviance - self.deviance, len(slopes))

    def remark(self, context: Context) -> None:
        super().remark(context)
        if self.optimum.separated is None:
            return
        diverging = self.all_rows.kept & ~self.known_coefficients()
        names = [":".join(filter(None, name)) for name in self.coefficient_names()]
        context.note(
            "separation",
            f"The model predicts some outcomes with certainty, as in a group of only zeros, so "
            f"{listing([names[i] for i in np.flatnonzero(diverging).tolist()])} has no finite "
            "estimate and is null, like all that rests on it. The likelihood-ratio tests of anova "
            "still hold, and so do profile intervals. For a binomial model, `firth` gives finite "
            "estimates.",
        )

    def known_coefficients(self) -> Bools:
        return self._finite

    def test(self, matrix: Floats, value: Floats | float = 0.0) -> Test:
        if not self.estimable(LinearFunctions(matrix)).all():
            return Test(nan, len(matrix), self.covariance.df)
        return super().test(matrix, value)

    def test_term(self, hypothesis: Hypothesis) -> Test:
        matrix, given = self.lift(hypothesis.matrix), self.lift(hypothesis.given)
        if self.covariance.robust or not len(matrix):
            return self.test(matrix)
        larger = self._objective_under(given) if len(given) else self.optimum.objective
        return self.test_change(
            self._objective_under(np.vstack([matrix, given])) - larger, len(matrix)
        )

    def conditioning_root(self) -> Floats:
        usable = self.covariance.robust and self.optimum.separated is None
        return self.covariance.root if usable else self.structure.inverse

    def profile_intervals(self, columns: Sequence[int], confidence: float) -> Floats:
        """(2, columns): where the deviance has risen by the critical amount, or ±inf."""
        if self.covariance.robust:
            detail = "A profile rests on the likelihood, which a robust `vcov` distrusts. Drop one."
            raise Refusal("unsupported", detail, "/interval")
        rise = float(t_critical(1 - confidence, self.covariance.df)) * sqrt(
            self.covariance.dispersion
        )
        ends = [[self._profile_end(j, side * rise) for j in columns] for side in (-1, 1)]
        return np.array(ends)

    def _profile_end(self, column: int, rise: float) -> float:
        from scipy.optimize import brentq  # slow to import

        if not (self.all_rows.kept[column] and isfinite(rise)):
            return nan
        kept = np.eye(len(self.all_rows.kept))[
            :, self.all_rows.kept & (np.arange(len(self._finite)) != column)
        ]
        unit = np.eye(1, len(self._finite), column)[0]

        def excess(value: float) -> float:
            try:
                objective = self._maximize(Constraint(value * unit, kept)).objective
            except Refusal:  # beyond the range of the mean
                return abs(rise)
            return sqrt(max(objective - self.optimum.objective, 0)) - abs(rise)

        solution = self.solution if self._finite[column] else self.all_rows
        inside, step = solution.coefficients[column], rise * row_norms(solution.inverse)[column]
        if not self._finite[column]:
            tried = (side * step * 2.0**i for i in range(_PROFILE_DOUBLINGS) for side in (-1, 1))
            inside = next((value for value in tried if excess(value) < 0), nan)
        for _ in range(_PROFILE_DOUBLINGS):
            if not isfinite(inside):
                return nan
            if excess(inside + step) > 0:
                return float(brentq(excess, inside, inside + step, xtol=1e-9 * abs(step)))
            inside, step = inside + step, 2 * step
        return copysign(inf, rise)

    def _objective_under(self, matrix: Floats) -> float:
        """The least deviance with matrix·β = 0."""
        inverse = self.all_rows.inverse
        free = np.linalg.qr((matrix @ inverse).T, mode="complete")[0][:, len(matrix) :]
        return self._maximize(Constraint(np.zeros(len(inverse)), inverse @ free)).objective

    def _maximize(self, constraint: Constraint) -> Optimum:
        guess = self.optimum.as_guess() if self.optimum.separated is None else None
        return maximize(self.likelihood, len(constraint.origin), constraint, guess)

    @cached_property
    def _finite(self) -> Bools:
        """The coefficients that the rows which are not separated determine."""
        kept, solution = self.all_rows.kept, self.solution
        if self.optimum.separated is None:
            return kept
        # Aliased coefficients are held at 0, so only directions that leave them there count.
        directions = solution.null_space * solution.scale[:, None]
        _, singular, vectors = np.linalg.svd(directions[~kept])
        diverging = directions @ vectors[np.count_nonzero(singular > ESTIMABILITY) :].T
        return kept & (row_norms(diverging) <= ESTIMABILITY)
