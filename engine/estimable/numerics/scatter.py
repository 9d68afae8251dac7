"""Centred sums of products for every pair of columns, each on the rows that both have."""

from collections.abc import Sequence
from itertools import chain
from operator import iadd
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import EPSILON, Bools, Floats, stretches
from estimable.numerics.blocks import map_blocks, reduce_blocks, row_blocks
from estimable.numerics.least_squares import solve
from estimable.numerics.triangle import reduce_rows, row_norms

_CANCELLATION = 1e-4
_SAMPLE_ROWS, _THREADED_ROWS = 1_024, 20_000


class Scatter(NamedTuple):
    """Matrices over the columns. `squares[i, j]` is column i's, on the rows shared with j."""

    n: Floats
    df: Floats
    products: Floats
    squares: Floats


def pairwise_scatter(
    columns: Sequence[Floats], gaps: Sequence[Bools | None], given: Sequence[Floats], ranked: bool
) -> Scatter:
    """`given` is complete, and is partialled out. Constant columns have squares of exactly 0."""
    size = len(columns)
    if all(gap is None for gap in gaps):
        return _complete([*given, *columns], len(given), ranked)
    if given or ranked:
        scatter, doubtful = Scatter(*np.zeros((4, size, size))), np.ones((size, size), dtype=bool)
    else:
        scatter, doubtful = _through_masks(columns)
        if not doubtful.any():
            return scatter
    alike: dict[bytes, list[int]] = {}
    for i, gap in enumerate(gaps):
        alike.setdefault(b"" if gap is None else np.packbits(gap).tobytes(), []).append(i)
    families = list(alike.values())
    family = np.empty(size, np.intp)
    for number, members in enumerate(families):
        family[members] = number
    pending = np.zeros((len(families), len(families)), dtype=bool)
    pending[*family[np.array(np.nonzero(doubtful))]] = True
    for one, other in np.argwhere(np.triu(pending)).tolist():
        first, second = families[one], families[other]
        if len(both := sorted({*first, *second})) > 1:
            absent = [gap for i in (first[0], second[0]) if (gap := gaps[i]) is not None]
            rows = ~np.any(absent, axis=0) if absent else slice(None)
            found = _complete(
                [c[rows] for c in (*given, *(columns[i] for i in both))], len(given), ranked
            )
            for a, b in (first, second), (second, first):
                there = np.ix_(a, b)
                here = np.ix_(np.searchsorted(both, a), np.searchsorted(both, b))
                for whole, part in zip(scatter, found, strict=True):
                    whole[there] = part[here]
    return scatter


def ranks(values: Floats) -> Floats:
    """From 1, with ties sharing their mean rank."""
    order = values.argsort()
    ordered, result = values[order], np.empty(len(values))
    differs = np.ones(len(values) + 1, dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=differs[1:-1])
    (bounds,) = differs.nonzero()
    result[order] = ((bounds[:-1] + bounds[1:] + 1) / 2).repeat(bounds[1:] - bounds[:-1])
    return result


def _complete(columns: list[Floats], n_given: int, ranked: bool) -> Scatter:
    n, size = len(columns[0]), len(columns) - n_given
    if n < 2:
        return Scatter(np.full((size, size), n), *np.zeros((3, size, size)))
    if ranked:
        each = stretches(0, len(columns), 1 if n > _THREADED_ROWS else len(columns))
        parts = map_blocks(lambda some: list(map(ranks, columns[some])), each)
        columns = list(chain.from_iterable(parts))
    shift = np.array([column[n // 2] for column in columns])

    def block(rows: slice) -> Floats:
        shifted = np.empty((len(columns) + 1, rows.stop - rows.start))
        shifted[0] = 1
        for column, origin, out in zip(columns, shift, shifted[1:], strict=True):
            np.subtract(column[rows], origin, out=out)
        return shifted

    triangle = reduce_rows(block, n, len(columns) + 1)
    triangle[0, 1:] += triangle[0, 0] * shift
    own, rank = triangle[:, n_given + 1 :], 1
    left = own[1:]
    if n_given:
        solution = solve(triangle, range(n_given + 1))
        basis, rank = (
            np.linalg.qr(triangle[1:, 1 : n_given + 1][:, solution.kept[1:]])[0],
            solution.rank,
        )
        left = left - basis @ (basis.T @ left)
    noise = 1e-12 * row_norms(own[1:].T) + 2 * EPSILON * row_norms(own.T)
    left = left * (row_norms(left.T) > noise)
    products, ones = left.T @ left, np.ones((size, size))
    return Scatter(n * ones, (n - rank) * ones, products, products.diagonal()[:, None] * ones)


def _through_masks(columns: Sequence[Floats]) -> tuple[Scatter, Bools]:
    """All pairs from four matrix products; and the pairs for which that loses too many digits."""
    sample = np.array([column[:: 1 + len(column) // _SAMPLE_ROWS] for column in columns])
    seen = sample == sample
    centre = (sample.sum(axis=1, where=seen) / np.maximum(seen.sum(axis=1), 1))[:, None]

    def sums(rows: slice) -> Floats:
        x = np.array([column[rows] for column in columns])
        x -= centre
        absent = np.isnan(x)
        np.copyto(x, 0, where=absent)
        present = (~absent).astype(np.float64)
        pairs = (present, present), (x, present), (x * x, present), (x, x)
        return np.array([np.dot(left, right.T) for left, right in pairs])

    n, total, raw, products = reduce_blocks(
        sums, iadd, row_blocks(len(columns[0]), 4 * len(columns))
    )
    squares = raw - total**2 / n
    doubtful = ~(squares > _CANCELLATION * raw + n * (1e3 * EPSILON * centre) ** 2)
    return Scatter(n, n - 1, products - total * total.T / n, squares), doubtful | doubtful.T
