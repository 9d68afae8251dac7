"""A result as one JSON document."""

import orjson

from estimable_app.submissions import Answer


def as_json(answer: Answer) -> bytes:
    """orjson writes NaN and infinity as null, as the contract wants."""
    result = answer.result
    document = {
        "analysis": result.analysis,
        "tables": {n: [] if table is None else table.rows() for n, table in result.tables.items()},
        "notes": result.notes,
        "plots": result.plots,
        "provenance": vars(answer.provenance),
    }
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
