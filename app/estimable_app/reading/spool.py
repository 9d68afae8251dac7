"""A table that arrives in batches of rows and leaves column by column, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import IO, Any

import pyarrow as pa

from estimable.core.columns import ValueLabels
from estimable.core.errors import Refusal, quote
from estimable_app.reading.cells import Chunk, NotCells, tidy, written_texts
from estimable_app.settings import Settings

HELD_BYTES = 256 * 2**20
_NUMBER_BYTES = 8


class Spool:
    def __init__(
        self, overflow: Callable[[], IO[bytes]], settings: Settings, unpacked_limit: str
    ) -> None:
        self.settings = settings
        self._open_overflow = overflow
        self._unpacked_limit = unpacked_limit
        self.clear()

    @cached_property
    def _overflow(self) -> IO[bytes]:
        return self._open_overflow()

    def clear(self) -> None:
        self.names: list[str] = []
        self.rows = 0
        self.sheets: list[str] = []
        self.ignored_rows: list[int] = []
        self.categorical: set[int] = set()
        """The columns whose source declares their levels, in the order of their dictionaries."""
        self.value_labels: dict[int, ValueLabels] = {}
        self.faults: dict[int, Refusal] = {}
        self._columns: list[list[Chunk | tuple[int, int]]] = []
        self._with_text: set[int] = set()
        self._bytes = 0

    def expect(self, rows: int, columns: int, unpacked_bytes: int = 0) -> None:
        """Refuse a table that is too large, as soon as its size is known."""
        self.settings.check("max_rows", rows)
        self.settings.check("max_columns", columns)
        size = max(unpacked_bytes, rows * columns * _NUMBER_BYTES)
        self.settings.check(self._unpacked_limit, size)

    def add_columns(self, names: Sequence[str]) -> None:
        """In the rows so far they are empty."""
        self.expect(self.rows, len(self.names) + len(names))
        self.names += map(tidy, names)
        empty = [pa.nulls(self.rows, pa.float64())] if self.rows else []
        self._columns += [list(empty) for _ in names]

    def add_rows(
        self, rows: int, columns: Sequence[Any], convert: Callable[[Any], Chunk] = lambda c: c
    ) -> None:
        self.rows += rows
        for place, cells in enumerate(columns if rows else []):
            if place in self.faults:
                continue
            try:
                self._keep(place, convert(cells))
            except NotCells as found:
                self.faults[place] = Refusal(
                    "invalid_data",
                    f"Column {quote(self.names[place])} holds {found}. A cell must be a number, "
                    "text, a boolean or a date.",
                )
        self.expect(self.rows, len(self.names), self._bytes)

    def chunks(self, place: int, start: int = 0) -> Iterator[Chunk]:
        for chunk in self._columns[place][start:]:
            if isinstance(chunk, tuple):
                offset, size = chunk
                self._overflow.seek(offset)
                yield pa.ipc.open_stream(self._overflow.read(size)).read_next_batch().column(0)
            else:
                yield chunk

    @property
    def is_held(self) -> bool:
        """Whether all of it is in memory."""
        return self._bytes <= HELD_BYTES

    def has_text(self, place: int) -> bool:
        return place in self._with_text

    def written(self, place: int) -> Iterator[pa.Array]:
        """The parts of a column that its source holds as text."""
        if self.has_text(place):
            found = map(written_texts, self.chunks(place))
            yield from (texts for texts in found if texts is not None)

    def _keep(self, place: int, chunk: Chunk) -> None:
        if place not in self.categorical and not pa.types.is_float64(chunk.type):
            self._with_text.add(place)
        self._bytes += chunk.get_total_buffer_size()
        if self.is_held:
            self._columns[place].append(chunk)
            return
        batch, start = pa.record_batch([chunk], ["cells"]), self._overflow.seek(0, 2)
        with pa.ipc.new_stream(self._overflow, batch.schema) as writer:
            writer.write_batch(batch)
        self._columns[place].append((start, self._overflow.tell() - start))
