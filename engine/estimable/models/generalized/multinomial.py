"""The multinomial logit: a block of coefficients for each outcome against the first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf
from operator import iadd
from typing import Self

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Bools, Floats
from estimable.core.records import cached_property, record
from estimable.design.block import linear_predictor
from estimable.design.design import Term
from estimable.design.functions import LinearFunctions
from estimable.models.covariance import Covariance
from estimable.models.fit import Residuals
from estimable.models.generalized.fit import LikelihoodFit
from estimable.models.generalized.likelihood import Likelihood, LikelihoodPoint
from estimable.models.generalized.scoring import maximize
from estimable.models.generalized.start import subsample_guess
from estimable.models.model import Model
from estimable.models.reduction import design_columns, triangle_for
from estimable.numerics.blocks import join_blocks, reduce_blocks, row_blocks
from estimable.numerics.least_squares import Solution, solve
from estimable.numerics.triangle import triangle_of

_NO_INFORMATION = 1e-14
_NEGLIGIBLE = 1e-8


@record
class Multinomial(Likelihood):
    model: Model
    geometry: Solution
    """Of one outcome's design. The information is formed on its orthonormal columns."""
    excluded: Bools | None = None
    """(outcomes, rows): the outcomes that a row cannot have, in the limit."""

    @property
    def equations(self) -> int:
        return len(self.model.outcomes) - 1

    @property
    def width(self) -> int:
        return self.equations * self.model.design.width

    def at(self, coefficients: Floats) -> LikelihoodPoint:
        model, rank, size = self.model, self.geometry.rank, self.equations * self.geometry.rank

        def sums(block: slice) -> Floats:
            """The information, bordered by the score and the deviance."""
            x = model.design.encode(model.frame.block(block))
            eta, weights = self._eta(coefficients, x, block), self._weights[block]
            odds = np.exp(eta)
            p = odds / (all_odds := odds.sum(axis=0))
            own, basis = self._observed[:, block], self.geometry.inverse.T @ x
            if model.weights is not None:
                basis *= np.sqrt(weights)
            spread = (p[1:, None] * basis).reshape(size, x.shape[1])
            total = np.zeros((size + 1, size + 1))
            total[:size, :size] = -(spread @ spread.T)
            for j, part in enumerate(np.split(spread @ basis.T, self.equations)):
                total[j * rank : (j + 1) * rank, j * rank : (j + 1) * rank] += part
            total[:size, -1] = np.dot((own[1:] - p[1:]) * np.sqrt(weights), basis.T).ravel()
            total[-1, -1] = 2 * weights @ (np.log(all_odds) - eta.sum(axis=0, where=own))
            return total

        total = reduce_blocks(sums, iadd, row_blocks(model.n, size + 2 * rank))
        return LikelihoodPoint(
            float(total[-1, -1]),
            lambda: self._triangle(total[:-1, :-1], total[:-1, -1]),
            float(np.sqrt(self._weights.sum())),
        )

    def score(self, coefficients: Floats) -> Floats:
        def of_block(block: slice) -> Floats:
            x = self.model.design.encode(self.model.frame.block(block))
            pulls = self._observed[1:, block] - _softmax(self._eta(coefficients, x, block))[1:]
            score: Floats = np.dot(pulls * self._weights[block], x.T)
            return score

        blocks = row_blocks(self.model.n, 2 * self.model.design.width + self.equations)
        total: Floats = reduce_blocks(of_block, iadd, blocks)
        return total.ravel()

    def guesses(self) -> Iterator[Floats]:
        if self.excluded is not None:
            yield self.at(np.zeros(self.width)).triangle()
        size = self.equations * self.geometry.rank
        yield self._triangle(np.eye(size) / len(self.model.outcomes), np.zeros(size))

    def probabilities(self, coefficients: Floats) -> Floats:
        """(outcomes, rows)."""
        eta = self._predictors(coefficients)
        return _softmax(eta if self.excluded is None else np.where(self.excluded, -inf, eta))

    def fading(self, coefficients: Floats, step: Floats) -> Bools:
        p, moves = self.probabilities(coefficients), self._predictors(step)
        negligible = p * self._weights <= _NEGLIGIBLE * self._weights.max()
        fading: Bools = (negligible | ((p * moves).sum(axis=0) - moves >= 0.5)) & ~self._observed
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

    @cached_property
    def _upper(self) -> Floats:
        return np.asarray(np.kron(np.eye(self.equations), self.geometry.upper), dtype=np.float64)

    def _predictors(self, coefficients: Floats) -> Floats:
        design, frame = self.model.design, self.model.frame
        eta = [
            linear_predictor(design, frame, part) for part in np.split(coefficients, self.equations)
        ]
        return np.array([np.zeros(frame.n_rows), *eta])

    def _eta(self, coefficients: Floats, x: Floats, block: slice) -> Floats:
        """(outcomes, rows), each row's largest at 0."""
        eta = np.zeros((self.equations + 1, x.shape[1]))
        eta[1:] = coefficients.reshape(self.equations, -1) @ x
        if self.excluded is not None:
            eta[self.excluded[:, block]] = -inf
        eta -= eta.max(axis=0)
        return eta

    def _triangle(self, information: Floats, score: Floats) -> Floats:
        values, vectors = np.linalg.eigh(information)
        informed = values > _NO_INFORMATION
        roots, vectors = np.sqrt(values[informed]), vectors[:, informed].T
        upper = self._upper
        rows = np.zeros((len(roots) + 1, upper.shape[1] + 2))
        rows[0, 0], rows[1:, -1] = 1, vectors @ score / roots
        rows[1:, 1:-1] = (vectors * roots[:, None]) @ upper
        # A column that has no information left holds only the rounding of the eigenvectors.
        rows[:, 1:-1] *= (rows[:, 1:-1] ** 2).sum(axis=0) > _NO_INFORMATION * (upper**2).sum(axis=0)
        return triangle_of(rows)


@record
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
    def observed(self) -> None:
        return None

    @property
    def parameters(self) -> int:
        return self.rank

    @property
    def cases(self) -> float:
        """Weights count rows, unless they are too small to, and would undo the penalty."""
        weights = self.model.weights
        return max(self.model.n, 0.0 if weights is None else float(weights.sum()))

    @property
    def log_likelihood(self) -> float:
        return -self.deviance / 2

    @cached_property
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
            if not self.solution.is_full_rank:  # else arbitrary coefficients would set the slopes
                matrix[~self.estimable(LinearFunctions(matrix))] = np.nan
            logit = eta[k] - np.logaddexp.reduce(others)
            constant = logit - matrix @ coefficients
            found.append((outcome, LinearFunctions(matrix, constant, functions.labels)))
        return found

    def row_residuals(self) -> Residuals:
        """Each row as the binary event of its own outcome against the others."""
        p = self._probabilities[self.model.y.astype(np.intp), np.arange(self.model.n)]
        weights = 1.0 if self.model.weights is None else self.model.weights
        deviance = np.sqrt(-2 * weights * np.log(p)) + 0.0
        return Residuals(p, deviance, deviance, np.sqrt(weights * (1 - p) / p))

    def leverage(self) -> Floats:
        def of_block(block: slice) -> Floats:
            """The variance of the own outcome's probability, over that of the event."""
            x, p = self.design.encode(self.model.frame.block(block)), self._probabilities[:, block]
            own = self.model.y[block] == np.arange(len(p))[:, None]
            hit, miss = p.sum(axis=0, where=own), p.sum(axis=0, where=~own)
            slopes = (np.where(own, miss, -p)[1:, None] * x).reshape(-1, len(hit))
            variance = LinearFunctions(slopes.T).inner(self.solution.inverse)
            return np.where(miss > 0, hit * variance / miss, 0)

        leverage = join_blocks(of_block, row_blocks(self.model.n, self.rank))
        return leverage if self.model.weights is None else leverage * self.model.weights

    @cached_property
    def _probabilities(self) -> Floats:
        assert isinstance(self.optimum.likelihood, Multinomial)
        return self.optimum.likelihood.probabilities(self.solution.coefficients)


def fit_multinomial(model: Model) -> MultinomialFit:
    width = model.design.width * (len(model.outcomes) - 1)
    limits.DESIGN_COLUMNS.check(width, "The model, over all its outcomes,")
    likelihood = _likelihood(model)
    optimum = maximize(likelihood, guess=subsample_guess(model, likelihood, _likelihood))
    all_rows = solve(next(likelihood.guesses()), range(1, width + 1))
    covariance = Covariance(optimum.solution.inverse, 1.0, inf)
    return MultinomialFit(model, optimum.solution, covariance, likelihood, optimum, all_rows)


def _likelihood(model: Model) -> Multinomial:
    return Multinomial(model, solve(triangle_for(model), design_columns(model.design)))


def _softmax(eta: Floats) -> Floats:
    odds: Floats = np.exp(eta - eta.max(axis=0))
    odds /= odds.sum(axis=0)
    return odds
