"""Sums and products that also return their rounding error, as pairs (high, low)."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from estimable.core.arrays import Floats, Ints

_SPLITTER = 2.0**27 + 1
_DIGITS = 53
_SMALL_PRODUCTS = np.array([0.0, 0, 1, 0, 1, 1, 1, 1, 1])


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


def scale(high: Floats, low: Floats, factor: Floats) -> tuple[Floats, Floats]:
    high, rounding = multiply(high, factor)
    return high, low * factor + rounding


class PreciseMatrix(Protocol):
    """X, for products with a vector that comes as a pair too."""

    def times(self, high: Floats, low: Floats) -> tuple[Floats, Floats]: ...

    def transposed_times(self, high: Floats, low: Floats) -> tuple[Floats, Floats]: ...


class SlicedMatrix:
    """X in three slices, two of so few digits that BLAS multiplies them exactly (Ozaki)."""

    def __init__(self, matrix: Floats) -> None:
        """From X transposed: (columns, rows)."""
        self._matrix = matrix
        self._bits = (_DIGITS - 1 - max(matrix.shape).bit_length()) // 2
        self._largest = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
        self._bounds = _power_above(self._largest)
        self._slices = self._slice(matrix, self._bounds[:, None])

    def times(self, high: Floats, low: Floats) -> tuple[Floats, Floats]:
        bound = _power_above(2 * np.abs(high * self._largest).max())
        return _joined(self._slice(high, bound / self._bounds) @ self._slices, low @ self._matrix)

    def transposed_times(self, high: Floats, low: Floats) -> tuple[Floats, Floats]:
        own = self._slice(high, _power_above(np.abs(high).max()))
        return _joined(own @ self._slices.mT, np.dot(self._matrix, low))

    def _slice(self, values: Floats, bounds: Floats) -> Floats:
        slices, rest = np.empty((3, *values.shape)), values
        for number, part in enumerate(slices[:2], 1):
            grid = bounds * 2.0 ** (_DIGITS - number * self._bits)
            np.add(rest, grid, out=part)
            part -= grid
            rest = np.subtract(rest, part, out=slices[2])
        return slices


class CodedMatrix(NamedTuple):
    """X whose every row is that of one of a few levels."""

    of_levels: SlicedMatrix
    n_levels: int
    codes: Ints

    def times(self, high: Floats, low: Floats) -> tuple[Floats, Floats]:
        high, low = self.of_levels.times(high, low)
        return high[self.codes], low[self.codes]

    def transposed_times(self, high: Floats, low: Floats) -> tuple[Floats, Floats]:
        grid = _power_above(np.abs(high).max()) * 2.0 ** len(high).bit_length()
        coarse = (high + grid) - grid  # of so few digits that its sums are exact
        parts = coarse, (high - coarse) + low
        totals = (np.bincount(self.codes, part, self.n_levels).astype(float) for part in parts)
        return self.of_levels.transposed_times(*add(*totals))


class ScaledMatrix(NamedTuple):
    """X with each row times a value of its own."""

    matrix: PreciseMatrix
    values: Floats

    def times(self, high: Floats, low: Floats) -> tuple[Floats, Floats]:
        return scale(*self.matrix.times(high, low), self.values)

    def transposed_times(self, high: Floats, low: Floats) -> tuple[Floats, Floats]:
        return self.matrix.transposed_times(*scale(high, low, self.values))


class SideBySide(NamedTuple):
    """X in parts, each with the places of its columns."""

    width: int
    parts: Sequence[tuple[Ints | slice, PreciseMatrix]]

    def times(self, high: Floats, low: Floats) -> tuple[Floats, Floats]:
        (total, rest), *others = (part.times(high[own], low[own]) for own, part in self.parts)
        for more, more_rest in others:
            total, rounding = add(total, more)
            rest += more_rest + rounding
        return total, rest

    def transposed_times(self, high: Floats, low: Floats) -> tuple[Floats, Floats]:
        products = np.empty((2, self.width))
        for own, part in self.parts:
            products[:, own] = part.transposed_times(high, low)
        return products[0], products[1]


def _joined(products: Floats, rest: Floats) -> tuple[Floats, Floats]:
    """Of each slice with each. Only the three largest need care."""
    high, low = add(products[0, 0], products[0, 1] + products[1, 0])
    return high, low + _SMALL_PRODUCTS.dot(products.reshape(9, -1)) + rest


def _power_above(values: Floats) -> Floats:
    powers: Floats = np.ldexp(1.0, np.frexp(values)[1])
    return powers


def _halves(a: Floats) -> tuple[Floats, Floats]:
    scaled = a * _SPLITTER
    high = scaled - (scaled - a)
    return high, a - high
