"""A start from a subsample, which spares a large data set most of its full passes."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

import numpy as np

from estimable.core.arrays import Floats, stretches
from estimable.core.errors import Refusal
from estimable.core.frame import Frame
from estimable.models.generalized.likelihood import Likelihood
from estimable.models.generalized.scoring import CONVERGED, Optimum, Visit, accelerated, maximize
from estimable.models.model import Model
from estimable.numerics.blocks import map_blocks

_STRIDE = 16
_RUN = 32  # consecutive rows, which memory serves at once
_ROWS_PER_COEFFICIENT = 50
_FEWEST_ROWS = 2_000
_ROUGH = 1e-6
_WORTH_A_PASS = 0.2  # the share of the gain that a step may leave


def subsample_guess(
    model: Model, likelihood: Likelihood, likelihood_of: Callable[[Model], Likelihood]
) -> Floats | None:
    runs = model.n // (_STRIDE * _RUN)
    if (count := runs * _RUN) < max(_FEWEST_ROWS, _ROWS_PER_COEFFICIENT * likelihood.width):
        return None
    # One run from each stretch, at random, since designs repeat themselves.
    chosen = np.arange(runs) * _STRIDE + np.random.default_rng(0).integers(_STRIDE, size=runs)
    part = model.take((chosen[:, None] * _RUN + np.arange(_RUN)).ravel())
    # Gathered once: every pass over scattered rows would miss the cache again.
    names, frame = list(part.frame.values), part.frame
    columns = map_blocks(lambda one: frame.numbers(names[one.start]), stretches(0, len(names), 1))
    values = dict(zip(names, columns, strict=True))
    part = replace(part, frame=Frame.of(count, values, part.frame.factors))
    try:
        rough = maximize(likelihood_of(part), tolerance=_ROUGH)
    except Refusal:
        return None
    return None if rough.separation else rough.as_guess(_polished(likelihood, rough))


def _polished(likelihood: Likelihood, rough: Optimum) -> Floats:
    """Steps on the score of all rows with the subsample's information, which is the costly part."""
    inverse, previous = rough.solution.inverse / np.sqrt(_STRIDE), inf
    coefficients = safe = rough.solution.coefficients
    visits = []
    while (score := likelihood.score(coefficients)) is not None:
        effects = score @ inverse
        gain = float(effects @ effects)
        if not gain < _WORTH_A_PASS * previous:
            return coefficients if gain < previous else safe
        visits.append(Visit(coefficients, score))
        safe, coefficients = coefficients, coefficients + accelerated(inverse, visits)
        if previous < inf and 3 * gain * gain / previous <= CONVERGED * _STRIDE * rough.objective:
            break
        previous = gain
    return coefficients
