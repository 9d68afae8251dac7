"""The life of stored data sets: added, opened, listed, deleted and expired."""

import os
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Literal, NamedTuple, cast

import orjson
from anyio import CancelScope, to_thread

from estimable.core.errors import Refusal, quote
from estimable_app.errors import Overloaded
from estimable_app.settings import Settings
from estimable_app.storage.damage import Damaged, damaged, log_damage
from estimable_app.storage.disk import writing_to_disk
from estimable_app.storage.folder import Backend, Folder
from estimable_app.storage.ids import is_id, new_id
from estimable_app.storage.layout import (
    FILE,
    FORMAT_VERSION,
    MANIFEST,
    Contents,
    Manifest,
    StoredTable,
)
from estimable_app.storage.quota import Quota

DEFAULT_OWNER = "default"
ABANDONED_SECONDS = 24 * 3600

_OPEN_TABLES, _OPEN_WEIGHT = 64, 2_000_000
_AT_HAND_CELLS, _AT_HAND_BYTES = 20_000, 2**20
_UNREADABLE = "is not a file that the service may read"


class Original(NamedTuple):
    """What is known of an upload before it is read."""

    name: str | None
    sha256: str
    expires_in: float | None


class Store:
    """Each owner sees only its own data sets. Every method may block."""

    def __init__(self, settings: Settings, area: Literal["datasets", "jobs"] = "datasets") -> None:
        self.settings, self._area = settings, area
        self.cache = settings.data_dir / ("cache" if area == "datasets" else "job-cache")
        self._scratch = settings.data_dir / "incoming"
        self._open: dict[str, StoredTable] = {}
        self._lock = Lock()
        self.quota = Quota(settings, lambda owner: self.backend.children(owner), self.manifest)

    @cached_property
    def backend(self) -> Backend:
        settings = self.settings
        if settings.s3_url is None:
            return Folder(settings.data_dir / self._area, self._scratch)
        from estimable_app.storage.bucket import Bucket

        cache = self.cache, settings.cache_bytes
        return Bucket(settings.s3_url, self._area, *cache, self._scratch, self._close)

    def new_draft(self, owner: str = "any") -> Path:
        """A folder to work in. The caller removes it; or, if that is killed, the sweep."""
        self.settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._scratch / f"{owner}.{secrets.token_hex(16)}"
        draft.mkdir(parents=True)
        return draft

    def discard_drafts(self, owner: str) -> None:
        for draft in self._scratch.glob(f"{owner}.*"):
            shutil.rmtree(draft, ignore_errors=True)

    @asynccontextmanager
    async def drafting(self) -> AsyncIterator[Path]:
        with writing_to_disk():
            draft = self.new_draft()
            try:
                yield draft
            finally:
                with CancelScope(shield=True):
                    await to_thread.run_sync(shutil.rmtree, draft, True)

    def add(self, owner: str, draft: Path, contents: Contents, original: Original) -> Manifest:
        now, lifetime = datetime.now(UTC), original.expires_in
        manifest = Manifest(
            **vars(contents),
            id=new_id(),
            name=original.name,
            sha256=original.sha256,
            bytes=(draft / FILE).stat().st_size,
            stored_bytes=sum(path.stat().st_size for path in draft.iterdir()),
            created_at=now,
            expires_at=None if lifetime is None else now + timedelta(seconds=lifetime),
            format_version=FORMAT_VERSION,
        )
        (draft / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
        with self.quota.adding(owner, manifest.stored_bytes):
            self.backend.publish(f"{owner}/{manifest.id}", draft)
        return manifest

    def adopt(self, owner: str, source: "Store", source_owner: str, id: str) -> None:
        """Hold another store's data set, whether or not it is then deleted or expires there."""
        manifest = source.manifest(source_owner, id).model_copy(update={"expires_at": None})
        with _present(id):
            self.backend.copy(source.backend, f"{source_owner}/{id}", f"{owner}/{id}")
            source.manifest(source_owner, id)  # still there, so the copy is whole
            self.backend.write(f"{owner}/{id}", MANIFEST, manifest.model_dump_json().encode())

    def manifest(self, owner: str, id: str) -> Manifest:
        """Asked anew each time, as another process may have deleted the data set."""
        if not is_id(id):
            raise _not_found(id)
        with _present(id):
            try:
                content = self.backend.manifest(f"{owner}/{id}")
            except FileNotFoundError:
                self._close(f"{owner}/{id}")
                raise
            except (PermissionError, IsADirectoryError):
                raise damaged(id, MANIFEST, _UNREADABLE) from None
        manifest = _parsed(content, id)
        if manifest.has_expired():
            with suppress(Overloaded):  # a later sweep will
                self._remove(f"{owner}/{id}")
            raise _not_found(id)
        return manifest

    def open(self, owner: str, manifest: Manifest) -> StoredTable:
        """Recent tables stay open, as mapping their pages again would cost more than a fit."""
        key = f"{owner}/{manifest.id}"
        table = self._open.get(key) or StoredTable(manifest, partial(self.locate, owner, manifest))
        with self._lock:
            self._open.pop(key, None)
            while self._open and (
                len(self._open) >= _OPEN_TABLES
                or table.weight + sum(other.weight for other in self._open.values()) > _OPEN_WEIGHT
            ):
                del self._open[next(iter(self._open))]
            self._open[key] = table
        return table

    def is_at_hand(self, owner: str, id: str) -> bool:
        """Small, open and on this machine's disk, so that reading it takes no time to speak of."""
        table = self._open.get(f"{owner}/{id}")
        if table is None or self.settings.s3_url is not None:
            return False
        held = cast(Manifest, table.contents)
        return held.rows * held.n_columns <= _AT_HAND_CELLS and held.stored_bytes <= _AT_HAND_BYTES

    def locate(self, owner: str, manifest: Manifest, part: str) -> Path:
        try:
            with writing_to_disk():
                path = self.backend.locate(f"{owner}/{manifest.id}", part).resolve(strict=True)
        except FileNotFoundError:
            self.manifest(owner, manifest.id)  # the whole data set may just have been deleted
            raise damaged(manifest.id, part, "is missing") from None
        if not (path.is_file() and os.access(path, os.R_OK)):
            raise damaged(manifest.id, part, _UNREADABLE)
        if part == FILE and path.stat().st_size != manifest.bytes:
            raise damaged(manifest.id, part, "has not the size that was uploaded")
        return path

    def manifests(self, owner: str, after: str | None = None) -> Iterator[Manifest]:
        """The newest first."""
        for id in sorted(self.backend.children(owner), reverse=True):
            if after is None or id < after:
                try:
                    yield self.manifest(owner, id)
                except Overloaded:
                    raise
                except Refusal:
                    continue

    def delete(self, owner: str, id: str) -> None:
        key = f"{owner}/{id}"
        try:
            self.manifest(owner, id)
        except Refusal as refusal:
            has_remains = (
                refusal.code == "not_found" and is_id(id) and self.backend.last_written(key)
            )
            if not (has_remains or isinstance(refusal, Damaged)):
                raise
        self._remove(key)

    def sweep(self) -> None:
        """Remove what has expired, and what a crash left behind."""
        long_ago = time.time() - ABANDONED_SECONDS
        for draft in self._scratch.glob("*"):
            with suppress(FileNotFoundError):
                if max(path.stat().st_mtime for path in [draft, *draft.rglob("*")]) < long_ago:
                    shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
        # Another process may have deleted what this one still maps or caches.
        cache = self.cache
        held = {*self._open, *(path.relative_to(cache).as_posix() for path in cache.glob("*/*"))}
        owners = self.backend.children()
        stored = {f"{owner}/{id}" for owner in owners for id in self.backend.children(owner)}
        for key in held | stored:
            owner, id = key.split("/")
            try:
                self.manifest(owner, id)
            except Refusal as refusal:
                if refusal.code == "not_found" and is_id(id):
                    shutil.rmtree(cache / key, ignore_errors=True)
                    self._sweep_remains(key, long_ago)

    def _sweep_remains(self, key: str, long_ago: float) -> None:
        """Parts without a manifest. Their own age counts, as they may be coming from a backup."""
        if (written := self.backend.last_written(key)) is None:
            return
        log_damage(key.partition("/")[2], MANIFEST, "is missing")
        if self.backend.leaves_remains and written < long_ago:
            self._remove(key)

    def _remove(self, key: str) -> None:
        self._close(key)
        with suppress(FileNotFoundError), writing_to_disk():
            self.backend.remove(key)

    def _close(self, key: str) -> None:
        with self._lock:
            self._open.pop(key, None)


@lru_cache(maxsize=_OPEN_TABLES)
def _parsed(content: bytes, id: str) -> Manifest:
    try:
        fields = orjson.loads(content)
        if fields["format_version"] <= FORMAT_VERSION:
            return Manifest.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise damaged(id, MANIFEST, "is cut short or garbled") from None
    detail = f"The data set {quote(id)} was stored by a newer release. Upgrade the service."
    raise Refusal("unsupported", detail)


@contextmanager
def _present(id: str) -> Iterator[None]:
    try:
        with writing_to_disk():
            yield
    except FileNotFoundError:
        raise _not_found(id) from None


def _not_found(id: str) -> Refusal:
    return Refusal(
        "not_found",
        f"There is no data set {quote(id)}. It may have expired or been deleted; "
        "GET /v1/datasets lists those there are.",
    )
