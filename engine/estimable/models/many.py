"""One design matrix of any rank, fitted to many responses at once."""

import numpy as np

from estimable.core.arrays import EPSILON, Bools, Floats, Ints
from estimable.core.records import cached_property, record
from estimable.numerics.blocks import map_blocks, row_blocks
from estimable.numerics.least_squares import ESTIMABILITY, Solution, solve
from estimable.numerics.triangle import invert, row_norms, triangle_of

_ROUNDING = 1e-14
_ARITHMETIC_NOISE = 1e-12
_FAR = 100
_CANCELLATION = 100  # a difference of squares may lose two digits; else residuals are formed


@record
class ManyFit:
    rows: Ints
    responses: Ints | slice
    """Which rows and responses of the whole problem these are."""
    geometry: Solution
    """Of the design, fitted to a constant."""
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

    @cached_property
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
        shortest = coefficients - null_space @ (null_space.T @ coefficients)
        return shortest if len(self.rows) else shortest + np.nan


def fit_many(x: Floats, y: Floats, rows: Ints, responses: Ints | slice) -> ManyFit:
    """`y` is (rows, responses), already cut down to these."""
    padded = np.ones((len(x), x.shape[1] + 2))
    padded[:, 1:-1] = x
    geometry = solve(triangle_of(padded), range(1, x.shape[1] + 1))
    centred = geometry.rank > 0 and geometry.fits_exactly(np.sqrt(len(x)))
    kept = geometry.kept
    design, mix = _centre(x, geometry) if centred else (x[:, kept], np.eye(len(kept))[:, kept])
    columns, triangle = np.linalg.qr(design)
    inverse = mix @ invert(triangle)
    to_sizes = geometry.scale[:, None] * inverse
    effects, sum_sq = np.empty((geometry.rank, y.shape[1])), np.empty(y.shape[1])

    def fit_block(block: slice) -> None:
        values = y[:, block]
        # A shift takes another pass, which only responses far from zero repay.
        shifted = centred and (np.abs(values[0]) > _FAR * np.ptp(values[:16], axis=0)).any()
        if shifted:
            values = values - y[0, block]
        own = columns.T @ values
        spread = row_norms(own.T)
        left = np.einsum("ij,ij->j", values, values) - spread**2
        if not (_CANCELLATION * left > spread**2).all():
            residuals = columns @ own
            residuals -= values
            left = np.einsum("ij,ij->j", residuals, residuals)
        if shifted:
            own[0] += triangle[0, 0] * y[0, block]
        size = row_norms(own.T) + np.abs(to_sizes @ own).sum(axis=0)
        noise = _ARITHMETIC_NOISE * spread + EPSILON * size
        effects[:, block], sum_sq[block] = own, np.where(left <= noise**2, 0 * left, left)

    map_blocks(fit_block, row_blocks(y.shape[1], 2 * len(x)))
    return ManyFit(rows, responses, geometry, columns.T, inverse, effects, sum_sq)


def _centre(x: Floats, geometry: Solution) -> tuple[Floats, Floats]:
    """The same span as the constant and centred columns, and the mix of x that gives them.

    A response or a column that lies far from zero then costs no digits.
    """
    constant = geometry.coefficients
    if len(intercept := np.flatnonzero(geometry.kept & (x == x[0]).all(axis=0))):
        constant = np.eye(1, len(constant), intercept[0])[0] / x[0, intercept[0]]
    others = geometry.kept.copy()
    others[np.argmax(np.abs(constant) * geometry.scale)] = False
    means = x[:, others].mean(axis=0)
    mix = np.eye(len(others))[:, others] - np.outer(constant, means)
    return np.c_[np.ones(len(x)), x[:, others] - means], np.c_[constant, mix]
