"""Newton's method over positive semi-definite Γ, so that a variance can be exactly zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Bools, Floats
from estimable.core.errors import Refusal, listing
from estimable.models.mixed.criterion import Point, Problem, entries, parameters_of
from estimable.numerics.triangle import back_solve

_ITERATIONS, _HALVINGS = 200, 30
_LARGE = 200  # crossed effects, beyond which exact curvature costs more than the rest of a step
_AVERAGE_STEPS = 12
# In units of deviance: the square of the distance from the optimum, in standard errors.
_CONVERGED, _CONVERGED_LARGE, _NEAR, _ROUNDING = 1e-14, 1e-6, 0.5, 1e-5
_ZERO = 1e-10
_FEW_LEVELS = 15
_OTHER_STARTS = (0.0, 3.0, 100.0)
_NO_ERROR = 1e-13


class Chart(NamedTuple):
    """Coordinates around Γ: the entries of a change, in the basis of its eigenvectors."""

    directions: Floats
    """(γ, coordinates)."""
    lowest: Floats
    """How far each may fall: an eigenvalue to 0, the others without bound."""
    bend: Floats
    """The curvature that staying on the boundary adds."""
    known: Bools
    """The coordinates that the boundary holds at zero."""

    @classmethod
    def at(cls, point: Point) -> "Chart":
        gradient, size = point.gradient, len(point.gradient)
        chart = cls(
            np.zeros((size, size)), np.full(size, -np.inf), np.zeros(size), np.zeros(size, bool)
        )
        start = 0
        for covariance in point.covariances:
            units, width = entries(len(covariance)), len(covariance)
            own = slice(start, start := start + len(units))
            slope = np.tensordot(gradient[own] / units.sum((1, 2)), units, 1)
            values, vectors = np.linalg.eigh(covariance)
            null = values <= _ZERO * min(values[-1], 1e3)
            values[null] = 0
            if null.sum() > 1:
                vectors[:, null] @= np.linalg.eigh(vectors[:, null].T @ slope @ vectors[:, null])[1]
            pressure = np.where(null, (vectors * (slope @ vectors)).sum(axis=0), 0)
            turned = (vectors @ units @ vectors.T).reshape(len(units), -1)
            chart.directions[own, own] = (units / units.sum((1, 2), keepdims=True)).reshape(
                len(units), -1
            ) @ turned.T
            chart.lowest[own][:width] = -values
            chart.known[own][:width] = null & (pressure >= 0)
            for place, unit in enumerate(units[width:], own.start + width):
                low, high = np.flatnonzero(unit.any(axis=0))
                chart.known[place] = null[high]
                chart.bend[place] = 0 if null[high] else 2 * max(pressure[low], 0) / values[high]
        return chart

    def curvature(self, matrix: Floats) -> Floats:
        """On the coordinates that are not known."""
        free = self.directions[:, ~self.known]
        return free.T @ matrix @ free + np.diag(self.bend[~self.known])


def minimize(problem: Problem, start: Sequence[Floats] | None = None) -> Point:
    """Without a start, small problems are searched from several: they can have two optima."""
    if start is not None:
        return _descend(Point(problem, start))
    first = Point(problem, _moment_start(problem))
    _check_identified(first)
    best = _descend(first)
    if not _is_large(best) and min(term.term.cells.count for term in problem.terms) < _FEW_LEVELS:
        for size in _OTHER_STARTS:
            other = _descend(
                Point(problem, [size * np.eye(term.width) for term in problem.terms]), best
            )
            best = other if other.deviance < best.deviance - 1e-9 else best
    return best


def _descend(point: Point, rival: Point | None = None) -> Point:
    gain = np.inf
    for iteration in range(_ITERATIONS):
        if not point.sum_sq > _NO_ERROR or not np.isfinite(point.deviance):
            raise _no_error()
        chart, rough = Chart.at(point), _is_large(point) and iteration < _AVERAGE_STEPS
        step = None
        if gain < _NEAR and not rough:
            step = _newton_step(point, chart, point.hessian(), ridge=0.0)
        if step is None:
            matrix = point.average_information() if rough else point.expected_information()
            step = _newton_step(point, chart, matrix, ridge=1e-10)
        if step is None:
            break
        gain = -float(point.gradient @ step)
        if gain < (_CONVERGED_LARGE if _is_large(point) else _CONVERGED):
            return point
        if rival is not None and gain < 1e-3 and _agree(point, rival):
            return rival
        for _ in range(_HALVINGS if gain > _ROUNDING else 4):
            trial = Point(point.problem, _moved(point.covariances, step))
            if trial.deviance < point.deviance + (1e-12 if gain > 1e-11 else 1e-9):
                break
            step = step / 2
        else:
            if gain < _ROUNDING:
                return point
            break
        if gain < 1e-8 and not _is_large(point) and trial.deviance > point.deviance - gain / 10:
            return trial  # what is left of the gradient is rounding
        point = trial
    if max(np.trace(covariance) for covariance in point.covariances) > 1e9:
        raise _no_error()
    if rival is not None:
        return rival
    detail = "The variance components found no optimum. Simplify the random terms, as with ||."
    raise Refusal("not_converged", detail)


def _newton_step(point: Point, chart: Chart, matrix: Floats, ridge: float) -> Floats | None:
    """The quadratic model's minimum within the bounds; None if the model has none."""
    free = ~chart.known
    curvature, lowest = chart.curvature(matrix), chart.lowest[free]
    gradient = point.gradient @ chart.directions[:, free]
    if not len(gradient):
        return np.zeros(len(free))
    order = np.argsort(np.isfinite(lowest), kind="stable")  # the unbounded ones first
    curvature += ridge * np.diag(np.abs(curvature.diagonal()) + 1e-20)
    root, failed = lapack.dpotrf(curvature[order][:, order], clean=True)
    if failed:
        return None
    target, lowest = -back_solve(root, gradient[order], transposed=True), lowest[order]
    step = back_solve(root, target)
    if (step < lowest).any():
        from scipy.optimize import nnls  # slow to import

        k = int(np.isinf(lowest).sum())
        step[k:] = lowest[k:] + nnls(root[k:, k:], target[k:] - root[k:, k:] @ lowest[k:])[0]
        step[:k] = back_solve(root[:k, :k], target[:k] - root[:k, k:] @ step[k:])
    return chart.directions[:, free][:, order] @ step


def _moved(covariances: Sequence[Floats], step: Floats) -> list[Floats]:
    moved, start = [], 0
    for covariance in covariances:
        units = entries(len(covariance))
        changed = covariance + np.tensordot(step[start : (start := start + len(units))], units, 1)
        values, vectors = np.linalg.eigh(changed)
        values[values <= 1e-14 * max(np.trace(covariance), 1)] = 0
        moved.append((vectors * values) @ vectors.T)
    return moved


def _agree(point: Point, other: Point) -> bool:
    gap = parameters_of(point.covariances) - parameters_of(other.covariances)
    return bool(gap @ other.expected_information() @ gap < 1e-2)


def _is_large(point: Point) -> bool:
    return point.m > _LARGE


def _moment_start(problem: Problem) -> list[Floats]:
    """Each effect's mean square against the smallest residual one, as in a one-way analysis."""
    products = problem.products
    y, roots = products.dense_rows[:, -1], products.roots
    totals = [
        products.coupling.dense[:, :, -1:].transpose(0, 2, 1) @ roots,
        products.crossed_rows.T @ y,
    ]
    sizes = [(roots**2).sum(axis=1), products.crossed_rows.power(2).sum(axis=0)]
    explained = []
    for part, total, size in zip((products.nested, products.crossed), totals, sizes, strict=True):
        for term in part.terms:
            places = term.places(part.size)
            own = size.ravel()[places]
            explained.append((total.ravel()[places] ** 2 / np.where(own > 0, own, 1)).mean(axis=0))
    spent = min(int((roots != 0).any(axis=2).sum()), len(y) - 1)
    error = max(products.within[-1, -1] / (len(y) - spent), 1e-8 * (y @ y) / len(y))
    return [np.diag(np.maximum(mean_sq / error - 1, 0.2)) for mean_sq in explained]


def _check_identified(point: Point) -> None:
    problem = point.problem
    even = point if _is_large(point) else Point(problem, [np.eye(t.width) for t in problem.terms])
    matrix = even.average_information() if _is_large(point) else even.expected_information()
    levels = np.concatenate([[t.term.cells.count] * len(entries(t.width)) for t in problem.terms])
    scale = np.sqrt(np.maximum(matrix.diagonal(), 1e-6 * levels * (not _is_large(point)) + 1e-300))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    if values[0] < 1e-7:
        labels = np.concatenate([[t.term.label] * len(entries(t.width)) for t in problem.terms])
        involved = list(dict.fromkeys(labels[np.abs(vectors[:, 0]) > 0.01].tolist()))
        raise Refusal(
            "invalid_design",
            f"The data cannot tell the variances of {listing(involved)} from one another, from the "
            "residual or from the fixed terms. A random term needs repeated rows in its levels, "
            "and a random slope must vary within them. Remove it.",
        )


def _no_error() -> Refusal:
    return Refusal(
        "invalid_design",
        "The fixed and random terms fit the data exactly, so there is no residual variance and no "
        "likelihood. Average the identical replicates, and drop the finest random term.",
    )
