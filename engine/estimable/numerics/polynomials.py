"""Orthonormal polynomials on given points, with the signs of R's `poly`."""

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.records import record


@record
class Polynomials:
    """Arnoldi's recurrence, recorded so that it can be replayed on new points.

    Each degree is orthogonalised twice against all lower ones: the three-term recurrence fails on
    a dilution series such as 0, 1, 10, 100, 1000.
    """

    centre: float
    constant: float
    steps: list[tuple[Floats, Floats, float]]

    @classmethod
    def on(cls, x: Floats, degree: int, weights: Floats | None = None) -> "Polynomials":
        """`degree` must be less than the number of distinct points."""
        weights = np.ones(len(x)) if weights is None else weights
        centre, constant = float(x.mean()), float(weights.sum() ** -0.5)
        basis, steps = np.full((degree + 1, len(x)), constant), []
        for d in range(1, degree + 1):
            lower, raised = basis[:d], (x - centre) * basis[d - 1]
            first = lower @ (weights * raised)
            raised -= first @ lower
            second = lower @ (weights * raised)
            raised -= second @ lower
            norm = float(np.sqrt(raised @ (weights * raised)))
            basis[d] = raised / norm
            steps.append((first, second, norm))
        return cls(centre, constant, steps)

    def at(self, x: Floats) -> Floats:
        """(degree, points), without the constant."""
        basis = np.full((len(self.steps) + 1, len(x)), self.constant)
        for d, (first, second, norm) in enumerate(self.steps, 1):
            lower = basis[:d]
            basis[d] = ((x - self.centre) * lower[-1] - first @ lower - second @ lower) / norm
        return basis[1:]
