"""The bytes of a file, in memory or on disk."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import IO

import pyarrow as pa

_THREADED_BYTES = 2**18


class File:
    """`folder` gives a place to work in. A small request would feel even the making of it."""

    def __init__(self, content: bytes | Path, folder: Callable[[], Path], owner: str) -> None:
        self._content, self.folder, self.owner = content, folder, owner
        self.size = len(content) if isinstance(content, bytes) else content.stat().st_size

    @property
    def repays_threads(self) -> bool:
        return self.size > _THREADED_BYTES

    def open(self) -> io.BufferedIOBase:
        content = self._content
        return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")

    def text(
        self, encoding: str = "utf-8-sig", errors: str | None = None, newline: str | None = None
    ) -> IO[str]:
        return io.TextIOWrapper(self.open(), encoding, errors, newline)  # type: ignore[type-var]

    def for_arrow(self, on_disk: Callable[[str], pa.NativeFile] = pa.OSFile) -> pa.NativeFile:
        content = self._content
        return pa.BufferReader(content) if isinstance(content, bytes) else on_disk(str(content))

    def path(self) -> Path:
        """For another process, which needs it on disk."""
        if isinstance(self._content, bytes):
            (path := self.folder() / "copy").write_bytes(self._content)
            self._content = path
        return self._content

    def without_path(self, message: str) -> str:
        content = self._content
        return message if isinstance(content, bytes) else message.replace(str(content), "")
