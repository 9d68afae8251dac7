"""What a job keeps in storage, under jobs/<id>/.

input/job.json     the version of this layout, the query, whether a file was sent, and its name
input/request      the request's JSON as it was sent
input/file         the file that came with it
<data set id>/     its own hold on each stored data set that it names
<first>-<stop>/    `parts`: those of one range
output/result      alone outlives the job's end
"""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from estimable.core.errors import Refusal
from estimable_app.errors import Overloaded
from estimable_app.jobs.records import ACTIVE, Status
from estimable_app.settings import Settings
from estimable_app.storage.disk import writing_to_disk
from estimable_app.storage.ids import birth_of
from estimable_app.storage.store import ABANDONED_SECONDS, Store

if TYPE_CHECKING:
    from estimable_app.bodies import Body
    from estimable_app.jobs.ledger import Ledger
    from estimable_app.sources import Sources

FORMAT_VERSION = 1

_OUTPUT = "output"
_RANGE = re.compile("([0-9]+)-[0-9]+")
_NAMED_DATASET = re.compile(rb'"dataset"\s*:\s*"([0-9a-f]{32})"')
_SCAN_BYTES, _SCAN_OVERLAP, _MOST_DATASETS = 2**20, 2**10, 32


class JobFiles:
    """Every method may block."""

    def __init__(self, settings: Settings) -> None:
        self.store = Store(settings, "jobs")
        """The data sets that jobs hold, with the job's id as their owner."""
        self._tidied: set[str] = set()
        """The succeeded jobs that a sweep has been through: each costs a listing of the bucket."""

    def write_input(self, job: str, body: "Body", query: dict[str, str], of: "Sources") -> None:
        about = {"format_version": FORMAT_VERSION, "query": query, "file": body.file is not None}
        about["file_name"] = body.file_name
        parts = {"job.json": orjson.dumps(about), "request": body.json, "file": body.file}
        with writing_to_disk():
            for name, content in parts.items():
                if content is not None:
                    self.store.backend.write(f"{job}/input", name, content)
            for id in islice(_named_datasets(body.json), _MOST_DATASETS):
                try:
                    self.store.adopt(job, of.store, of.owner, id)
                except Overloaded:
                    raise
                except Refusal:
                    continue  # the run refuses it, if it needs it

    def input(self, job: str) -> tuple["Body", dict[str, str]]:
        from estimable_app.bodies import Body  # an executor does without the web framework

        about = orjson.loads(self._read(job, "input", "job.json"))
        if about["format_version"] > FORMAT_VERSION:
            raise Refusal("unsupported", "A newer release stored this job. Upgrade the service.")
        file = self._read(job, "input", "file") if about["file"] else None
        body = Body(self._read(job, "input", "request"), file, about.get("file_name"))
        return body, about["query"]

    def write_parts(self, job: str, numbers: range, content: bytes) -> None:
        self.store.backend.write(f"{job}/{numbers.start}-{numbers.stop}", "parts", content)

    def parts(self, job: str) -> Iterator[tuple[int, bytes]]:
        """Each range, with the number of its first part."""
        for name in self.store.backend.children(job):
            if found := _RANGE.fullmatch(name):
                with suppress(FileNotFoundError):  # its writer was killed
                    yield int(found[1]), self._read(job, name, "parts")

    def write_result(self, job: str, content: bytes) -> None:
        self.store.backend.write(f"{job}/{_OUTPUT}", "result", content)

    def result(self, job: str) -> Path:
        return self.store.backend.locate(f"{job}/{_OUTPUT}", "result")

    def tidy(self, job: str, status: Status | None) -> None:
        """Remove what a job in this state no longer needs. None is a job that is gone."""
        if status in ACTIVE:
            return
        self.store.discard_drafts(job)
        names = [job]
        if status == "succeeded":
            names = [f"{job}/{n}" for n in self.store.backend.children(job) if n != _OUTPUT]
        for name in names:
            with suppress(FileNotFoundError):
                self.store.backend.remove(name)

    def sweep(self, ledger: "Ledger") -> None:
        """Remove what has expired, what a crash left behind, and stale copies in the cache."""
        stored, cached = self.store.backend.children(), list(self.store.cache.glob("*/*"))
        before = ledger.statuses()
        ledger.sweep()
        statuses = ledger.statuses()
        for job in stored:
            # A job's files come before its row, and another database may share the bucket.
            is_old = birth_of(job) < time.time() - ABANDONED_SECONDS
            is_settled = job in before or (is_old and job.endswith(ledger.database.mark))
            if is_settled and not (job in self._tidied and job in statuses):
                self.tidy(job, statuses.get(job))
        self._tidied = {j for j in stored if j in before and statuses.get(j) == "succeeded"}
        for folder in cached:
            status = statuses.get(folder.parent.name)
            if status not in ACTIVE and (status, folder.name) != ("succeeded", _OUTPUT):
                shutil.rmtree(folder if status else folder.parent, ignore_errors=True)

    def _read(self, job: str, folder: str, name: str) -> bytes:
        return self.store.backend.locate(f"{job}/{folder}", name).read_bytes()


def _named_datasets(request: bytes) -> Iterator[str]:
    """In any field. Found without parsing, and in stretches, so as not to hold the interpreter."""
    seen = set()
    for start in range(0, len(request), _SCAN_BYTES):
        for id in _NAMED_DATASET.findall(request, start, start + _SCAN_BYTES + _SCAN_OVERLAP):
            if id not in seen:
                seen.add(id)
                yield id.decode()
