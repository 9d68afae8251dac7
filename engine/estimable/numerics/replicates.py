"""Random replicates in chunks whose seeds depend on the request alone."""

from collections.abc import Callable

import numpy as np

from estimable.core.arrays import Floats, stretches
from estimable.core.context import Host
from estimable.numerics.blocks import map_blocks

Draw = Callable[[np.random.Generator, int], Floats]
"""That many replicates, along the first axis."""

_CHUNK_OPERATIONS = 2e9
_CHUNK_SIZES = (8, 4_096)


def replicate(
    draw: Draw,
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


def in_batches(draw: Draw, batch: int, threaded: bool = True) -> Draw:
    """A few replicates at a time. Each batch has a seed of its own, so threads change nothing."""

    def of_chunk(generator: np.random.Generator, count: int) -> Floats:
        key = int(generator.integers(2**63))

        def of_batch(part: slice) -> Floats:
            return draw(np.random.default_rng([key, part.start]), part.stop - part.start)

        parts = stretches(0, count, batch)
        return np.concatenate(map_blocks(of_batch, parts) if threaded else [*map(of_batch, parts)])

    return of_chunk


def exceedance_p(observed: Floats, simulated: Floats) -> Floats:
    """(1 + count)/(1 + replicates), counting a tie up to rounding as at least as large."""
    # A large F has lost as many digits as it is large, and its arctangent has not.
    threshold = np.arctan(observed) - 1e-8
    count = len(simulated) - np.searchsorted(np.sort(np.arctan(simulated)), threshold)
    return np.where(np.isnan(observed), np.nan, (1 + count) / (1 + len(simulated)))
