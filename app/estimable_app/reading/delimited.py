"""CSV and its kin. Python's reader defines what a file means; Arrow's is for clean ones."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice

from estimable.core.errors import Refusal, quote
from estimable_app.reading import grid
from estimable_app.reading.delimited_arrow import Layout, NotClean, add_clean
from estimable_app.reading.delimited_ending import Ending
from estimable_app.reading.delimited_rows import lines_of, rows_of
from estimable_app.reading.file import File
from estimable_app.reading.footers import Footer
from estimable_app.reading.grid import Header, Row
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.spool import Spool

_DELIMITERS = "\t;,"
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 2**21
_SEPARATOR_LINE = re.compile(r'"?sep=([\t!#-/:-@|])"?[,;\t ]*\s*', re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"\s*[-<>]?[0-9.]+(,[0-9]+)?\s*")


def read_delimited(file: File, options: ReadOptions, spool: Spool) -> ReadOptions:
    with file.text() as text:
        sample = _sample(lines_of(text))
        declared = None
        if sample and (line := _SEPARATOR_LINE.fullmatch(sample[0])):
            declared, sample[0] = line[1], "\n"
        delimiter = options.delimiter or declared
        try_arrow = partial(_try_arrow, file, options, spool)
        guess = _guess_layout(sample, delimiter, options)
        if guess and try_arrow(guess):
            delimiter, header, _ = guess
        else:
            delimiter = delimiter or _delimiter_of(sample, options)
            lines = chain(sample, lines_of(text))
            header, rows = grid.split_header(rows_of(lines, delimiter), options)
            footer = Footer(options)
            rows = footer.without_notes(rows)
            first = list(islice(rows, 1))
            layout = Layout(delimiter, header, first[0]) if first else None
            if layout is None or layout == guess or not try_arrow(layout):
                width = len(first[0][1]) if first else header.width
                grid.add_rows(spool, header, _even(chain(first, rows), header, width))
                footer.finish(spool)
    return options.but(delimiter=delimiter, header_row=header.row)


def _try_arrow(file: File, options: ReadOptions, spool: Spool, layout: Layout) -> bool:
    """Fills the spool, or leaves it empty."""
    with suppress(NotClean):
        if not options.rows:
            ending = Ending(file, layout.delimiter)
            add_clean(spool, file, ending.table_bytes, layout, options)
            ending.footer(options, layout.header, spool.rows).finish(spool)
            return True
    spool.clear()
    return False


def _guess_layout(sample: list[str], delimiter: str | None, options: ReadOptions) -> Layout | None:
    """From two lines. If all the others prove as wide, the rules below would find the same."""
    delimiter = delimiter or next((d for d in _DELIMITERS if sample and d in sample[0]), None)
    if delimiter is None or options.header_row:
        return None
    with suppress(Refusal):  # a cell may span lines
        header, rows = grid.split_header(rows_of(sample[:2], delimiter), options)
        for first in rows:
            if 2 * len(header.places) > header.width == len(first[1]) > 1:
                return Layout(delimiter, header, first)
    return None


def _sample(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for line in islice(lines, _SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS and len(sample) > 2:
            break
    return sample


def _delimiter_of(sample: list[str], options: ReadOptions) -> str:
    """The one that makes the longest even table. Commas lose ties, as numbers hold them too."""
    sample = sample[(options.header_row or 1) - 1 :] or sample
    name, *values = [line for line in sample if line.strip()] or [""]
    if values and "," not in name and all(map(_COMMA_NUMBER.fullmatch, values)):
        return "\t"  # a single column

    def even_rows(delimiter: str) -> int:
        if not any(delimiter in line for line in sample):
            return 0
        reader = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        try:
            top = list(grid.filled_rows(enumerate(reader)))
        except csv.Error:
            return 0
        if not top:
            return len(sample)  # nothing but delimiters
        table = [cells for _, cells in top[grid.header_place(top) :]]
        widths = Counter(len(cells) for cells in table).most_common(1)
        return sum(count for width, count in widths if width > 1)

    return max(_DELIMITERS, key=even_rows)


def _even(rows: Iterable[Row], header: Header, width: int) -> Iterator[Row]:
    """A row of another width has lost or gained a cell, and nothing tells which."""
    has_spare, is_short = width > header.width, width <= header.places[-1]
    for number, cells in rows:
        beyond = has_spare and any(map(grid.is_filled, cells[header.width :]))
        if beyond or len(cells) != width or is_short:
            raise _uneven(number, len(cells), header, width, cells[0])
        yield number, cells


def _uneven(number: int, found: int, header: Header, width: int, start: str) -> Refusal:
    wanted, model = (header.width, "the header") if found != header.width else (width, "the row")
    where = f" on line {header.row:,}" if found != header.width else " below the header"
    cause = (
        "Put quotation marks round cells that hold the delimiter, and name every column, even "
        "one of row names"
        if found > wanted
        else "The file may be cut short. Add the empty cells, or leave out a footer by `read.rows`"
    )
    return Refusal(
        "unreadable_file",
        f"Line {number:,}, which starts with {quote(start)}, has {found:,} cells, but {model}"
        f"{where} has {wanted:,}. {cause}; or set `read.delimiter` or `read.header_row`.",
    )
