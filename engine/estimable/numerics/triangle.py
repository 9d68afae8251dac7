"""Upper triangles R with R'R = A'A: all that least squares needs to know of a tall matrix A."""

from collections.abc import Callable
from functools import lru_cache
from operator import iadd

import numpy as np
from scipy.linalg import lapack, qr_update

from estimable.core.arrays import Bools, Floats
from estimable.numerics.blocks import has_small_kernels, reduce_blocks, row_blocks

# A cross-product loses twice the digits that QR does: at this variance inflation, four of sixteen.
_LARGEST_INFLATION = 1e4
_PANEL, _UNBLOCKED, _WIDE = 16, 48, 200
_COLUMNS_PER_UPDATE, _MOST_UPDATES = 100, 10  # beyond these, a plain QR is faster
_FEW_VALUES = 1_024
_NARROW, _NARROW_WITH_KERNELS, _STRIP_ROWS = 12, 32, 256

TallMatrix = Callable[[slice], Floats]
"""It never exists whole, but gives a new block of rows at a time, transposed."""


def triangle_of(matrix: Floats) -> Floats:
    """The square R of a QR, with zero rows where the matrix is short."""
    n_rows, width = matrix.shape
    if width == 1:
        return row_norms(matrix.T)[None]
    if width > _WIDE and n_rows <= width and (updated := _from_diagonal(matrix)) is not None:
        return updated
    triangle = np.zeros((width, width))
    if size := min(n_rows, width):
        panel = 2 * _PANEL if size > _WIDE else _PANEL
        packed = (lapack.dgeqrf(matrix) if size <= _UNBLOCKED else lapack.dgeqrt(panel, matrix))[0]
        np.copyto(triangle[:size], packed[:size], where=_upper(width)[:size])
    return triangle


def _from_diagonal(matrix: Floats) -> Floats | None:
    """For a factor's cells, where nearly every column has one entry, in a row of its own.

    Those columns are a triangle already. The others join it in quadratic time, and not cubic.
    """
    n_rows, width = matrix.shape
    filled = matrix != 0
    is_lone = filled.sum(axis=0) == 1
    lone, full = np.flatnonzero(is_lone), np.flatnonzero(~is_lone)
    if not 0 < len(full) <= min(width // _COLUMNS_PER_UPDATE, _MOST_UPDATES):
        return None
    rows = filled.argmax(axis=0)[lone]
    others = np.setdiff1d(np.arange(n_rows), rows)
    shares_rows = len(rows) + len(others) > n_rows
    if shares_rows or not np.isfinite(matrix).all():
        return None
    triangle, columns = np.zeros((width, width)), np.zeros((len(full), width))
    triangle[lone, lone] = matrix[rows, lone]
    columns[:, np.append(lone, full)[:n_rows]] = matrix[:, full][np.append(rows, others)].T
    places = np.equal.outer(full, np.arange(width)).astype(np.float64)
    factors = np.eye(width, order="F"), triangle
    # One at a time, since only then may the rows that are rotated lie together in memory.
    for column, place in zip(columns, places, strict=True):
        factors = qr_update(*factors, column, place, overwrite_qruv=True, check_finite=False)
    return factors[1]


def with_rows(triangle: Floats, rows: Floats) -> Floats:
    """The triangle after further rows join its matrix."""
    joined: Floats = lapack.dtpqrt(0, min(len(triangle), _PANEL), triangle, rows)[0]
    return joined


def reduce_rows(columns_of: TallMatrix, n_rows: int, width: int) -> Floats:
    blocks = row_blocks(n_rows, width, fewest=2 * width)
    if len(blocks) > 1:
        gram = reduce_blocks(lambda rows: _gram(columns_of(rows)), iadd, blocks)
        if (triangle := well_conditioned_root(gram)) is not None:
            return triangle
    return reduce_blocks(lambda rows: triangle_of(columns_of(rows).T), with_rows, blocks)


def weighted(columns: TallMatrix, weights: Floats | None) -> TallMatrix:
    if weights is None:
        return columns

    def scaled(rows: slice) -> Floats:
        block = columns(rows)
        block *= np.sqrt(weights[rows])
        return block

    return scaled


def well_conditioned_root(gram: Floats, squares: Floats | None = None) -> Floats | None:
    """The Cholesky factor of a cross-product, unless it would lose too many digits.

    If it is a difference, its rounding goes by the larger `squares`, and not by its diagonal.
    """
    scale = np.sqrt(gram.diagonal() if squares is None else squares)
    if not (np.isfinite(scale).all() and scale.all()):
        return None
    scaled, failed = lapack.dpotrf(gram / np.outer(scale, scale), clean=True)
    # With unit columns, the longest row of the inverse is the root of the largest variance
    # inflation. It bounds the loss without growing with the number of columns.
    if failed or not row_norms(invert(scaled)).max() ** 2 < _LARGEST_INFLATION:
        return None
    root: Floats = scaled * scale
    return root


def invert(triangle: Floats) -> Floats:
    """Through the transpose, so that triangle·inverse is near I, and not only inverse·triangle."""
    inverse: Floats = lapack.dtrtri(triangle.T, lower=True)[0].T if len(triangle) else triangle
    return inverse


def back_solve(triangle: Floats, right: Floats, transposed: bool = False) -> Floats:
    solved: Floats = lapack.dtrtrs(triangle, right, 0, transposed)[0] if right.size else right
    return solved


def row_norms(matrix: Floats) -> Floats:
    return np.sqrt(row_products(matrix, matrix))


def row_products(a: Floats, b: Floats) -> Floats:
    """`einsum` is slow to start, but suits any layout."""
    products: Floats = np.vecdot(a, b) if a.size < _FEW_VALUES else np.einsum("ij,ij->i", a, b)
    return products


def log_determinant(triangle: Floats) -> float:
    """Of R'R."""
    return float(2 * np.log(np.abs(triangle.diagonal())).sum())


def correlation_of(root: Floats) -> Floats:
    """Of the covariance root·root'."""
    return _gram(root / row_norms(root)[:, None])


def _gram(columns: Floats) -> Floats:
    """Few columns go in short strips, for which BLAS has kernels that are twice as fast."""
    width, whole = len(columns), columns.shape[1] // _STRIP_ROWS * _STRIP_ROWS
    if not whole or width > (_NARROW_WITH_KERNELS if has_small_kernels() else _NARROW):
        return np.asarray(np.dot(columns, columns.T))
    strips = columns[:, :whole].reshape(width, -1, _STRIP_ROWS).swapaxes(0, 1)
    # The first row apart, or numpy would see a symmetric product and take the slow routine.
    lower = (strips[:, 1:] @ strips.mT).sum(axis=0)
    first = np.append(columns[0, :whole] @ columns[0, :whole], lower[:, 0])
    gram: Floats = np.vstack([first, lower]) + _gram(columns[:, whole:])
    return gram


@lru_cache(maxsize=16)
def _upper(width: int) -> Bools:
    return ~np.tri(width, k=-1, dtype=bool)
