"""Cells of any type, brought to the few forms that the rest of reading knows.

A chunk of a column is float64, text, a dictionary of text, or a struct of `text` and `number`
where a source mixes the two: a number that is stored as one must not be taken for a spelling.
"""

from collections.abc import Callable, Sequence
from datetime import date, time, timedelta
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from estimable.core.factor import level_name

Chunk: TypeAlias = pa.Array

EXACT_INTEGERS = 2**53
BLANKS = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"

_ZERO_TIME = [(r"(\.\d*[1-9])0*$", r"\1"), (r"\.0+$", ""), (" 00:00:00$", ""), (" ", "T")]
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class NotCells(Exception):
    """A column holds lists, objects or bytes."""


def chunk_of_values(cells: Sequence[Any]) -> Chunk:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {float} or (
        kinds <= {int, float} and not any(abs(cell) > EXACT_INTEGERS for cell in cells if cell)
    ):
        return pa.array(np.array(cells, dtype=np.float64))
    if kinds == {str}:
        return pa.array(cells, pa.string())
    if kinds & {list, dict}:
        row = next(cell for cell in cells if isinstance(cell, list | dict))
        raise NotCells(f"nested values such as {str(row)[:60]}")
    texts = [cell if isinstance(cell, str) else None for cell in cells]
    others = [None if isinstance(cell, str) else text_of(cell) for cell in cells]
    fields = [pa.array(texts, pa.string()), pa.array(others, pa.string())]
    return pa.StructArray.from_arrays(fields, ["text", "number"])


def text_of(cell: Any) -> str | None:
    if cell is None or cell != cell:
        return None
    if isinstance(cell, date | time):
        return cell.isoformat().removesuffix("T00:00:00")
    if isinstance(cell, timedelta):  # like a time, but its hours go on past 24
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell.days < 0)}{hours:02}{str(rest).removeprefix('0')}"
    return level_name(cell) if isinstance(cell, int | float) else str(cell)


def chunk_of_arrow(array: pa.Array) -> Chunk:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return chunk_of_arrow(array.storage)
    if types.is_dictionary(kind):
        levels = as_texts(chunk_of_arrow(array.dictionary))
        return pa.DictionaryArray.from_arrays(array.indices, levels)
    if types.is_integer(kind):
        extremes = pc.min_max(array).as_py().values()
        is_id = any(abs(extreme) > EXACT_INTEGERS for extreme in extremes if extreme)
        return array.cast(pa.string() if is_id else pa.float64())
    if types.is_float32(kind):
        # 0.1 must stay 0.1, as a level or a missing mark, and not become 0.10000000149.
        return array.cast(pa.string()).cast(pa.float64())
    if types.is_floating(kind) or types.is_null(kind):
        return array.cast(pa.float64())
    if types.is_decimal(kind):
        texts = array.cast(pa.string())
        return texts if kind.scale == 0 else texts.cast(pa.float64())
    if types.is_duration(kind):
        return pc.divide(array.cast(pa.int64()).cast("float64", safe=False), _PER_SECOND[kind.unit])
    if types.is_temporal(kind) and not types.is_interval(kind):
        return _iso_texts(array)
    try:
        texts = array.cast(pa.string())
        texts.validate(full=True)
    except pa.ArrowException:
        raise NotCells(f"values of the type {kind}") from None
    return texts


def _iso_texts(array: pa.Array) -> Chunk:
    zoned = types.is_timestamp(array.type) and array.type.tz is not None
    coded = pc.dictionary_encode(array.cast(pa.timestamp(array.type.unit)) if zoned else array)
    texts = coded.dictionary.cast(pa.string())
    if zoned:
        texts = pc.replace_substring_regex(
            texts, r"(\.\d*[1-9])0*$|\.0+$|$", r"\1Z", max_replacements=1
        )
    for pattern, replacement in _ZERO_TIME:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return pa.DictionaryArray.from_arrays(coded.indices, texts)


def as_texts(chunk: Chunk) -> pa.Array:
    if types.is_float64(chunk.type):
        coded = pc.dictionary_encode(chunk)
        names = pa.array(map(text_of, coded.dictionary.to_pylist()), pa.string())
        return names.take(coded.indices)
    if types.is_struct(chunk.type):
        return pc.coalesce(chunk.field("number"), chunk.field("text"))
    if types.is_dictionary(chunk.type):
        return chunk.dictionary.take(chunk.indices)
    return chunk


def written_texts(chunk: Chunk) -> pa.Array | None:
    """The cells of a chunk that their source holds as text."""
    if types.is_struct(chunk.type):
        return chunk.field("text")
    if types.is_dictionary(chunk.type):
        return chunk.dictionary
    return chunk if types.is_string(chunk.type) else None


def per_cell(chunk: Chunk, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a function of the written texts, and give its value for each row."""
    changed = change(written_texts(chunk))
    return changed.take(chunk.indices) if types.is_dictionary(chunk.type) else changed


def are_exact(numbers: pa.Array) -> bool:
    """Whether none is NaN, or so large that it may have lost a digit."""
    values = numbers.to_numpy(zero_copy_only=False)
    exact = (values > -EXACT_INTEGERS) & (values < EXACT_INTEGERS)
    return bool(np.count_nonzero(exact) + numbers.null_count == len(values))


def trimmed(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim(texts, BLANKS)


def tidy(text: str) -> str:
    return normalize("NFC", text.strip(BLANKS))


def holds(texts: pa.Array, wanted: str) -> bool:
    """Whether the texts hold one of these bytes. A scan of them all, far faster than by cell."""
    content = bytes(texts.buffers()[2] or b"")
    return any(byte in content for byte in wanted.encode("latin-1"))
