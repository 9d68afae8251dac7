"""Fisher scoring with step halving, free or under linear constraints, to the limit if need be."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, pairwise
from math import inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import EPSILON, Floats
from estimable.core.errors import Refusal
from estimable.core.records import record
from estimable.models.generalized.likelihood import (
    Likelihood,
    LikelihoodPoint,
    not_converged,
    step_of,
)
from estimable.models.generalized.separation import Separation, find_separation
from estimable.numerics.least_squares import Solution
from estimable.numerics.triangle import row_norms

# A step is judged by the fall in deviance that it promises, as a share of the deviance.
CONVERGED = 1e-16
_OBJECTIVE_KNOWN, _UNMEASURABLE, _NEAR = 1e-13, 1e-10, 1e-2
_ROUNDING = 100 * EPSILON
_SLOW = 0.01
_ITERATIONS, _HALVINGS, _MEMORY = 200, 60, 8
_OVERSHOOT = 10  # in η: the deviance may allow far more, but scoring comes back by 1 a step
_PATIENCE = 6  # steps, before separation is suspected
_CREEPING = 30  # steps, after which acceleration is tried even far from the optimum


class Constraint(NamedTuple):
    """β = origin + basis·θ."""

    origin: Floats
    basis: Floats


@record
class Optimum:
    likelihood: Likelihood
    """Without the separated cases."""
    basis: Floats | None
    """The constraint's, without the directions that separate."""
    objective: float
    solution: Solution
    """Under a constraint, only its coefficients are those of β."""
    triangle: Floats
    separation: Separation | None = None

    def as_guess(self, coefficients: Floats | None = None) -> Floats:
        """The quadratic that describes the likelihood here, or that moved to other coefficients."""
        guess, width = self.triangle.copy(), self.likelihood.width
        if coefficients is None:
            coefficients = self.solution.coefficients
        guess[:, -1] = guess[:, -1 - width : -1] @ coefficients
        return guess


class Visit(NamedTuple):
    place: Floats
    score: Floats


def maximize(
    likelihood: Likelihood,
    constraint: Constraint | None = None,
    guess: Floats | None = None,
    *,
    separable: bool = True,
    tolerance: float = CONVERGED,
) -> Optimum:
    """`guess` is a triangle, as `Likelihood.guesses` gives them.

    Under a constraint only the objective is wanted, so it may lie at the edge of the mean's range.
    """
    width, basis = likelihood.width, constraint.basis if constraint else None
    tolerance = _OBJECTIVE_KNOWN if constraint else tolerance
    coefficients, point = _start(likelihood, constraint, guess)
    previous, travelled = inf, np.zeros(width if basis is None else basis.shape[1])
    visits: list[Visit] = []
    for iteration in range(_ITERATIONS):
        triangle = point.triangle()
        solution, step = step_of(triangle, width, basis)
        gain, scale = float(solution.effects @ solution.effects), abs(point.objective)
        # Rounding in η and in the mean limits how well the residuals are known.
        noise = _ROUNDING * float(np.abs(coefficients) @ row_norms(triangle[:, -1 - width : -1].T))
        noise += _ROUNDING * point.size
        converged, slow = gain <= tolerance * scale + noise**2, gain > _SLOW * previous
        doubtful = converged and (slow or guess is None)
        if separable and (doubtful or iteration == _PATIENCE):
            separable = False
            if separation := find_separation(likelihood, coefficients, step, basis):
                return _limit(separation, constraint, tolerance)
        if converged:
            interior = constraint is None and tolerance == CONVERGED
            if interior and doubtful and not likelihood.is_settled(coefficients, step):
                break
            solution = replace(solution, coefficients=coefficients + step)
            return Optimum(likelihood, basis, point.objective - gain, solution, triangle)
        move = solution.coefficients
        if gain < _NEAR * scale or iteration > _CREEPING:
            visits = [*visits[-_MEMORY:], Visit(travelled, solution.effects @ solution.upper)]
            move = accelerated(solution.inverse, visits) if slow else move
        # Where the objective cannot show a fall, the score still shows the way.
        ceiling = point.objective + _UNMEASURABLE * scale + noise * (sqrt(scale) + point.size)
        for _ in range(_HALVINGS):
            moved = coefficients + (move if basis is None else basis @ move)
            trial = likelihood.at(moved)
            if trial.objective <= ceiling and trial.overshoot <= point.overshoot + _OVERSHOOT:
                break
            move = move / 2
        else:
            if separable and (separation := find_separation(likelihood, coefficients, step, basis)):
                return _limit(separation, constraint, tolerance)
            break
        coefficients, point, previous, travelled = moved, trial, gain, travelled + move
    raise not_converged()


def maximize_from(
    near: Optimum, likelihood: Likelihood, constraint: Constraint | None = None
) -> Optimum:
    """With the same cases separated. If `near` is too far to start from, it starts afresh."""
    try:
        return maximize(likelihood, constraint, near.as_guess(), separable=False)
    except Refusal:
        return maximize(likelihood, constraint, separable=False)


def _limit(separation: Separation, constraint: Constraint | None, tolerance: float) -> Optimum:
    rest = separation.likelihood.without(separation.cases)
    constraint = constraint and constraint._replace(basis=separation.others)
    limit = maximize(rest, constraint, separable=False, tolerance=tolerance)
    return replace(limit, separation=separation)


def accelerated(inverse: Floats, visits: list[Visit]) -> Floats:
    """The step under the curvature that the visits showed (L-BFGS, from the information).

    With other than the canonical link, or with a penalty, plain scoring may creep or swing.
    """
    changes = [(b.place - a.place, a.score - b.score) for a, b in pairwise(visits)]
    pairs = [(moved, fall) for moved, fall in changes if moved @ fall > 0]
    score, shares = visits[-1].score, []
    for moved, fall in reversed(pairs):
        shares.append(moved @ score / (moved @ fall))
        score = score - shares[-1] * fall
    step: Floats = inverse @ (score @ inverse)
    for moved, fall in pairs:
        step += moved * (shares.pop() - fall @ step / (moved @ fall))
    return step


def _start(
    likelihood: Likelihood, constraint: Constraint | None, guess: Floats | None
) -> tuple[Floats, LikelihoodPoint]:
    for coefficients in _candidates(likelihood, constraint, guess):
        if isfinite((point := likelihood.at(coefficients)).objective):
            return coefficients, point
    raise not_converged()


def _candidates(
    likelihood: Likelihood, constraint: Constraint | None, guess: Floats | None
) -> Iterator[Floats]:
    width = likelihood.width
    origin, basis = constraint or (np.zeros(width), None)
    start = None
    for triangle in chain([] if guess is None else [guess], likelihood.guesses()):
        shifted = triangle.copy()
        shifted[:, -1] -= triangle[:, -1 - width : -1] @ origin
        solution, step = step_of(shifted, width, basis)
        start, directions = origin + step, solution.inverse
        directions = directions if basis is None else basis @ directions
        if (near := likelihood.shortcut(start, directions)) is not None:
            yield near
        yield start
    # With an offset, or without an intercept, even the fit to a constant mean may leave the range.
    if start is not None and (inside := likelihood.in_range_from(start, directions)) is not None:
        yield inside
