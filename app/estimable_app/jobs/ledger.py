"""Jobs as their owners see them: added, found, ended and forgotten. Every method blocks."""

from collections.abc import Collection

import sqlalchemy as sa
from dbos import EnqueueOptions, WorkflowSerializationFormat

from estimable.core.errors import Refusal, quote
from estimable_app.errors import Overloaded
from estimable_app.jobs.database import (
    JOB_FORMAT,
    QUEUE,
    WORKFLOW,
    Database,
    jobs,
    keys,
    reaching,
    tasks,
)
from estimable_app.jobs.records import ACTIVE, FIRST, LAST, Failure, Key, Record, Status
from estimable_app.settings import Settings

_SWEPT_WORKFLOWS = 5_000


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self._oldest_kept = self.database.now - settings.job_retention_seconds
        self._is_kept = sa.or_(jobs.c.finished_at.is_(None), jobs.c.finished_at > self._oldest_kept)

    def check_room(self, owner: str) -> None:
        with self.database.reading() as connection:
            self._check_room(connection, owner)

    def add(self, id: str, owner: str, analysis: str, key: Key | None) -> Record:
        """The job and its first task exist together or not at all. A used key gives its job."""
        with self.database.writing(alone=True) as connection:
            first = id if key is None else self._claim(connection, key, id)
            if first == id:
                unfinished = self._check_room(connection, owner)
                row = {"id": id, "owner": owner, "analysis": analysis, "status": "queued"}
                connection.execute(jobs.insert().values(**row, created_at=self.database.now))
                self.enqueue(connection, id, FIRST, is_only=not unfinished)
            return Record(*connection.execute(jobs.select().where(jobs.c.id == first)).one())

    def enqueue(
        self, connection: sa.Connection, job: str, name: str, is_only: bool = False
    ) -> None:
        connection.execute(tasks.insert().values(job=job, name=name))
        options: EnqueueOptions = {
            "workflow_name": WORKFLOW,
            "workflow_id": f"{job}.{name}",
            "queue_name": QUEUE,
            "app_version": JOB_FORMAT,
            "serialization_type": WorkflowSerializationFormat.PORTABLE,
            # A new job waits for one range of a long job, not for all of them; and an owner's
            # only job does not wait for the backlog of another.
            "priority": 1 if is_only or name == LAST else 2 if name == FIRST else 3,
        }
        self.database.queue.enqueue_in_transaction(connection, options, job, name)

    def get(self, owner: str, id: str) -> Record:
        found = id.isalnum() and self._select(jobs.c.owner == owner, jobs.c.id == id)
        if not found:
            detail = f"There is no job {quote(id)}. It may have expired or been deleted; "
            raise Refusal("not_found", detail + "GET /v1/jobs lists those there are.")
        return found[0]

    def page(self, owner: str, status: Status | None, after: str | None, size: int) -> list[Record]:
        """The newest first."""
        return self._select(
            jobs.c.owner == owner,
            sa.true() if status is None else jobs.c.status == status,
            sa.true() if after is None else jobs.c.id < after,
            limit=size,
        )

    def statuses(self, ids: Collection[str] | None = None) -> dict[str, Status]:
        query = sa.select(jobs.c.id, jobs.c.status)
        with self.database.reading() as connection:
            found = connection.execute(query if ids is None else query.where(jobs.c.id.in_(ids)))
            return {row.id: row.status for row in found}

    def counts(self) -> dict[Status, int]:
        query = sa.select(jobs.c.status, sa.func.count()).group_by(jobs.c.status)
        with self.database.reading() as connection:
            return {row[0]: row[1] for row in connection.execute(query)}

    def end(self, id: str, status: Status, error: Failure | None = None) -> None:
        """The first ending counts. Running tasks notice it, and stop."""
        ending: dict[str, object] = {
            "status": status,
            "error": error,
            "finished_at": self.database.now,
        }
        if status == "succeeded":
            ending["progress"] = 1
        with self.database.writing() as connection:
            is_active = jobs.c.id == id, jobs.c.status.in_(ACTIVE)
            connection.execute(jobs.update().where(*is_active).values(ending))
        if status != "succeeded":
            self.drop_waiting(id)

    def drop_waiting(self, id: str) -> None:
        """The tasks of an ended job, which would each take a turn to do nothing."""
        with reaching():
            waiting = self.database.queue.list_workflows(
                workflow_id_prefix=f"{id}.", status="ENQUEUED", load_input=False
            )
            self.database.queue.cancel_workflows([task.workflow_id for task in waiting])

    def delete(self, id: str) -> None:
        with self.database.writing(alone=True) as connection:
            connection.execute(keys.delete().where(keys.c.resource == id))
            connection.execute(jobs.delete().where(jobs.c.id == id))

    def recall(self, key: Key) -> str | None:
        """The id of what this key first made."""
        with self.database.reading() as connection:
            return self._recall(connection, key)

    def claim(self, key: Key, id: str) -> str:
        """Give the key to this id, unless another was quicker. Answers the one that has it."""
        with self.database.writing(alone=True) as connection:
            return self._claim(connection, key, id)

    def release(self, key: Key, id: str) -> None:
        with self.database.writing(alone=True) as connection:
            connection.execute(keys.delete().where(*_matching(key), keys.c.resource == id))

    def sweep(self) -> None:
        with self.database.writing(alone=True) as connection:
            connection.execute(jobs.delete().where(~self._is_kept))
            connection.execute(keys.delete().where(~self._key_is_kept()))
        with reaching():
            while ended := self.database.queue.list_workflows(
                status=["SUCCESS", "ERROR", "CANCELLED"],
                limit=_SWEPT_WORKFLOWS,
                load_input=False,
                load_output=False,
            ):
                self.database.queue.delete_workflows([task.workflow_id for task in ended])

    def _select(self, *conditions: sa.ColumnElement[bool], limit: int = 1) -> list[Record]:
        query = jobs.select().where(self._is_kept, *conditions).order_by(jobs.c.id.desc())
        with self.database.reading() as connection:
            return [Record(*row) for row in connection.execute(query.limit(limit))]

    def _check_room(self, connection: sa.Connection, owner: str) -> int:
        """Answers the number of the owner's unfinished jobs."""
        active = sa.select(sa.func.count()).where(jobs.c.status.in_(ACTIVE))
        if connection.execute(active).scalar_one() >= self.settings.max_jobs:
            raise Overloaded(
                f"The queue is full, with {self.settings.max_jobs:,} unfinished jobs. Try again "
                "later, cancel some, or raise ESTIMABLE_MAX_JOBS.",
            )
        own: int = connection.execute(active.where(jobs.c.owner == owner)).scalar_one()
        if self.settings.api_keys and own >= self.settings.max_jobs_per_key:
            raise Overloaded(
                f"You have {own:,} unfinished jobs. Try again later, cancel some, or raise "
                "ESTIMABLE_MAX_JOBS_PER_KEY.",
            )
        return own

    def _key_is_kept(self) -> sa.ColumnElement[bool]:
        has_job = sa.exists().where(jobs.c.id == keys.c.resource, self._is_kept)
        return has_job | ((keys.c.kind == "dataset") & (keys.c.created_at > self._oldest_kept))

    def _recall(self, connection: sa.Connection, key: Key) -> str | None:
        row = connection.execute(keys.select().where(*_matching(key), self._key_is_kept())).first()
        if row and row.fingerprint != key.fingerprint:
            detail = "This Idempotency-Key was first sent with another request. Choose a new key."
            raise Refusal("conflict", detail)
        return row.resource if row else None

    def _claim(self, connection: sa.Connection, key: Key, id: str) -> str:
        if first := self._recall(connection, key):
            return first
        connection.execute(keys.delete().where(*_matching(key)))
        row = vars(key) | {"resource": id, "created_at": self.database.now}
        connection.execute(keys.insert().values(row))
        return id


def _matching(key: Key) -> list[sa.ColumnElement[bool]]:
    return [keys.c.owner == key.owner, keys.c.kind == key.kind, keys.c.digest == key.digest]
