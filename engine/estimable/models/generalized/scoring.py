"""Fisher scoring with step halving, free or under linear constraints, to the limit if need be."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from math import isfinite
from typing import Any, NamedTuple, Self

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.errors import Refusal
from estimable.models.generalized.separation import strictly_positive
from estimable.numerics.least_squares import Solution, solve
from estimable.numerics.triangle import triangle_of

_ITERATIONS, _HALVINGS = 300, 40
# A step is judged by the fall in deviance that it promises, as a share of the deviance.
_CONVERGED, _FADED, _ROUGH = 1e-16, 1e-11, 1e-4
_ROUNDING = 1e-13
_SLOW = 0.01


class Point(NamedTuple):
    objective: float
    """The deviance, with any penalty. Not finite where a mean is out of range."""
    triangle: Callable[[], Floats]
    """Of [1, X, working residuals], under the working weights."""


class Likelihood(ABC):
    """What scoring needs of a model. Its "cases" are rows, or pairs of a row and an outcome."""

    @abstractmethod
    def at(self, coefficients: Floats) -> Point: ...

    @abstractmethod
    def guesses(self) -> Iterator[Floats]:
        """Triangles of [1, X, η] for linear predictors η to start from, the best first."""

    @abstractmethod
    def fading(self, coefficients: Floats, deviance: float) -> Bools:
        """The cases that a mean at infinity would fit exactly, and that add less than this."""

    @abstractmethod
    def margins(self, cases: Bools, directions: Floats) -> Floats:
        """(cases, directions): how each direction moves each case toward its exact fit."""

    @abstractmethod
    def without(self, cases: Bools) -> Self:
        """The limit in which these cases are fitted exactly."""

    def check_settled(self, coefficients: Floats, step: Floats) -> None:  # noqa: B027
        """Refuse a slow convergence that is really a drift toward the edge of the mean's range."""


class Constraint(NamedTuple):
    """β = origin + basis·θ."""

    origin: Floats
    basis: Floats


@dataclass(frozen=True, eq=False)
class Optimum:
    likelihood: Likelihood
    """Without the separated cases."""
    objective: float
    solution: Solution
    """Under a constraint, only its coefficients are those of β."""
    separated: Bools | None = None

    def as_guess(self) -> Floats:
        upper = self.solution.upper
        rows = np.column_stack([np.zeros(len(upper)), upper, upper @ self.solution.coefficients])
        return triangle_of(np.vstack([np.eye(1, rows.shape[1]), rows]))


def maximize(
    likelihood: Likelihood,
    width: int,
    constraint: Constraint | None = None,
    guess: Floats | None = None,
    rough: bool = False,
) -> Optimum:
    """`guess` is a triangle, as `Likelihood.guesses` gives them."""
    coefficients, point = _start(likelihood, width, constraint, guess)
    first, previous, stride, checked = abs(point.objective), None, 1.0, False
    for _ in range(_ITERATIONS):
        solution, step = _step(point.triangle(), width, constraint)
        gain, scale = float(solution.effects @ solution.effects), abs(point.objective)
        slow = previous is not None and gain > _SLOW * previous.gain
        if slow and not checked and gain <= _FADED * first:
            checked = True
            separated = _separated(likelihood, coefficients, step, gain, width, constraint)
            if separated is not None:
                limit = maximize(likelihood.without(separated), width, constraint)
                also = separated if limit.separated is None else separated | limit.separated
                return replace(limit, separated=also)
        noise = 0 if constraint else (_ROUNDING * np.abs(coefficients) @ solution.scale) ** 2
        if gain <= (_ROUGH if rough else _CONVERGED) * scale + max(noise, _ROUNDING**2 * first):
            if slow and not rough:
                likelihood.check_settled(coefficients, step)
            solution = replace(solution, coefficients=coefficients + step)
            return Optimum(likelihood, point.objective - gain, solution)
        stride = _stride(solution, previous, stride) if slow and gain < _ROUGH * scale else 1.0
        for _ in range(_HALVINGS):
            trial = likelihood.at(coefficients + stride * step)
            if trial.objective <= point.objective + _ROUNDING * first:
                break
            stride /= 2
        else:
            if gain <= _FADED * first:  # an ill-conditioned predictor is no more exact than this
                likelihood.check_settled(coefficients, step)
                return Optimum(
                    likelihood, point.objective, replace(solution, coefficients=coefficients)
                )
            break
        coefficients, point = coefficients + stride * step, trial
        previous = _Previous(gain, solution.coefficients)
    raise not_converged()


def not_converged() -> Refusal:
    return Refusal(
        "not_converged",
        "The fit found no optimum inside the range of the mean. Use the family's default link or "
        "the log link, simplify the model, or check for outliers.",
    )


class _Previous(NamedTuple):
    gain: float
    step: Floats


def _stride(solution: Solution, previous: _Previous | None, stride: float) -> float:
    """A secant rule. With other than the canonical link, plain scoring may creep or swing."""
    assert previous is not None
    before = solution.upper @ previous.step
    rate = float(solution.effects @ before / (before @ before))
    return float(np.clip(stride / (1 - min(rate, 0.5)), 0.05, 2))


def _start(
    likelihood: Likelihood, width: int, constraint: Constraint | None, guess: Floats | None
) -> tuple[Floats, Point]:
    for triangle in chain([] if guess is None else [guess], likelihood.guesses()):
        if constraint:
            triangle = triangle.copy()
            triangle[:, -1] -= triangle[:, -1 - width : -1] @ constraint.origin
        coefficients = _step(triangle, width, constraint)[1] + (
            constraint.origin if constraint else 0
        )
        if isfinite((point := likelihood.at(coefficients)).objective):
            return coefficients, point
    raise not_converged()


def _step(triangle: Floats, width: int, constraint: Constraint | None) -> tuple[Solution, Floats]:
    if constraint is None:
        solution = solve(triangle, range(len(triangle) - 1 - width, len(triangle) - 1))
        return solution, solution.coefficients
    free = triangle[:, -1 - width : -1] @ constraint.basis
    # What a basis vector lacks of these rows is zero but for rounding, and must not be fitted.
    gross = np.abs(triangle[:, -1 - width : -1]) @ np.abs(constraint.basis)
    free *= np.abs(free).sum(axis=0) > 1e-12 * gross.sum(axis=0)
    reduced = triangle_of(np.column_stack([triangle[:, 0], free, triangle[:, -1]]))
    solution = solve(reduced, range(1, len(reduced) - 1))
    return solution, constraint.basis @ solution.coefficients


def _separated(
    likelihood: Likelihood,
    coefficients: Floats,
    step: Floats,
    gain: float,
    width: int,
    constraint: Constraint | None,
) -> Bools | None:
    """The cases that some direction fits ever better, while it moves no other case at all."""
    cases = likelihood.fading(coefficients, 1e3 * gain)
    if not cases.any():
        return None
    others = _step(likelihood.without(cases).at(coefficients).triangle(), width, constraint)[0]
    whole = _step(likelihood.at(coefficients).triangle(), width, constraint)[0]
    if others.rank >= whole.rank:
        return None
    free, hints = others.null_space, np.column_stack([step, coefficients])
    if constraint:
        free = constraint.basis @ free
    weight = others.scale if constraint is None else np.ones(width)
    likely: Any = np.linalg.lstsq(free * weight[:, None], hints * weight[:, None])[0]
    cases[cases] = strictly_positive(likelihood.margins(cases, free), likely)
    return cases if cases.any() else None
