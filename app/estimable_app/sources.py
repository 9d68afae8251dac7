"""Any source of data in a request, as the engine's `Dataset`."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from starlette.requests import Request

from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable.core.source import Source
from estimable_app.access import OWNER
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.parser_process import sheet_named
from estimable_app.storage.disk import writing_to_disk
from estimable_app.storage.layout import FILE, Manifest, StoredTable
from estimable_app.storage.store import DEFAULT_OWNER, Store

NO_OPTIONS = ReadOptions()


class WouldWait(Exception):
    """The data are not at hand, and the caller is the event loop."""


class Loaded(NamedTuple):
    data: Dataset
    ignored_rows: Sequence[int] = ()
    """Of a file: the notes below its table."""


class Stored(NamedTuple):
    loaded: Loaded
    manifest: Manifest
    read: ReadOptions
    """The upload's options, under those of the request."""


@dataclass(frozen=True)
class Sources:
    """The data that one caller can reach."""

    store: Store
    owner: str = DEFAULT_OWNER
    fallback: "Sources | None" = None
    """For a job: its owner's data sets, behind those that it holds itself."""
    may_wait: bool = True

    def load(self, source: Source, options: ReadOptions) -> Loaded:
        if source.dataset is not None:
            return self.stored(source.dataset).loaded
        if source.csv is not None:
            return self.file(source.csv.encode(), options.but(encoding="utf-8"))
        return Loaded(source.inline())

    def find(self, id: str) -> tuple["Sources", Manifest]:
        """A data set's manifest, and which of the two holds it."""
        if not (self.may_wait or self.store.is_at_hand(self.owner, id)):
            raise WouldWait
        try:
            return self, self.store.manifest(self.owner, id)
        except Refusal as refusal:
            if self.fallback is None or refusal.code != "not_found":
                raise
            return self.fallback.find(id)

    def stored(self, id: str, options: ReadOptions = NO_OPTIONS) -> Stored:
        """Other options than it was stored with mean reading it anew."""
        holder, manifest = self.find(id)
        store, owner = holder.store, holder.owner
        options = _inherited(manifest, options).but(**options.model_dump(exclude_none=True))
        if options == manifest.read_requested or not manifest.is_file:
            data = store.open(owner, manifest).data
            return Stored(Loaded(data, manifest.ignored_rows), manifest, options)
        store.settings.check("max_body_bytes", manifest.bytes, "A file that `read` applies to")
        return Stored(self.file(store.locate(owner, manifest, FILE), options), manifest, options)

    def file(self, content: bytes | Path, options: ReadOptions) -> Loaded:
        """A large one goes by way of the stored form, whose pages need not stay in memory."""
        if not self.may_wait:
            raise WouldWait
        from estimable_app.reading.file import File
        from estimable_app.storage.opened import open_file
        from estimable_app.storage.writer import write_file

        with writing_to_disk(), ExitStack() as afterwards:

            @cache
            def folder() -> Path:
                draft = self.store.new_draft(self.owner)
                afterwards.callback(shutil.rmtree, draft, ignore_errors=True)
                return draft

            limits = self.store.settings, "max_unpacked_body_bytes"
            with open_file(File(content, folder, self.owner), options, *limits) as opened:
                if data := opened.in_memory():
                    return Loaded(data, opened.contents.ignored_rows)
                write_file(opened, folder())
            table = StoredTable(opened.contents, folder().joinpath)
            table.map_all()  # the mappings outlive the files
        return Loaded(table.data, opened.contents.ignored_rows)


def _inherited(manifest: Manifest, options: ReadOptions) -> ReadOptions:
    """The length of one sheet's table would cut another's without a word."""
    sheet, requested = options.sheet, manifest.read_requested
    is_same = sheet is None or sheet_named(sheet, manifest.sheets) == manifest.read.sheet
    return requested if is_same else requested.but(rows=None)


def sources_of(request: Request, may_wait: bool = True) -> Sources:
    owner = request.scope.get(OWNER, DEFAULT_OWNER)
    return Sources(request.app.state.store, owner, may_wait=may_wait)
