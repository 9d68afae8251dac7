"""Coefficients that keep every mean in range, where the usual guesses do not."""

from collections.abc import Callable

import numpy as np

from estimable.core.arrays import Floats
from estimable.models.model import Model

_CUTS = 200
_DEEP_ENOUGH = 0.01  # where the room is a narrow cone, a deeper point lies far from the optimum


def inside_point(
    model: Model,
    eta_at: Callable[[Floats], Floats],
    edges: Floats,
    typical: float,
    origin: Floats,
    directions: Floats,
) -> Floats | None:
    """The point along `directions` whose shallowest row is deepest. None if that is outside.

    A row's depth is 0 at an edge of η's range and 1 at the `typical` η. The linear programme takes
    in rows as they turn out too shallow, since few ever bind.
    """
    from scipy.optimize import linprog  # seldom needed, and slow to import

    inward = typical - edges[:, None]

    def depths(coefficients: Floats) -> Floats:
        found: Floats = (eta_at(coefficients) - edges[:, None]) / inward
        return found

    at_origin, held, count = depths(origin), np.zeros(model.n, dtype=bool), directions.shape[1]
    coefficients, depth = origin, _DEEP_ENOUGH
    while True:
        own = np.where(held, np.inf, depths(coefficients).min(axis=0))
        shallowest = np.argsort(own)[: min(np.count_nonzero(own < depth / 2), _CUTS)]
        if not len(shallowest):
            return coefficients
        held[shallowest] = True
        slopes = np.vstack(list(model.times(directions, held) / inward[:, None]))
        unit = np.abs(slopes).max(initial=0) or 1.0
        programme = linprog(
            np.append(np.zeros(count), -1),
            np.column_stack([-slopes / unit, np.ones(len(slopes))]),
            at_origin[:, held].ravel(),
            bounds=[*[(None, None)] * count, (None, _DEEP_ENOUGH)],
        )
        if not programme.success or (depth := programme.x[-1]) <= 0:
            return None
        coefficients = origin + directions @ programme.x[:-1] / unit
