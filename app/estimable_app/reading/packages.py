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

from estimable.core.errors import Refusal, quote, suggestion
from estimable_app.reading import grid, parser_process
from estimable_app.reading.cells import Chunk, chunk_of_arrow, chunk_of_values, text_of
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
        spool.settings.check("max_cells", next(findings), f"The sheet {quote(name)}")
        header, rows = grid.split_header(chain.from_iterable(findings), options)
        footer = Footer(options)
        grid.add_rows(spool, header, footer.without_notes(rows))
    footer.finish(spool)
    return options.but(sheet=name, header_row=header.row)


def read_variables(reader: str, file: File, options: ReadOptions, spool: Spool) -> None:
    """SPSS, Stata or SAS, by the name of pyreadstat's function."""
    with _findings(spool, "variables", file, reader, options.encoding) as findings:
        rows, width = next(findings)
        spool.expect(rows, width)
        spool.settings.check("max_cells", rows * width)
        chunks = []
        for place, (name, cells, labels, is_single) in enumerate(findings):
            spool.add_columns([name or ""])  # a damaged file may have lost it
            if (chunk := _labelled(cells, labels)) is None:
                chunk = _unlabelled(cells, is_single)
            elif len(chunk.dictionary) - len(labels) <= _MOST_UNLABELLED:
                spool.categorical.add(place)
            else:  # such as an age with a label on 999: text among numbers, and no factor
                chunk = chunk_of_values([labels.get(cell, cell) for cell in cells])
            chunks.append(chunk)
        spool.add_rows(rows, chunks)


def _unlabelled(cells: list[Any], is_single: bool) -> Chunk:
    chunk = chunk_of_values(cells)
    if is_single and pa.types.is_float64(chunk.type):
        return chunk_of_arrow(chunk.cast(pa.float32()))
    return chunk


def _labelled(cells: list[Any], labels: dict[Any, str]) -> pa.DictionaryArray | None:
    """Levels in the order of their codes; None if no cell has a label, as missing ones have not."""
    if labels.keys().isdisjoint(cells):
        return None
    codes = sorted({cell for cell in cells if cell == cell and cell not in (None, "")})
    names = [labels.get(code) or text_of(code) for code in codes]
    # Two codes are two levels, even under one label.
    shared = {name for name, count in Counter(names).items() if count > 1}
    names = [f"{n} ({text_of(c)})" if n in shared else n for n, c in zip(names, codes, strict=True)]
    places = {code: place for place, code in enumerate(codes)}
    indices = pa.array(map(places.get, cells), pa.int32())
    return pa.DictionaryArray.from_arrays(indices, pa.array(names, pa.string()))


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
