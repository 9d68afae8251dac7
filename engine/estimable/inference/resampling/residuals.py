"""New errors on a linear model's fitted values. A refit is then one matrix product."""

from math import sqrt

import numpy as np

from estimable.core.arrays import Floats, stretches
from estimable.core.records import cached_property, record
from estimable.inference.resampling.products import Blocks, errors_from
from estimable.inference.resampling.statistics import Statistics
from estimable.models.covariance import FULL_LEVERAGE
from estimable.models.linear import LinearFit

_SIGNS: Floats = np.where(np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1), -1.0, 1.0)
"""The eight signs that a random byte stands for."""
_SIGNED_ROWS = 1_024


@record
class NewErrors:
    """Errors are those of the weighted rows, which have one variance."""

    fit: LinearFit
    statistics: Statistics
    studentized: bool
    batch: int
    """The replicates whose errors may be held at once."""

    def wild(self, generator: np.random.Generator, size: int) -> Floats:
        """The signs stay packed, and are spread out only a cacheful at a time."""
        n = self.fit.model.n
        octets = generator.bit_generator.random_raw((size, -(-n // 64))).view(np.uint8)

        def signs(replicates: slice, rows: slice) -> Floats:
            own = octets[replicates, rows.start // 8 : -(-rows.stop // 8)]
            spread: Floats = _SIGNS.take(own, axis=0).reshape(len(own), -1)
            return spread[:, : rows.stop - rows.start]

        if self.studentized:
            parts = (signs(part, slice(0, n)) for part in stretches(0, size, self.batch))
            errors = (np.multiply(part, self._inflated, out=part) for part in parts)
            return np.concatenate([*map(self.answer, errors)])
        shift = sum(signs(slice(None), rows) @ pulls for rows, pulls in self._pulls)
        found: Floats = (shift @ self.statistics.whitened.T)[:, None]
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
    def _pulls(self) -> list[tuple[slice, Floats]]:
        blocks = stretches(0, self.fit.model.n, _SIGNED_ROWS)
        return [(rows, (self._basis[:, rows] * self._inflated[rows]).T) for rows in blocks]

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
