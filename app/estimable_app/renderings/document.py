"""A result as one JSON document."""

from typing import Any

import orjson
from pydantic_core import to_jsonable_python

from estimable.catalog import CATALOG
from estimable.core.arrays import stretches
from estimable.core.result import Result, Section
from estimable.core.table import Table
from estimable_app.problems import problem_of
from estimable_app.submissions import Answer

_BATCH_ROWS = 512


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
    """A long table is written in batches, whose rows are freed while they are still in cache."""
    if (length := len(table)) <= _BATCH_ROWS:
        return table.rows()
    batches = map(table.take, stretches(0, length, _BATCH_ROWS))
    return [orjson.Fragment(_dumps(batch.rows())[1:-1]) for batch in batches]


def _section(section: Section) -> dict[str, Any]:
    error = section.error and problem_of(section.error)
    heading = {"title": section.title, "split": section.split, "request": section.question}
    return heading | _result(section.result) | {"error": error}
