"""What text and spreadsheets share: a table somewhere in a grid of cells."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from estimable.core.errors import Refusal
from estimable_app.reading.cells import (
    BLANKS,
    chunk_of_values,
    text_of,
)
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.spool import Spool

Row = tuple[int, Sequence[Any]]
"""A row's number as its user sees it, and its cells."""

BATCH_CELLS = 2_000_000

_BATCH_ROWS = 8_192
_TOP_ROWS, _TOP_CELLS = 1_000, 500_000


class AfterBlank(tuple[int, Sequence[Any]]):
    """A row that follows a blank one."""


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
    follows_blank = False
    for row in rows:
        if has_cells := any(map(is_filled, row[1])):
            yield AfterBlank(row) if follows_blank else row
        follows_blank = not has_cells


def top_of(rows: Iterator[Row]) -> list[Row]:
    """Enough rows to tell the table from the titles above it."""
    top, cells = [], 0
    for row in islice(rows, _TOP_ROWS):
        top.append(row)
        if (cells := cells + len(row[1])) > _TOP_CELLS:
            break
    return top


def header_place(top: Sequence[Row]) -> int:
    fullest = 0
    for _, cells in top:
        if len(cells) > fullest:  # or it cannot be fuller, which spares counting nearly all
            fullest = max(fullest, _count_filled(cells))
    if fullest == 2 and _is_indexed_column([cells for _, cells in top[:2]]):
        return 0
    return next(i for i, (_, cells) in enumerate(top) if 2 * _count_filled(cells) > fullest)


def _is_indexed_column(rows: Sequence[Sequence[Any]]) -> bool:
    """As R and pandas write one column: with rows counted from 1 or 0, under no name."""
    if list(map(len, rows)) != [2, 2]:
        return False
    return not is_filled(rows[0][0]) and text_of(rows[1][0]) in ("0", "1")


def _count_filled(cells: Sequence[Any]) -> int:
    return sum(map(is_filled, cells))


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
    size = min(max(BATCH_CELLS // header.width, 1), _BATCH_ROWS)
    while batch := [cells for _, cells in islice(rows, size)]:
        columns = list(zip(*batch, strict=True))
        spool.add_rows(len(batch), [columns[place] for place in header.places], chunk_of_values)
