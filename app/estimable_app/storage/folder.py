"""Where data sets and the files of jobs are kept; by default, in a folder."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

from estimable_app.storage.layout import MANIFEST


class Backend(Protocol):
    """Folders of parts, by key: `owner/id` for a data set, `job/name` for a job's files.

    Reading what is absent raises `FileNotFoundError`, and removing it may.
    """

    leaves_remains: bool
    """Whether a crash can leave parts of a data set without its manifest."""

    def publish(self, key: str, folder: Path) -> None:
        """Take over a finished data set. It appears whole, or not at all."""

    def write(self, key: str, part: str, content: bytes) -> None:
        """Add or replace one part. It too appears whole, or not at all."""

    def copy(self, source: Any, source_key: str, key: str) -> None:
        """All parts but the manifest, from a backend of the same kind."""

    def manifest(self, key: str) -> bytes: ...

    def locate(self, key: str, part: str) -> Path:
        """A path on this machine."""

    def children(self, owner: str = "") -> list[str]:
        """The names under an owner or a job; without one, the owners or the jobs."""

    def remove(self, key: str) -> None:
        """One key's parts; or, given a job alone, all of its keys."""

    def last_written(self, key: str) -> float | None:
        """When a part was last added. None if nothing is kept under the key."""


class Folder:
    leaves_remains = False  # a data set comes and goes by one rename

    def __init__(self, root: Path, scratch: Path) -> None:
        self._root, self._scratch = root, scratch

    def publish(self, key: str, folder: Path) -> None:
        target = self._root / key
        target.parent.mkdir(parents=True, exist_ok=True)
        for path in [*folder.iterdir(), folder]:
            flush(path)
        folder.rename(target)
        flush(target.parent)

    def write(self, key: str, part: str, content: bytes) -> None:
        folder, draft = self._root / key, self._scratch / uuid4().hex
        for needed in (folder, self._scratch):
            needed.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            flush(draft)
            draft.replace(folder / part)
        finally:
            draft.unlink(missing_ok=True)
        for path in (folder, folder.parent, self._root):
            flush(path)

    def copy(self, source: "Folder", source_key: str, key: str) -> None:
        """Parts never change, so a hard link will do where the file system has them."""
        (folder := self._root / key).mkdir(parents=True)
        for path in (source._root / source_key).iterdir():
            if path.name != MANIFEST:
                try:
                    os.link(path, folder / path.name)
                except OSError:
                    flush(Path(shutil.copy(path, folder)))

    def manifest(self, key: str) -> bytes:
        # Each request reads it, and would feel pathlib and a buffer.
        with open(f"{self._root}/{key}/{MANIFEST}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()

    def locate(self, key: str, part: str) -> Path:
        return self._root / key / part

    def children(self, owner: str = "") -> list[str]:
        return [path.name for path in (self._root / owner).glob("*")]

    def remove(self, key: str) -> None:
        self._scratch.mkdir(exist_ok=True)
        shutil.rmtree((self._root / key).rename(self._scratch / uuid4().hex), ignore_errors=True)

    def last_written(self, key: str) -> float | None:
        with suppress(FileNotFoundError):
            return (self._root / key).stat().st_mtime
        return None


def flush(path: Path) -> None:
    """To the disk itself, so that a power cut cannot undo what was acknowledged."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
