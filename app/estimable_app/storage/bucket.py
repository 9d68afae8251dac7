"""Data sets in an S3 bucket, read through a bounded cache on this machine."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from obstore.exceptions import BaseError
from obstore.store import S3Store

from estimable.core.errors import Refusal
from estimable_app.errors import Overloaded
from estimable_app.storage.folder import flush
from estimable_app.storage.layout import MANIFEST

JUST_OPENED_SECONDS = 5
"""For so long a cached part is safe from eviction, so that its reader can map it."""

_PART_BYTES = 2**24
_LARGEST_COPY_BYTES = 5 * 10**9  # S3's limit
_log = logging.getLogger(__name__)


class Bucket:
    """The endpoint, region and credentials come from the usual `AWS_*` variables."""

    leaves_remains = True

    def __init__(
        self,
        url: str,
        area: str,
        cache: Path,
        cache_bytes: int,
        scratch: Path,
        on_evict: Callable[[str], None],
    ) -> None:
        allow_http = os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1")
        connect = partial(
            S3Store.from_url,
            # Giving any client option drops those of the environment.
            client_options={"timeout": timedelta(minutes=10), "allow_http": allow_http},
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=30)},
        )
        self._area, self._whole = area, connect(url.rstrip("/"))
        self._store = connect(f"{url.rstrip('/')}/{area}")
        self._cache, self._cache_bytes, self._scratch = cache, cache_bytes, scratch
        self._on_evict = on_evict

    def publish(self, key: str, folder: Path) -> None:
        """The manifest goes last, and alone makes a data set exist."""
        try:
            with _reaching():
                for path in sorted(folder.iterdir(), key=lambda path: path.name == MANIFEST):
                    name = f"{key}/{path.name}"
                    self._store.put(name, path, chunk_size=_PART_BYTES, max_concurrency=4)
        except Refusal:
            with suppress(Refusal):
                self.remove(key)
            raise

    def write(self, key: str, part: str, content: bytes) -> None:
        with _reaching():
            self._store.put(f"{key}/{part}", content, chunk_size=_PART_BYTES, max_concurrency=4)

    def copy(self, source: "Bucket", source_key: str, key: str) -> None:
        with _reaching():
            for found in source._store.list(source_key).collect():
                part = found["path"].rpartition("/")[2]
                if found["size"] > _LARGEST_COPY_BYTES:
                    path = source.locate(source_key, part)
                    self._store.put(f"{key}/{part}", path, chunk_size=_PART_BYTES)
                elif part != MANIFEST:
                    target = f"{self._area}/{key}/{part}"
                    self._whole.copy(f"{source._area}/{found['path']}", target)

    def manifest(self, key: str) -> bytes:
        with _reaching():
            return bytes(self._store.get(f"{key}/{MANIFEST}").bytes())

    def locate(self, key: str, part: str) -> Path:
        path = self._cache / key / part
        try:
            os.utime(path)
        except FileNotFoundError:
            self._fetch(f"{key}/{part}", path)
        return path

    def children(self, owner: str = "") -> list[str]:
        with _reaching():
            prefixes = self._store.list_with_delimiter(owner or None)["common_prefixes"]
        return [prefix.rpartition("/")[2] for prefix in prefixes]

    def remove(self, key: str) -> None:
        with _reaching():
            self._store.delete(f"{key}/{MANIFEST}")
            for found in self._store.list(key).collect():
                self._store.delete(found["path"])
        shutil.rmtree(self._cache / key, ignore_errors=True)

    def last_written(self, key: str) -> float | None:
        with _reaching():
            parts = self._store.list(key).collect()
        return max((part["last_modified"].timestamp() for part in parts), default=None)

    def _fetch(self, name: str, path: Path) -> None:
        self._scratch.mkdir(parents=True, exist_ok=True)
        with _reaching(), TemporaryDirectory(dir=self._scratch) as scratch:
            reply, copy = self._store.get(name), Path(scratch) / "part"
            self._make_room(reply.meta["size"])
            with copy.open("wb") as file:
                file.writelines(reply.stream())
            flush(copy)
            path.parent.mkdir(parents=True, exist_ok=True)
            copy.replace(path)

    def _make_room(self, size: int) -> None:
        """The least recently opened go first. A request that has one mapped keeps its view."""
        cached = []
        for path in self._cache.glob("*/*/*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                cached.append((status.st_mtime, status.st_size, path))
        excess = size + sum(held for _, held, _ in cached) - self._cache_bytes
        for opened, held, path in sorted(cached):
            if excess <= 0 or opened > time.time() - JUST_OPENED_SECONDS:
                break
            path.unlink(missing_ok=True)
            self._on_evict(path.parent.relative_to(self._cache).as_posix())
            excess -= held


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        _log.error("The bucket failed: %s", error)
        detail = "The storage bucket does not answer. Try again; the service's log has the cause."
        raise Overloaded(detail) from None
