"""A column's chunks as what the engine takes: numbers, or codes into distinct texts."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import TypeVar
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimable.core.arrays import Floats, Ints
from estimable.core.columns import FILE_MARKS, ValueLabels
from estimable.core.errors import quote
from estimable.core.factor import MISSING
from estimable_app.reading.cells import (
    BLANKS,
    Chunk,
    are_exact,
    as_texts,
    holds,
    per_cell,
    trimmed,
    written_texts,
)
from estimable_app.reading.dotted_ids import are_counted, may_be_ids, padded_among
from estimable_app.reading.spelling import Spelling
from estimable_app.reading.spool import Spool

_T = TypeVar("_T")

_MARKS = pa.array(["", *FILE_MARKS])
_NO_TEXT, _EMPTY = pa.scalar(None, pa.string()), pa.scalar("")
_NO_LEVELS = pa.array([], pa.large_string())
_WORD = re.compile(r"(?!inf)[a-z]", re.IGNORECASE)
_PROBED_CELLS = 64
_ROWS_PER_MERGE = 1_000_000
_PARALLEL_ROWS, _PARALLEL_TEXTS = 100_000, 1_000
_THREADS = min(pa.cpu_count(), 4)


class NotNumbers(Exception):
    """A column has text in it, or ids that would merge as numbers."""


@dataclass
class Coder:
    spool: Spool
    place: int
    spelling: Spelling

    @property
    def is_categorical(self) -> bool:
        return self.place in self.spool.categorical

    @property
    def value_labels(self) -> ValueLabels:
        return self.spool.value_labels.get(self.place, ())

    def numbers(self) -> Iterator[Floats]:
        """Raises `NotNumbers` on reaching the first text."""
        if self.is_categorical or self._starts_with_word():
            raise NotNumbers
        has_numbers, padded = False, set[str]()
        each = self._in_parallel if self.spool.has_text(self.place) else map
        for values, own in each(self._read, self.spool.chunks(self.place)):
            padded.update(own)
            has_numbers = has_numbers or not np.isnan(values).all()
            yield values
        distinct = (self._coded(chunk).dictionary for chunk in self.spool.chunks(self.place))
        if are_counted(list(padded), distinct):
            raise NotNumbers
        filled = (pc.not_equal(trimmed(texts), _EMPTY) for texts in self.spool.written(self.place))
        if not has_numbers and any(cells.true_count for cells in filled):
            raise NotNumbers  # with no number beside it, NA may be a level

    def codes(self, texts: list[str]) -> Iterator[Ints]:
        """Fills `texts` once the last codes are taken."""
        known = self._levels_by_value() if self.is_categorical else _NO_LEVELS
        for group in _groups(self.spool.chunks(self.place)):
            coded = list(self._in_parallel(self._coded, group))
            found = self._tidy(pa.concat_arrays([chunk.dictionary for chunk in coded]))
            merged = pc.dictionary_encode(pa.concat_arrays([known, found.cast(known.type)]))
            new_codes = _filled(merged.indices[len(known) :])
            known = merged.dictionary
            subject = f"Column {quote(self.spool.names[self.place])}"
            self.spool.settings.check("max_levels", len(known), subject)
            for chunk in coded:
                size = len(chunk.dictionary)
                yield np.append(new_codes[:size], np.int32(MISSING)).take(_filled(chunk.indices))
                new_codes = new_codes[size:]
        texts += known.to_pylist()

    def _levels_by_value(self) -> pa.Array:
        """Of a declared factor that came as numbers, and so without an order of its own."""
        numbers = takewhile(lambda c: pa.types.is_float64(c.type), self.spool.chunks(self.place))
        ascending = pa.chunked_array([c.unique() for c in numbers], pa.float64()).unique().sort()
        return as_texts(ascending).unique().drop_null().cast(_NO_LEVELS.type)

    def _starts_with_word(self) -> bool:
        """Most columns of text do, which spares trying them under every spelling of numbers."""
        texts = next(self.spool.written(self.place), pa.nulls(0))[:1].drop_null().to_pylist()
        return any(_WORD.match(text) and text.strip(BLANKS) not in FILE_MARKS for text in texts)

    @cached_property
    def _decimal(self) -> str:
        return self.spelling.decimal_of(self.place)

    def _in_parallel(self, work: Callable[[Chunk], _T], chunks: Iterable[Chunk]) -> Iterator[_T]:
        """In order, and only a few chunks ahead. Arrow's kernels release the interpreter."""
        if self.spool.rows < _PARALLEL_ROWS or self._has_few_texts():
            yield from map(work, chunks)
            return
        if not self.is_categorical:
            _ = self._decimal  # settled here, as it reads the spool, which one thread alone may
        with ThreadPoolExecutor(_THREADS) as pool:
            pending: deque[Future[_T]] = deque()
            for chunk in chunks:
                pending.append(pool.submit(work, chunk))
                if len(pending) > _THREADS + 1:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _has_few_texts(self) -> bool:
        """As in a column that its reader has coded, which leaves too little for threads to do."""
        return sum(map(len, islice(self.spool.written(self.place), 1))) < _PARALLEL_TEXTS

    def _plain(self, texts: pa.Array) -> pa.Array:
        return self.spelling.respell(trimmed(texts), self._decimal)

    def _flat(self, chunk: Chunk) -> pa.Array:
        return pc.coalesce(chunk.field("number"), self._plain(chunk.field("text")))

    def _read(self, chunk: Chunk) -> tuple[Floats, list[str]]:
        """The numbers, and the spellings that may be of counted ids."""
        values = self._numbers_in(chunk).to_numpy(zero_copy_only=False)
        if written_texts(chunk) is None or not may_be_ids(values):
            return values, []
        padded = padded_among(per_cell(chunk, trimmed), values)
        return values, self._plain(padded).to_pylist() if len(padded) else []

    def _numbers_in(self, chunk: Chunk) -> pa.Array:
        if pa.types.is_float64(chunk.type):
            return chunk
        if pa.types.is_struct(chunk.type):
            return _parse(_unmarked(self._flat(chunk)))
        return per_cell(chunk, self._read_numbers)

    def _read_numbers(self, texts: pa.Array) -> pa.Array:
        """Most columns need no respelling, or just the comma changed, so that is tried first."""
        if self._decimal == "." or not holds(texts, "."):
            quick = texts if self._decimal == "." else pc.replace_substring(texts, ",", ".")
            with suppress(NotNumbers):
                return _parse(quick)
            with suppress(NotNumbers):
                return _parse(_unmarked(trimmed(quick)))
        if len(texts) > _PROBED_CELLS:
            self._read_numbers(texts[:_PROBED_CELLS])
        return _parse(_unmarked(self._plain(texts)))

    def _coded(self, chunk: Chunk) -> pa.DictionaryArray:
        """With numbers spelled plainly in its dictionary, which may therefore repeat a text."""
        if pa.types.is_struct(chunk.type):
            return pc.dictionary_encode(self._flat(chunk))
        if pa.types.is_float64(chunk.type):
            return pc.dictionary_encode(as_texts(chunk))
        coded = pc.dictionary_encode(chunk)
        tidy = trimmed if self.is_categorical else self._plain
        return pa.DictionaryArray.from_arrays(coded.indices, tidy(coded.dictionary), safe=False)

    def _tidy(self, texts: pa.Array) -> pa.Array:
        """An accent makes the same level whether or not it is a character of its own."""
        if (is_ascii := pc.string_is_ascii(texts)).false_count:
            accented = pc.invert(is_ascii).fill_null(False)
            composed = [normalize("NFC", text) for text in texts.filter(accented).to_pylist()]
            texts = pc.replace_with_mask(texts, accented, pa.array(composed, pa.string()))
        return pc.if_else(pc.equal(texts, _EMPTY), _NO_TEXT, texts)


def _filled(codes: pa.Array) -> Ints:
    filled: Ints = (
        codes.cast(pa.int32()).fill_null(MISSING) if codes.null_count else codes
    ).to_numpy()
    return filled


def _unmarked(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(texts, _MARKS), _NO_TEXT, texts)


def _parse(texts: pa.Array) -> pa.Array:
    try:
        if len(texts) > 16 * _PROBED_CELLS:  # a cast goes on after it has failed, and slowly
            texts[:_PROBED_CELLS].cast(pa.float64())
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        raise NotNumbers from None
    # Arrow takes nan, which is no mark; and long ids would merge as floats.
    if (
        not are_exact(numbers)
        and pc.match_substring_regex(texts, r"(?i)nan|^[-+]?\d{16,}$").true_count
    ):
        raise NotNumbers
    return numbers


def _groups(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    group: list[Chunk] = []
    rows = 0
    for chunk in chunks:
        group.append(chunk)
        if (rows := rows + len(chunk)) >= _ROWS_PER_MERGE:
            yield group
            group, rows = [], 0
    if group:
        yield group
