"""Names for the array types that the engine passes around, and how it cuts them up."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)

_STRIP = 8_192


def stretches(start: int, stop: int, size: int) -> list[slice]:
    """Consecutive slices of this size, but for a shorter last one."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def dot(a: Floats, b: Floats) -> float:
    """In strips too short for BLAS to share among threads, which would be slower."""
    if len(a) <= _STRIP:
        return float(a.dot(b))
    whole = len(a) // _STRIP * _STRIP
    strips = np.vecdot(a[:whole].reshape(-1, _STRIP), b[:whole].reshape(-1, _STRIP))
    return float(strips.sum() + a[whole:].dot(b[whole:]))
