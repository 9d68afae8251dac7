"""A body, checked and joined with its data; and the run that answers it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from hashlib import sha256
from typing import Any

import orjson
from pydantic import BaseModel, Field, ValidationError

from estimable.core.analysis import NO_DATA, Analysis
from estimable.core.context import Host
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable.core.request import DataRequest, Request, extended
from estimable.core.result import Note, Result
from estimable.core.source import Source
from estimable_app import VERSION
from estimable_app.bodies import Body, compact_json
from estimable_app.problems import validated
from estimable_app.reading.options import ReadOptions
from estimable_app.sources import NO_OPTIONS, Loaded, Sources

_KEPT_QUESTION_BYTES = 2_048

Work = Callable[[int], Any]
Mapper = Callable[[Work, int], list[Any]]
"""Stands in for `Host.map`."""


class Provenance(BaseModel):
    """What it takes to repeat a result."""

    version: str
    data_sha256: str = Field(description="Of the file's bytes, or of inline data as compact JSON.")
    request: dict[str, Any] = Field(description="With its defaults filled in, and without data.")


@dataclass(frozen=True)
class Answer:
    result: Result
    provenance: Provenance
    file_name: str | None = None
    """Apart from the provenance, which is the same however the data are sent."""


@dataclass
class _Host(Host):
    sources: Sources
    options: ReadOptions
    mapper: Mapper | None
    loaded: dict[int, tuple[Source, Loaded]] = field(default_factory=dict)
    """By the source's id: every split asks for the same one."""

    def map(self, work: Work, count: int) -> list[Any]:
        mapper, self.mapper = self.mapper, None  # stored parts belong to one call alone
        return (mapper or super().map)(work, count)

    def load(self, source: Source) -> Dataset:
        if id(source) not in self.loaded:
            self.loaded[id(source)] = source, self.sources.load(source, self.options)
        return self.loaded[id(source)][1].data


@dataclass(frozen=True)
class Submission:
    analysis: Analysis[Any]
    request: Request
    loaded: Loaded
    data_sha256: str
    sources: Sources
    remembered: Mapping[str, Any] | None = None
    """Fields for the provenance that tell how a stored data set was read."""
    file_name: str | None = None

    @property
    def is_split(self) -> bool:
        """The cost leaves splits out, as their number is not known before the run."""
        request = self.request
        return isinstance(request, DataRequest) and bool(request.split_by or request.responses)

    def cost(self) -> float:
        return self.request.cost(self.loaded.data)

    def answer(self, mapper: Mapper | None = None) -> Answer:
        host = _Host(self.sources, getattr(self.request, "read", NO_OPTIONS), mapper)
        result = self.analysis.run(self.request, self.loaded.data, host)
        if self.loaded.ignored_rows or host.loaded:
            other = "`new_data`" if self.analysis.takes_data else "the file"
            files = [("the file", self.loaded), *((other, own) for _, own in host.loaded.values())]
            notes = [_note_of_ignored(rows, file) for file, (_, rows) in files if rows]
            result = replace(result, notes=[*notes, *result.notes])
        fields = self.request.recall("fields", lambda: self.request.model_dump(mode="json"))
        fields = {**fields, **(self.remembered or {})}
        provenance = Provenance(version=VERSION, data_sha256=self.data_sha256, request=fields)
        return Answer(result, provenance, self.file_name)


def _note_of_ignored(rows: Sequence[int], file: str) -> Note:
    place = f"row {rows[0]:,}" if len(rows) == 1 else f"rows {rows[0]:,} to {rows[-1]:,}"
    return Note(
        "rows_ignored",
        f"The text in {place} of {file}, below the table, looks like notes and was left out. "
        "If it is data, delete the blank row above it.",
    )


@cache
def fields_type(analysis: Analysis[Any]) -> type[BaseModel]:
    """What accompanies a file: the engine's request, and how to read."""
    request_type: type[Request] = analysis.request_type
    name = request_type.__name__.removesuffix("Request") + "Fields"
    return extended(request_type, name, read=(ReadOptions, ReadOptions()))


@cache
def body_type(analysis: Analysis[Any]) -> type[BaseModel]:
    """The whole JSON body of an analysis of data."""
    data = (Source, Field(exclude=True))
    return extended(fields_type(analysis), analysis.request_type.__name__, data=data)


def prepare(analysis: Analysis[Any], body: Body, sources: Sources) -> Submission:
    fields = body.fields()
    if not analysis.takes_data:
        if body.file is not None:
            raise Refusal("invalid_request", f"{analysis.name} takes no file.", "/data")
        request = validated(analysis.request_type, fields)
        held = {n: fields.get(n) for n, own in type(request).model_fields.items() if own.exclude}
        remembered = {}
        for name in held:
            if id := getattr(stored := getattr(request, name), "dataset", None):
                manifest = sources.find(id)[1]
                held[name] = manifest.sha256
                remembered[name] = stored.model_dump(mode="json", exclude={"dataset"})
        digest = _digest(compact_json(held))
        return Submission(analysis, request, Loaded(NO_DATA), digest, sources, remembered)
    if body.file is not None:
        request = validated(fields_type(analysis), fields)
        loaded, digest = sources.file(body.file, request.read), _digest(body.file)
        return Submission(analysis, request, loaded, digest, sources, file_name=body.file_name)
    request, source = _question_and_source(analysis, fields)
    if source.dataset is not None:
        loaded, manifest, read = sources.stored(source.dataset, request.read)
        if read.encoding == "utf-8":  # as for `csv` text; it is recognised without being named
            read = read.model_copy(update={"encoding": request.read.encoding})
        how = {"read": read.model_dump()}
        return Submission(analysis, request, loaded, manifest.sha256, sources, how, manifest.name)
    content = compact_json(fields["data"]) if source.csv is None else source.csv.encode()
    loaded = sources.load(source, request.read)
    return Submission(analysis, request, loaded, _digest(content), sources)


def _question_and_source(analysis: Analysis[Any], fields: dict[str, Any]) -> tuple[Any, Source]:
    """Dashboards and lab systems put the same few questions to ever new data."""
    if "new_data" not in fields:
        question = compact_json({name: value for name, value in fields.items() if name != "data"})
        if len(question) <= _KEPT_QUESTION_BYTES:
            with suppress(ValidationError):  # the whole body gives all faults, with their pointers
                return _question(analysis, question), Source.model_validate(fields.get("data"))
    request = validated(body_type(analysis), fields)
    return request, request.data


@lru_cache(maxsize=256)
def _question(analysis: Analysis[Any], fields: bytes) -> BaseModel:
    return fields_type(analysis).model_validate(orjson.loads(fields))


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()
