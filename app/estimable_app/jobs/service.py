"""Jobs, for the process that serves the API."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from estimable.core.errors import Refusal
from estimable_app.errors import Overloaded
from estimable_app.jobs.files import JobFiles
from estimable_app.jobs.records import Key, Record
from estimable_app.settings import Settings
from estimable_app.storage.ids import new_id

if TYPE_CHECKING:  # a worker does without the web framework
    from estimable_app.bodies import Body
    from estimable_app.jobs.ledger import Ledger
    from estimable_app.sources import Sources

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.003, 0.25


class Jobs:
    """Every method but `follow` blocks."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.files = JobFiles(settings)
        self.is_closing: Callable[[], bool] = lambda: False
        self.on_submit: Callable[[], None] = lambda: None
        self.has_tried = False
        """Whether an attempt to open the ledger has ended, well or not."""
        self._ledger: Ledger | None = None
        self._opening = Lock()

    @property
    def ledger(self) -> "Ledger":
        """Opened on first use, as DBOS takes long to import."""
        with self._opening:
            if self._ledger is None:
                from estimable_app.jobs.ledger import Ledger

                try:
                    self._ledger = Ledger(self.settings)
                finally:
                    self.has_tried = True
            return self._ledger

    def recall(self, key: Key) -> Record | None:
        id = self.ledger.recall(key)
        return self.ledger.get(key.owner, id) if id else None

    def submit(
        self,
        analysis: str,
        body: "Body",
        query: dict[str, str],
        sources: "Sources",
        key: Key | None,
    ) -> Record:
        self.ledger.check_room(sources.owner)
        id = new_id(self.ledger.database.mark)
        try:
            self.files.write_input(id, body, query, sources)
            record = self.ledger.add(id, sources.owner, analysis, key)
        except Refusal:
            # A commit can succeed and still lose its answer.
            self.files.tidy(id, self.ledger.statuses([id]).get(id))
            raise
        if record.id != id:
            self.files.tidy(id, None)
        self.on_submit()
        return record

    def cancel(self, owner: str, id: str) -> Record:
        if not self.ledger.get(owner, id).has_ended:
            self.ledger.end(id, "cancelled")
        record = self.ledger.get(owner, id)
        self.files.tidy(id, record.status)
        return record

    def delete(self, owner: str, id: str) -> None:
        self.cancel(owner, id)
        self.files.tidy(id, None)
        self.ledger.delete(id)

    async def follow(self, record: Record) -> AsyncIterator[Record]:
        """Its state at short intervals, until it ends or the server does."""
        pause = _FIRST_POLL_SECONDS
        yield record
        while not (record.has_ended or self.is_closing()):
            await anyio.sleep(pause)
            pause = min(pause * 1.2, _LAST_POLL_SECONDS)
            with suppress(Overloaded):  # the job outlasts a restart of the database
                record = await to_thread.run_sync(self.ledger.get, record.owner, record.id)
            yield record

    def sweep(self) -> None:
        self.files.sweep(self.ledger)

    def close(self) -> None:
        with self._opening:
            if self._ledger:
                self._ledger.database.close()
            self._ledger = None
