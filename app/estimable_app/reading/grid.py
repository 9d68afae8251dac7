"""What text and spreadsheets share: a table somewhere in a grid of cells."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from estimable.core.errors import Refusal, quote
from estimable_app.reading.cells import (
    BLANKS,
    chunk_of_values,
    per_cell,
    text_of,
    trimmed,
    written_texts,
)
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.spool import Spool

Row = tuple[int, Sequence[Any]]
"""A row's number as its user sees it, and its cells."""

BATCH_CELLS = 2_000_000

_TOP_ROWS, _TOP_CELLS = 1_000, 500_000
_FOOTER_ROWS, _FOOTER_COLUMNS = 5, 3
_TOTALS = r"(?i)^((grand |sub)?totals?|sum|mean|average|summe|gesamt|mittelwert|moyenne):?$"


@dataclass(frozen=True)
class Header:
    row: int
    width: int
    places: list[int]
    """Where the named columns are."""
    names: list[str]


def is_filled(cell: Any) -> bool:
    return bool(cell.strip(BLANKS)) if isinstance(cell, str) else cell is not None


def filled_rows(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(is_filled, row[1])))


def top_of(rows: Iterator[Row]) -> list[Row]:
    """Enough rows to tell the table from the titles above it."""
    top, cells = [], 0
    for row in islice(rows, _TOP_ROWS):
        top.append(row)
        if (cells := cells + len(row[1])) > _TOP_CELLS:
            break
    return top


def header_place(top: Sequence[Row]) -> int:
    filled = [sum(map(is_filled, cells)) for _, cells in top]
    fullest = max(filled)
    return next(place for place, count in enumerate(filled) if 2 * count > fullest)


def split_header(rows: Iterable[Row], options: ReadOptions) -> tuple[Header, Iterator[Row]]:
    """The header, and the data rows below it."""
    wanted = options.header_row
    below = filled_rows(row for row in rows if row[0] >= (wanted or 1))
    top = top_of(below)
    if wanted and (not top or top[0][0] != wanted):
        detail = f"Row {wanted:,} is blank. Set `read.header_row` to the row of column names."
        raise Refusal("unreadable_file", detail, "/read/header_row")
    if not top:
        raise Refusal("unreadable_file", "The file, or its sheet, is empty. Export it again.")
    place = 0 if wanted else header_place(top)
    number, cells = top[place]
    places = [i for i, cell in enumerate(cells) if is_filled(cell)]
    header = Header(number, len(cells), places, [text_of(cells[i]) or "" for i in places])
    return header, islice(chain(top[place + 1 :], below), options.rows)


def add_rows(spool: Spool, header: Header, rows: Iterator[Row]) -> None:
    spool.add_columns(header.names)
    while batch := [cells for _, cells in islice(rows, max(BATCH_CELLS // header.width, 1))]:
        columns = list(zip(*batch, strict=True))
        spool.add_rows(len(batch), [columns[place] for place in header.places], chunk_of_values)


def refuse_totals(spool: Spool, options: ReadOptions) -> None:
    """A closing row of totals would pass for an observation."""
    if options.rows is not None:
        return
    for place in range(min(len(spool.names), _FOOTER_COLUMNS)):
        tail = _last_texts(spool, place)
        found = pc.index(pc.match_substring_regex(tail, _TOTALS), True).as_py()
        if found < 0:
            continue
        label, row = tail[found].as_py(), spool.rows - len(tail) + found + 1
        texts = (per_cell(c, trimmed) for c in spool.chunks(place) if written_texts(c) is not None)
        if sum(pc.equal(own, label).true_count for own in texts) == 1 < row:
            raise Refusal(
                "invalid_data",
                f"{quote(label)} in column {quote(spool.names[place])}, row {row:,} looks like the "
                f"label of a summary, not of an observation. Set `read.rows` to {row - 1} to stop "
                f"above it, or to {spool.rows} to keep every row.",
            )


def _last_texts(spool: Spool, place: int) -> pa.Array:
    tail = pa.array([], pa.string())
    for chunk in spool.chunks(place, start=-_FOOTER_ROWS):
        end = chunk[-_FOOTER_ROWS:]
        texts = (
            pa.nulls(len(end), tail.type) if written_texts(end) is None else per_cell(end, trimmed)
        )
        tail = pa.concat_arrays([tail, texts])[-_FOOTER_ROWS:]
    return tail
