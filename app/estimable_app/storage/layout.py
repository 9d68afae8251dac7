"""The stored form of a data set, and its columns as arrays over that form.

    file            the original bytes
    columns-0, ...  segments: columns one after the other, each whole, little-endian and aligned
    columns.json    an `Entry` for each column
    manifest.json   the `Manifest`, without which the rest does not count

A numeric column is float64. A text column is its codes, then its texts as a JSON list.
"""

import ctypes
import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Literal, NotRequired

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, Field, TypeAdapter
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from estimable.core.arrays import Floats, Ints
from estimable.core.columns import Column, Columns, NumberColumn, TextColumn, Vocabulary
from estimable.core.dataset import Dataset
from estimable.core.errors import Code, Refusal, listing, quote, unknown_column
from estimable.core.factor import MISSING
from estimable_app.reading.options import ReadOptions
from estimable_app.storage.damage import damaged

FORMAT_VERSION = 1
FILE, ENTRIES, MANIFEST = "file", "columns.json", "manifest.json"
NUMBER_TYPE = "<f8"

RESIDENT_ROWS = 25_000_000
"""A longer table's pages are given back as a streaming analysis passes them."""
_HUGE_PAGE = 2**21

ColumnType = Literal["number", "text", "categorical", "unreadable"]


class Contents(BaseModel):
    rows: int
    n_columns: int
    format: str = Field(description="Of the file; or `columns`, `records` or `summary`.")
    sheets: list[str] = Field(default=[], description="All the sheets of a workbook.")
    ignored_rows: list[int] = Field(
        default=[], description="Notes below the table, as a spreadsheet or an editor numbers them."
    )
    read: ReadOptions = Field(description="How the file was read.")
    read_requested: ReadOptions = Field(description="The part of `read` that the upload set.")

    @property
    def is_file(self) -> bool:
        return self.format not in ("columns", "records", "summary")


class Manifest(Contents):
    id: str
    name: str | None = Field(description="The name of the uploaded file.")
    sha256: str = Field(description="Of the original bytes.")
    bytes: int = Field(description="The size of the original.")
    stored_bytes: int = Field(description="The size of the original and the columns together.")
    created_at: datetime
    expires_at: datetime | None
    format_version: int = Field(description="Of the stored form.")

    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)


class Entry(TypedDict):
    """Where a column is; or, if it is unreadable, why."""

    name: str
    type: ColumnType
    missing: NotRequired[int]
    segment: NotRequired[int]
    start: NotRequired[int]
    dtype: NotRequired[str]
    n_levels: NotRequired[int]
    levels: NotRequired[list[str]]
    text_bytes: NotRequired[int]
    value_labels: NotRequired[list[tuple[str, str]]]
    refusal: NotRequired[tuple[Code, str]]


_PLACE = {"segment", "start", "dtype"}
_NEEDED: dict[ColumnType, set[str]] = {
    "number": _PLACE,
    "text": _PLACE | {"text_bytes"},
    "categorical": _PLACE | {"text_bytes"},
    "unreadable": {"refusal"},
}


def segment_name(number: int) -> str:
    return f"columns-{number}"


class SheetColumns(Columns):
    """A column that is not found may be on another sheet."""

    def __init__(self, names: Iterable[str], load: Callable[[str], Column], of: Contents) -> None:
        super().__init__(names, load)
        self._contents = of

    def __getitem__(self, name: str) -> Column:
        sheet, sheets = str(self._contents.read.sheet), self._contents.sheets
        if len(sheets) > 1 and name not in self:
            raise Refusal(
                "unknown_column",
                f"{unknown_column(name, self).detail} The sheet {quote(sheet)} was read; "
                f"`read.sheet` chooses from {listing(sheets)}.",
            )
        return super().__getitem__(name)


class StoredTable:
    """Read-only views of mapped segments. `locate` gives a part's path on this machine."""

    def __init__(self, contents: Contents, locate: Callable[[str], Path]) -> None:
        self.contents = contents
        with _intact(contents, ENTRIES):
            self.entries = _entries(locate(ENTRIES).read_bytes(), contents.n_columns)
        mappings: list[NDArray[np.uint8]] = []
        self.segment = cache(lambda number: _mapped(locate(segment_name(number)), mappings))
        entries, load = self.entries, _loader(contents, self.segment)
        self.column = column = cache(lambda place: load(entries[place]))
        names = [entry["name"] for entry in entries]
        places = {name: place for place, name in enumerate(names)}
        columns = SheetColumns(names, lambda name: column(places[name]), contents)
        unloads = contents.rows > RESIDENT_ROWS and hasattr(mmap, "MADV_DONTNEED")
        release = partial(_unload, mappings) if unloads else None
        self.data = Dataset(columns, contents.rows, contents.format == "summary", release=release)
        self.weight = sum(1 + entry.get("n_levels", 0) for entry in self.entries)
        """How many Python objects it may come to hold."""

    def map_all(self) -> None:
        for number in {entry["segment"] for entry in self.entries if "segment" in entry}:
            self.segment(number)


@contextmanager
def _intact(contents: Contents, part: str) -> Iterator[None]:
    """A table without a manifest was written a moment ago, so any fault in it is the service's."""
    try:
        yield
    except (ValueError, LookupError, TypeError):
        if not isinstance(contents, Manifest):
            raise
        raise damaged(contents.id, part, "is cut short or garbled") from None


def _entries(content: bytes, count: int) -> list[Entry]:
    entries = _entry_list().validate_json(content)
    if len(entries) != count or not all(_NEEDED[e["type"]] <= e.keys() for e in entries):
        raise ValueError("The entries are incomplete.")
    return entries


@cache
def _entry_list() -> TypeAdapter[list[Entry]]:
    return TypeAdapter(list[Entry])


def _loader(
    contents: Contents, segment: Callable[[int], NDArray[np.uint8]]
) -> Callable[[Entry], Column]:
    """Apart from the table, so that no cycle keeps the mappings of a dropped table alive."""

    def load(entry: Entry) -> Column:
        if entry["type"] == "unreadable":
            raise Refusal(*entry["refusal"])
        with _intact(contents, segment_name(entry["segment"])):
            return _column(contents, entry, segment(entry["segment"]))

    return load


def _column(contents: Contents, entry: Entry, content: NDArray[np.uint8]) -> Column:
    cells = np.frombuffer(content, entry["dtype"], contents.rows, entry["start"])
    if entry["type"] == "number":
        return NumberColumn(cells)
    start = entry["start"] + cells.nbytes
    texts = orjson.loads(content[start : start + entry["text_bytes"]].data)
    codes = cells if contents.rows <= RESIDENT_ROWS else cells[:1]  # those stay on disk
    if codes.min() < MISSING or codes.max() >= len(texts):
        raise ValueError("A code has no text.")
    vocabulary = Vocabulary(texts, entry.get("value_labels", ()))
    return TextColumn(cells, vocabulary, entry["type"] == "categorical", contents.is_file)


def _mapped(path: Path, mappings: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    import pyarrow as pa  # unlike Python's, its mappings keep no file descriptor open

    with pa.memory_map(str(path)) as file:
        content = np.frombuffer(file.read_buffer(), np.uint8)
    content.flags.writeable = False
    mappings.append(content)
    return content


def _unload(mappings: list[NDArray[np.uint8]], cells: Floats | Ints) -> None:
    """Only from a mapped file, which fills the pages again: other memory would come back zeroed."""
    for content in mappings:
        if np.may_share_memory(content, cells):
            # A fault maps the pages around it too, so those just behind are given back again.
            first = cells.ctypes.data // _HUGE_PAGE * _HUGE_PAGE
            start, stop = max(first, content.ctypes.data), cells.ctypes.data + cells.nbytes
            _madvise()(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)


@cache
def _madvise() -> Callable[..., int]:
    return ctypes.CDLL(None).madvise
