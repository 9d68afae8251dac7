"""A body, checked and joined with its data; and the run that answers it."""

from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from typing import Any

import orjson
from pydantic import BaseModel, Field, ValidationError, create_model

from estimable.core.analysis import NO_DATA, Analysis, Result
from estimable.core.context import Host
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable.core.request import Request
from estimable.core.source import Source
from estimable_app import VERSION
from estimable_app.bodies import Body
from estimable_app.problems import InvalidFields
from estimable_app.reading import ReadOptions, read_file


class Provenance(BaseModel):
    """What it takes to repeat a result."""

    version: str
    data_sha256: str = Field(description="Of the file's bytes, or of inline data as compact JSON.")
    request: dict[str, Any] = Field(description="With its defaults filled in, and without data.")


@dataclass(frozen=True)
class Answer:
    result: Result
    provenance: Provenance


@dataclass(frozen=True)
class Submission:
    analysis: Analysis[Any]
    request: Request
    data: Dataset
    data_sha256: str

    def cost(self) -> float:
        return self.request.cost(self.data)

    def answer(self) -> Answer:
        options = getattr(self.request, "read", ReadOptions())
        host = Host(load=lambda source: _load(source, options))
        result = self.analysis.run(self.request, self.data, host)
        fields = self.request.model_dump(mode="json")
        return Answer(
            result, Provenance(version=VERSION, data_sha256=self.data_sha256, request=fields)
        )


@cache
def fields_type(analysis: Analysis[Any]) -> type[BaseModel]:
    """What accompanies a file: the engine's request, and how to read."""
    request_type: type[Request] = analysis.request_type
    name = request_type.__name__.removesuffix("Request") + "Fields"
    return create_model(name, __base__=request_type, read=(ReadOptions, ReadOptions()))


@cache
def body_type(analysis: Analysis[Any]) -> type[BaseModel]:
    """The whole JSON body of an analysis of data."""
    data = (Source, Field(exclude=True))
    return create_model(analysis.request_type.__name__, __base__=fields_type(analysis), data=data)


def submit(analysis: Analysis[Any], body: Body) -> Submission:
    fields = body.fields()
    if not analysis.takes_data:
        if body.file is not None:
            raise Refusal("invalid_request", f"{analysis.name} takes no file.", "/data")
        request = _validate(analysis.request_type, fields)
        data = {
            n: fields.get(n) for n, field in type(request).model_fields.items() if field.exclude
        }
        return Submission(analysis, request, NO_DATA, _digest(orjson.dumps(data)))
    if body.file is not None:
        request = _validate(fields_type(analysis), fields)
        return Submission(analysis, request, read_file(body.file, request.read), _digest(body.file))
    request = _validate(body_type(analysis), fields)
    source = request.data
    content = orjson.dumps(fields["data"]) if source.csv is None else source.csv.encode()
    return Submission(analysis, request, _load(source, request.read), _digest(content))


def _validate(request_type: type[BaseModel], fields: dict[str, Any]) -> Any:
    try:
        return request_type.model_validate(fields)
    except ValidationError as error:
        raise InvalidFields(error, fields) from None


def _load(source: Source, options: ReadOptions) -> Dataset:
    return source.inline() if source.csv is None else read_file(source.csv.encode(), options)


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()
