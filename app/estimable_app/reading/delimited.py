"""CSV and its kin. Python's reader defines what a file means; Arrow's is for large, clean ones."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from estimable.core.errors import Refusal, quote
from estimable_app.reading import grid
from estimable_app.reading.cells import BLANKS, are_exact, holds, per_cell, trimmed, written_texts
from estimable_app.reading.footers import MOST_NOTES, Footer, is_note
from estimable_app.reading.grid import Header, Row
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.spool import Spool

LARGE_BYTES = 2**18
BLOCK_BYTES = 2**24

_LONGEST_LINE = 2**24
_END_BYTES = 2**16
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 2**21
_SEPARATOR_LINE = re.compile(r'"?sep=([\t!#-/:-@|])"?[,;\t ]*\s*', re.IGNORECASE)
_LINE_END = re.compile(rb"\r\n?|\n")
_CODED = pa.dictionary(pa.int32(), pa.string())
_PLAIN_NUMBER = re.compile(r"-?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")
_COMMA_NUMBER = re.compile(r"\s*[-<>]?[0-9.]+(,[0-9]+)?\s*")


class _NotClean(Exception):
    """The file needs the reader that can pass over its quirks, or say where it is broken."""


def read_delimited(path: Path, options: ReadOptions, spool: Spool) -> ReadOptions:
    with path.open(encoding="utf-8-sig") as text:
        sample = _sample(_lines(text))
        declared = None
        if sample and (line := _SEPARATOR_LINE.fullmatch(sample[0])):
            declared, sample[0] = line[1], "\n"
        delimiter = options.delimiter or declared or _delimiter_of(sample, options)
        header, rows = grid.split_header(_rows(chain(sample, _lines(text)), delimiter), options)
        footer = Footer(options)
        rows = footer.without_notes(rows)
        first = list(islice(rows, 1))
        width = len(first[0][1]) if first else header.width
        try:
            if not first or options.rows or path.stat().st_size < LARGE_BYTES:
                raise _NotClean
            _add_large(spool, path, delimiter, header, first[0], options)
            _look_at_end(footer, path, delimiter, spool.rows)
        except (_NotClean, pa.ArrowInvalid):
            spool.clear()
            grid.add_rows(spool, header, _even(chain(first, rows), header, width))
    footer.finish(spool)
    return options.but(delimiter=delimiter, header_row=header.row)


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            detail = (
                f"A line has more than {_LONGEST_LINE:,} characters. Send the table as Parquet."
            )
            raise Refusal("too_large", detail)
        yield line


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

    return max("\t;,", key=even_rows)


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    padding = re.compile(f'" +(?={re.escape(delimiter)}|$)')
    if delimiter != " ":
        lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise Refusal(
            "unreadable_file",
            f"A cell that starts on line {number:,} does not end properly ({error}). The file may "
            'be cut short; otherwise close the quotation mark, and write one inside a cell as "".',
        ) from None


def _even(rows: Iterable[Row], header: Header, width: int) -> Iterator[Row]:
    """A row of another width has lost or gained a cell, and nothing tells which."""
    for number, cells in rows:
        beyond = any(map(grid.is_filled, cells[header.width :]))
        if beyond or len(cells) != width or width <= header.places[-1]:
            raise _uneven(number, len(cells), header, width, cells[0])
        yield number, cells


def _uneven(number: int, found: int, header: Header, width: int, start: str) -> Refusal:
    wanted, model = (header.width, "the header") if found != header.width else (width, "the row")
    where = f" on line {header.row:,}" if found != header.width else " below the header"
    cause = (
        "Put quotation marks round cells that hold the delimiter, and name every column"
        if found > wanted
        else "The file may be cut short. Add the empty cells, or leave out a footer by `read.rows`"
    )
    return Refusal(
        "unreadable_file",
        f"Line {number:,}, which starts with {quote(start)}, has {found:,} cells, but {model}"
        f"{where} has {wanted:,}. {cause}; or set `read.delimiter` or `read.header_row`.",
    )


def _add_large(
    spool: Spool, path: Path, delimiter: str, header: Header, first: Row, options: ReadOptions
) -> None:
    """Arrow parses and codes each column as its first cell suggests, unless a later one forbids."""
    line, cells = first
    if len(cells) <= header.places[-1] or delimiter == " ":
        raise _NotClean
    kinds = [pa.float64() if _PLAIN_NUMBER.fullmatch(cell) else _CODED for cell in cells]
    if pa.float64() in kinds and delimiter != ";" and options.decimal != ",":
        with suppress(_NotClean, pa.ArrowInvalid):
            _add_blocks(spool, path, delimiter, header, kinds, line)
            return
        spool.clear()
    _add_blocks(spool, path, delimiter, header, [pa.string()] * len(cells), line)


def _add_blocks(
    spool: Spool,
    path: Path,
    delimiter: str,
    header: Header,
    kinds: list[pa.DataType],
    first_line: int,
) -> None:
    spool.add_columns(header.names)
    width, has_numbers = len(kinds), pa.float64() in kinds
    names = list(map(str, range(width)))
    # Each of Arrow's threads needs whole rows, and a wide table enough of them.
    reading = pa.csv.ReadOptions(column_names=names, block_size=min(2**21 + 200 * width, 2**25))
    parsing = pa.csv.ParseOptions(
        delimiter=delimiter, invalid_row_handler=_skip_if_blank(delimiter)
    )
    converting = pa.csv.ConvertOptions(
        column_types=dict(zip(names, kinds, strict=True)),
        null_values=[""],
        strings_can_be_null=True,
    )
    for block, has_quotes, is_ascii in _blocks(path, first_line, delimiter):
        converting.check_utf8 = not is_ascii
        for batch in pa.csv.read_csv(block, reading, parsing, converting).to_batches():
            columns = _without_blank_rows(batch).columns
            texts = [own for own in map(written_texts, columns) if own is not None]
            if has_quotes and any(holds(column, "\r\n") for column in texts):
                raise _NotClean  # a stray quotation mark may have swallowed rows
            if has_numbers and any(map(_needs_spellings, columns)):
                raise _NotClean
            if any(column.null_count < len(column) for column in columns[header.width :]):
                raise _NotClean
            spool.add_rows(len(columns[0]), [columns[place] for place in header.places])


def _look_at_end(footer: Footer, path: Path, delimiter: str, n_rows: int) -> None:
    """Arrow drops blank rows without a trace, and takes notes for data. No cell spans lines."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _END_BYTES, 0))
        lines = file.read().splitlines()[1:][-2 * MOST_NOTES :]
    rows = list(grid.filled_rows(_rows(map(bytes.decode, lines), delimiter)))[-n_rows:]
    notes = takewhile(lambda row: is_note(row[1]), reversed(rows))
    if any(isinstance(row, grid.AfterBlank) for row in notes):
        raise _NotClean
    footer.mark_gaps(rows, n_rows - len(rows))


def _needs_spellings(column: pa.Array) -> bool:
    """A comma puts the whole file's decimal mark in doubt. `nan` and long ids are no numbers."""
    texts = written_texts(column)
    return not are_exact(column) if texts is None else holds(texts, ",")


def _blocks(path: Path, first_line: int, delimiter: str) -> Iterator[tuple[pa.Buffer, bool, bool]]:
    """Whole lines, from the first row of data; whether they have quotes, and are ASCII."""
    with path.open("rb") as file:
        ends = islice(_LINE_END.finditer(file.read(BLOCK_BYTES)), first_line - 2, None)
        if (above := next(ends, None)) is None:
            raise _NotClean
        file.seek(above.end())
        block = bytearray(BLOCK_BYTES)
        while size := file.readinto(block):
            end = size
            if size == BLOCK_BYTES:
                end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
                file.seek(end - size, 1)
            has_quotes = block.find(b'"', 0, end) >= 0
            if not end or (has_quotes and not _quotes_are_plain(block, end, delimiter)):
                raise _NotClean
            yield pa.py_buffer(block)[:end], has_quotes, block.isascii()


def _quotes_are_plain(block: bytearray, end: int, delimiter: str) -> bool:
    content = np.frombuffer(block, np.uint8, end)
    places = np.flatnonzero(content == ord('"'))
    if len(places) % 2:
        return False
    # Next to each pair of marks stands the edge of a cell, or another pair.
    outside = np.concatenate([places[::2] - 1, places[1::2] + 1])
    is_edge = np.zeros(256, dtype=bool)
    is_edge[list(f'{delimiter}"\r\n'.encode())] = True
    return bool(is_edge[content[outside[(outside >= 0) & (outside < end)]]].all())


def _skip_if_blank(delimiter: str) -> Callable[[Any], str]:
    return lambda row: "error" if row.text.strip(BLANKS + delimiter) else "skip"


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = None
    for column in batch.itercolumns():
        cells = column if blank is None else column.take(blank)
        if pa.types.is_float64(cells.type):
            places = pc.indices_nonzero(cells.is_null())
        else:
            places = pc.indices_nonzero(pc.equal(per_cell(cells, trimmed), "").fill_null(True))
        blank = places if blank is None else blank.take(places)
        if not len(blank):
            return batch
    kept = np.ones(len(batch), dtype=bool)
    kept[np.asarray(blank)] = False
    return batch.filter(kept)
