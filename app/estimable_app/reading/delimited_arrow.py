"""Delimited text without quirks, by Arrow, which is many times as fast as Python's reader."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from estimable_app.reading.cells import BLANKS, are_exact, holds, per_cell, trimmed, written_texts
from estimable_app.reading.dotted_ids import columns_with_tens, may_be_ids
from estimable_app.reading.file import File
from estimable_app.reading.grid import Header, Row
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.spool import Spool

BLOCK_BYTES = 2**24

_SCANNED_FIRST_BYTES = 2**20  # up to here, a scan is quicker than a look at each column
_LINE_END = re.compile(rb"\r\n?|\n")
_CODED = pa.dictionary(pa.int32(), pa.string())
_PLAIN_NUMBER = re.compile(r"-?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")


class NotClean(Exception):
    """The file needs the reader that can pass over its quirks, or say where it is broken."""


class Layout(NamedTuple):
    delimiter: str
    header: Header
    first: Row


def add_clean(spool: Spool, file: File, size: int, layout: Layout, options: ReadOptions) -> None:
    """Arrow parses and codes each column as its first cell suggests, unless a later one forbids.

    The table ends after `size` bytes.
    """
    delimiter, header, (_, cells) = layout
    if len(cells) <= header.places[-1] or delimiter == " ":
        raise NotClean
    kinds = [pa.float64() if _PLAIN_NUMBER.fullmatch(cell) else _CODED for cell in cells]
    if pa.float64() in kinds and delimiter != ";" and options.decimal != ",":
        with suppress(NotClean):
            _add_blocks(spool, file, size, layout, kinds)
            return
        spool.clear()
    _add_blocks(spool, file, size, layout, [pa.string()] * len(cells))


def _add_blocks(
    spool: Spool, file: File, size: int, layout: Layout, kinds: list[pa.DataType]
) -> None:
    delimiter, header, (first_line, _) = layout
    spool.add_columns(header.names)
    width, has_numbers = len(kinds), pa.float64() in kinds
    names = list(map(str, range(width)))
    # Each of Arrow's threads needs whole rows, and a wide table enough of them.
    share = min(2**21 + 200 * width, 2**25)
    reading = pa.csv.ReadOptions(
        column_names=names, block_size=share, use_threads=file.repays_threads
    )
    parsing = pa.csv.ParseOptions(
        delimiter=delimiter, invalid_row_handler=_skip_if_blank(delimiter)
    )
    converting = pa.csv.ConvertOptions(
        column_types=dict(zip(names, kinds, strict=True)),
        null_values=[""],
        strings_can_be_null=True,
    )

    def read(block: pa.Buffer) -> pa.Table:
        try:
            return pa.csv.read_csv(block, reading, parsing, converting)
        except pa.ArrowInvalid:
            raise NotClean from None

    for block, has_quotes, is_ascii in _blocks(file, size, first_line, delimiter):
        converting.check_utf8 = not is_ascii
        parsing.newlines_in_values = may_span = has_quotes and not has_numbers
        table = read(block)
        if has_numbers and (ids := _columns_of_ids(table, block, delimiter)):
            if spool.rows:
                raise NotClean  # the blocks before have lost their spellings
            converting.column_types |= dict.fromkeys(ids, pa.string())
            table = read(block)
        for batch in table.to_batches():
            columns = _without_blank_rows(batch).columns
            if may_span:
                columns = list(map(_with_plain_breaks, columns))
            if has_numbers and any(_needs_spellings(column, delimiter) for column in columns):
                raise NotClean
            if any(column.null_count < len(column) for column in columns[header.width :]):
                raise NotClean
            spool.add_rows(len(columns[0]), [columns[place] for place in header.places])


def _columns_of_ids(table: pa.Table, block: pa.Buffer, delimiter: str) -> list[str]:
    """Those that were parsed as numbers, and may have merged 1.1 with 1.10."""

    def is_doubtful(column: pa.ChunkedArray) -> bool:
        chunks = column.chunks if pa.types.is_float64(column.type) else []
        return any(may_be_ids(chunk.to_numpy(zero_copy_only=False)) for chunk in chunks)

    if len(block) > _SCANNED_FIRST_BYTES and not any(map(is_doubtful, table.itercolumns())):
        return []
    places = columns_with_tens(block, delimiter).intersection(range(table.num_columns))
    return [table.field(place).name for place in places if is_doubtful(table[place])]


def _needs_spellings(column: pa.Array, delimiter: str) -> bool:
    """A comma puts the whole file's decimal mark in doubt. `nan` and long ids are no numbers.

    A delimiter or a line break within a cell would have misled the search for ids.
    """
    texts = written_texts(column)
    return not are_exact(column) if texts is None else holds(texts, f",\r\n{delimiter}")


def _with_plain_breaks(texts: pa.Array) -> pa.Array:
    """As Python reads them."""
    return pc.replace_substring_regex(texts, "\r\n?", "\n") if holds(texts, "\r") else texts


def _blocks(
    file: File, size: int, first_line: int, delimiter: str
) -> Iterator[tuple[pa.Buffer, bool, bool]]:
    """Whole rows, from the first of the data; whether they have quotes, and are ASCII."""
    block = bytearray(min(file.size + 1, BLOCK_BYTES))
    with file.open() as content:
        ends = islice(_LINE_END.finditer(block, 0, content.readinto(block)), first_line - 2, None)
        if (above := next(ends, None)) is None:
            raise NotClean
        start = above.end()
        while content.seek(start) < size:
            end = content.readinto(memoryview(block)[: size - start])
            if start + end < size:
                end = _last_row_end(block)
            has_quotes = block.find(b'"', 0, end) >= 0
            if has_quotes and not _quotes_are_plain(block, end, delimiter):
                raise NotClean  # a stray one may have swallowed rows
            yield pa.py_buffer(block)[:end], has_quotes, block.isascii()
            start += end


def _last_row_end(block: bytearray) -> int:
    end, mark = len(block), b"\n" if b"\n" in block else b"\r"
    quotes = block.count(b'"') if b'"' in block else 0  # a search is far quicker than a count
    while before := block.rfind(mark, 0, end) + 1:
        quotes -= block.count(b'"', before, end)
        if not quotes % 2:
            return before
        end = before - 1
    raise NotClean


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
            if not cells.null_count:
                return batch
            places = pc.indices_nonzero(cells.is_null())
        else:
            places = pc.indices_nonzero(pc.equal(per_cell(cells, trimmed), "").fill_null(True))
        blank = places if blank is None else blank.take(places)
        if not len(blank):
            return batch
    kept = np.ones(len(batch), dtype=bool)
    kept[np.asarray(blank)] = False
    return batch.filter(kept)
