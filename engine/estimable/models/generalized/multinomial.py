"""The multinomial logit: a block of coefficients for each outcome against the first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from operator import iadd
from typing import Self

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Bools, Floats
from estimable.design.design import Term
from estimable.design.functions import LinearFunctions
from estimable.models.covariance import Covariance
from estimable.models.fit import Residuals
from estimable.models.generalized.fit import LikelihoodFit
from estimable.models.generalized.scoring import Likelihood, Point, maximize
from estimable.models.generalized.start import subsample_guess
from estimable.models.model import Model
from estimable.models.reduction import design_columns, triangle_for
from estimable.numerics.blocks import map_blocks, reduce_blocks, row_blocks
from estimable.numerics.least_squares import Solution, solve
from estimable.numerics.triangle import triangle_of

_NO_INFORMATION = 1e-14


@dataclass(frozen=True, eq=False)
class Multinomial(Likelihood):
    model: Model
    geometry: Solution
    """Of one outcome's design. The information is formed on its orthonormal columns."""
    excluded: Bools | None = None
    """(outcomes, rows): the outcomes that a row cannot have, in the limit."""

    @property
    def equations(self) -> int:
        return len(self.model.outcomes) - 1

    def at(self, coefficients: Floats) -> Point:
        model, rank, size = self.model, self.geometry.rank, self.equations * self.geometry.rank

        def sums(block: slice) -> Floats:
            """The information, bordered by the score and the deviance."""
            x = model.design.encode(model.frame.block(block))
            p, weights = self._probabilities(coefficients, x, block), self._weights[block]
            own, basis = self._observed[:, block], self.geometry.inverse.T @ x
            if model.weights is not None:
                basis *= np.sqrt(weights)
            spread = (p[1:, None] * basis).reshape(size, -1)
            total = np.zeros((size + 1, size + 1))
            total[:size, :size] = -(spread @ spread.T)
            for j, part in enumerate(np.split(spread @ basis.T, self.equations)):
                total[j * rank : (j + 1) * rank, j * rank : (j + 1) * rank] += part
            total[:size, -1] = (((own[1:] - p[1:]) * np.sqrt(weights)) @ basis.T).ravel()
            total[-1, -1] = -2 * weights @ np.log((p * own).sum(axis=0))
            return total

        total = reduce_blocks(sums, iadd, row_blocks(model.n, size + 2 * rank))
        return Point(float(total[-1, -1]), lambda: self._triangle(total[:-1, :-1], total[:-1, -1]))

    def guesses(self) -> Iterator[Floats]:
        size = self.equations * self.geometry.rank
        yield self._triangle(np.eye(size) / len(self.model.outcomes), np.zeros(size))

    def probabilities(self, coefficients: Floats) -> Floats:
        """(outcomes, rows)."""
        design, frame = self.model.design, self.model.frame
        parts = map_blocks(
            lambda block: self._probabilities(
                coefficients, design.encode(frame.block(block)), block
            ),
            row_blocks(frame.n_rows, design.width),
        )
        return np.hstack(parts)

    def fading(self, coefficients: Floats, deviance: float) -> Bools:
        fading: Bools = (
            2 * self.probabilities(coefficients) * self._weights <= deviance
        ) & ~self._observed
        return fading if self.excluded is None else fading & ~self.excluded

    def margins(self, cases: Bools, directions: Floats) -> Floats:
        touched = np.asarray(cases.any(axis=0))
        eta = [self.model.times(part, touched) for part in np.split(directions, self.equations)]
        moves, (outcome, row) = np.array([0 * eta[0], *eta]), np.nonzero(cases[:, touched])
        margins: Floats = (
            moves[self.model.y[touched][row].astype(np.intp), row] - moves[outcome, row]
        )
        return margins

    def without(self, cases: Bools) -> Self:
        return replace(self, excluded=cases if self.excluded is None else cases | self.excluded)

    @cached_property
    def _observed(self) -> Bools:
        observed: Bools = self.model.y == np.arange(len(self.model.outcomes))[:, None]
        return observed

    @cached_property
    def _weights(self) -> Floats:
        return np.ones(self.model.n) if self.model.weights is None else self.model.weights

    def _probabilities(self, coefficients: Floats, x: Floats, block: slice) -> Floats:
        eta = np.zeros((self.equations + 1, x.shape[1]))
        eta[1:] = coefficients.reshape(self.equations, -1) @ x
        if self.excluded is not None:
            eta[self.excluded[:, block]] = -inf
        return _softmax(eta)

    def _triangle(self, information: Floats, score: Floats) -> Floats:
        values, vectors = np.linalg.eigh(information)
        informed = values > _NO_INFORMATION
        roots, vectors = np.sqrt(values[informed]), vectors[:, informed].T
        upper = np.kron(np.eye(self.equations), self.geometry.upper)
        rows = np.zeros((len(roots) + 1, upper.shape[1] + 2))
        rows[0, 0], rows[1:, -1] = 1, vectors @ score / roots
        rows[1:, 1:-1] = (vectors * roots[:, None]) @ upper
        # A column that has no information left holds only the rounding of the eigenvectors.
        rows[:, 1:-1] *= (rows[:, 1:-1] ** 2).sum(axis=0) > _NO_INFORMATION * (upper**2).sum(axis=0)
        return triangle_of(rows)


@dataclass(frozen=True, eq=False)
class MultinomialFit(LikelihoodFit):
    likelihood: Multinomial

    @property
    def structure(self) -> Solution:
        return self.likelihood.geometry

    @property
    def df_residual(self) -> int:
        return self.model.n * self.likelihood.equations - self.rank

    @property
    def has_known_dispersion(self) -> bool:
        return True

    @property
    def parameters(self) -> int:
        return self.rank

    @property
    def log_likelihood(self) -> float:
        return -self.deviance / 2

    def null_deviance(self) -> float:
        totals = np.bincount(self.model.y.astype(np.intp), self.model.weights)
        shares = totals / totals.sum() if self.design.has_intercept else 1 / len(totals)
        return float(-2 * (totals * np.log(shares)).sum())

    def restrict(self, terms: Sequence[Term]) -> "MultinomialFit":
        return fit_multinomial(replace(self.model, design=self.design.subset(terms)))

    def lift(self, matrix: Floats) -> Floats:
        return np.asarray(np.kron(np.eye(self.likelihood.equations), matrix), dtype=np.float64)

    def coefficient_names(self) -> list[tuple[str | None, str | None]]:
        labels = self.design.column_labels()
        return [(outcome, label) for outcome in self.model.outcomes[1:] for label in labels]

    def outcomes(self, functions: LinearFunctions) -> list[tuple[str | None, LinearFunctions]]:
        """The logit of each outcome's probability, linearised at the estimates."""
        x, coefficients = functions.matrix, self.solution.coefficients
        eta = np.vstack([np.zeros(len(x)), coefficients.reshape(-1, x.shape[1]) @ x.T])
        found: list[tuple[str | None, LinearFunctions]] = []
        for k, outcome in enumerate(self.model.outcomes):
            others = eta.copy()
            others[k] = -inf
            slopes = -_softmax(others)
            slopes[k] = 1
            matrix = (slopes[1:].T[:, :, None] * x[:, None]).reshape(len(x), -1)
            logit = eta[k] - np.logaddexp.reduce(others)
            found.append(
                (outcome, LinearFunctions(matrix, logit - matrix @ coefficients, functions.labels))
            )
        return found

    def row_residuals(self) -> Residuals:
        """Each row as the binary event of its own outcome against the others."""
        p, weights = (
            self._own_probability,
            1.0 if self.model.weights is None else self.model.weights,
        )
        deviance = np.sqrt(-2 * weights * np.log(p))
        return Residuals(p, deviance, deviance, np.sqrt(weights * (1 - p) / p))

    def leverage(self) -> Floats:
        def variance(block: slice) -> Floats:
            rows = LinearFunctions(self.design.encode(self.model.frame.block(block)).T)
            each = np.array([own.inner(self.solution.inverse) for _, own in self.outcomes(rows)])
            return each[self.model.y[block].astype(np.intp), np.arange(len(rows))]

        p = self._own_probability
        leverage = np.concatenate(map_blocks(variance, row_blocks(len(p), self.rank)))
        leverage *= p * (1 - p) * (1.0 if self.model.weights is None else self.model.weights)
        return leverage

    @cached_property
    def _own_probability(self) -> Floats:
        assert isinstance(self.optimum.likelihood, Multinomial)
        probabilities = self.optimum.likelihood.probabilities(self.solution.coefficients)
        return probabilities[self.model.y.astype(np.intp), np.arange(self.model.n)]


def fit_multinomial(model: Model) -> MultinomialFit:
    width = model.design.width * (len(model.outcomes) - 1)
    limits.DESIGN_COLUMNS.check(width, "The model, over all its outcomes,")
    likelihood = _likelihood(model)
    optimum = maximize(likelihood, width, guess=subsample_guess(model, _likelihood, width))
    all_rows = solve(next(likelihood.guesses()), range(1, width + 1))
    covariance = Covariance(optimum.solution.inverse, 1.0, inf)
    return MultinomialFit(model, optimum.solution, covariance, likelihood, optimum, all_rows)


def _likelihood(model: Model) -> Multinomial:
    return Multinomial(model, solve(triangle_for(model), design_columns(model.design)))


def _softmax(eta: Floats) -> Floats:
    odds: Floats = np.exp(eta - eta.max(axis=0))
    odds /= odds.sum(axis=0)
    return odds
