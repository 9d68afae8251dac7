"""One table as CSV, Arrow or Parquet."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from estimable.core.factor import Factor
from estimable.core.table import Table
from estimable.numerics.blocks import map_blocks, row_blocks

_TYPES = {float: pa.float64(), int: pa.int64(), str: pa.string(), bool: pa.bool_()}
_LIKE_A_FORMULA = r"^[=+\-@\t\r]"
_PLAIN_NUMBER = r"^[-+]?[0-9.]+(e[-+]?[0-9]+)?$"


def as_csv(table: Table) -> bytes:
    """Arrow spells numbers in one thread, so each core gets blocks of rows."""
    columns = _arrow_table(table)
    safe = [_as_text(column) if column.type == pa.string() else column for column in columns]
    columns = pa.table(safe, names=columns.column_names)

    def write(rows: slice) -> Any:
        sink = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=not rows.start)
        pyarrow.csv.write_csv(columns[rows], sink, options)
        return sink.getvalue()

    return b"".join(map_blocks(write, row_blocks(len(columns), columns.num_columns)))


def as_arrow(table: Table) -> memoryview:
    columns, sink = _arrow_table(table), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, columns.schema) as writer:
        writer.write_table(columns)
    return memoryview(sink.getvalue())


def as_parquet(table: Table) -> memoryview:
    sink = pa.BufferOutputStream()
    texts = [name for name, kind in table.kinds.items() if kind.cell is str]
    pyarrow.parquet.write_table(_arrow_table(table), sink, use_dictionary=texts)
    return memoryview(sink.getvalue())


def _arrow_table(table: Table) -> pa.Table:
    return pa.table({name: _arrow_column(table, name) for name in table.kinds})


def _arrow_column(table: Table, name: str) -> pa.Array:
    column, cell = getattr(table, name), table.kinds[name].cell
    if isinstance(column, Factor):
        return pa.array(column.levels, pa.string()).take(column.codes)
    if column is None:
        return pa.nulls(len(table), _TYPES[cell])
    if cell is float:
        numbers = np.broadcast_to(np.asarray(column, np.float64), len(table))
        return pa.array(numbers, mask=None if (known := np.isfinite(numbers)).all() else ~known)
    if isinstance(column, np.ndarray | list | tuple):
        return pa.array(column, _TYPES[cell])
    return pa.repeat(pa.scalar(column, _TYPES[cell]), len(table))


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A leading apostrophe keeps a spreadsheet from running a level such as =1+1."""
    if column.null_count == len(column):
        return column
    risky = pc.and_not(
        pc.match_substring_regex(column, _LIKE_A_FORMULA),
        pc.match_substring_regex(column, _PLAIN_NUMBER),
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
