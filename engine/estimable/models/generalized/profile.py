"""The end of a profile-likelihood interval."""

from collections.abc import Callable
from math import copysign, inf, nan, sqrt

from estimable.core.errors import Refusal

_STEPS, _RETREATS = 40, 6


def profile_end(
    deviance_at: Callable[[float], float], start: float, step: float, rise: float
) -> float:
    """Where the excess deviance has risen to rise², on the side that `step` points to.

    The walk goes back if `start` is already beyond. NaN if the likelihood cannot be followed.
    """
    from scipy.optimize import brentq  # slow to import

    known: dict[float, float] = {}

    def excess(value: float) -> float:
        if value not in known:  # the root of the deviance is nearly straight
            known[value] = sqrt(max(deviance_at(value), 0)) - rise
        return known[value]

    try:
        beyond, retreats = excess(start) > 0, 0
        step = -step if beyond else step
        for _ in range(_STEPS):
            try:
                if (excess(start + step) > 0) != beyond:
                    return float(brentq(excess, start, start + step, xtol=1e-10 * abs(step)))
            except Refusal:
                if (retreats := retreats + 1) > _RETREATS:
                    raise
                step /= 4
                continue
            if (
                not beyond
                and abs(known[start + step] - known[start]) < 1e-6 * rise < known[start] + rise
            ):
                return copysign(inf, step)  # the likelihood has levelled off
            start, step = start + step, 2 * step
    except Refusal:
        pass
    return nan
