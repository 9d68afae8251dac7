"""Random replicates in chunks whose seeds depend on the request alone."""

from collections.abc import Callable

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.context import Host

_CHUNK_OPERATIONS = 2e9
_CHUNK_SIZES = (8, 4_096)


def replicate(
    draw: Callable[[np.random.Generator, int], Floats],
    replicates: int,
    seed: int,
    operations_each: float,
    host: Host,
) -> Floats:
    """Stack `draw(generator, count)`, whose first axis is the replicates."""
    size = int(np.clip(_CHUNK_OPERATIONS / max(operations_each, 1), *_CHUNK_SIZES))

    def chunk(number: int) -> Floats:
        return draw(np.random.default_rng([seed, number]), min(size, replicates - number * size))

    return np.concatenate(host.map(chunk, -(-replicates // size)))


def exceedance_p(observed: Floats, simulated: Floats) -> Floats:
    """(1 + count)/(1 + replicates), counting a tie up to rounding as at least as large."""
    # A large F has lost as many digits as it is large, and its arctangent has not.
    threshold = np.arctan(observed) - 1e-8
    count = len(simulated) - np.searchsorted(np.sort(np.arctan(simulated)), threshold)
    return np.where(np.isnan(observed), np.nan, (1 + count) / (1 + len(simulated)))
