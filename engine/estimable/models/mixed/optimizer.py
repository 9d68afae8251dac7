"""Newton's method over positive semi-definite Γ, so that a variance can be exactly zero."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Bools, Floats
from estimable.core.errors import Refusal, listing
from estimable.models.mixed.criterion import Point, Problem, entries, turning
from estimable.numerics.triangle import back_solve

_ITERATIONS, _HALVINGS = 200, 30
_LARGE = 200  # crossed effects, beyond which exact curvature costs more than the rest of a step
_AVERAGE_STEPS = 12
# In units of deviance: the square of the distance from the optimum, in standard errors.
_CONVERGED, _CONVERGED_LARGE, _NEAR = 1e-14, 1e-6, 0.5
_ROUNDING, _WORST_ROUNDING = 1e-8, 5e-5
_FEW_LEVELS = 15
_ALONE = 1e3
_NO_ERROR = 1e-13


class Chart(NamedTuple):
    """Coordinates around Γ: the point's own, turned where Γ has several null directions."""

    directions: Floats
    """(the point's parameters, coordinates)."""
    lowest: Floats
    """How far each may fall: an eigenvalue to 0, the others without bound."""
    bend: Floats
    """The curvature that staying on the boundary adds."""
    known: Bools
    """The coordinates that the boundary holds at zero."""

    @classmethod
    def at(cls, point: Point) -> "Chart":
        size = len(point.gradient)
        chart = cls(np.eye(size), np.full(size, -np.inf), np.zeros(size), np.zeros(size, bool))
        for span, (values, _) in zip(point.problem.spans, point.spectra, strict=True):
            width, nullity = len(values), int(np.count_nonzero(values == 0))
            chart.lowest[span][:width] = -values
            if not nullity:
                continue
            units, turn = entries(width), np.eye(width)
            slope = np.tensordot(point.gradient[span] / units.sum((1, 2)), units, 1)
            pressure, turn[:nullity, :nullity] = np.linalg.eigh(slope[:nullity, :nullity])
            chart.directions[span, span] = turning(turn)
            chart.known[span][:nullity] = pressure >= 0
            for place, unit in enumerate(units[width:], span.start + width):
                low, high = np.flatnonzero(unit.any(axis=0))
                chart.known[place] = high < nullity
                if low < nullity <= high:
                    chart.bend[place] = 2 * max(pressure[low], 0) / values[high]
        return chart

    def curvature(self, matrix: Floats) -> Floats:
        """On the coordinates that are not known."""
        free = self.directions[:, ~self.known]
        return free.T @ matrix @ free + np.diag(self.bend[~self.known])


def minimize(problem: Problem, start: Sequence[Floats] | None = None) -> Point:
    """Without a start, small problems are searched from several: they can have two optima."""
    if start is not None:
        return _descend(Point(problem, start))
    if _is_large(problem):
        first = Point(problem, _moment_start(problem))
        if _confounded(first, first.average_information()):  # only a hint: it depends on y
            _identified_start(problem)
        return _descend(first)
    first = _identified_start(problem)
    if min(term.term.cells.count for term in problem.terms) >= _FEW_LEVELS:
        return _descend(first)
    optima: list[Point] = []
    for other in _other_starts(problem):
        with suppress(Refusal):
            optima.append(_descend(Point(problem, other), optima))
    try:
        optima.append(_descend(first, optima))
    except Refusal:
        if not optima:
            raise
    return min(optima, key=lambda point: point.deviance)


def _other_starts(problem: Problem) -> Iterator[list[Floats]]:
    yield _moment_start(problem)
    yield [np.zeros((term.width, term.width)) for term in problem.terms]
    for chosen in problem.terms:
        yield [_ALONE * (term is chosen) * np.eye(term.width) for term in problem.terms]


def _descend(point: Point, known: Sequence[Point] = ()) -> Point:
    """To a local optimum, or until it is plain that this is one of those `known`."""
    problem, gain = point.problem, np.inf
    for iteration in range(_ITERATIONS):
        if not point.sum_sq > _NO_ERROR or not np.isfinite(point.deviance):
            raise _no_error()
        rough = _is_large(problem) and iteration < _AVERAGE_STEPS
        step = _step(point, rough, near=gain < _NEAR)
        previous, gain = gain, -float(point.gradient @ step)
        if gain < (_CONVERGED_LARGE if _is_large(problem) else _CONVERGED):
            return point
        if previous / 2 < gain < _ROUNDING:
            return point
        for optimum in known:
            if gain < 1e-2 and abs(point.deviance - gain / 2 - optimum.deviance) < gain / 4:
                return optimum
        trial = _line_search(point, step, slack=_ROUNDING * (gain < _ROUNDING))
        if trial is None:
            break
        point = trial
    if gain < _WORST_ROUNDING:
        return point
    if max(values[-1] for values, _ in point.spectra) > 1e9:
        raise _no_error()
    detail = "The variance components found no optimum. Simplify the random terms, as with ||."
    raise Refusal("not_converged", detail)


def _step(point: Point, rough: bool, near: bool) -> Floats:
    """By the exact curvature near an optimum, and elsewhere by one that cannot be negative."""
    chart = Chart.at(point)
    matrix = point.average_information() if rough else point.expected_information()
    if near and not rough:
        for share in (0.0, 0.03, 0.3):
            if (step := _newton_step(point, chart, point.hessian() + share * matrix)) is not None:
                return step
    for ridge in (1e-10, 1e-5, 1.0, 1e5):
        damped = matrix + ridge * np.diag(np.abs(matrix.diagonal()) + 1e-30)
        if (step := _newton_step(point, chart, damped)) is not None:
            break
    else:
        raise _no_error()
    # Scoring is exact for a balanced design if it moves σ²Γ and σ², where this step moves Γ.
    growth = 1 - float(point.traces @ step) / point.problem.df
    return step if rough or not 0 < growth < 1 else step / growth


def _newton_step(point: Point, chart: Chart, matrix: Floats) -> Floats | None:
    """The quadratic model's minimum within the bounds; None if the model has none."""
    free = ~chart.known
    if not free.any():
        return np.zeros(len(free))
    order = np.argsort(np.isfinite(chart.lowest[free]), kind="stable")  # the unbounded ones first
    directions, lowest = chart.directions[:, free][:, order], chart.lowest[free][order]
    root, failed = lapack.dpotrf(chart.curvature(matrix)[order][:, order], clean=True)
    if failed:
        return None
    target = -back_solve(root, point.gradient @ directions, transposed=True)
    step = back_solve(root, target)
    if (step < lowest).any():
        from scipy.optimize import nnls  # slow to import

        k = int(np.isinf(lowest).sum())
        step[k:] = lowest[k:] + nnls(root[k:, k:], target[k:] - root[k:, k:] @ lowest[k:])[0]
        step[:k] = back_solve(root[:k, :k], target[:k] - root[:k, k:] @ step[k:])
    return directions @ step


def _line_search(point: Point, step: Floats, slack: float) -> Point | None:
    changes = [
        axes @ (entries(len(axes)).T @ step[span]) @ axes.T
        for span, (_, axes) in zip(point.problem.spans, point.spectra, strict=True)
    ]
    for halvings in range(_HALVINGS):
        moved = [a + b / 2**halvings for a, b in zip(point.covariances, changes, strict=True)]
        if (trial := Point(point.problem, moved)).deviance < point.deviance + slack:
            return trial
    return None


def _is_large(problem: Problem) -> bool:
    return problem.products.crossed.size > _LARGE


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


def _confounded(point: Point, information: Floats) -> list[str]:
    """The terms behind a change in Γ of which the data can show nothing."""
    terms = [t.term for t in point.problem.terms for _ in entries(t.width)]
    levels = np.array([term.cells.count for term in terms])
    scale = np.sqrt(np.maximum(information.diagonal(), 1e-2 * levels))
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    involved = (np.abs(vectors[:, 0]) > 0.01) & (values[0] < 1e-12)
    return list(dict.fromkeys(term.label for term in compress(terms, involved)))


def _identified_start(problem: Problem) -> Point:
    point = Point(problem, [np.eye(term.width) for term in problem.terms])
    if involved := _confounded(point, point.expected_information()):
        raise Refusal(
            "invalid_design",
            f"The data cannot tell the variances of {listing(involved)} from one another, from the "
            "residual or from the fixed terms. A random term needs repeated rows in its levels, "
            "and a random slope must vary within them. Remove it.",
        )
    return point


def _no_error() -> Refusal:
    return Refusal(
        "invalid_design",
        "The fixed and random terms fit the data exactly, so there is no residual variance and no "
        "likelihood. Average the identical replicates, and drop the finest random term.",
    )
