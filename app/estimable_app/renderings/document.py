"""A result as one JSON document."""

from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_jsonable_python

from estimable.catalog import CATALOG
from estimable.core.arrays import stretches
from estimable.core.result import Result, Section
from estimable.core.table import Table, is_single
from estimable.numerics.blocks import map_blocks
from estimable_app.problems import problem_of
from estimable_app.submissions import Answer

_FEW_ROWS, _BLOCK_ROWS = 2_048, 8_192


def as_json(answer: Answer) -> bytes:
    result = answer.result
    document = _result(result) | {"provenance": vars(answer.provenance)}
    if CATALOG[result.analysis].sections:
        document |= {"sections": list(map(_section, result.sections)), "summary": result.summary}
    return _dumps(document)


def _dumps(value: Any) -> bytes:
    """orjson writes NaN and infinity as null."""
    return orjson.dumps(value, default=to_jsonable_python, option=orjson.OPT_SERIALIZE_NUMPY)


def _result(result: Result) -> dict[str, Any]:
    return {
        "analysis": result.analysis,
        "tables": {n: [] if table is None else _rows(table) for n, table in result.tables.items()},
        "notes": result.notes,
        "plots": result.plots,
    }


def _rows(table: Table) -> list[Any]:
    if (length := len(table)) <= _FEW_ROWS:
        return table.rows()
    return map_blocks(lambda rows: _joined(table.take(rows)), stretches(0, length, _BLOCK_ROWS))


def _joined(table: Table) -> orjson.Fragment:
    """Spelled by columns and joined by Arrow, which makes no objects and frees the interpreter."""
    pieces, between = [], b"{"
    for name in table.kinds:
        between += _dumps(name) + b":"
        if is_single(column := getattr(table, name)):
            between += _dumps(column) + b","
        else:
            pieces += [between, _spelled(table, name)]
            between = b","
    rows = pc.binary_join_element_wise(*pieces, between[:-1] + b"},", b"")
    return orjson.Fragment(rows.buffers()[2][: rows.total_values_length - 1].to_pybytes())


def _spelled(table: Table, name: str) -> pa.Array:
    column = getattr(table, name)
    if isinstance(column, np.ndarray) and column.dtype.kind in "fib":
        return pc.split_pattern([_dumps(np.ascontiguousarray(column))[1:-1]], ",").values
    return pa.array(list(map(_dumps, table.cells(name))), pa.binary())


def _section(section: Section) -> dict[str, Any]:
    error = section.error and problem_of(section.error)
    heading = {"title": section.title, "split": section.split, "request": section.question}
    return heading | _result(section.result) | {"error": error}
