"""HTTP bodies, JSON or multipart, as the fields of a request and an optional file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson
from anyio import to_thread
from starlette.requests import Request
from starlette.types import Message

from estimable.core.errors import Refusal
from estimable_app import multipart
from estimable_app.settings import Settings

_TOO_DEEP = "The request is nested too deeply. A cell is a number, text, a boolean or null."

# Below this, handing work to a thread costs more than it could hold up the event loop.
_SMALL_BODY_BYTES = 32_768
LONG_JSON_BYTES = 2**22
"""Parsing more keeps the interpreter, even from a thread, for longer than others should wait."""
_LONG_FILE_BYTES = 2**26
_MOST_PARTS = 2_000


@dataclass(frozen=True)
class Body:
    json: bytes
    file: bytes | None = None
    file_name: str | None = None

    @property
    def is_light(self) -> bool:
        return self.file is None and len(self.json) < _SMALL_BODY_BYTES

    @property
    def size(self) -> int:
        return len(self.json) + len(self.file or b"")

    @property
    def is_heavy(self) -> bool:
        """Too long even to be read in the process that serves requests."""
        is_json = self.file is None or starts_as_json(self.file)
        return len(self.json) > LONG_JSON_BYTES or self.size > (
            LONG_JSON_BYTES if is_json else _LONG_FILE_BYTES
        )

    def fields(self) -> dict[str, Any]:
        try:
            fields = orjson.loads(self.json)
        except orjson.JSONDecodeError as error:
            if "depth limit" in error.msg:
                raise Refusal("invalid_request", _TOO_DEEP) from None
            raise Refusal(
                "invalid_request",
                f"The request is not valid JSON: {error}. Write null for NaN, and send a file as "
                "the multipart part `data` (curl -F data=@file.csv).",
            ) from None
        if not isinstance(fields, dict):
            raise Refusal("invalid_request", "The request must be a JSON object of fields.")
        return fields


def starts_as_json(content: bytes) -> bool:
    return content[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))


def compact_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # it reads deeper than it writes
        raise Refusal("invalid_request", _TOO_DEEP) from None


async def receive_body(request: Request, settings: Settings) -> Body:
    request = limited(request, settings, "max_body_bytes")
    content_type = request.headers.get("content-type", "")
    if not content_type.startswith(multipart.MEDIA_TYPE):
        return Body(await _joined([chunk async for chunk in request.stream()]))
    pieces: list[bytes] = []  # `join` lets go of the interpreter for these, but not for views
    form = multipart.Form(
        lambda piece: pieces.append(bytes(piece)), _MOST_PARTS, settings.max_body_bytes
    )
    with form.parsing(content_type) as write:
        async for chunk in request.stream():
            write(chunk)
    file = await _joined(pieces) if form.has_file else None
    return Body(fields_of_form(form.fields()), file, form.file_name)


async def _joined(chunks: list[bytes]) -> bytes:
    is_long = sum(map(len, chunks)) > LONG_JSON_BYTES
    return await to_thread.run_sync(b"".join, chunks) if is_long else b"".join(chunks)


def limited(request: Request, settings: Settings, limit: str) -> Request:
    """The same request, refused as soon as its body is known to be too long."""
    received = 0

    def check(size: int) -> None:
        settings.check(limit, size, "The body")

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check(received)
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


def fields_of_form(parts: Mapping[str, Sequence[bytes]]) -> bytes:
    """As JSON: the part `request`, or else all the parts as fields."""
    if "request" not in parts:
        values = {name: [_form_value(part) for part in found] for name, found in parts.items()}
        return compact_json({n: v if len(v) > 1 else v[0] for n, v in values.items()})
    if sum(map(len, parts.values())) > 1:
        raise Refusal("invalid_request", "Send either one part `request` or form fields, not both.")
    return parts["request"][0]


def _form_value(part: bytes) -> Any:
    """Objects and lists come as JSON text. A column may be named [Na], so other text stays text."""
    if part.lstrip().startswith((b"{", b"[")):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(part)
    return part.decode(errors="replace")
