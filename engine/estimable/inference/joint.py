"""Joint tests of functions that may be redundant, or not all estimable."""

from math import nan

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Floats, Ints
from estimable.core.errors import Refusal, quote
from estimable.core.table import Count, Number, Table, Text
from estimable.design.functions import LinearFunctions
from estimable.models.fit import Fit, Test
from estimable.numerics.least_squares import ESTIMABILITY
from estimable.numerics.triangle import back_solve, row_norms, triangle_of

_REDUNDANT = 1e-10


class JointTests(Table):
    test: Text
    statistic: Number
    df: Count
    df_error: Number
    p_value: Number


def cells_of(test: Test) -> tuple[str, float, int, float, float]:
    """In the order of `JointTests`."""
    return test.name, test.statistic, test.df, test.df_error, test.p_value


def test_equal(fit: Fit, functions: LinearFunctions) -> Test:
    """That the functions are all equal, as far as the design can compare them."""
    matrix = estimable_contrasts(fit, functions)
    if fit.df_depend_on_rows and len(matrix) > 1:
        # With orthonormal weights on the functions, their order is of no account.
        known, scale = _known(functions), fit.solution.scale
        weights = np.linalg.lstsq(
            ((known - known.mean(axis=0)) / scale).T, (matrix / scale).T, _REDUNDANT
        )[0]
        matrix = back_solve(triangle_of(weights), matrix, transposed=True)
    return fit.test(matrix)


def _known(functions: LinearFunctions) -> Floats:
    return functions.matrix[~np.isnan(functions.matrix).any(axis=1)]


def estimable_contrasts(fit: Fit, functions: LinearFunctions) -> Floats:
    """Independent rows that span them. They may be known where no single function is."""
    matrix, scale = _known(functions), fit.solution.scale
    matrix = matrix[1:] - matrix[:1]
    matrix = matrix[independent_rows(matrix / scale)]
    if fit.solution.null_space.size and len(matrix):
        basis = np.linalg.qr((matrix / scale).T)[0].T * scale
        vectors, singular, _ = np.linalg.svd(basis @ fit.solution.null_space)
        matrix = vectors[:, np.count_nonzero(singular > ESTIMABILITY) :].T @ basis
    return matrix


def test_jointly(fit: Fit, functions: LinearFunctions, value: Floats, name: str) -> Test | None:
    """That the functions have these values. None if any of them is not estimable."""
    if not fit.estimable(functions).all():
        return None
    target = value - functions.constant
    rows = consistent_rows(functions.matrix / fit.solution.scale, target, name)
    return fit.test(functions.matrix[rows], target[rows]) if len(rows) else Test(nan, 0, nan)


def sums_of_squares(fit: Fit, functions: LinearFunctions, distance: Floats) -> Floats:
    """F·σ² of each function at this distance from its null value. It needs no estimate of σ²."""
    if not fit.has_sums_of_squares:
        return np.full(len(functions), nan)
    return distance**2 / functions.inner(fit.covariance.root)


def consistent_rows(matrix: Floats, value: Floats, name: str) -> Ints:
    rows = independent_rows(matrix)
    if len(rows) < len(matrix) and value.any():
        implied = matrix @ np.linalg.lstsq(matrix[rows], value[rows])[0]
        if np.abs(implied - value).max() > 1e-8 * np.abs(value).max():
            raise Refusal(
                "invalid_request",
                f"Some rows of {quote(name)} follow from the others, but their `value` does not. "
                "Remove the redundant rows, or give a `value` for each.",
                "/contrasts",
            )
    return rows


def independent_rows(matrix: Floats) -> Ints:
    lengths = row_norms(matrix)
    if len(rows := np.flatnonzero(lengths)) <= 1:
        return rows
    unit = matrix[rows] / lengths[rows, None]
    packed, pivots, *_ = lapack.dgeqp3(unit.T)
    return np.sort(rows[pivots[: np.count_nonzero(np.abs(packed.diagonal()) > _REDUNDANT)] - 1])
