"""Least squares of any rank, from the triangle of [1, X, y]."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import fsum, isfinite, sqrt

import numpy as np

from estimable.core.arrays import EPSILON, Bools, Floats, Ints
from estimable.core.records import cached_property, record
from estimable.numerics import compensated
from estimable.numerics.blocks import map_blocks
from estimable.numerics.triangle import back_solve, invert, log_determinant, row_norms, triangle_of

# Rounding noise in a column has two sources: our arithmetic, in proportion to the column's spread,
# and the storing of its values, in proportion to their size. Judging dependence against these, and
# not against a fixed share of the norm, keeps timestamps and high powers that R would drop.
_ARITHMETIC_NOISE = 1e-12
_STORAGE_NOISE = 8 * EPSILON
_CLEAR_PIVOT = 1e-3
_WORST_BLUR = 1e-4

FULL_LEVERAGE = 1 - 1e-10
"""Where a basis is orthonormal to rounding. A `Solution` has its own."""

ESTIMABILITY = 1e-8
"""How far a function may lean into the null space, as the cosine of their angle."""

_CHEAP_REFINEMENT = 200_000  # values of X
_REFINEMENT_STEPS = 4
_SUMMABLE = 1e300


@record
class Solution:
    """For p columns of rank r. Of linearly dependent columns, the later ones are aliased."""

    coefficients: Floats
    """(p,), zero where aliased."""
    kept: Bools
    upper: Floats
    """(r, p): X = Q·upper, for orthonormal Q."""
    inverse: Floats
    """(p, r): Q = X·inverse, and inverse·inverse' is a generalized inverse of X'X."""
    null_space: Floats
    """(p, p - r), orthonormal once each row is multiplied by `scale`."""
    scale: Floats
    """(p,): the columns' norms, or 1 for a column of zeros."""
    effects: Floats
    """(r,): Q'y."""
    residual_sum_sq: float

    @property
    def rank(self) -> int:
        return len(self.effects)

    @property
    def is_full_rank(self) -> bool:
        return len(self.effects) == len(self.kept)

    @cached_property
    def size(self) -> float:
        """The norm of all that is added and subtracted to form the residuals."""
        response = sqrt(self.effects.dot(self.effects) + self.residual_sum_sq)
        return float(response + np.abs(self.coefficients).dot(self.scale))

    @cached_property
    def blur(self) -> float:
        """What rounding and ill-conditioning may add to a cosine or a leverage."""
        amplification = float((row_norms(self.inverse) * self.scale).max(initial=0.0))
        return min(30 * EPSILON * amplification, _WORST_BLUR)

    @property
    def has_doubtful_rank(self) -> bool:
        return self.blur >= _WORST_BLUR

    @property
    def tolerance(self) -> float:
        return max(ESTIMABILITY, self.blur)

    @property
    def full_leverage(self) -> float:
        """Beyond this, the model fits a row exactly."""
        return min(FULL_LEVERAGE, 1 - self.blur)

    @property
    def log_determinant(self) -> float:
        """Of X'X, without the aliased columns."""
        return log_determinant(self.upper[:, self.kept])

    def of_response(self, column: Floats) -> "Solution":
        """For another last column of the triangle, which had no column left out or aliased."""
        effects = column[:-1]
        coefficients, left = back_solve(self.upper, effects), float(column[-1] ** 2)
        geometry = self.kept, self.upper, self.inverse, self.null_space, self.scale
        return Solution(coefficients, *geometry, effects, left)

    def fits_exactly(self, spread: float) -> bool:
        """Whether the residuals are rounding noise, for a response with this centred norm."""
        noise = _ARITHMETIC_NOISE * spread + EPSILON * self.size
        return sqrt(self.residual_sum_sq) <= noise


def solve(triangle: Floats, columns: Sequence[int] | Ints) -> Solution:
    """Regress the triangle's last column on the given ones. Its first is the constant."""
    width = len(columns)
    is_whole = isinstance(columns, range) and width == len(triangle) - 1
    chosen = triangle if is_whole else triangle[:, [*columns, -1]]
    norms = row_norms(chosen.T)[:width]
    factor = chosen if chosen is triangle else triangle_of(chosen)
    kept = np.abs(factor.diagonal()[:width]) > _CLEAR_PIVOT * norms
    if (rank := int(np.count_nonzero(kept))) < width:
        noise = _ARITHMETIC_NOISE * row_norms(chosen[1:, :width].T) + _STORAGE_NOISE * norms
        factor, kept = _drop_dependent(factor.copy(), norms, noise)
        rank = int(np.count_nonzero(kept))
    upper, effects, residual = factor[:rank, :width], factor[:rank, -1], factor[rank:, -1]
    own = kept if rank < width else slice(None)
    coefficients, inverse, square = np.zeros(width), np.zeros((width, rank)), upper[:, own]
    coefficients[own], inverse[own] = back_solve(square, effects), invert(square)
    scale = np.where(norms > 0, norms, 1.0)
    null_space = _null_space(upper, kept, scale) if rank < width else np.empty((width, 0))
    return Solution(
        coefficients, kept, upper, inverse, null_space, scale, effects, float(residual @ residual)
    )


def _drop_dependent(factor: Floats, norms: Floats, noise: Floats) -> tuple[Floats, Bools]:
    """Bring the triangle to echelon form, passing over each column that earlier ones explain."""
    kept = np.zeros(len(norms), dtype=bool)
    rank = 0
    for j, norm in enumerate(norms):
        left = factor[rank : j + 1, j]
        pivot = np.sqrt(left @ left)
        if noise[j] < pivot <= _CLEAR_PIVOT * norm:
            multiples = back_solve(factor[:rank, :-1][:, kept], factor[:rank, j])
            kept[j] = pivot > noise[j] + np.abs(multiples) @ noise[kept]
        else:
            kept[j] = pivot > noise[j]
        if kept[j] and rank < j:
            mirror = left.copy()
            mirror[0] += np.copysign(pivot, mirror[0])
            rest = factor[rank : j + 1, j:]
            rest -= np.outer(mirror * (2 / (mirror @ mirror)), mirror @ rest)
        rank += bool(kept[j])
        factor[rank:, j] = 0
    return factor, kept


def _null_space(upper: Floats, kept: Bools, scale: Floats) -> Floats:
    basis = np.zeros((len(kept), len(kept) - len(upper)))
    basis[kept] = -back_solve(upper[:, kept], upper[:, ~kept])
    basis[~kept] = np.eye(basis.shape[1])
    orthonormal: Floats = np.linalg.qr(basis * scale[:, None])[0]
    return orthonormal / scale[:, None]


Rows = Callable[[slice], tuple[compensated.PreciseMatrix, Floats, Floats | None]]
"""A block of rows: X, y, and the weights."""


def refine(solution: Solution, rows: Rows, blocks: list[slice]) -> Solution:
    """Win back the digits that an ill-conditioned problem or large residuals cost.

    Each step corrects by the normal equations, with both y - Xb and X'r carried in nearly twice
    the working precision (Björck). Refining y - Xb alone stalls when the residuals are large.
    """
    width, inverse, n_rows = len(solution.kept), solution.inverse, blocks[-1].stop
    reach = row_norms(inverse)
    residual = sqrt(solution.residual_sum_sq)
    inflation = reach * solution.scale  # the columns round independently, so these add in squares
    error = reach * (EPSILON * (solution.size + residual * sqrt(inflation.dot(inflation))))
    # A coefficient near zero is only as well known as its standard error.
    yardstick = np.maximum(np.abs(solution.coefficients), reach * (residual / sqrt(n_rows)))
    tolerance = yardstick * (1e-13 if n_rows * width <= _CHEAP_REFINEMENT else 1e-9)
    if (error <= tolerance).all():
        return solution
    coefficients = solution.coefficients
    low = np.zeros(width)  # else the rounding of a huge intercept would blur every step anew
    gains = []
    for _ in range(_REFINEMENT_STEPS):
        parts = map_blocks(partial(_gradient, rows, coefficients, low), blocks)
        terms = np.concatenate([part[0] for part in parts]).T
        if not np.abs(terms).max() < _SUMMABLE:
            return solution
        step = np.dot(list(map(fsum, terms.tolist())), inverse)
        gains.append(float(step.dot(step)))
        sum_sq = max(sum(part[1] for part in parts) - gains[-1], 0.0)
        if not isfinite(sum_sq) or gains[-1] > gains[0]:  # the steps lead away
            return solution
        change = inverse.dot(step)
        coefficients, low = compensated.add(coefficients, low + change)
        if (np.abs(change) <= 1e3 * tolerance).all():
            break
    return replace(solution, coefficients=coefficients, residual_sum_sq=sum_sq)


def _gradient(
    rows: Rows, coefficients: Floats, coefficients_low: Floats, block: slice
) -> tuple[Floats, float]:
    """X'Wr as two rows that add up to it, and r'Wr."""
    x, response, weights = rows(block)
    fitted, fitted_low = x.times(coefficients, coefficients_low)
    residual, low = compensated.add(response, -fitted)
    residual, low = compensated.add(residual, low - fitted_low)
    weighted = residual
    if weights is not None:
        weighted, low = compensated.scale(residual, low, weights)
    return np.array(x.transposed_times(weighted, low)), float(residual @ weighted)
