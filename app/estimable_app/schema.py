"""The OpenAPI description of the analyses, derived from the catalog."""

from functools import reduce
from inspect import cleandoc
from operator import or_
from types import GenericAlias
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.json_schema import models_json_schema

from estimable.catalog import CATALOG
from estimable.core.analysis import Analysis
from estimable.core.glossary import GLOSSARY
from estimable.core.result import Note
from estimable.core.table import Table
from estimable_app import datasets, problems
from estimable_app.access import GUARDED
from estimable_app.analyses import path_of
from estimable_app.headers import LONGEST_KEY
from estimable_app.jobs import routes
from estimable_app.reading.options import ReadOptions
from estimable_app.renderings import FORMATS, NOTES_HEADER
from estimable_app.submissions import Provenance, body_type, fields_type
from estimable_app.uploads import InlineUpload, UploadFields

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_FILE = {"type": "string", "format": "binary"}
_CLOSED = ConfigDict(extra="forbid")
_PREFER = {"$ref": "#/components/parameters/Prefer"}
_IDEMPOTENCY_KEY = {"$ref": "#/components/parameters/IdempotencyKey"}
_SHARED: Json = {
    "securitySchemes": {
        "ApiKey": {"type": "http", "scheme": "bearer", "description": "One of ESTIMABLE_API_KEYS."}
    },
    "parameters": {
        "Prefer": {
            "name": "Prefer",
            "in": "header",
            "description": "`respond-async` answers 202 at once. `wait=N` does so if the request "
            "is queued and has not finished in N seconds.",
            "schema": {"type": "string"},
        },
        "IdempotencyKey": {
            "name": "Idempotency-Key",
            "in": "header",
            "description": "A repeated request returns the first job or data set; another, 409.",
            "schema": {"type": "string", "minLength": 1, "maxLength": LONGEST_KEY},
        },
    },
    "responses": {
        "Accepted": {
            "description": "The request is a job, as `Prefer` asked.",
            "headers": {"Location": {"description": "Of the job.", "schema": {"type": "string"}}},
            "content": {"application/json": {"schema": {"$ref": _REFERENCE.format(model="Job")}}},
        }
    },
}


def row_type(table: type[Table]) -> type[BaseModel]:
    columns: Json = {
        name: (kind.cell | None, Field(description=GLOSSARY[name]))
        for name, kind in table.kinds.items()
    }
    return create_model(
        f"{table.__name__}Row", __doc__=table.__doc__, __config__=_CLOSED, **columns
    )


def tables_type(
    analysis: Analysis[Any], rows: dict[type[Table], type[BaseModel]]
) -> type[BaseModel]:
    on_request = analysis.tables_type.on_request
    tables: Json = {
        name: (
            GenericAlias(list, rows[table]),
            Field(description="On request." if name in on_request else None),
        )
        for name, table in analysis.table_types.items()
    }
    return create_model(analysis.tables_type.__name__, __config__=_CLOSED, **tables)


def result_type(analysis: Analysis[Any], tables: dict[str, type[BaseModel]]) -> type[BaseModel]:
    def answer(of: Analysis[Any], suffix: str, more: Json) -> type[BaseModel]:
        fields: Json = {
            "analysis": Literal[of.name],
            "tables": tables[of.name],
            "notes": list[Note],
            "plots": dict[str, Json],
        }
        return create_model(of.tables_type.__name__.replace("Tables", suffix), **fields, **more)

    more: Json = {"provenance": Provenance}
    if analysis.sections:
        heading = {
            "title": str,
            "split": str | None,
            "request": Json,
            "error": problems.Problem | None,
        }
        union = reduce(
            or_, (answer(section, "Section", heading) for section in analysis.sections.values())
        )
        section: Any = Annotated[union, Field(discriminator="analysis")]
        more |= {"sections": GenericAlias(list, section), "summary": list[str]}
    return answer(analysis, "Result", more)


def add_analyses(document: Json) -> Json:
    models: list[type[BaseModel]] = [problems.Problem, InlineUpload, UploadFields]
    tables = {table for analysis in CATALOG.values() for table in analysis.table_types.values()}
    rows, paths = {table: row_type(table) for table in tables}, {}
    containers = {name: tables_type(analysis, rows) for name, analysis in CATALOG.items()}
    results = []
    for analysis in CATALOG.values():
        request, result = analysis.request_type, result_type(analysis, containers)
        bodies = [body_type(analysis), fields_type(analysis)] if analysis.takes_data else [request]
        models += [*bodies, result]
        results.append(result)
        paths[path_of(analysis)] = {"post": _operation(analysis, bodies, result)}
    _, found = models_json_schema([(m, "validation") for m in models], ref_template=_REFERENCE)
    document["paths"] = paths | document["paths"]
    document["paths"][datasets.PATH]["post"] |= _upload()
    document["paths"][f"{routes.PATH}/{{id}}/result"]["get"] |= _job_result(results)
    # FastAPI writes `itemSchema`, which is not valid before OpenAPI 3.2.
    document["paths"][f"{routes.PATH}/{{id}}/events"]["get"]["responses"]["200"] = {
        "description": "Each event's `data` is a Job.",
        "content": {"text/event-stream": {"schema": {"type": "string"}}},
    }
    document["components"]["schemas"].update(found["$defs"])
    document["components"] |= _SHARED
    for path, operations in document["paths"].items():
        for operation in operations.values() if path.startswith(GUARDED) else ():
            operation["security"] = [{"ApiKey": []}, {}]  # none, where the service has no keys
    return document


def _operation(analysis: Analysis[Any], bodies: list[Any], result: type[BaseModel]) -> Json:
    summary, _, description = cleandoc(analysis.function.__doc__ or "").partition("\n\n")
    content: Json = {"application/json": {"schema": _ref(bodies[0]), "example": analysis.example}}
    if analysis.takes_data:
        parts = {"data": _FILE, "request": _ref(bodies[1])}
        content["multipart/form-data"] = {
            "schema": {"type": "object", "properties": parts, "required": ["data", "request"]},
            "encoding": {"request": {"contentType": "application/json"}},
        }
    return {
        "operationId": analysis.name.replace("-", "_"),
        "tags": ["analyses"],
        "summary": summary,
        "description": description,
        "parameters": [
            *_rendering_parameters(list(analysis.table_types)),
            _PREFER,
            _IDEMPOTENCY_KEY,
        ],
        "requestBody": {"required": True, "content": content},
        "responses": {
            "200": _answer(_ref(result)),
            "202": {"$ref": "#/components/responses/Accepted"},
            "4XX": problems.REFUSED,
        },
    }


def _job_result(results: list[type[BaseModel]]) -> Json:
    tables = sorted({name for analysis in CATALOG.values() for name in analysis.table_types})
    id = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
    mapping = {name: _ref(result)["$ref"] for name, result in zip(CATALOG, results, strict=True)}
    any_result = {
        "title": "JobResult",
        "oneOf": list(map(_ref, results)),
        "discriminator": {"propertyName": "analysis", "mapping": mapping},
    }
    return {
        "parameters": [id, *_rendering_parameters(tables)],
        "responses": {"200": _answer(any_result), "4XX": problems.REFUSED},
    }


def _answer(schema: Json) -> Json:
    renderings = {
        kind: {"schema": {"type": "string"} if kind.startswith("text/") else _FILE}
        for kind in (form.media_type for form in FORMATS.values())
    }
    notes = {
        "description": "The note codes, in a rendering of one table.",
        "schema": {"type": "string"},
    }
    return {
        "description": "The result.",
        "headers": {NOTES_HEADER: notes},
        "content": renderings | {"application/json": {"schema": schema}},
    }


def _rendering_parameters(tables: list[str]) -> list[Json]:
    return [
        _query("format", list(FORMATS), "The rendering. It overrides `Accept`."),
        _query("table", tables, "The one table wanted."),
    ]


def _upload() -> Json:
    parts = {"data": _FILE, "request": _ref(UploadFields)}
    content = {
        "multipart/form-data": {
            "schema": {"type": "object", "properties": parts, "required": ["data"]},
            "encoding": {"request": {"contentType": "application/json"}},
        },
        "application/json": {"schema": _ref(InlineUpload)},
        "application/octet-stream": {"schema": _FILE},
    }
    read = {"content": {"application/json": {"schema": _ref(ReadOptions)}}}
    parameters = [
        {"name": "read", "in": "query", "description": "For a raw body."} | read,
        {"name": "expires_in", "in": "query", "schema": {"type": "number", "exclusiveMinimum": 0}},
        _IDEMPOTENCY_KEY,
    ]
    return {"parameters": parameters, "requestBody": {"required": True, "content": content}}


def _query(name: str, choices: list[str], description: str) -> Json:
    schema = {"type": "string", "enum": choices}
    return {"name": name, "in": "query", "description": description, "schema": schema}


def _ref(model: type[BaseModel]) -> Json:
    return {"$ref": _REFERENCE.format(model=model.__name__)}
