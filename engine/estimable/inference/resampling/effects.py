"""New random effects and errors on a mixed model's own design, refitted from its optimum."""

from dataclasses import replace
from math import sqrt

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.errors import Refusal
from estimable.core.records import cached_property, record
from estimable.design.design import RandomTerm
from estimable.inference.resampling.statistics import Statistics
from estimable.models.mixed.fit import MixedFit, generalized_solution
from estimable.models.mixed.optimizer import minimize
from estimable.numerics.triangle import back_solve, row_norms

_NO_SPREAD = 1e-10


@record
class NewEffects:
    fit: MixedFit
    statistics: Statistics
    studentized: bool

    def parametric(self, generator: np.random.Generator, size: int) -> Floats:
        def draw() -> list[Floats]:
            pairs = zip(self._pools, self._roots, strict=True)
            return [generator.standard_normal(pool.shape) @ root for pool, root in pairs]

        return np.array([self.answer(self._noise(draw())) for _ in range(size)])

    def model(self, generator: np.random.Generator, size: int) -> Floats:
        def draw() -> list[Floats]:
            return [pool[generator.integers(len(pool), size=len(pool))] for pool in self._pools]

        return np.array([self.answer(self._noise(draw())) for _ in range(size)])

    def answer(self, noise: Floats) -> Floats:
        """The fit to weighted rows that depart from the fixed part by `noise`."""
        problem, ordinary = self.fit.point.problem, self.fit.ordinary.solution
        basis, matrix = problem.products.dense_rows[:, :-1], self.statistics.matrix
        effects = noise @ basis
        left = noise - basis @ effects
        if not (sum_sq := float(left @ left)) > _NO_SPREAD**2 * (noise @ noise):
            return np.full((1 + self.studentized, len(matrix)), np.nan)
        products = problem.products.with_dense(np.column_stack([basis, left / sqrt(sum_sq)]))
        try:
            point = minimize(replace(problem, products=products), self.fit.point.covariances)
        except Refusal:
            return np.full((1 + self.studentized, len(matrix)), np.nan)
        start = replace(ordinary, coefficients=ordinary.inverse @ effects, residual_sum_sq=sum_sq)
        solution = generalized_solution(start, point)
        errors = row_norms(matrix @ solution.inverse) * sqrt(solution.residual_sum_sq / problem.df)
        return np.array([matrix @ solution.coefficients, errors][: 1 + self.studentized])

    def _noise(self, drawn: list[Floats]) -> Floats:
        noise: Floats = drawn[-1][:, 0]
        for term, effects, columns in zip(self.fit.effects, drawn, self._columns, strict=False):
            noise += np.einsum("ij,ji->i", effects[term.cells.codes], columns)
        return noise

    @cached_property
    def _whitenings(self) -> dict[RandomTerm, Floats]:
        """Effects are drawn as fitted. As written, a slope on dates hides the intercept."""
        return {own.term: own.whitening for own in self.fit.point.problem.terms}

    @cached_property
    def _columns(self) -> list[Floats]:
        model = self.fit.model
        roots = 1.0 if model.weights is None else np.sqrt(model.weights)
        each = self._whitenings.items()
        return [own.T @ term.effects.encode(model.frame) * roots for term, own in each]

    @cached_property
    def _covariances(self) -> list[Floats]:
        """Of each term's effects, and last of the errors."""
        relative = [*self.fit.point.covariances, np.ones((1, 1))]
        return [self.fit.covariance.dispersion * own for own in relative]

    @cached_property
    def _roots(self) -> list[Floats]:
        scales = map(_scale, self._covariances)
        return [
            _power(c / np.outer(s, s), 0.5) * s
            for c, s in zip(self._covariances, scales, strict=True)
        ]

    @cached_property
    def _pools(self) -> list[Floats]:
        """Predictions are shrunken, so they are stretched to the estimated covariance."""
        predicted = [
            back_solve(own, self.fit.effects[t].T).T for t, own in self._whitenings.items()
        ]
        predicted.append(self.fit.row_residuals().pearson[:, None])
        pools = []
        for values, covariance, root in zip(predicted, self._covariances, self._roots, strict=True):
            centred = (values - values.mean(axis=0)) / _scale(covariance)
            pools.append(centred @ _power(centred.T @ centred / len(centred), -0.5) @ root)
        return pools


def _scale(covariance: Floats) -> Floats:
    return np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))


def _power(matrix: Floats, exponent: float) -> Floats:
    """Of a symmetric matrix, on the directions in which it has any spread."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _NO_SPREAD * values[-1]
    power: Floats = (vectors[:, kept] * values[kept] ** exponent) @ vectors[:, kept].T
    return power
