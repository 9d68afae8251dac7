"""Factors: integer codes into a tuple of level names, and the cells that several of them form."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints
from estimable.core.records import record

Level = str | bool | int | float
MISSING = -1

_DIGITS = re.compile(r"[0-9]+")
_DENSE_KEYS = 1 << 22
_SAMPLE_ROWS, _DENSER = 4_096, 8
_COMPARED, _BISECTED = 32, 1_024
_PLAIN_INTEGERS = 1e15


def level_name(value: Level) -> str:
    """Numbers in their shortest form, booleans in lower case."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int) else repr(value + 0.0).removesuffix(".0")


def natural_order(text: str) -> tuple[str, str]:
    """A sort key that ignores case and puts d2 before d10."""
    return _DIGITS.sub(_by_length, text.casefold()), text


def _by_length(digits: re.Match[str]) -> str:
    significant = digits[0].lstrip("0")
    return f"\x01{len(significant):09}{significant}"


@record
class Factor:
    codes: Ints
    levels: tuple[str, ...]

    @classmethod
    def of_numbers(cls, values: Floats) -> "Factor":
        distinct = np.unique(values)  # NaN sorts last
        if has_missing := bool(len(distinct) and np.isnan(distinct[-1])):
            distinct = distinct[:-1]
        codes = places_among(distinct, values)
        if has_missing:
            codes[np.isnan(values)] = MISSING
        if ((distinct == np.rint(distinct)) & (np.abs(distinct) < _PLAIN_INTEGERS)).all():
            return cls(codes, tuple(map(str, distinct.astype(np.int64).tolist())))  # many ids
        return cls(codes, tuple(map(level_name, distinct.tolist())))

    def take(self, rows: Ints | slice) -> "Factor":
        codes = self.codes[rows] if isinstance(rows, slice) else self.codes.take(rows)  # quicker
        return Factor(codes, self.levels)

    def recode(self, new_codes: Sequence[int] | Ints, levels: Sequence[str]) -> "Factor":
        """Send each old level to its new code. Missing stays missing."""
        lookup = np.concatenate([new_codes, [MISSING]]).astype(np.int32)
        if len(self.codes) > _SAMPLE_ROWS and (lookup[:-1] == np.arange(len(new_codes))).all():
            return Factor(self.codes.astype(np.int32), tuple(levels))
        return Factor(lookup.take(self.codes), tuple(levels))

    def names(self) -> list[str]:
        """The level of each row; no row may be missing."""
        return list(map(self.levels.__getitem__, self.codes.tolist()))


@record
class Cells:
    """The combinations of levels that occur, with the first factor slowest."""

    codes: Ints
    """The cell of each row."""
    count: int
    factors: Mapping[str, Factor]
    """The levels of each cell."""


def cross(factors: Mapping[str, Factor], n_rows: int) -> Cells:
    """Group rows, none of them missing, by all the factors. No factor gives one cell."""
    if not factors:
        zeros: Ints = np.ndarray(n_rows, np.intp, bytes(8), strides=(0,))  # a quick broadcast
        return Cells(zeros, min(n_rows, 1), {})
    first, *others = factors.values()
    keys, size = first.codes.astype(np.intp), len(first.levels)
    for factor in others:
        if size * len(factor.levels) > _DENSE_KEYS:
            keys, examples = _renumber(keys, size)
            size = len(examples)
        keys *= len(factor.levels)
        keys += factor.codes
        size *= len(factor.levels)
    keys, examples = _renumber(keys, size)
    return Cells(keys, len(examples), {name: f.take(examples) for name, f in factors.items()})


def joined_names(factors: Iterable[Factor]) -> list[str]:
    """Each row's levels, joined with ':'."""
    return [":".join(cell) for cell in zip(*(factor.names() for factor in factors), strict=True)]


def parent_of(inner: Cells, outer: Cells) -> Ints | None:
    """The outer cell of each inner one; None unless each lies within one."""
    if inner.count < outer.count:
        return None
    parent = np.empty(inner.count, dtype=np.intp)
    parent[inner.codes] = outer.codes
    return parent if np.array_equal(parent[inner.codes], outer.codes) else None


def rows_by_code(codes: Ints) -> list[Ints]:
    """For each code from 0, the rows that hold it, in their order."""
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def occurring(codes: Ints, size: int) -> Bools:
    if len(codes) > _SAMPLE_ROWS:
        return example_rows(codes, size) >= 0
    return np.bincount(codes, minlength=size) > 0


def example_rows(codes: Ints, size: int) -> Ints:
    """A row that holds each code, or MISSING. A sample of the rows usually finds them all."""
    examples, step = np.full(size, MISSING), 1 + len(codes) // (_SAMPLE_ROWS + 32 * size)
    while True:
        examples[codes[::step]] = np.arange(0, len(codes), step)
        if step == 1 or examples.min() >= 0:
            return examples
        step = step // _DENSER or 1


def places_among(distinct: Floats, values: Floats) -> Ints:
    """`searchsorted`, without the mispredicted branches and cache misses that slow it tenfold."""
    if len(values) > _SAMPLE_ROWS and len(distinct) <= _COMPARED:
        passed = np.zeros(len(values), np.int8)
        for value in distinct[:-1]:
            passed += (values > value).view(np.int8)
        return passed.astype(np.intp)
    if len(distinct) <= _BISECTED:
        return np.searchsorted(distinct, values)
    order, places = np.argsort(values), np.empty(len(values), np.intp)
    places[order] = np.searchsorted(distinct, values[order])
    return places


def _renumber(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """Close the gaps between the keys that occur. Also gives a row for each."""
    if size > 4 * len(keys) + 1024:
        distinct, keys = np.unique(keys, return_inverse=True)
        size = len(distinct)
    examples = example_rows(keys, size)
    if (occurs := examples >= 0).all():
        return keys, examples
    return (occurs.cumsum() - 1).take(keys), examples[occurs]
