"""Names for the array types that the engine passes around, and how it cuts them up."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)


def stretches(start: int, stop: int, size: int) -> list[slice]:
    """Consecutive slices of this size, but for a shorter last one."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
