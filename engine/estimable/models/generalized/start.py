"""A start from a subsample, which spares a large data set half of its passes."""

from collections.abc import Callable

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.errors import Refusal
from estimable.models.generalized.scoring import Likelihood, maximize
from estimable.models.model import Model

_STRIDE = 32
_ROWS_PER_COEFFICIENT = 50
_FEWEST_ROWS = 2_000


def subsample_guess(
    model: Model, likelihood_of: Callable[[Model], Likelihood], width: int
) -> Floats | None:
    count = model.n // _STRIDE
    if count < max(_FEWEST_ROWS, _ROWS_PER_COEFFICIENT * width):
        return None
    chosen = np.zeros(model.n, dtype=bool)
    # One row from each stretch, at random, since designs repeat themselves.
    chosen[np.arange(count) * _STRIDE + np.random.default_rng(0).integers(_STRIDE, size=count)] = (
        True
    )
    try:
        return maximize(likelihood_of(model.keep(chosen)), width, rough=True).as_guess()
    except Refusal:
        return None
