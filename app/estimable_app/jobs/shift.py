"""One executor's entries in the ledger: that it lives, and what its tasks have done."""

import sqlalchemy as sa

from estimable_app.jobs.database import executors, jobs, reaching, tasks
from estimable_app.jobs.ledger import Ledger
from estimable_app.jobs.records import ACTIVE, FIRST, LAST, Progress, Task

_ALL_BUT_JOINED = 0.99


class Shift:
    """A job's row is locked before its tasks' rows, so that no two transactions deadlock."""

    def __init__(self, ledger: Ledger, executor: str) -> None:
        self._ledger, self._database, self._executor = ledger, ledger.database, executor

    def beat(self) -> None:
        now = self._database.now
        row = {"id": self._executor, "alive_until": now + self._ledger.settings.lease_seconds}
        with self._database.writing() as connection:
            renewal = executors.update().where(executors.c.id == self._executor).values(row)
            if not connection.execute(renewal).rowcount:
                connection.execute(executors.insert().values(row))

    def lost_executors(self) -> list[str]:
        """Those that hold a task, and no lease."""
        with reaching():
            held = self._database.queue.list_workflows(status="PENDING", load_input=False)
        with self._database.writing() as connection:
            has_expired = executors.c.alive_until < self._database.now
            connection.execute(executors.delete().where(has_expired))
            alive = set(connection.scalars(sa.select(executors.c.id)))
        return list({task.executor_id for task in held if task.executor_id} - alive)

    def retire(self, executor: str, is_blameless: bool) -> None:
        """Its task can be taken over at once. An orderly stop costs the task no attempt."""
        with self._database.writing() as connection:
            connection.execute(executors.delete().where(executors.c.id == executor))
            if is_blameless:
                own = tasks.update().where(tasks.c.executor == executor, ~tasks.c.is_done)
                connection.execute(own.values(attempts=tasks.c.attempts - 1, executor=None))

    def holds(self, job: str, name: str) -> bool:
        """No longer, if this executor was silent for so long that another took over."""
        with reaching():
            return bool(
                self._database.queue.list_workflows(
                    workflow_ids=[f"{job}.{name}"],
                    status="PENDING",
                    executor_id=self._executor,
                    load_input=False,
                    load_output=False,
                )
            )

    def begin(self, job: str, name: str) -> tuple[Task, int] | None:
        """The task and the number of this attempt, unless nothing is left to do."""
        started_at = sa.func.coalesce(jobs.c.started_at, self._database.now)
        start = _if_active(job).values(status="running", started_at=started_at)
        claim = _if_open(job, name).values(executor=self._executor, attempts=tasks.c.attempts + 1)
        with self._database.writing() as connection:
            row = connection.execute(start.returning(jobs.c.analysis, jobs.c.owner)).first()
            attempt = connection.scalar(claim.returning(tasks.c.attempts)) if row else None
        return (Task(job, row.analysis, row.owner, name), attempt) if row and attempt else None

    def report(self, task: Task, progress: Progress) -> float | None:
        """The seconds that all the job's tasks have used, or None if it has ended."""
        with self._database.writing() as connection:
            return self._report(connection, task, progress)

    def complete(self, task: Task, progress: Progress, ranges: list[str]) -> None:
        """Queue what follows the task: exactly once, however often it is run."""
        with self._database.writing() as connection:
            if self._report(connection, task, progress) is None:
                return
            if not connection.execute(_if_open(task.job, task.name).values(is_done=True)).rowcount:
                return
            is_open = sa.exists().where(tasks.c.job == task.job, ~tasks.c.is_done)
            if task.name == FIRST:
                for name in ranges:
                    self._ledger.enqueue(connection, task.job, name)
            elif not connection.scalar(sa.select(is_open)):
                self._ledger.enqueue(connection, task.job, LAST)

    def _report(self, connection: sa.Connection, task: Task, progress: Progress) -> float | None:
        active = sa.select(jobs.c.progress).where(jobs.c.id == task.job, jobs.c.status.in_(ACTIVE))
        if (before := connection.scalar(active.with_for_update())) is None:
            return None
        connection.execute(_if_open(task.job, task.name).values(vars(progress)))
        sums = sa.select(sa.func.sum(tasks.c.share), sa.func.sum(tasks.c.seconds))
        share, seconds = connection.execute(sums.where(tasks.c.job == task.job)).one()
        # A task that starts again does not set the job's progress back.
        reached = max(before, min(share, _ALL_BUT_JOINED))
        connection.execute(_if_active(task.job).values(progress=reached))
        return float(seconds)


def _if_active(job: str) -> sa.Update:
    return jobs.update().where(jobs.c.id == job, jobs.c.status.in_(ACTIVE))


def _if_open(job: str, name: str) -> sa.Update:
    return tasks.update().where(tasks.c.job == job, tasks.c.name == name, ~tasks.c.is_done)
