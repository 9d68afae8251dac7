"""Newton's steps alone: on few rows, their safeguards would take most of the time."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Floats
from estimable.models.generalized.working import WorkingRows
from estimable.models.model import Model

_FEW_VALUES = 50_000
_ITERATIONS = 8
_SETTLED = 1e-4  # a step in η, whose fourth power is what the deviance can still fall


def has_few_values(model: Model) -> bool:
    return model.n * model.design.width <= _FEW_VALUES


def plain_optimum(
    rows_at: Callable[[Floats], WorkingRows],
    prior: Floats | float,
    eta: Floats,
    fixed: Floats | float,
    columns: Floats,
) -> Floats | None:
    """The best multiples of `columns` to add to the predictor `fixed`, from an `eta` near that.

    None where `maximize` is needed. For likelihoods that have one peak.
    """
    for _ in range(_ITERATIONS if len(columns) else 0):
        rows = rows_at(eta)
        weights = prior * rows.curvatures()
        target = columns @ (weights * (eta - fixed) + prior * rows.scores())
        _, place, failed = lapack.dposv((columns * weights) @ columns.T, target)
        if failed:
            return None
        before, eta = eta, place @ columns + fixed
        if np.abs(eta - before).max() <= _SETTLED:
            return np.asarray(place)
    return None
