"""The files of spreadsheet programs and statistical packages, parsed by `parser_process`."""

import json
import os
import pickle
import subprocess
import sys
import zipfile
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Timer
from typing import Any

import pyarrow as pa

from estimable.core.errors import Refusal, quote, suggestion
from estimable_app.reading import grid, parser_process
from estimable_app.reading.cells import Chunk, chunk_of_arrow, chunk_of_values, text_of
from estimable_app.reading.footers import Footer
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.spool import Spool

_XML_BYTES_PER_CELL = 100
_MOST_UNLABELLED = 20
_SIGNS_OF_SIZE = ("Cell limit exceeded", "memory allocation", "MemoryError")


class ParserFailed(Exception):
    pass


def read_workbook(path: Path, options: ReadOptions, spool: Spool) -> ReadOptions:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        spool.expect(0, 0, unpacked)
        spool.settings.check("max_cells", unpacked // _XML_BYTES_PER_CELL)
    with closing(_findings(spool, "sheet", path, options.sheet)) as findings:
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


def read_variables(reader: str, path: Path, options: ReadOptions, spool: Spool) -> None:
    """SPSS, Stata or SAS, by the name of pyreadstat's function."""
    with closing(_findings(spool, "variables", path, reader, options.encoding)) as findings:
        rows, width = next(findings)
        spool.expect(rows, width)
        spool.settings.check("max_cells", rows * width)
        chunks = []
        for place, (name, cells, labels, is_single) in enumerate(findings):
            spool.add_columns([name])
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


def _findings(spool: Spool, task: str, path: Path, *arguments: Any) -> Generator[Any, None, None]:
    settings, overdue = spool.settings, Event()
    order = json.dumps([task, str(path), settings.max_cells, *arguments])
    command = [sys.executable, "-P", parser_process.__file__]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}
    with TemporaryFile() as orders, TemporaryFile() as errors:
        orders.write(order.encode())  # not as an argument, whose length the system limits
        orders.seek(0)
        with subprocess.Popen(
            command, stdin=orders, stdout=subprocess.PIPE, stderr=errors, env=environment
        ) as child:

            def stop() -> None:
                overdue.set()
                child.kill()

            assert child.stdout
            timer = Timer(settings.max_parser_seconds, stop)
            timer.daemon = True
            timer.start()
            try:
                while True:
                    yield pickle.load(child.stdout)
            except (EOFError, pickle.UnpicklingError):
                if child.wait() == 0:
                    return
            finally:
                timer.cancel()
                child.kill()
        errors.seek(0)
        report = errors.read().decode(errors="replace").strip()
    if overdue.is_set():
        raise Refusal(
            "too_large",
            f"The file was not read in {settings.max_parser_seconds:g} seconds. Save it as CSV or "
            "Parquet, or raise ESTIMABLE_MAX_PARSER_SECONDS.",
        )
    if any(sign in report for sign in _SIGNS_OF_SIZE):
        settings.check("max_cells", settings.max_cells + 1)
    raise ParserFailed(report.rpartition("\n")[2].partition(": ")[2] or "its parser stopped")
