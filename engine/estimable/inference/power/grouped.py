"""Normal responses with random intercepts: by error strata if balanced, else a fit for each."""

from dataclasses import replace
from functools import partial
from math import inf, sqrt
from typing import Self

import numpy as np
from scipy import sparse

from estimable.core.arrays import Floats
from estimable.core.records import cached_property
from estimable.inference.power.experiment import Experiment, stacked
from estimable.inference.power.normal import Error, NormalExperiment
from estimable.inference.power.questions import Verdicts
from estimable.models.covariance import Covariance
from estimable.models.linear import fit_linear
from estimable.models.mixed.criterion import Problem
from estimable.models.mixed.fit import MixedFit, fit_mixed, generalized_solution
from estimable.models.mixed.optimizer import minimize
from estimable.numerics.triangle import row_norms

_ROUNDING = 1e-9


class Grouped(Experiment):
    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        """(replicates, rows)."""
        means, sds = np.repeat([self.means, self.sds], self.sizes.astype(int), axis=1)
        rows: Floats = means + sds * generator.standard_normal((count, len(means)))
        for term in self.model.random:
            shifts = generator.normal(
                0, self.study.random[term.label].sd, (count, term.cells.count)
            )
            rows += shifts[:, term.cells.codes]
        return rows


class Refitted(Grouped):
    def judge(self, samples: Floats) -> Verdicts:
        return stacked(self.questions.judge_fit(partial(self._fit, y)) for y in samples)

    def checked(self) -> Self:
        """Refuses a design that no data could fit, which the replicates would count as failures."""
        _ = self._first
        return self

    @cached_property
    def _first(self) -> MixedFit:
        """It lends its cross-products and a start to all others."""
        return fit_mixed(replace(self.model, y=self.draw(np.random.default_rng(0), 1)[0]))

    def _fit(self, y: Floats) -> MixedFit:
        model, near = replace(self.model, y=y), self._first.point
        ordinary = fit_linear(model)
        dense = np.column_stack([self.basis, ordinary.residuals / sqrt(ordinary.deviance or inf)])
        point = minimize(Problem(near.problem.products.with_dense(dense), True), near.covariances)
        solution = generalized_solution(ordinary.solution, point)
        covariance = Covariance(solution.inverse, solution.residual_sum_sq / point.problem.df, inf)
        return MixedFit(model, solution, covariance, ordinary, point)


class Stratified(Grouped, NormalExperiment):
    """One random factor with equal groups, and each question wholly between or within them.

    REML then has the classical mean squares, and pools them where the variance falls to zero.
    """

    def applies(self) -> bool:
        term, *others = self.model.random
        if others or np.ptp(np.bincount(term.cells.codes)):
            return False
        projects = np.allclose(self._between @ self._between, self._between, 0, _ROUNDING)
        asked = [*(d.T for d in self.directions), *(p.matrix for p in self.questions.pairs)]
        shares = (self._share_between(matrix) for matrix in asked if len(matrix))
        pure = all(min(share, 1 - share) < _ROUNDING for share in shares)
        return projects and pure and min(self._df) > 0

    def judge(self, samples: Floats) -> Verdicts:
        effects = samples @ self.basis
        residuals = samples - effects @ self.basis.T
        totals = self._groups @ residuals.T
        sums = row_norms(totals.T) ** 2, row_norms(residuals - (self._groups.T @ totals).T) ** 2
        singular, pooled = sums[0] / self._df[0] <= sums[1] / self._df[1], sum(self._df)

        def error_of(matrix: Floats) -> Error:
            stratum = 0 if self._share_between(matrix) > 0.5 else 1
            df = np.where(singular, pooled, self._df[stratum])
            return np.where(singular, sums[0] + sums[1], sums[stratum]) / df, df.astype(np.float64)

        differing = [self.pooled(p, effects, error_of(p.matrix)) for p in self.questions.pairs]
        return self.questions.verdicts(self.term_p_values(effects, error_of), differing)

    def _share_between(self, matrix: Floats) -> float:
        known = np.nan_to_num(matrix)
        return float(np.vdot(known @ self._between, known) / (np.vdot(known, known) or 1))

    @cached_property
    def _groups(self) -> sparse.csr_array:
        """(groups, rows): orthonormal indicators."""
        cells, n = self.model.random[0].cells, self.model.n
        return sparse.csr_array((np.full(n, sqrt(cells.count / n)), (cells.codes, np.arange(n))))

    @cached_property
    def _between(self) -> Floats:
        """Averaging over groups, on the design's basis."""
        totals: Floats = self._groups @ self.basis
        return totals.T @ totals

    @cached_property
    def _df(self) -> tuple[int, int]:
        between = self.model.random[0].cells.count - round(float(np.trace(self._between)))
        return between, self.questions.template.df_residual - between
