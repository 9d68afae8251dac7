"""Factors: integer codes into a tuple of level names, and the cells that several of them form."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from estimable.core.arrays import Floats, Ints

Level = str | bool | int | float
MISSING = -1

_DIGITS = re.compile(r"([0-9]+)")
_DENSE_KEYS = 1 << 22


def level_name(value: Level) -> str:
    """Numbers in their shortest form, booleans in lower case."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int) else repr(value + 0.0).removesuffix(".0")


def natural_order(text: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key that ignores case and puts d2 before d10."""
    parts = _DIGITS.split(text.casefold())
    digits = [part.lstrip("0") for part in parts]
    return [(len(digits[i]), digits[i]) if i % 2 else (0, p) for i, p in enumerate(parts)], text


@dataclass(frozen=True, eq=False)
class Factor:
    codes: Ints
    levels: tuple[str, ...]

    @classmethod
    def of_numbers(cls, values: Floats) -> "Factor":
        distinct = np.unique(values)  # NaN sorts last
        codes = np.searchsorted(distinct, values)
        if len(distinct) and np.isnan(distinct[-1]):
            distinct = distinct[:-1]
            codes[codes == len(distinct)] = MISSING
        return cls(codes, tuple(map(level_name, distinct.tolist())))

    def take(self, rows: Ints | slice) -> "Factor":
        return Factor(self.codes[rows], self.levels)

    def recode(self, new_codes: Sequence[int] | Ints, levels: Sequence[str]) -> "Factor":
        """Send each old level to its new code. Missing stays missing."""
        lookup = np.array([*new_codes, MISSING], dtype=np.int32)
        return Factor(lookup[self.codes], tuple(levels))

    def names(self) -> list[str]:
        """The level of each row; no row may be missing."""
        levels = self.levels
        return [levels[code] for code in self.codes.tolist()]


@dataclass(frozen=True, eq=False)
class Cells:
    """The combinations of levels that occur, with the first factor slowest."""

    codes: Ints
    """The cell of each row."""
    count: int
    factors: Mapping[str, Factor]
    """The levels of each cell."""


def cross(factors: Mapping[str, Factor], n_rows: int) -> Cells:
    """Group rows, none of them missing, by all the factors. No factor gives one cell."""
    keys, size = np.zeros(n_rows, dtype=np.intp), 1
    for factor in factors.values():
        if size * len(factor.levels) > _DENSE_KEYS:
            keys, size = _renumber(keys, size)
        keys *= len(factor.levels)
        keys += factor.codes
        size *= len(factor.levels)
    keys, size = _renumber(keys, size)
    example = np.empty(size, dtype=np.intp)
    example[keys] = np.arange(n_rows)
    return Cells(keys, size, {name: factor.take(example) for name, factor in factors.items()})


def _renumber(keys: Ints, size: int) -> tuple[Ints, int]:
    """Close the gaps between the keys that occur."""
    if size > 4 * len(keys) + 1024:
        distinct, inverse = np.unique(keys, return_inverse=True)
        return inverse, len(distinct)
    occurs = np.bincount(keys, minlength=size) > 0
    count = int(np.count_nonzero(occurs))
    return (keys if count == size else (np.cumsum(occurs) - 1)[keys]), count
