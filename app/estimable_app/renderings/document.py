"""A result as one JSON document."""

from typing import Any

import orjson
from pydantic_core import to_jsonable_python

from estimable.catalog import CATALOG
from estimable.core.result import Result, Section
from estimable_app.problems import problem_of
from estimable_app.submissions import Answer


def as_json(answer: Answer) -> bytes:
    """orjson writes NaN and infinity as null."""
    result = answer.result
    document = _result(result) | {"provenance": vars(answer.provenance)}
    if CATALOG[result.analysis].sections:
        document |= {"sections": list(map(_section, result.sections)), "summary": result.summary}
    return orjson.dumps(document, default=to_jsonable_python, option=orjson.OPT_SERIALIZE_NUMPY)


def _result(result: Result) -> dict[str, Any]:
    return {
        "analysis": result.analysis,
        "tables": {n: [] if table is None else table.rows() for n, table in result.tables.items()},
        "notes": result.notes,
        "plots": result.plots,
    }


def _section(section: Section) -> dict[str, Any]:
    error = section.error and problem_of(section.error)
    heading = {"title": section.title, "split": section.split, "request": section.question}
    return heading | _result(section.result) | {"error": error}
