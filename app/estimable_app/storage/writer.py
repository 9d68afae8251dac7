"""Files and inline data, written in the stored form."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import orjson

from estimable.core.arrays import Floats, Ints
from estimable.core.columns import NumberColumn, TextColumn, Vocabulary
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable_app.reading.options import ReadOptions
from estimable_app.settings import Settings
from estimable_app.storage.layout import ENTRIES, NUMBER_TYPE, Contents, Entry, segment_name
from estimable_app.storage.opened import OpenedFile, check_filled

SEGMENT_BYTES = 2**25
"""A segment ends with the column that takes it past this: what one fetch from a bucket costs."""

_ALIGNMENT = 64
_WIDE_CODES = np.dtype("<i4")
_BLOCK_ROWS = 2**20
_LISTED_LEVELS = 1_000

_OnFull = Callable[[Path], None]
"""Told of each segment that is complete while others are yet to be written."""


def write_file(file: OpenedFile, folder: Path, on_full: _OnFull | None = None) -> None:
    with closing(_Writer(folder, file.contents.rows, on_full)) as writer:
        for place, name in enumerate(file.spool.names):
            try:
                file.code(place, partial(writer.add_numbers, name), partial(writer.add_codes, name))
            except Refusal as refusal:
                writer.add_unreadable(name, refusal)


def write_inline(data: Dataset, form: str, folder: Path, settings: Settings) -> Contents:
    check_filled(data.n_rows, len(data.columns))
    settings.check("max_rows", data.n_rows, "The table")
    settings.check("max_columns", len(data.columns), "The table")
    settings.check("max_cells", data.n_rows * len(data.columns), "The table")
    with closing(_Writer(folder, data.n_rows)) as writer:
        for name in data.columns:
            try:
                column = data.columns[name]
            except Refusal as refusal:
                writer.add_unreadable(name, refusal)
                continue
            if isinstance(column, NumberColumn):
                writer.add_numbers(name, [column.values])
            else:
                writer.add_codes(name, [column.codes], column.vocabulary, False)
    return Contents(
        rows=data.n_rows,
        n_columns=len(data.columns),
        format=form,
        read=ReadOptions(),
        read_requested=ReadOptions(),
    )


def _levels(name: str, vocabulary: Vocabulary, categorical: bool) -> list[str]:
    texts = vocabulary.texts
    each_once = Dataset(
        {name: TextColumn(np.arange(len(texts)), vocabulary, categorical)}, len(texts)
    )
    return list(each_once.as_found(name, texts if vocabulary.counted_id else None).levels)


class _Writer:
    """A column whose chunks raise leaves nothing behind: the next one starts where it did."""

    def __init__(self, folder: Path, rows: int, on_full: _OnFull | None = None) -> None:
        self._folder, self._rows, self._on_full = folder, rows, on_full
        self._entries: list[Entry] = []
        self._segment, self._end = 0, 0
        self._file = (folder / segment_name(0)).open("w+b")

    def add_numbers(self, name: str, chunks: Iterable[Floats]) -> None:
        start, missing = self._begin(), 0
        for values in chunks:
            self._file.write(np.ascontiguousarray(values, NUMBER_TYPE).data)
            missing += int(np.count_nonzero(np.isnan(values)))
        self._finish(Entry(name=name, type="number", dtype=NUMBER_TYPE, missing=missing), start)

    def add_codes(
        self, name: str, chunks: Iterable[Ints], vocabulary: Vocabulary, declared: bool
    ) -> None:
        """Its texts need be complete only when the chunks end."""
        start, missing, texts = self._begin(), 0, vocabulary.texts
        for codes in chunks:
            self._file.write(np.ascontiguousarray(codes, _WIDE_CODES).data)
            missing += int(np.count_nonzero(codes < 0))
        dtype = np.min_scalar_type(-len(texts) - 1).newbyteorder("<")
        if dtype != _WIDE_CODES:
            self._narrow(start, dtype)
        entry = Entry(name=name, type="categorical" if declared else "text", dtype=dtype.str)
        size = self._file.write(orjson.dumps(texts))
        entry.update({"missing": missing, "n_levels": len(texts), "text_bytes": size})
        if len(texts) <= _LISTED_LEVELS:
            entry["levels"] = _levels(name, vocabulary, declared)
        if vocabulary.value_labels:
            entry["value_labels"] = list(vocabulary.value_labels)
        self._finish(entry, start)

    def add_unreadable(self, name: str, refusal: Refusal) -> None:
        reason = (refusal.code, refusal.detail)
        self._entries.append(Entry(name=name, type="unreadable", refusal=reason))

    def close(self) -> None:
        with self._file:
            self._file.truncate(self._end)
        (self._folder / ENTRIES).write_bytes(orjson.dumps(self._entries))

    def _begin(self) -> int:
        if self._end >= SEGMENT_BYTES:
            with self._file:
                self._file.truncate(self._end)
            if self._on_full:
                self._on_full(Path(self._file.name))
            self._segment, self._end = self._segment + 1, 0
            self._file = (self._folder / segment_name(self._segment)).open("w+b")
        return self._file.seek(self._end + -self._end % _ALIGNMENT)

    def _finish(self, entry: Entry, start: int) -> None:
        entry.update({"segment": self._segment, "start": start})
        self._entries.append(entry)
        self._end = self._file.tell()

    def _narrow(self, start: int, dtype: np.dtype[np.generic]) -> None:
        for row in range(0, self._rows, _BLOCK_ROWS):
            self._file.seek(start + row * _WIDE_CODES.itemsize)
            block = self._file.read(min(_BLOCK_ROWS, self._rows - row) * _WIDE_CODES.itemsize)
            self._file.seek(start + row * dtype.itemsize)
            self._file.write(np.frombuffer(block, _WIDE_CODES).astype(dtype).data)
