"""Columns as they arrive. What their cells mean is settled per request, by `Dataset`."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints, dot
from estimable.core.errors import Refusal, quote, unknown_column
from estimable.core.factor import MISSING, Factor, level_name, natural_order
from estimable.core.limits import LARGEST_MAGNITUDE
from estimable.core.memo import Memo
from estimable.core.records import cached_property, record

FILE_MARKS = ("NA", "N/A", "#N/A", "NaN", "null", ".")
"""What stands for a missing value in a file's numeric column."""
AMBIGUOUS_MARKS = frozenset(
    ["NA", "#N/A", "#CALC!", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"]
)
"""How R and spreadsheets write a missing value or a failed formula, even among texts."""

ValueLabels = Sequence[tuple[str, str]]
"""Each text that SPSS or Stata shows in place of a code, with that code."""

SHORTENED_BELOW = 1e15
"""A level that is a larger number is an id too long for a float, and keeps its digits."""

_NUMBER = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?)"
_MEASUREMENT = re.compile(rf"\s*(?:([<>≤≥])=?\s*)?({_NUMBER})\s*", re.IGNORECASE)
_TENTH_ID = re.compile(r"([0-9]+)\.([1-9]0)")
_SIDES = {None: 0, "<": -1, "≤": -1, ">": 1, "≥": 1}
_EXACT_INTEGERS = 2**53
_SHARED_TEXTS = 64
_vocabularies = Memo(256)
_COUNTED_ROWS = 2**21


@record
class NumberColumn:
    """Numbers only; NaN is missing."""

    values: Floats
    was_single: bool = False
    """Widened from float32, so that -99.9 has become -99.90000152587891."""

    def take(self, rows: Ints | slice) -> "NumberColumn":
        return NumberColumn(self.values[rows], self.was_single)

    @cached_property
    def is_plain(self) -> bool:
        """Surely with no gap, and of a size that float64 can square."""
        return LARGEST_MAGNITUDE**-2 < dot(self.values, self.values) < LARGEST_MAGNITUDE**2


@record
class Vocabulary:
    """The distinct texts of a column, read as numbers once however often the rows are split."""

    texts: Sequence[str]
    value_labels: ValueLabels = ()

    @cached_property
    def measurements(self) -> tuple[Floats, Ints]:
        """Each text's number (else NaN), and its side: -1 for `<0.05`, 1 for `>200`, else 0."""
        matches = [_MEASUREMENT.fullmatch(text) for text in self.texts]
        return (
            np.array([float(match[2]) if match else np.nan for match in matches]),
            np.array([_SIDES[match[1]] if match else 0 for match in matches], dtype=np.int8),
        )

    @cached_property
    def has_numbers(self) -> bool:
        """Finite ones: beside `ctrl`, `inf` is a group."""
        values, sides = self.measurements
        return bool((np.isfinite(values) & (sides == 0)).any())

    @cached_property
    def respellings(self) -> list[str]:
        """The texts that spell the same number as another does, such as 1.1 and 1.10."""
        values, sides = self.measurements
        places = np.flatnonzero((np.abs(values) < SHORTENED_BELOW) & (sides == 0))
        _, value, counts = np.unique(values[places], return_inverse=True, return_counts=True)
        return [self.texts[place] for place in places[counts[value] > 1].tolist()]

    @cached_property
    def counted_id(self) -> str | None:
        """A respelling that looks like a step of a count: 1.10, beside 1.1 and 1.9 or 1.11."""
        known = set(self.texts) if self.respellings else ()
        for text in self.respellings:
            found = [own in known for own in companions_of(text)]
            if found and found[0] and any(found[1:]):
                return text
        return None

    @cached_property
    def as_plain_levels(self) -> Factor | None:
        """The level of each text, then of an empty cell; None if a text may mean more than that."""
        if self.has_numbers or not AMBIGUOUS_MARKS.isdisjoint(self.texts):
            return None
        levels = sorted(self.texts, key=natural_order)
        code = {level: i for i, level in enumerate(levels)}
        return Factor(np.array([*map(code.__getitem__, self.texts), MISSING]), tuple(levels))

    def among(self, texts: Collection[str]) -> Bools:
        wanted = set(texts).intersection(self.texts) if texts else ()
        if not wanted:
            return np.zeros(len(self.texts), dtype=bool)
        return np.array([text in wanted for text in self.texts], dtype=bool)


@record
class TextColumn:
    """Any column with text in it, as codes into its distinct texts; -1 is an empty cell."""

    codes: Ints
    vocabulary: Vocabulary
    categorical: bool = False
    """The source declares it a factor, with levels in the order of the vocabulary."""
    from_file: bool = False
    """`FILE_MARKS` apply."""
    whole: "TextColumn | None" = None
    """The column that this is a split of, which decides for all splits whether it is numeric."""

    def take(self, rows: Ints | slice) -> "TextColumn":
        return replace(self, codes=self.codes[rows], whole=self.whole or self)

    @cached_property
    def counts(self) -> Ints:
        """How many rows hold each text."""
        counts = np.zeros(len(self.vocabulary.texts) + 1, np.intp)
        for start in range(0, len(self.codes), _COUNTED_ROWS):
            shifted = np.add(self.codes[start : start + _COUNTED_ROWS], 1, dtype=np.intp)
            counts += np.bincount(shifted, minlength=len(counts))
        return counts[1:]


Column = NumberColumn | TextColumn


class Columns(Mapping[str, Column]):
    """Columns that are loaded on first use, so only those can cost time or fail."""

    def __init__(self, names: Iterable[str], load: Callable[[str], Column]) -> None:
        self._loaded: dict[str, Column | None] = {}
        self._repeated: set[str] = set()
        self._load = load
        for name in names:
            if name in self._loaded:
                self._repeated.add(name)
            self._loaded[name] = None

    def __getitem__(self, name: str) -> Column:
        if name not in self._loaded:
            raise unknown_column(name, self._loaded)
        if name in self._repeated:
            raise Refusal(
                "invalid_data", f"More than one column is named {quote(name)}. Rename all but one."
            )
        column = self._loaded[name] = self._loaded[name] or self._load(name)
        return column

    def __contains__(self, name: object) -> bool:
        return name in self._loaded

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaded)

    def __len__(self) -> int:
        return len(self._loaded)


def column_of(name: str, cells: Sequence[Any], from_file: bool = False) -> Column:
    """A column from JSON values: numbers, text, booleans and None."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {float} or (kinds <= {int, float} and not _holds_long_ids(cells)):
        return NumberColumn(np.array(cells, dtype=np.float64))
    if not kinds <= {str, int, float, bool}:
        row = next(i for i, c in enumerate(cells) if not isinstance(c, str | int | float | None))
        raise Refusal(
            "invalid_data",
            f"Column {quote(name)}, row {row + 1} holds {quote(str(cells[row]))}. "
            "A cell must be a number, text, a boolean or null.",
        )
    if kinds != {str}:
        cells = [None if cell is None or cell != cell else level_name(cell) for cell in cells]
    texts = tuple(filter(None, dict.fromkeys(cells)))
    is_short = len(texts) <= _SHARED_TEXTS and sum(map(len, texts)) <= 64 * _SHARED_TEXTS
    vocabulary = _vocabularies.recall(texts if is_short else None, lambda: Vocabulary(texts))
    code = {None: MISSING, "": MISSING} | {text: i for i, text in enumerate(texts)}
    codes = np.fromiter(map(code.__getitem__, cells), dtype=np.int32, count=len(cells))
    return TextColumn(codes, vocabulary, from_file=from_file)


def companions_of(text: str) -> list[str]:
    """For an id such as 1.20: the 1.2 that it could be taken for, then 1.19 and 1.21."""
    if not (match := _TENTH_ID.fullmatch(text)):
        return []
    return [text[:-1], *(f"{match[1]}.{int(match[2]) + step}" for step in (-1, 1))]


def _holds_long_ids(cells: Sequence[Any]) -> bool:
    """Barcodes of 17 digits or more would merge as floats, so they stay text."""
    return max(map(abs, filter(None, cells)), default=0) > _EXACT_INTEGERS


def concatenate(columns: Sequence[Column]) -> Column:
    """One column under the other."""
    numeric = [column.values for column in columns if isinstance(column, NumberColumn)]
    if len(numeric) == len(columns):
        return NumberColumn(np.concatenate(numeric))
    code: dict[str, int] = {}
    parts, from_file = [], False
    for column in columns:
        if isinstance(column, NumberColumn):
            factor = Factor.of_numbers(column.values)
        else:
            factor = Factor(column.codes, tuple(column.vocabulary.texts))
            from_file |= column.from_file
        parts.append(
            factor.recode([code.setdefault(t, len(code)) for t in factor.levels], ()).codes
        )
    return TextColumn(np.concatenate(parts), Vocabulary(list(code)), from_file=from_file)
