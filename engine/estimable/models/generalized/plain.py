"""Newton's steps alone: on few rows, their safeguards would take most of the time."""

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Floats
from estimable.models.generalized.exponential import ExponentialFamily, Firth
from estimable.models.generalized.working import WorkingRows

_FEW_VALUES = 50_000
_ITERATIONS = 8
_SETTLED = 1e-4  # a step in η, whose fourth power is what the deviance can still fall


def plain_optimum(likelihood: ExponentialFamily, eta: Floats, basis: Floats) -> Floats | None:
    """The best coefficients in the span of `basis`, from a predictor near them.

    None where `maximize` is needed. Under the canonical link, any optimum is the only one.
    """
    model, family, link = likelihood.model, likelihood.family, likelihood.link
    is_small = basis.size > 0 and model.n * len(basis) <= _FEW_VALUES
    if not is_small or link is not family.canonical or isinstance(likelihood, Firth):
        return None
    columns, offset = basis.T @ model.design.encode(model.frame), model.design.offset(model.frame)
    prior = 1.0 if likelihood.prior is None else likelihood.prior
    for _ in range(_ITERATIONS):
        rows = WorkingRows(family, link, model.y, eta, link.mean(eta))
        weights = prior * rows.weights()
        target = columns @ (weights * (eta - offset) + prior * rows.scores())
        _, place, failed = lapack.dposv((columns * weights) @ columns.T, target)
        if failed:
            return None
        before, eta = eta, place @ columns + offset
        if np.abs(eta - before).max() <= _SETTLED:
            coefficients: Floats = basis @ place
            return coefficients
    return None
