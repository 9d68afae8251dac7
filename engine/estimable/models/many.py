"""One design matrix of any rank, fitted to many responses at once."""

from dataclasses import dataclass

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints
from estimable.numerics.blocks import map_blocks, row_blocks
from estimable.numerics.least_squares import ESTIMABILITY, Solution, solve
from estimable.numerics.triangle import invert, row_norms, triangle_of

_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class ManyFit:
    rows: Ints
    responses: Ints | slice
    """Which rows and responses of the whole problem these are."""
    geometry: Solution
    """Of the design alone."""
    basis: Floats
    """(rank, rows), orthonormal."""
    inverse: Floats
    """(columns, rank): coefficients are `inverse`·`effects`."""
    effects: Floats
    """(rank, responses)."""
    sum_sq: Floats
    """(responses,): of the residuals; 0 where they are only rounding, NaN where y is not finite."""

    @property
    def df(self) -> int:
        return len(self.rows) - len(self.basis)

    @property
    def sigma(self) -> Floats:
        return np.sqrt(self.sum_sq / self.df) if self.df else np.full(len(self.sum_sq), np.nan)

    def estimable(self, matrix: Floats) -> Bools:
        lean = row_norms(matrix @ self.geometry.null_space)
        return lean <= ESTIMABILITY * row_norms(matrix / self.geometry.scale)

    def null_space(self) -> Floats:
        """Orthonormal in the design's own units."""
        basis: Floats = np.linalg.qr(self.geometry.null_space)[0]
        return np.where(np.abs(basis) < _ROUNDING, 0, basis)

    def minimum_norm(self) -> Floats:
        coefficients, null_space = self.inverse @ self.effects, self.null_space()
        return coefficients - null_space @ (null_space.T @ coefficients)


def fit_many(x: Floats, y: Floats, rows: Ints, responses: Ints | slice) -> ManyFit:
    """`y` is (rows, responses), already cut down to these."""
    padded = np.zeros((len(x), x.shape[1] + 2))
    padded[:, 0], padded[:, 1:-1] = 1, x
    geometry = solve(triangle_of(padded), range(1, x.shape[1] + 1))
    columns, triangle = np.linalg.qr(x[:, geometry.kept])
    inverse = np.zeros_like(geometry.inverse)
    inverse[geometry.kept] = invert(triangle)
    effects, sum_sq = np.empty((geometry.rank, y.shape[1])), np.empty(y.shape[1])

    def fit_block(block: slice) -> None:
        own = effects[:, block] = columns.T @ y[:, block]
        residuals = columns @ own
        residuals -= y[:, block]
        left, fitted = np.einsum("ij,ij->j", residuals, residuals), np.einsum("ij,ij->j", own, own)
        sum_sq[block] = np.where(left <= _ROUNDING**2 * fitted, 0 * left, left)

    map_blocks(fit_block, row_blocks(y.shape[1], 4 * len(x)))
    return ManyFit(rows, responses, geometry, columns.T, inverse, effects, sum_sq)
