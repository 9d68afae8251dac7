"""What fitting needs of a model, and the least-squares step that a triangle implies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.errors import Refusal
from estimable.numerics.least_squares import Solution, solve
from estimable.numerics.triangle import triangle_of


class LikelihoodPoint(NamedTuple):
    objective: float
    """The deviance, with any penalty. Not finite where a mean is out of range."""
    triangle: Callable[[], Floats]
    """Of [1, X, working residuals], under the working weights."""
    size: float = 0.0
    """The norm of the means, in the units of those residuals. Their rounding goes by it."""
    overshoot: float = 0.0
    """Under the log link, how far the largest η lies above the log of the largest y."""


class Likelihood(ABC):
    """Its "cases" are rows, or pairs of a row and an outcome that it does not have."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def at(self, coefficients: Floats) -> LikelihoodPoint: ...

    @abstractmethod
    def score(self, coefficients: Floats) -> Floats | None:
        """Minus half the objective's gradient. None where that costs as much as `at`."""

    @abstractmethod
    def guesses(self) -> Iterator[Floats]:
        """Triangles of [1, X, η] for predictors η to start from. The first has moderate weights."""

    @abstractmethod
    def fading(self, coefficients: Floats, step: Floats) -> Bools:
        """Of the cases that an infinite η fits exactly, those nearly there or sent halfway."""

    @abstractmethod
    def margins(self, cases: Bools, directions: Floats) -> Floats:
        """(cases, directions): how each direction moves each case toward its exact fit."""

    @abstractmethod
    def without(self, cases: Bools) -> Self:
        """The limit in which these cases are fitted exactly."""

    def shortcut(self, origin: Floats, directions: Floats) -> Floats | None:
        """The optimum along these directions, if steps without safeguards settle on it."""
        return None

    def in_range_from(self, origin: Floats, directions: Floats) -> Floats | None:
        """Coefficients along these directions that put every mean in range, if any can be found."""
        return None

    def is_settled(self, coefficients: Floats, step: Floats) -> bool:
        """Whether a last small step is not really a drift to the edge of the mean's range."""
        return True


def step_of(triangle: Floats, width: int, basis: Floats | None = None) -> tuple[Solution, Floats]:
    """The regression in a triangle, within the span of `basis`, and its coefficients on X."""
    if basis is None:
        solution = solve(triangle, range(len(triangle) - 1 - width, len(triangle) - 1))
        return solution, solution.coefficients
    free = triangle[:, -1 - width : -1] @ basis
    reduced = triangle_of(np.column_stack([triangle[:, 0], free, triangle[:, -1]]))
    solution = solve(reduced, range(1, len(reduced) - 1))
    return solution, basis @ solution.coefficients


def not_converged(what: str = "The fit") -> Refusal:
    return Refusal(
        "not_converged",
        f"{what} found no optimum inside the range of the mean. Use a link that keeps the mean in "
        "range (logit for proportions, else log), simplify the model, or check for outliers.",
    )
