"""Parquet and Arrow."""

import struct
from base64 import b64decode
from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from estimable.core.errors import Refusal, quote
from estimable_app.reading.arrow_sizes import unpacked_file_bytes, unpacked_stream_bytes
from estimable_app.reading.cells import chunk_of_arrow
from estimable_app.reading.file import File
from estimable_app.reading.spool import Spool

_BATCH_CELLS = 2**24
_BATCH_ROWS = 2**20


def read_parquet(file: File, spool: Spool) -> None:
    with file.for_arrow() as content:
        described = pq.ParquetFile(content)
        schema, metadata = described.schema_arrow, described.metadata
        groups = range(metadata.num_row_groups)
        unpacked = sum(metadata.row_group(group).total_byte_size for group in groups)
        spool.expect(metadata.num_rows, len(schema), unpacked)
        # Text stays coded as the file has it: spelled out, it could be of any size.
        texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        reader = pq.ParquetFile(
            content, metadata=metadata, read_dictionary=texts, pre_buffer=False, buffer_size=2**16
        )
        batches = reader.iter_batches(_batch_rows(schema), use_threads=file.repays_threads)
        spool.categorical |= _numbered_factors(schema, metadata)
        _add_batches(spool, schema, batches)


def _numbered_factors(schema: pa.Schema, metadata: pq.FileMetaData) -> set[int]:
    """They come back as plain numbers. Only the writer's schema says that they are dictionaries."""
    try:
        written = pa.ipc.read_schema(pa.py_buffer(b64decode(metadata.metadata[b"ARROW:schema"])))
    except (TypeError, KeyError, ValueError):  # another program wrote the file
        return set()
    return {
        place
        for place, (declared, kind) in enumerate(zip(written.types, schema.types, strict=False))
        if types.is_dictionary(declared) and (types.is_integer(kind) or types.is_floating(kind))
    }


def read_arrow_file(file: File, spool: Spool) -> None:
    with file.for_arrow() as content:
        reader = pa.ipc.open_file(content)
        _expect_unpacked(file, spool, unpacked_file_bytes)
        batches = map(reader.get_batch, range(reader.num_record_batches))
        _add_batches(spool, reader.schema, map(_validated, batches))


def read_arrow_stream(file: File, spool: Spool) -> None:
    with file.for_arrow() as content:
        reader = pa.ipc.open_stream(content)
        _expect_unpacked(file, spool, unpacked_stream_bytes)
        _add_batches(spool, reader.schema, map(_validated, reader))


def _expect_unpacked(file: File, spool: Spool, measure: Callable[[pa.Buffer], int]) -> None:
    with file.for_arrow(pa.memory_map) as content:
        try:
            spool.expect(0, 0, measure(content.read_buffer()))
        except (struct.error, OverflowError, EOFError):
            raise pa.ArrowInvalid("a batch is not where the file says") from None


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts a file's offsets and codes until it is asked to check them."""
    batch.validate(full=True)
    return batch


def _batch_rows(schema: pa.Schema) -> int:
    return min(_BATCH_ROWS, _BATCH_CELLS // max(len(schema), 1) + 1)


def _extension_of(field: pa.Field) -> str:
    """Arrow moves the name into the type if some library has registered it."""
    named = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    return str(getattr(field.type, "extension_name", named))


def _add_batches(spool: Spool, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    spool.add_columns(schema.names)
    spool.categorical |= {i for i, kind in enumerate(schema.types) if types.is_dictionary(kind)}
    for place in (i for i, field in enumerate(schema) if _extension_of(field) == "pandas.period"):
        spool.faults[place] = Refusal(
            "invalid_data",
            f"Column {quote(schema.names[place])} holds pandas periods, which are stored as bare "
            "counts. Before saving, convert it to text for groups, or to numbers for a slope.",
        )
    for batch in batches:
        spool.expect(spool.rows + len(batch), len(schema))
        spool.add_rows(len(batch), batch.columns, chunk_of_arrow)
