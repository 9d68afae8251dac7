"""Plain Fisher scoring of many replicates at once. What it leaves unsettled needs `maximize`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints

_RIDGE = 1e-14


class BatchFits(NamedTuple):
    coefficients: Floats
    information: Floats
    """The identity where a replicate has not settled."""
    settled: Bools


def score_batch(
    sums: Callable[[Ints, Floats], tuple[Floats, Floats]],
    start: Floats,
    tolerance: float,
    iterations: int,
) -> BatchFits:
    """Step each replicate until the fall in deviance that a step promises is within `tolerance`.

    `sums` gives the information and the score of some replicates, at their coefficients.
    """
    count, rank = start.shape
    fits = BatchFits(start.copy(), np.tile(np.eye(rank), (count, 1, 1)), np.zeros(count, bool))
    active = np.arange(count)
    for _ in range(iterations):
        information, score = sums(active, fits.coefficients[active])
        step = scoring_steps(information, score)
        fits.coefficients[active] += step
        gain = np.abs(np.vecdot(score, step))
        done = gain <= tolerance
        fits.information[active[done]], fits.settled[active[done]] = information[done], True
        if not len(active := active[np.isfinite(gain) & ~done]):
            break
    return fits


def scoring_steps(information: Floats, score: Floats) -> Floats:
    """NaN where the information is nil or not finite."""
    matrices = with_ridge(information)
    diagonals = np.einsum("rii->ri", matrices)
    broken = ~((diagonals > np.finfo(float).tiny) & (diagonals < np.inf)).all(axis=1)
    matrices[broken] = np.eye(score.shape[1])
    steps = np.linalg.solve(matrices, score[..., None])[..., 0].astype(np.float64, copy=False)
    steps[broken] = np.nan
    return steps


def with_ridge(information: Floats) -> Floats:
    """So that a replicate that has lost a direction can be solved with the others."""
    matrices = information.copy()
    diagonals = np.einsum("rii->ri", matrices)
    diagonals += _RIDGE * diagonals.sum(axis=1, keepdims=True)
    return matrices
