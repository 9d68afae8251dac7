"""Numbers as people write them (1,25 and 1.250,5 and <0,05), respelled as plain ones."""

import re
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from estimable.core.errors import Refusal, quote
from estimable_app.reading.cells import holds, per_cell, trimmed, written_texts
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.spool import Spool

_OTHER = {".": ",", ",": "."}
_GAP = "[ '’\xa0\u2009\u202f]"
_LEAD = r"^(?:[<>≤≥]=?\s*)?[-+−]?"
_AMBIGUOUS = _LEAD + r"[1-9]\d{0,2}[.,]\d{3}$"
_NUMBER_START = re.compile(_LEAD + r"[\d.,]")
_FEW = 100


def _number_pattern(mark: str) -> str:
    fraction = rf"(?:[{mark}]\d+)"
    plain = rf"(?:\d+{fraction}?|{fraction})(?:[eE][-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{_OTHER[mark]}]\d{{3}})+|(?:{_GAP}\d{{3}})+){fraction}?"
    return f"{_LEAD}(?:{plain}|{grouped})$"


def _is_number(texts: pa.Array, mark: str) -> pa.Array:
    return pc.match_substring_regex(texts, _number_pattern(mark))


def _proves(texts: pa.Array, mark: str) -> pa.Array:
    """Which texts are numbers under this decimal mark alone. 10.120.130.140 proves nothing."""
    only = pc.and_not(_is_number(texts, mark), _is_number(texts, _OTHER[mark]))
    return pc.and_(only, pc.match_substring(texts, ",")) if mark == "," else only


def _shows(texts: pa.Array, mark: str) -> bool:
    if not holds(texts, mark + ","):
        return False
    if mark == "." and not holds(texts, "."):  # then only 1,250,000 could
        texts = texts.filter(pc.greater(pc.binary_length(texts), 8))
    return any(pc.any(_proves(trimmed(part), mark)).as_py() for part in (texts[:100], texts))


class Spelling:
    """Settles whether 1,250 is more than a thousand: by its column, or else by the whole file."""

    def __init__(self, spool: Spool, options: ReadOptions) -> None:
        self._spool = spool
        self._options = options
        self._shown: dict[tuple[int, str], bool] = {}

    @cached_property
    def usual(self) -> str | None:
        """The file's decimal mark; None if it has both."""
        if self._options.decimal or not self._commas:
            return self._options.decimal or "."
        return None if self._points else ","

    def decimal_of(self, place: int) -> str:
        if self._options.decimal:
            return self._options.decimal
        delimiter = self._options.delimiter
        if not (self._commas or delimiter == ";" or self._holds_commas(place)):
            return "."
        marks = {mark for mark in ".," if self._column_shows(place, mark)}
        if len(marks) == 1:
            return marks.pop()
        if (cell := self._first_ambiguous(place)) is None:
            return "."
        row, text = cell
        marks = {mark for mark, shown in ((".", self._points), (",", self._commas)) if shown}
        # A delimiter speaks for the decimal mark that goes with it, but not for grouping.
        if (usual := {",": ".", ";": ","}.get(delimiter or "")) and usual in text:
            marks.add(usual)
        if len(marks) == 1:
            return marks.pop()
        raise Refusal(
            "invalid_data",
            f"{quote(text)} in column {quote(self._spool.names[place])}, row {row} may hold a "
            "decimal mark or a thousands mark. Set `read.decimal` to ',' or '.'.",
        )

    def respell(self, texts: pa.Array, decimal: str) -> pa.Array:
        """A text that is a number under the other mark alone is one too, unless a mark is set."""
        if decimal == "." and not holds(texts, ", '\xe2\xc2"):  # the last two start a gap or minus
            return texts
        if len(texts) <= _FEW and not any(map(_NUMBER_START.match, texts.drop_null().to_pylist())):
            return texts  # Arrow would take longer to compile its patterns
        other = _OTHER[decimal]
        texts = _respell(texts, _is_number(texts, decimal), decimal)
        if self._options.decimal is None and holds(texts, ","):
            texts = _respell(texts, _proves(texts, other), other)
        return texts

    @cached_property
    def _commas(self) -> bool:
        return any(self._column_shows(place, ",") for place in range(len(self._spool.names)))

    @cached_property
    def _points(self) -> bool:
        return any(self._column_shows(place, ".") for place in range(len(self._spool.names)))

    def _column_shows(self, place: int, mark: str) -> bool:
        if (place, mark) not in self._shown:
            found = (_shows(texts, mark) for texts in self._spool.written(place))
            self._shown[place, mark] = any(found)
        return self._shown[place, mark]

    def _holds_commas(self, place: int) -> bool:
        return any(holds(texts, ",") for texts in self._spool.written(place))

    def _first_ambiguous(self, place: int) -> tuple[int, str] | None:
        above = 0
        for chunk in self._spool.chunks(place):
            if (written := written_texts(chunk)) is not None and holds(written, ".,"):
                texts = per_cell(chunk, trimmed)
                row = pc.index(pc.match_substring_regex(texts, _AMBIGUOUS), True).as_py()
                if row >= 0:
                    return above + row + 1, texts[row].as_py()
            above += len(chunk)
        return None


def _respell(texts: pa.Array, chosen: pa.Array, mark: str) -> pa.Array:
    chosen = chosen.fill_null(False)
    numbers = pc.replace_substring_regex(texts.filter(chosen), f"[{_OTHER[mark]}]|{_GAP}", "")
    numbers = pc.replace_substring(pc.replace_substring(numbers, ",", "."), "−", "-")
    return pc.replace_with_mask(texts, chosen, numbers)
