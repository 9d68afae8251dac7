"""New errors on a linear model's fitted values. A refit is then one matrix product."""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np

from estimable.core.arrays import Floats
from estimable.inference.resampling.products import Blocks, errors_from
from estimable.inference.resampling.statistics import Statistics
from estimable.models.covariance import FULL_LEVERAGE
from estimable.models.linear import LinearFit

_SIGNS = 1.0 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
"""The eight signs that a random byte stands for."""


@dataclass(frozen=True, eq=False)
class NewErrors:
    """Errors are those of the weighted rows, which have one variance."""

    fit: LinearFit
    statistics: Statistics
    studentized: bool

    def wild(self, generator: np.random.Generator, size: int) -> Floats:
        n = self.fit.model.n
        octets = np.frombuffer(generator.bytes(size * -(-n // 8)), np.uint8)
        signs = _SIGNS.take(octets, axis=0).reshape(size, -1)[:, :n]
        if self.studentized:
            return self.answer(np.multiply(signs, self._inflated, out=signs))
        found: Floats = (signs @ self._pulls.T @ self.statistics.whitened.T)[:, None]
        return found

    def residual(self, generator: np.random.Generator, size: int) -> Floats:
        n = self.fit.model.n
        return self.answer(self._pool.take(generator.integers(n, size=(size, n))))

    def parametric(self, generator: np.random.Generator, size: int) -> Floats:
        sigma = sqrt(self.fit.deviance / self.fit.df_residual)
        return self.answer(generator.normal(0, sigma, (size, self.fit.model.n)))

    def answer(self, errors: Floats) -> Floats:
        """From (replicates, rows), which it overwrites."""
        matrix, shift = self.statistics.whitened, errors @ self._basis.T
        found: Floats = np.empty((len(errors), 1 + self.studentized, len(matrix)))
        found[:, 0] = shift @ matrix.T
        if self.studentized:
            errors -= shift @ self._basis
            found[:, 1] = self._hc2(np.square(errors, out=errors))
        return found

    def _hc2(self, squares: Floats) -> Floats:
        if len(self.statistics) <= 2 * self.fit.rank:
            return np.sqrt(squares @ self._loadings.T)
        meat = sum(b.gram(squares[:, b.rows] * b.extra) for b in self._blocks)
        return errors_from(self.statistics.whitened, np.asarray(meat))

    @cached_property
    def _basis(self) -> Floats:
        return self.fit.row_basis()

    @cached_property
    def _inflation(self) -> Floats:
        """1/(1 - leverage), or 0 for a row that is fitted exactly."""
        leverage = np.einsum("ij,ij->j", self._basis, self._basis)
        return np.where(leverage > FULL_LEVERAGE, 0, 1 / (1 - leverage))

    @cached_property
    def _inflated(self) -> Floats:
        return self.fit.scaled_residuals * np.sqrt(self._inflation)

    @cached_property
    def _pulls(self) -> Floats:
        return self._basis * self._inflated

    @cached_property
    def _pool(self) -> Floats:
        residuals = self.fit.scaled_residuals
        pool: Floats = (residuals - residuals.mean()) * sqrt(len(residuals) / self.fit.df_residual)
        return pool

    @cached_property
    def _loadings(self) -> Floats:
        return (self.statistics.whitened @ self._basis) ** 2 * self._inflation

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks(
            lambda rows: np.vstack([self._basis[:, rows], self._inflation[rows]]),
            self.fit.model.n,
            self.fit.rank,
        )
