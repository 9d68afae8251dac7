"""A program that runs the parsers of spreadsheets and of statistical packages' files.

They build a whole file in memory, hold the interpreter meanwhile, and abort if memory runs out.
So they get a process of their own, with a limit on its memory. It imports nothing else of the
service. Each order is a line of JSON, and its findings leave as pickles, up to a None.
"""

import copyreg
import gc
import json
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from io import BytesIO
from itertools import chain
from typing import Any
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile

_BATCH_CELLS = 20_000  # the service works on one batch while the next is packed
_BYTES_PER_CELL = 128
_ROWS_HEADED = 20
_BASE_BYTES = 2**30
_SPAN_FORMATS = ("TIME", "DTIME", "HHMM")  # of SPSS and SAS, which store seconds
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

_Range = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of its first cell and of its last, from 0."""


def sheet_named(wanted: str | int, names: Sequence[str]) -> str | None:
    """A number may name a sheet too, such as 2024."""
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    by_name = {name: name for name in names}
    choices = by_name | by_number if isinstance(wanted, int) else by_number | by_name
    return choices.get(str(wanted))


def sheet(path: str, most_cells: int, wanted: str | int | None) -> Iterator[Any]:
    """The sheets' names and the one chosen; its size; its tall headings; batches of its rows."""
    import python_calamine as calamine

    copyreg.pickle(calamine.CellError, _as_text)
    book = calamine.CalamineWorkbook.from_path(path)
    sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [s.name for s in sheets]
    visible = (s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible)
    name = next(visible, None) if wanted is None else sheet_named(wanted, names)
    yield names, name
    if name is None:
        return
    try:
        found = book.get_sheet_by_name(name, load_merged_cells=True)
        merged: Iterable[_Range] = found.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        found = book.get_sheet_by_name(name, load_merged_cells=False)
        merged = _ods_merges(path, name)
    yield found.height * found.width
    if found.start is None or found.height * found.width > most_cells:
        return
    rows: list[list[Any]] = found.to_python(preserve_errors=True, empty_as_none=True)
    ranges, first = _within(rows, found.start, merged), found.start[0] + 1
    _fill_merged(rows, ranges)
    yield [(first + top, first + last) for top, last in _tall_headings(rows, ranges)]
    size = _BATCH_CELLS // found.width + 1
    for start in range(0, len(rows), size):
        yield list(enumerate(rows[start : start + size], first + start))


def _as_text(error: Any) -> Any:
    """A cell such as #DIV/0! is unpickled as those characters."""
    return str, (error.value,)


def _ods_merges(path: str, name: str) -> Iterator[_Range]:
    def count(element: Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    with ZipFile(path) as archive:
        content = archive.read("content.xml")
    top, is_wanted, unseen = 0, False, content.count(b"-spanned=")
    for event, element in iterparse(BytesIO(content), ["start", "end"]):
        if not unseen:  # mostly after a title, which spares parsing the table again
            return
        if event == "start" and element.tag == f"{_ODS}table":
            is_wanted = element.get(f"{_ODS}name") == name
        elif event == "end" and element.tag == f"{_ODS}table-row":
            left = 0
            for cell in element:
                unseen -= sum(key.endswith("-spanned") for key in cell.attrib)
                height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                if is_wanted and height * width > 1:
                    yield (top, left), (top + height - 1, left + width - 1)
                left += count(cell, "columns-repeated")
            top += count(element, "rows-repeated") * is_wanted
            element.clear()


def _within(
    rows: list[list[Any]], origin: tuple[int, int], ranges: Iterable[_Range]
) -> list[_Range]:
    """Those that start among the rows, counted from their corner."""
    moved = (
        ((top - origin[0], left - origin[1]), (bottom - origin[0], right - origin[1]))
        for (top, left), (bottom, right) in ranges
    )
    return [own for own in moved if 0 <= own[0][0] < len(rows) and 0 <= own[0][1] < len(rows[0])]


def _fill_merged(rows: list[list[Any]], ranges: list[_Range]) -> None:
    """A cell merged downwards belongs to each of its rows. What a merge hides is dropped."""
    for (top, left), (bottom, right) in ranges:
        value, width = rows[top][left], len(rows[top][left : right + 1])
        for row in rows[top : bottom + 1]:
            row[left : right + 1] = [None] * width
        rows[top][left] = value
    for (top, left), (bottom, _) in ranges:
        for row in rows[top + 1 : bottom + 1]:
            if any(cell is not None for cell in row):
                row[left] = rows[top][left]


def _tall_headings(rows: list[list[Any]], ranges: list[_Range]) -> Iterator[tuple[int, int]]:
    """The first and last filled row of each merged cell with data below, unlike a side note."""
    for (top, left), (bottom, _) in ranges:
        below = rows[bottom + 1 : bottom + 1 + _ROWS_HEADED]
        if rows[top][left] is not None and any(row[left] is not None for row in below):
            yield top, max(i for i in range(top, bottom + 1) if rows[i][left] is not None)


def variables(path: str, most_cells: int, reader: str, encoding: str | None) -> Iterator[Any]:
    """The numbers of rows and columns; then each variable's name, cells, labels and precision."""
    import pyreadstat

    read = getattr(pyreadstat, reader)
    options = {"output_format": "dict", "encoding": encoding}
    _, about = read(path, metadataonly=True, **options)
    width = max(about.number_columns, 1)
    if (about.number_rows or 0) * width > most_cells:
        yield about.number_rows, width
        return
    limit = 0 if about.number_rows else most_cells // width + 1
    columns, _ = read(path, row_limit=limit, **options)
    formats = about.original_variable_types
    if spans := [name for name in columns if (formats[name] or "").startswith(_SPAN_FORMATS)]:
        seconds, _ = read(path, usecols=spans, disable_datetime_conversion=True, **options)
        columns |= {name: list(map(_span, seconds[name])) for name in spans}
    yield max(map(len, columns.values()), default=0), width
    for name, cells in columns.items():
        is_single = about.readstat_variable_types[name] == "float"
        yield name, list(cells), about.variable_value_labels.get(name, {}), is_single
        columns[name] = None


def _span(seconds: Any) -> Any:
    """pyreadstat would make it a time of day, and so 36:00 the same as 12:00."""
    is_time = isinstance(seconds, float) and seconds == seconds
    return timedelta(seconds=seconds) if is_time else seconds


def _limit_memory(most_cells: int) -> None:
    if sys.platform == "linux":
        import resource

        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        most_bytes = _BASE_BYTES + _BYTES_PER_CELL * most_cells
        with suppress(ValueError):  # a lower limit is in force
            resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, ceiling))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main() -> None:
    gc.disable()  # it would visit every row again and again
    for order in sys.stdin:
        task, path, most_cells, *arguments = json.loads(order)
        _limit_memory(most_cells)
        parser: Any = {"sheet": sheet, "variables": variables}[task]
        for finding in chain(parser(path, most_cells, *arguments), [None]):
            pickle.dump(finding, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        gc.collect(0)


if __name__ == "__main__":
    main()
