"""What stands below a table and would pass for observations: notes, and rows of summaries."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, product
from typing import Any

import pyarrow.compute as pc

from estimable.core.errors import Refusal, quote
from estimable_app.reading.cells import BLANKS, as_texts, per_cell, trimmed, written_texts
from estimable_app.reading.grid import AfterBlank, Row, is_filled
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.spool import Spool

MOST_NOTES, SAMPLED_ROWS = 100, 100

_CLOSING_ROWS, _CLOSING_COLUMNS = 30, 8
# So near the end and the left edge, a plain label needs no other sign.
_PLAIN_ROWS, _PLAIN_COLUMNS = 5, 3

_PLAIN = re.compile(
    r"""(
        ((grand|overall|general|trial|site|experiment|test|column)\ )?(totals?|means?|average)
        | sub-?totals? | sum | summe | gesamt | mittelwert | moyenne
        | (l\.?s\.?d|h\.?s\.?d)\.?\ ?\(?(at\ |p\ ?[=<≤]\ ?)?(0?[.,](05|01|10?)|(1|5|10)\ ?%)\)?
        | c\.?v\.?\ ?\(?%\)? | %\ ?(cv|rsd)
        | (standard|std\.?)\ (deviation|dev\.?|error) | coefficient\ of\ variation
    ):?""",
    re.IGNORECASE | re.VERBOSE,
)
# These also name states, elements, drugs and doses.
_DOUBTFUL = re.compile(
    r"""(
        s\.?e\.?[dm]? | s\.?d | l\.?s\.?d | c\.?v | hsd | rsd | st\.?dev | avg | median | variance
        | min(imum)? | max(imum)? | range | count | d\.?f | [fp][ -](value|pr|prob)
    )\.?(\ ?\(.*\))?:?""",
    re.IGNORECASE | re.VERBOSE,
)
_WORD = re.compile(r"[^\W\d_]{2}")
_PROSE = re.compile(r"\S\s+\S+\s+\S|:(\s|$)|^\s*[*†#]")


class Footer:
    """With `read.rows` the caller says where the data end, and nothing here applies."""

    def __init__(self, options: ReadOptions) -> None:
        self._notes: list[int] = []
        self._applies = options.rows is None
        self._gaps: deque[int] = deque(maxlen=_CLOSING_ROWS)
        """The last data rows that follow a blank one, counted from 0."""

    def without_notes(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Notes follow a blank row, to the end, each a lone text under rows that hold more.

        One of them at least reads as prose: `ND` or `12 mg` alone in a row is an observation.
        """
        held: list[Row] = []
        count = fuller = 0
        for row in rows:
            if held or isinstance(row, AfterBlank):
                stands_out = self._applies and 2 * fuller > min(count, SAMPLED_ROWS)
                if stands_out and len(held) < MOST_NOTES and is_note(row[1]):
                    held.append(row)
                    continue
                self.mark_gaps([*held, row], count)
                count += len(held)
                yield from held
                held.clear()
            if count < SAMPLED_ROWS:
                fuller += len(_first_filled(row[1])) > 1
            count += 1
            yield row
        if any(_PROSE.search(_first_filled(cells)[0]) for _, cells in held):
            self._notes = [number for number, _ in held]
        else:
            yield from held

    def mark_gaps(self, rows: Sequence[Row], first: int) -> None:
        self._gaps.extend(i for i, row in enumerate(rows, first) if isinstance(row, AfterBlank))

    def finish(self, spool: Spool) -> None:
        """Record the notes that were left out, and refuse summaries."""
        if not self._applies:
            return
        spool.ignored_rows = self._notes
        closing = _Closing(spool, self._gaps)
        if (found := closing.first_summary()) is not None:
            (place, label), row = closing.labels[found], closing.start + found + 1
            raise Refusal(
                "invalid_data",
                f"{quote(label)} in column {quote(spool.names[place])}, row {row:,} looks like the "
                f"label of a summary, not of an observation. Set `read.rows` to {row - 1} to stop "
                f"above it, or to {spool.rows} to keep every row.",
            )


def is_note(cells: Sequence[Any]) -> bool:
    first, *others = _first_filled(cells)
    return not others and isinstance(first, str) and _WORD.search(first) is not None


def _first_filled(cells: Sequence[Any]) -> list[Any]:
    return list(islice(filter(is_filled, cells), 2))


class _Closing:
    """The bottom left corner of a table. Its rows count from 0."""

    def __init__(self, spool: Spool, gaps: Iterable[int]) -> None:
        self._spool, self._size = spool, min(spool.rows, _CLOSING_ROWS)
        self._places = range(min(len(spool.names), _CLOSING_COLUMNS))
        self.start = spool.rows - self._size
        self._gaps = {gap - self.start for gap in gaps}
        self.labels: dict[int, tuple[int, str]] = {}
        """By row: the column and the text of the plainest cell that could label a summary."""
        texts = {place: self._texts(place) for place in filter(spool.has_text, self._places)}
        for pattern, place in product((_PLAIN, _DOUBTFUL), texts):
            matches = set(filter(pattern.fullmatch, set(texts[place])))
            for row, text in enumerate(texts[place] if matches else ()):
                if text in matches and self._is_no_level(place, row, text):
                    self.labels.setdefault(row, (place, text))

    def first_summary(self) -> int | None:
        for row in sorted(self.labels):
            if self._is_plain(row) or self._is_set_apart(row):
                while row - 1 in self.labels and row not in self._gaps:
                    row -= 1
                return row
        return None

    def _is_plain(self, row: int) -> bool:
        place, label = self.labels[row]
        is_near = row >= self._size - _PLAIN_ROWS and place < _PLAIN_COLUMNS
        return is_near and _PLAIN.fullmatch(label) is not None

    def _is_set_apart(self, row: int) -> bool:
        """By a blank row above a block of such labels, or by lacking what observations have."""
        place = self.labels[row][0]
        if place >= _PLAIN_COLUMNS and any(self._rows[row][:place]):
            return False  # a remark on an observation
        gap = max((gap for gap in self._gaps if gap <= row), default=-1)
        if gap > 0 and gap - 1 not in self._gaps:  # not a file with a blank after every row
            block = [i for i in range(gap, self._size) if sum(map(bool, self._rows[i])) > 1]
            if 2 * sum(i in self.labels for i in block) > len(block):
                return True
        below = range(row + 1, self._size)
        return self._is_hollow(row) and all(i in self.labels or self._is_hollow(i) for i in below)

    def _is_hollow(self, row: int) -> bool:
        """Whether it skips a column that all the rows above the labels fill, such as the block."""
        above, cells = self._rows[: min(self.labels)], self._rows[row]
        return len(above) > 1 and any(
            not cells[place] and any(cells[place:]) and all(other[place] for other in above)
            for place in self._places
        )

    def _is_no_level(self, place: int, row: int, label: str) -> bool:
        """A level would come again, or first."""
        chunks = (c for c in self._spool.chunks(place) if written_texts(c) is not None)
        uses = sum(pc.equal(per_cell(chunk, trimmed), label).true_count for chunk in chunks)
        return self.start + row > 0 and bool(uses == 1)

    @cached_property
    def _rows(self) -> list[tuple[str, ...]]:
        return list(zip(*map(self._texts, self._places), strict=True))

    def _texts(self, place: int) -> list[str]:
        chunks = self._spool.chunks(place, start=-_CLOSING_ROWS)
        cells = [text for chunk in chunks for text in as_texts(chunk[-_CLOSING_ROWS:]).to_pylist()]
        return [(text or "").strip(BLANKS) for text in cells[-self._size :]]
