"""An upload, streamed to disk and turned into a stored data set."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson
from anyio import from_thread, to_process
from pydantic import Field, field_validator
from starlette.requests import Request

from estimable.core.errors import Refusal
from estimable.core.request import Fields
from estimable.core.source import Source
from estimable_app import multipart
from estimable_app.bodies import (
    LONG_JSON_BYTES,
    Body,
    compact_json,
    fields_of_form,
    limited,
    starts_as_json,
)
from estimable_app.problems import validated
from estimable_app.reading.options import ReadOptions
from estimable_app.settings import Settings
from estimable_app.sources import Sources
from estimable_app.storage.folder import flush
from estimable_app.storage.layout import FILE, Contents, Manifest
from estimable_app.storage.store import Original

_BURST_BYTES = 2**22
_FIELD_BYTES = 2**16
_MOST_PARTS = 20
_JSON = "application/json"
# What curl, fetch and httpx send when they are told no type.
_UNDECLARED = ("application/x-www-form-urlencoded", "text/plain", "")


class UploadFields(Fields):
    read: ReadOptions = ReadOptions()
    expires_in: float | None = Field(None, gt=0, le=10**10)
    """Seconds until the data set is deleted. Default: never."""

    @field_validator("expires_in", mode="before")
    @classmethod
    def _is_no_switch(cls, seconds: Any) -> Any:
        if isinstance(seconds, bool):  # true would count as one second
            raise ValueError("give a number of seconds, or null")
        return seconds


class InlineUpload(UploadFields):
    data: Source


@dataclass
class Upload:
    """A received body, whose file is in the draft's folder."""

    draft: Path
    fields: dict[str, Any]
    sha256: str
    name: str | None = None
    media_type: str | None = None
    """Of a raw body."""


async def receive_upload(request: Request, draft: Path, sources: Sources) -> Upload:
    request = limited(request, sources.store.settings, "max_upload_bytes")
    content_type = request.headers.get("content-type", "")
    media_type = content_type.partition(";")[0].strip().lower()
    query = {
        key: [v.encode() for v in request.query_params.getlist(key)] for key in request.query_params
    }
    fields = Body(fields_of_form(query)).fields()
    validated(UploadFields, fields)  # before the wait for a long body
    digest = sha256()
    with (draft / FILE).open("wb") as file:

        def keep(content: bytes | memoryview) -> None:
            digest.update(content)
            file.write(content)

        if media_type != multipart.MEDIA_TYPE:
            await _pump(request, digest.update, file.write)
            return Upload(draft, fields, digest.hexdigest(), media_type=media_type)
        form = multipart.Form(keep, _MOST_PARTS, _FIELD_BYTES)
        with form.parsing(content_type) as write:
            await _pump(request, write)
    if not form.has_file:
        raise Refusal("invalid_request", multipart.ONE_FILE, "/data")
    fields |= Body(fields_of_form(form.fields())).fields()
    return Upload(draft, fields, digest.hexdigest(), form.file_name)


def store_upload(upload: Upload, sources: Sources) -> Manifest:
    """For a worker thread. Long JSON is parsed in another process, as it would hold up this one."""
    path, settings = upload.draft / FILE, sources.store.settings
    parse = partial(_parse, upload, settings, sources.owner)
    is_long = _is_json(path) and path.stat().st_size > LONG_JSON_BYTES
    contents, original = from_thread.run(to_process.run_sync, parse) if is_long else parse()
    return sources.store.add(sources.owner, upload.draft, contents, original)


def _parse(upload: Upload, settings: Settings, owner: str) -> tuple[Contents, Original]:
    from estimable_app.reading.file import File
    from estimable_app.storage.opened import open_file
    from estimable_app.storage.writer import write_file, write_inline

    path = upload.draft / FILE
    is_small = path.stat().st_size <= settings.max_body_bytes
    may_be_inline = upload.media_type in (_JSON, *_UNDECLARED) and is_small and _is_json(path)
    inline = _inline_fields(path, upload.media_type == _JSON) if may_be_inline else None
    fields: UploadFields = validated(
        InlineUpload if inline else UploadFields, upload.fields | (inline or {})
    )
    options, source, digest = fields.read, None, upload.sha256
    if inline and isinstance(fields, InlineUpload):
        if fields.data.dataset is not None:
            raise Refusal("invalid_request", "That data set is stored already.", "/data/dataset")
        if fields.data.csv is None:
            source, content = fields.data, compact_json(inline["data"])
        else:
            options, content = options.but(encoding="utf-8"), fields.data.csv.encode()
        path.write_bytes(content)
        digest = sha256(content).hexdigest()
    with ThreadPoolExecutor(1) as aside:
        flushes = []

        def flush_aside(part: Path) -> None:
            """The disk works while the rest is parsed and written."""
            flushes.append(aside.submit(flush, part))

        flush_aside(path)
        if source is None:
            original = File(path, lambda: upload.draft, owner)
            with open_file(original, options, settings, "max_unpacked_bytes") as opened:
                write_file(opened, upload.draft, flush_aside)
            contents = opened.contents
        else:
            form = next(name for name, value in source if value is not None)
            contents = write_inline(source.inline(), form, upload.draft, settings)
    for flushed in flushes:
        flushed.result()
    return contents, Original(upload.name, digest, fields.expires_in)


def _is_json(path: Path) -> bool:
    with path.open("rb") as file:
        return starts_as_json(file.read(1024))


def _inline_fields(path: Path, is_declared: bool) -> dict[str, Any] | None:
    """The fields of a body that holds a source, bare or as `data`. Other JSON is a file."""
    try:
        body = orjson.loads(path.read_bytes())
    except orjson.JSONDecodeError:
        return None
    if not isinstance(body, dict):
        return None
    if isinstance(data := body.get("data"), dict):
        return body if is_declared or not any(map(_is_column, data.values())) else None
    source = {key: body.pop(key) for key in Source.model_fields if key in body}
    is_source = source and not any(map(_is_column, source.values()))
    return body | {"data": source} if is_source else None


def _is_column(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], dict)


async def _pump(request: Request, *writers: Callable[[bytes], object]) -> None:
    """A thread for each writer takes one burst of chunks while the next one arrives."""
    loop, chunks, size = asyncio.get_running_loop(), [], 0

    def write_all(write: Callable[[bytes], object], burst: list[bytes]) -> None:
        for chunk in burst:
            write(chunk)

    def start(burst: list[bytes]) -> asyncio.Future[list[None]]:
        return asyncio.gather(*(loop.run_in_executor(None, write_all, w, burst) for w in writers))

    writing = start([])
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) >= _BURST_BYTES:
                await writing
                writing, chunks, size = start(chunks), [], 0
    finally:
        await writing
    await start(chunks)
