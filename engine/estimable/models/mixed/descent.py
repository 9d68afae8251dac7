"""Newton's method over positive semi-definite Γ, so that a variance can be exactly zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Bools, Floats
from estimable.core.errors import Refusal
from estimable.models.mixed.criterion import Point, Problem, entries, turning
from estimable.numerics.triangle import back_solve

_ITERATIONS, _HALVINGS = 200, 30
_LARGE = 200  # crossed effects, beyond which exact curvature costs more than the rest of a step
_AVERAGE_STEPS = 12
# In units of deviance: the square of the distance from the optimum, in standard errors.
_CONVERGED, _CONVERGED_LARGE, _NEAR = 1e-14, 1e-6, 0.5
_ROUNDING, _WORST_ROUNDING = 1e-8, 5e-5
_NO_ERROR, _NO_ERROR_DF, _LEAST_GROWTH = 1e-13, 1e-6, 1e-3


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


def descend(point: Point, known: Sequence[Point] = ()) -> Point:
    """To a local optimum, or until it is plain that this is one of those `known`."""
    problem, gain = point.problem, np.inf
    for iteration in range(_ITERATIONS):
        if not point.sum_sq > _NO_ERROR or not np.isfinite(point.deviance):
            raise _no_error()
        rough = is_large(problem) and iteration < _AVERAGE_STEPS
        step = _step(point, rough, near=gain < _NEAR)
        previous, gain = gain, -float(point.gradient @ step)
        if gain < (_CONVERGED_LARGE if is_large(problem) else _CONVERGED):
            return point
        if previous / 2 < gain < _ROUNDING:
            return point
        if point.error_df < _NO_ERROR_DF and point.traces @ step > 0:
            return point  # on the way to σ² = 0, where the criterion levels off
        for optimum in known:
            if gain < 1e-2 and abs(point.deviance - gain / 2 - optimum.deviance) < gain / 4:
                return optimum
        if is_large(problem):
            point.leave()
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
    return step if rough or not 0 < growth < 1 else step / max(growth, _LEAST_GROWTH)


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


def is_large(problem: Problem) -> bool:
    return problem.products.crossed.size > _LARGE


def _no_error() -> Refusal:
    return Refusal(
        "invalid_design",
        "The fixed and random terms fit the data to six digits or more, which leaves no residual "
        "variance and no likelihood. Average the identical replicates, and drop the finest random "
        "term.",
    )
