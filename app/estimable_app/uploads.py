"""An upload, streamed to disk and turned into a stored data set."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson
from anyio import from_thread, to_process
from pydantic import Field
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from estimable.core.errors import Refusal
from estimable.core.request import Fields
from estimable.core.source import Source
from estimable_app.bodies import (
    LONG_JSON_BYTES,
    ONE_FILE,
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


class UploadFields(Fields):
    read: ReadOptions = ReadOptions()
    expires_in: float | None = Field(None, gt=0, le=10**10)
    """Seconds until the data set is deleted. Default: never."""


class InlineUpload(UploadFields):
    data: Source


@dataclass
class Upload:
    """A received body, whose file is in the draft's folder."""

    draft: Path
    fields: dict[str, Any]
    sha256: str
    name: str | None = None
    may_be_inline: bool = False


async def receive_upload(request: Request, draft: Path, sources: Sources) -> Upload:
    request = limited(request, sources.store.settings, "max_upload_bytes")
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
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

        if media_type != b"multipart/form-data":
            await _pump(request, digest.update, file.write)
            return Upload(
                draft, fields, digest.hexdigest(), may_be_inline=media_type == b"application/json"
            )
        form = _Form(keep)
        try:
            await _pump(request, form.parser(parameters.get(b"boundary", b"")).write)
        except FormParserError as error:
            raise Refusal("invalid_request", f"The multipart body is broken: {error}.") from None
    if not form.has_ended:
        raise Refusal("invalid_request", "The multipart body is cut short. Send it again.")
    if form.files != 1 or form.holds_a_path():
        raise Refusal("invalid_request", ONE_FILE, "/data")
    parts = {name: list(map(bytes, found)) for name, found in form.parts.items()}
    return Upload(
        draft, fields | Body(fields_of_form(parts)).fields(), digest.hexdigest(), form.file_name
    )


def store_upload(upload: Upload, sources: Sources) -> Manifest:
    """For a worker thread. Long JSON is parsed in another process, as it would hold up this one."""
    path, settings = upload.draft / FILE, sources.store.settings
    with path.open("rb") as file:
        is_long_json = starts_as_json(file.read(1024)) and path.stat().st_size > LONG_JSON_BYTES
    if is_long_json:
        contents, original = from_thread.run(to_process.run_sync, _parse, upload, settings)
    else:
        contents, original = _parse(upload, settings)
    return sources.store.add(sources.owner, upload.draft, contents, original)


def _parse(upload: Upload, settings: Settings) -> tuple[Contents, Original]:
    from estimable_app.storage.writer import write_file, write_inline

    path = upload.draft / FILE
    is_small = path.stat().st_size <= settings.max_body_bytes
    inline = _inline_fields(path) if upload.may_be_inline and is_small else None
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
    with ThreadPoolExecutor(1) as helper:
        flushed = helper.submit(flush, path)  # the disk works while the file is parsed
        if source is None:
            contents = write_file(path, options, upload.draft, settings, "max_unpacked_bytes")
        else:
            form = next(name for name, value in source if value is not None)
            contents = write_inline(source.inline(), form, upload.draft, settings)
    flushed.result()
    return contents, Original(upload.name, digest, fields.expires_in)


def _inline_fields(path: Path) -> dict[str, Any] | None:
    """The fields of a body that holds a source, bare or as `data`. Other JSON is a file."""
    try:
        body = orjson.loads(path.read_bytes())
    except orjson.JSONDecodeError:
        return None
    if not isinstance(body, dict):
        return None
    if isinstance(body.get("data"), dict):
        return body
    source = {key: body.pop(key) for key in Source.model_fields if key in body}
    is_column = any(
        isinstance(v, list) and v and not isinstance(v[0], dict) for v in source.values()
    )
    return body | {"data": source} if source and not is_column else None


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


@dataclass
class _Form:
    """Sends the part `data` straight to its file; Starlette would leave it in the system's."""

    keep: Callable[[memoryview], None]
    parts: dict[str, list[bytearray]] = field(default_factory=dict)
    files: int = 0
    file_name: str | None = None
    has_ended: bool = False
    _headers: bytearray = field(default_factory=bytearray)
    _part: bytearray | None = None
    _first_bytes: bytes = b""

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, i, j: self._add(self._headers, data[i:j].lower()),
                "on_header_value": lambda data, i, j: self._add(self._headers, data[i:j]),
                "on_header_end": lambda: self._add(self._headers, b"\n"),
                "on_headers_finished": self._begin,
                "on_part_data": self._write,
                "on_end": lambda: setattr(self, "has_ended", True),
            },
        )

    def holds_a_path(self) -> bool:
        """As when curl's @ is forgotten."""
        return self.file_name is None and b"\n" not in self._first_bytes

    def _begin(self) -> None:
        disposition = self._headers.partition(b"content-disposition")[2].partition(b"\n")[0]
        _, parameters = parse_options_header(bytes(disposition))
        self._headers.clear()
        name = parameters.get(b"name", b"").decode(errors="replace")
        if self.files + sum(map(len, self.parts.values())) >= _MOST_PARTS:
            raise Refusal("invalid_request", f"The body has more than {_MOST_PARTS} parts.")
        self._part = None if name == "data" else bytearray()
        if self._part is not None:
            self.parts.setdefault(name, []).append(self._part)
            return
        self.files += 1
        if b"filename" in parameters:
            self.file_name = parameters[b"filename"].decode(errors="replace")

    def _write(self, data: bytes, start: int, end: int) -> None:
        if self._part is not None:
            self._add(self._part, data[start:end])
            return
        if self.file_name is None and self.holds_a_path():
            self._first_bytes = data[start:end]
        self.keep(memoryview(data)[start:end])

    def _add(self, text: bytearray, more: bytes) -> None:
        text += more
        if len(text) > _FIELD_BYTES:
            detail = f"A part other than `data` has more than {_FIELD_BYTES:,} bytes. {ONE_FILE}"
            raise Refusal("too_large", detail)
