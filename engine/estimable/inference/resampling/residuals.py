"""New errors on a linear model's fitted values. A refit is then one matrix product."""

from collections.abc import Callable
from functools import reduce
from math import sqrt
from operator import iadd

import numpy as np

from estimable.core.arrays import Floats, stretches
from estimable.core.records import cached_property, record
from estimable.inference.resampling.products import BasisBlocks, errors_from
from estimable.inference.resampling.statistics import Statistics
from estimable.models.linear import LinearFit

_SIGNS: Floats = np.where(np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1), -1.0, 1.0)
"""The eight signs that a random byte stands for."""
_CACHED_VALUES = 65_536

_OfRows = Callable[[slice], Floats]
"""For some rows, (replicates, rows)."""


@record
class NewErrors:
    """Errors are those of the weighted rows, which have one variance."""

    fit: LinearFit
    statistics: Statistics
    studentized: bool

    def wild(self, generator: np.random.Generator, size: int) -> Floats:
        """The signs stay packed, and are spread out only a cacheful at a time."""
        n = self.fit.model.n
        octets = generator.bit_generator.random_raw((size, -(-n // 64))).view(np.uint8)

        def signs(rows: slice) -> Floats:
            own = octets[:, rows.start // 8 : -(-rows.stop // 8)]
            return _SIGNS.take(own, axis=0).reshape(size, -1)[:, : rows.stop - rows.start]

        def errors(rows: slice) -> Floats:
            own = signs(rows)
            return np.multiply(own, self._inflated[rows], out=own)

        parts = (signs(rows) @ self._pulls[:, rows].T for rows in self._stretches(size))
        return self._figures(reduce(iadd, parts), errors)

    def residual(self, generator: np.random.Generator, size: int) -> Floats:
        n = self.fit.model.n
        return self.answer(self._pool.take(generator.integers(n, size=(size, n))))

    def parametric(self, generator: np.random.Generator, size: int) -> Floats:
        sigma = sqrt(self.fit.deviance / self.fit.df_residual)
        return self.answer(generator.normal(0, sigma, (size, self.fit.model.n)))

    def answer(self, errors: Floats) -> Floats:
        """From (replicates, rows)."""
        return self._figures(errors @ self._basis.T, lambda rows: errors[:, rows])

    def _figures(self, shift: Floats, errors: _OfRows) -> Floats:
        def squares(rows: slice) -> Floats:
            left = shift @ self._basis[:, rows]
            left -= errors(rows)
            return np.square(left, out=left)

        found = [shift @ self.statistics.whitened.T]
        if self.studentized:
            found.append(self._hc2(squares, len(shift)))
        return np.stack(found, axis=1)

    def _hc2(self, squares: _OfRows, size: int) -> Floats:
        if len(self.statistics) <= 2 * self.fit.rank:
            parts = (squares(rows) @ self._loadings[:, rows].T for rows in self._stretches(size))
            variances: Floats = reduce(iadd, parts)
            return np.sqrt(variances)
        meat = sum(b.gram(squares(b.rows) * b.extra) for b in self._blocks)
        return errors_from(self.statistics.whitened, np.asarray(meat))

    def _stretches(self, size: int) -> list[slice]:
        """Of rows, in whole bytes of signs."""
        return stretches(0, self.fit.model.n, 8 * max(_CACHED_VALUES // size // 8, 32))

    @cached_property
    def _basis(self) -> Floats:
        return self.fit.row_basis()

    @cached_property
    def _inflation(self) -> Floats:
        """1/(1 - leverage), or 0 for a row that is fitted exactly."""
        leverage = np.einsum("ij,ij->j", self._basis, self._basis)
        return np.where(leverage > self.fit.solution.full_leverage, 0, 1 / (1 - leverage))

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
    def _blocks(self) -> BasisBlocks:
        return BasisBlocks(
            lambda rows: np.vstack([self._basis[:, rows], self._inflation[rows]]),
            self.fit.model.n,
            self.fit.rank,
        )
