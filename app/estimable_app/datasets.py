"""The routes of stored data sets."""

from collections import Counter
from functools import partial
from itertools import islice
from math import isinf
from typing import Annotated, Any

import orjson
from anyio import to_thread
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from estimable.core.columns import NumberColumn
from estimable.core.errors import Refusal
from estimable_app import problems
from estimable_app.bodies import compact_json
from estimable_app.dependencies import Caller
from estimable_app.headers import Wishes
from estimable_app.jobs.records import Key
from estimable_app.jobs.service import Jobs
from estimable_app.sources import Sources
from estimable_app.storage.layout import FILE, ColumnType, Manifest, StoredTable
from estimable_app.turns import in_turn, reading
from estimable_app.uploads import Upload, receive_upload, store_upload

PATH = "/v1/datasets"

_PREVIEW_CELLS, _BRIEF_CELLS = 1_000_000, 50_000


class ColumnInfo(BaseModel):
    name: str
    type: ColumnType = Field(description="A `text` column may be numbers with text among them.")
    missing: int | None = Field(description="The number of missing cells.")
    n_levels: int | None = Field(description="The number of distinct texts.")
    levels: list[str] | None = Field(description="In their default order, if 1,000 or fewer.")
    problem: str | None = Field(description="Why the column is unreadable.")


class DatasetInfo(Manifest):
    columns: list[ColumnInfo]


class DatasetList(BaseModel):
    datasets: list[Manifest]
    next: str | None = Field(description="The value of `after` for the next page.")


class DatasetRows(BaseModel):
    rows: list[dict[str, float | str | None]]
    offset: int
    total: int


router = APIRouter(prefix=PATH, tags=["data sets"], responses={"4XX": problems.REFUSED})


@router.post("", status_code=201, response_model=DatasetInfo, operation_id="create_dataset")
async def create_dataset(request: Request, sources: Caller) -> Response:
    """Store a file or inline data, to analyse it by its id."""
    wishes, jobs = Wishes.of(request.headers), request.app.state.jobs
    if wishes.key is None:  # a repetition needs no room
        announced = int(request.headers.get("content-length", 0))
        sources.store.settings.check("max_upload_bytes", announced, "The body")
        await to_thread.run_sync(sources.store.quota.check, sources.owner, announced)
    async with sources.store.drafting() as draft:
        upload = await receive_upload(request, draft, sources)
        sent = compact_json([upload.sha256, upload.fields])
        if key := wishes.key_for(sources.owner, "dataset", sent):
            store = partial(_store_once, upload, sources, key, jobs)
        else:
            store = partial(store_upload, upload, sources)
        manifest = await in_turn(request, reading((draft / FILE).stat().st_size), store)
    content = await to_thread.run_sync(_describe, manifest, sources)
    return Response(content, 201, {"Location": f"{PATH}/{manifest.id}"}, "application/json")


@router.get("", operation_id="list_datasets")
def list_datasets(
    sources: Caller, limit: Annotated[int, Query(ge=1, le=1000)] = 100, after: str | None = None
) -> DatasetList:
    """The newest first."""
    found = list(islice(sources.store.manifests(sources.owner, after or None), limit + 1))
    return DatasetList(datasets=found[:limit], next=found[limit - 1].id if found[limit:] else None)


@router.get("/{id}", response_model=DatasetInfo, operation_id="get_dataset")
def get_dataset(id: str, sources: Caller) -> Response:
    """Its columns, and how it was read."""
    content = _describe(sources.store.manifest(sources.owner, id), sources)
    return Response(content, media_type="application/json")


@router.get("/{id}/rows", response_model=DatasetRows, operation_id="get_dataset_rows")
async def get_dataset_rows(
    id: str,
    request: Request,
    sources: Caller,
    offset: Annotated[int, Query(ge=0, le=10**15)] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Response:
    """Rows as they were read, up to a million cells at a time. A second `x` is `x (2)`."""
    manifest = await to_thread.run_sync(sources.store.manifest, sources.owner, id)
    count = min(limit, max(_PREVIEW_CELLS // manifest.n_columns, 1))
    is_brief = min(count, manifest.rows) * manifest.n_columns < _BRIEF_CELLS
    work = partial(_rows, manifest, sources, slice(offset, offset + count))
    content = await in_turn(request, "brief" if is_brief else "long", work)
    return Response(content, media_type="application/json")


@router.get("/{id}/file", response_class=FileResponse, operation_id="get_dataset_file")
def get_dataset_file(id: str, sources: Caller) -> Response:
    """The bytes that were uploaded."""
    manifest = sources.store.manifest(sources.owner, id)
    return FileResponse(
        sources.store.locate(sources.owner, manifest, FILE),
        media_type="application/octet-stream",
        filename=manifest.name or manifest.id,
        headers={"X-Content-Type-Options": "nosniff"},
    )


@router.delete("/{id}", status_code=204, operation_id="delete_dataset")
def delete_dataset(id: str, sources: Caller) -> None:
    """Remove it, with its original."""
    sources.store.delete(sources.owner, id)


def _store_once(upload: Upload, sources: Sources, key: Key, jobs: Jobs) -> Manifest:
    store, owner = sources.store, sources.owner
    if first := jobs.ledger.recall(key):
        try:
            return store.manifest(owner, first)
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
            jobs.ledger.release(key, first)
    made = store_upload(upload, sources)
    try:
        first = jobs.ledger.claim(key, made.id)
    finally:
        if first != made.id:  # a twin of this request was quicker
            store.delete(owner, made.id)
    return store.manifest(owner, first)


def _describe(manifest: Manifest, sources: Sources) -> bytes:
    table = sources.store.open(sources.owner, manifest)
    columns = [
        {
            "name": entry["name"],
            "type": entry["type"],
            "missing": entry.get("missing"),
            "n_levels": entry.get("n_levels"),
            "levels": entry.get("levels"),
            "problem": entry["refusal"][1] if "refusal" in entry else None,
        }
        for entry in table.entries
    ]
    return orjson.dumps(manifest.model_dump(mode="json") | {"columns": columns})


def _rows(manifest: Manifest, sources: Sources, rows: slice) -> bytes:
    table = sources.store.open(sources.owner, manifest)
    names = _distinct([entry["name"] for entry in table.entries])
    columns = [_cells(table, place, rows) for place in range(len(names))]
    records = [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return orjson.dumps({"rows": records, "offset": rows.start, "total": manifest.rows})


def _distinct(names: list[str]) -> list[str]:
    """Repeated names get a number, as an object holds a key but once."""
    taken, uses, keys = set(names), Counter[str](), []
    for name in names:
        uses[name] += 1
        while uses[name] > 1 and f"{name} ({uses[name]})" in taken:
            uses[name] += 1
        keys.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return keys


def _cells(table: StoredTable, place: int, rows: slice) -> list[Any]:
    if table.entries[place]["type"] == "unreadable":
        return [None] * len(range(table.contents.rows)[rows])
    column = table.column(place)
    if isinstance(column, NumberColumn):
        return [str(value) if isinf(value) else value for value in column.values[rows].tolist()]
    texts = column.vocabulary.texts
    return [None if code < 0 else texts[code] for code in column.codes[rows].tolist()]
