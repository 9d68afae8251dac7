"""A multipart body, divided as it arrives into the file `data` and the other parts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from estimable.core.errors import Refusal

MEDIA_TYPE = "multipart/form-data"
ONE_FILE = "The part `data` must be one file. With curl, write -F data=@file.csv."


@dataclass
class Form:
    """Starlette's would pass a body cut short, recode a nameless file, and spool to /tmp."""

    keep: Callable[[memoryview], None]
    """Takes the file, piece by piece."""
    most_parts: int
    most_field_bytes: int
    has_file: bool = False
    file_name: str | None = None
    _parts: list[tuple[str, bytearray]] = field(default_factory=list)
    _headers: bytearray = field(default_factory=bytearray)
    _part: bytearray | None = None
    _has_lines: bool = False
    _has_ended: bool = False

    @contextmanager
    def parsing(self, content_type: str) -> Iterator[Callable[[bytes], object]]:
        """Gives the function that takes the body's chunks, and checks that they were all."""
        try:
            yield MultipartParser(
                parse_options_header(content_type)[1].get(b"boundary", b""),
                {
                    "on_header_field": lambda data, i, j: self._add_header(data[i:j].lower()),
                    "on_header_value": lambda data, i, j: self._add_header(data[i:j]),
                    "on_header_end": lambda: self._add_header(b"\n"),
                    "on_headers_finished": self._begin,
                    "on_part_data": self._write,
                    "on_end": lambda: setattr(self, "_has_ended", True),
                },
            ).write
        except FormParserError as error:
            raise Refusal("invalid_request", f"The multipart body is broken: {error}.") from None
        if not self._has_ended:
            raise Refusal("invalid_request", "The multipart body is cut short. Send it again.")
        if self.has_file and self.file_name is None and not self._has_lines:
            raise Refusal("invalid_request", ONE_FILE, "/data")  # a path, without curl's @

    def fields(self) -> dict[str, list[bytes]]:
        """The parts other than `data`, by name."""
        found: dict[str, list[bytes]] = {}
        for name, content in self._parts:
            found.setdefault(name, []).append(bytes(content))
        return found

    def _begin(self) -> None:
        disposition = self._headers.partition(b"content-disposition")[2].partition(b"\n")[0]
        _, parameters = parse_options_header(bytes(disposition))
        self._headers.clear()
        if self.has_file + len(self._parts) >= self.most_parts:
            detail = f"The body has more than {self.most_parts:,} parts. Send a list as JSON text."
            raise Refusal("invalid_request", detail)
        if (name := parameters.get(b"name", b"").decode(errors="replace")) != "data":
            self._part = bytearray()
            self._parts.append((name, self._part))
            return
        if self.has_file:
            raise Refusal("invalid_request", ONE_FILE, "/data")
        self._part, self.has_file = None, True
        if b"filename" in parameters:
            self.file_name = parameters[b"filename"].decode(errors="replace")

    def _write(self, data: bytes, start: int, end: int) -> None:
        if self._part is not None:
            self._add(self._part, data[start:end])
            return
        self._has_lines = self._has_lines or data.find(b"\n", start, end) >= 0
        self.keep(memoryview(data)[start:end])

    def _add_header(self, more: bytes) -> None:
        self._add(self._headers, more)

    def _add(self, text: bytearray, more: bytes) -> None:
        text += more
        if len(text) > self.most_field_bytes:
            detail = f"A part other than `data` has more than {self.most_field_bytes:,} bytes."
            raise Refusal("too_large", f"{detail} {ONE_FILE}")
