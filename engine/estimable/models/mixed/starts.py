"""Rough variances to start a descent from, by the method of moments."""

from collections.abc import Iterator
from math import log
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Floats
from estimable.models.mixed.criterion import Point, Problem
from estimable.numerics.triangle import back_solve

_LEAST_ERROR, _LEAST_RATIO = 1e-8, 0.2
_NO_DIRECTION = _EXACT = 1e-12
_TIES_BY_CHANCE = 20
_DISTINCT = 2
_DOUBT_PER_LEVEL = 0.25  # of deviance. A second optimum pays more than this for each level


class _Within(NamedTuple):
    """The fit that takes all random effects as fixed."""

    coefficients: Floats
    """Of X's orthonormal columns."""
    variance: float


def moment_start(problem: Problem) -> list[Floats]:
    """From the ordinary residuals."""
    products = problem.products
    n = len(products.dense_rows)
    error = products.within[-1, -1] / max(n - _nested_rank(problem), 1)
    return _ratios(problem, products.dense_rows[:, -1], products.coupling.dense[:, :, -1], error)


def within_starts(optimum: Point) -> Iterator[list[Floats]]:
    """From the slopes within the groups, if they leave much less error than `optimum` does.

    Where they differ from the slopes between the groups, each kind has an optimum of its own.
    With several covariates or terms, the best may take only some slopes from within.
    """
    problem, products = optimum.problem, optimum.problem.products
    if (within := _within_fit(problem)) is None:
        return
    df = len(products.dense_rows) - len(within.coefficients)
    levels = min(placed.term.cells.count for placed in problem.terms)
    if df * log(optimum.sum_sq / df / within.variance) < _DOUBT_PER_LEVEL * levels:
        return

    def ratios(coefficients: Floats) -> list[Floats]:
        residual = np.append(-coefficients, 1)
        y, between = products.dense_rows @ residual, products.coupling.dense @ residual
        return _ratios(problem, y, between, within.variance)

    large, usual = ratios(within.coefficients), ratios(0 * within.coefficients)
    if all((own <= _DISTINCT * other).all() for own, other in zip(large, usual, strict=True)):
        return  # those slopes leave the groups as alike as the ordinary ones do
    # Each term in turn is large or halfway there, on a log scale, with the others large or small.
    powers = (
        tuple(own if term is chosen else others for term in large)
        for own, others in ((1, 1), (1, 0), (0.5, 0), (0.5, 1))
        for chosen in large
    )
    for each in dict.fromkeys(powers):
        yield [np.diag(own.diagonal() ** power) for own, power in zip(large, each, strict=True)]


def _within_fit(problem: Problem) -> _Within | None:
    """None if it leaves no degree of freedom, or only a few that rounded data fit exactly."""
    products, scatter = problem.products, problem.products.within
    factor, pivots, rank, _ = lapack.dpstrf(scatter[:-1, :-1], tol=_NO_DIRECTION)
    rank *= factor[0, 0] ** 2 > _NO_DIRECTION  # LAPACK takes any first pivot
    n, kept, root = len(products.dense_rows), pivots[:rank] - 1, factor[:rank, :rank]
    if (df := n - _nested_rank(problem) - rank) < 1:
        return None
    effects, coefficients = back_solve(root, scatter[kept, -1], True), np.zeros(len(factor))
    coefficients[kept] = back_solve(root, effects)
    variance = (scatter[-1, -1] - effects @ effects) / df
    if variance < _EXACT / n and df < _TIES_BY_CHANCE:
        return None
    return _Within(coefficients[products.crossed.size :], max(variance, _EXACT / n))


def _nested_rank(problem: Problem) -> int:
    return int((problem.products.roots != 0).any(axis=2).sum())


def _ratios(problem: Problem, y: Floats, between: Floats, error: float) -> list[Floats]:
    """Each effect's mean square of y against `error`, as in a one-way analysis."""
    products, roots = problem.products, problem.products.roots
    totals = [between[:, None] @ roots, products.crossed_rows.T @ y]
    sizes = [(roots**2).sum(axis=1), products.crossed_rows.power(2).sum(axis=0)]
    explained = []
    for part, total, size in zip((products.nested, products.crossed), totals, sizes, strict=True):
        for term in part.terms:
            places = term.places(part.size)
            own = size.ravel()[places]
            explained.append((total.ravel()[places] ** 2 / np.where(own > 0, own, 1)).mean(axis=0))
    error = max(error, _LEAST_ERROR * float(y @ y) / len(y))
    return [np.diag(np.maximum(mean_sq / error - 1, _LEAST_RATIO)) for mean_sq in explained]
