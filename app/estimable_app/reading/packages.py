"""The files of spreadsheet programs and statistical packages, parsed by `parser_process`."""

import pickle
import zipfile
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from estimable.core.errors import Refusal, listing, quote, suggestion
from estimable.core.factor import level_name
from estimable_app.reading import grid, parser_process
from estimable_app.reading.cells import Chunk, chunk_of_arrow, chunk_of_values, text_of, tidy
from estimable_app.reading.file import File
from estimable_app.reading.footers import Footer
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.spool import Spool
from estimable_app.warm_processes import ProcessDied, WarmProcesses

PARSERS = WarmProcesses(parser_process.__file__, OPENBLAS_NUM_THREADS="1", RUST_BACKTRACE="0")

_XML_BYTES_PER_CELL = 100
_MOST_UNLABELLED = 20
_SIGNS_OF_SIZE = ("Cell limit exceeded", "memory allocation", "MemoryError")


class ParserFailed(Exception):
    pass


def read_workbook(file: File, options: ReadOptions, spool: Spool) -> ReadOptions:
    if zipfile.is_zipfile(file.path()):
        with zipfile.ZipFile(file.path()) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        spool.expect(0, 0, unpacked)
        spool.settings.check("max_cells", unpacked // _XML_BYTES_PER_CELL)
    with _findings(spool, "sheet", file, options.sheet) as findings:
        names, name = next(findings)
        spool.sheets = names
        if name is None:
            wanted = str(options.sheet or 1)
            detail = f"The workbook has no sheet {quote(wanted)}. {suggestion(wanted, names)}"
            raise Refusal("unreadable_file", detail, "/read/sheet")
        spool.settings.check("max_cells", size := next(findings), f"The sheet {quote(name)}")
        if not size:
            others = (
                f"`read.sheet` chooses from {listing(names)}" if names[1:] else "Export it again"
            )
            raise Refusal("unreadable_file", f"The sheet {quote(name)} is empty. {others}.")
        tall = next(findings)
        header, rows = grid.split_header(chain.from_iterable(findings), options)
        for first, last in () if options.header_row else tall:
            if first <= header.row < last:
                raise _tall_header(first, last)
        footer = Footer(options)
        grid.add_rows(spool, header, footer.without_notes(rows))
    footer.finish(spool)
    return options.but(sheet=name, header_row=header.row)


def _tall_header(first: int, last: int) -> Refusal:
    """Its lower names, such as years, could pass for observations."""
    return Refusal(
        "unreadable_file",
        f"The header is merged over rows {first:,} to {last:,}, so a column has several names. "
        f"Set `read.header_row` to the row just above the data, which may be {last}, or make the "
        "header one row.",
        "/read/header_row",
    )


def read_variables(reader: str, file: File, options: ReadOptions, spool: Spool) -> None:
    """SPSS, Stata or SAS, by the name of pyreadstat's function."""
    with _findings(spool, "variables", file, reader, options.encoding) as findings:
        rows, width = next(findings)
        spool.expect(rows, width)
        spool.settings.check("max_cells", rows * width)
        chunks = []
        for place, (name, cells, labels, is_single) in enumerate(findings):
            spool.add_columns([name or ""])  # a damaged file may have lost it
            if labels.keys().isdisjoint(cells):  # the labels of missing codes have left no cell
                chunks.append(_unlabelled(cells, is_single))
                continue
            levels = _levels(cells, labels)
            spool.value_labels[place] = [
                (tidy(levels[code]), level_name(code)) for code in labels if code in levels
            ]
            if len(levels) - len(labels) <= _MOST_UNLABELLED:
                spool.categorical.add(place)
                chunks.append(_coded(cells, levels))
            else:  # such as an age with a label on 999: text among numbers, and no factor
                chunks.append(chunk_of_values([levels[c] if c in labels else c for c in cells]))
        spool.add_rows(rows, chunks)


def _unlabelled(cells: list[Any], is_single: bool) -> Chunk:
    chunk = chunk_of_values(cells)
    if is_single and pa.types.is_float64(chunk.type):
        return chunk_of_arrow(chunk.cast(pa.float32()))
    return chunk


def _levels(cells: list[Any], labels: dict[Any, str]) -> dict[Any, str]:
    """By code, in order. Two codes are two levels, even under one label."""
    codes = sorted({cell for cell in cells if cell == cell and cell not in (None, "")})
    names = {code: labels.get(code) or text_of(code) or "" for code in codes}
    shared = {name for name, count in Counter(names.values()).items() if count > 1}
    return {c: f"{name} ({text_of(c)})" if name in shared else name for c, name in names.items()}


def _coded(cells: list[Any], levels: dict[Any, str]) -> Chunk:
    places = {code: place for place, code in enumerate(levels)}
    indices = pa.array(map(places.get, cells), pa.int32())
    return pa.DictionaryArray.from_arrays(indices, pa.array(levels.values(), pa.string()))


@contextmanager
def _findings(spool: Spool, task: str, file: File, *arguments: Any) -> Iterator[Iterator[Any]]:
    settings = spool.settings
    order = [task, str(file.path()), settings.max_cells, *arguments]
    try:
        with PARSERS.answering(order, settings.max_parser_seconds, file.owner) as answer:
            findings = iter(partial(_next_finding, answer), None)
            yield findings
            deque(findings, maxlen=0)
    except TimeoutError:
        raise Refusal(
            "too_large",
            f"The file was not read in {settings.max_parser_seconds:g} seconds. Save it as CSV or "
            "Parquet, or raise ESTIMABLE_MAX_PARSER_SECONDS.",
        ) from None
    except ProcessDied as death:
        if any(sign in death.last_words for sign in _SIGNS_OF_SIZE):
            settings.check("max_cells", settings.max_cells + 1)
        cause = death.last_words.rpartition("\n")[2].partition(": ")[2]
        raise ParserFailed(cause or "its parser stopped") from None


def _next_finding(answer: IO[bytes]) -> Any:
    try:
        return pickle.load(answer)
    except pickle.UnpicklingError:
        raise EOFError from None
