"""Sums and products that also return their rounding error, as pairs (high, low)."""

import numpy as np

from estimable.core.arrays import Floats

_SPLITTER = 2.0**27 + 1


def add(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Knuth's two-sum."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


def multiply(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Dekker's product."""
    high = a * b
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return high, a2 * b2 - (((high - a1 * b1) - a2 * b1) - a1 * b2)


def total(terms: Floats, axis: int) -> tuple[Floats, Floats]:
    """Rump's extraction: terms rounded to one coarse grid add up without error, in any order."""
    largest = np.abs(terms).max(axis=axis, keepdims=True)
    grid = np.ldexp(1.0, np.frexp(largest * 2 * terms.shape[axis])[1])
    coarse = (terms + grid) - grid
    return coarse.sum(axis=axis), (terms - coarse).sum(axis=axis)


def dot(a: Floats, b: Floats, axis: int) -> tuple[Floats, Floats]:
    products, errors = multiply(a, b)
    high, low = total(products, axis)
    return high, low + errors.sum(axis=axis)


def _halves(a: Floats) -> tuple[Floats, Floats]:
    scaled = a * _SPLITTER
    high = scaled - (scaled - a)
    return high, a - high
