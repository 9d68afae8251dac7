"""A program that takes one task at a time from DBOS, and sees it through or hands it on."""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread
from typing import NoReturn, ParamSpec, TypeVar

from dbos import DBOS, DBOSPortableJSONSerializer, WorkflowSerializationFormat

from estimable.core.errors import Refusal
from estimable_app.children import from_parent
from estimable_app.jobs.database import APPLICATION, JOB_FORMAT, QUEUE, WORKFLOW, reaching
from estimable_app.jobs.files import JobFiles
from estimable_app.jobs.ledger import Ledger
from estimable_app.jobs.records import ACTIVE, FIRST, LAST, Failure, Outcome, Progress, Task
from estimable_app.jobs.shift import Shift
from estimable_app.jobs.watched import ComputerDied, WatchedComputer
from estimable_app.logs import start_logging
from estimable_app.settings import Settings

_P = ParamSpec("_P")
_T = TypeVar("_T")

MOST_ATTEMPTS = 5

_REPORT_SECONDS, _RETRY_SECONDS = 0.25, 1.0
_BEATS_PER_LEASE, _LONGEST_BEAT_SECONDS = 5, 2.0
_KEEPS_DYING = Failure(
    code="job_failed",
    detail=f"The job's worker died on each of {MOST_ATTEMPTS} attempts. The usual cause is a "
    "machine with less free memory than ESTIMABLE_JOB_MEMORY_BYTES allows.",
)
_log = logging.getLogger(__name__)


class Executor:
    def __init__(self, settings: Settings, id: str, stopping: Event) -> None:
        self._settings, self._id, self._stopping = settings, id, stopping
        self._ledger = self._patiently(Ledger, settings)
        self._shift = Shift(self._ledger, id)
        self._files = JobFiles(settings)
        self._computer = WatchedComputer(settings)

    def start(self, predecessor: str | None) -> None:
        self._patiently(self._shift.beat)
        if predecessor:
            self._patiently(self._shift.retire, predecessor, is_blameless=False)
        DBOS(
            config={
                "name": APPLICATION,
                "system_database_url": self._ledger.database.url,
                "application_version": JOB_FORMAT,
                "executor_id": self._id,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                "sys_db_pool_size": 3,
                "log_level": "ERROR",
            }
        )

        @DBOS.step(name="run")
        def run(job: str, name: str) -> None:
            self._run(job, name)

        # The ledger counts attempts, since DBOS would count an orderly restart as one too.
        portable = WorkflowSerializationFormat.PORTABLE

        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=None, serialization_type=portable)
        def task(job: str, name: str) -> None:
            run(job, name)

        DBOS.launch()

    def watch_leases(self) -> NoReturn:
        """DBOS does not by itself take over from an executor that never returns."""
        lease, trusting_until = self._settings.lease_seconds, 0.0
        while not self._stopping.is_set():
            try:
                self._shift.beat()
                if time.monotonic() > trusting_until and (lost := self._shift.lost_executors()):
                    with reaching():
                        DBOS.recover_workflows(lost)
            except Refusal:  # the others could not renew their leases either
                trusting_until = time.monotonic() + lease
            self._stopping.wait(min(lease / _BEATS_PER_LEASE, _LONGEST_BEAT_SECONDS))
        self._computer.stop()
        with suppress(Refusal):
            self._shift.retire(self._id, is_blameless=True)
        os._exit(0)  # with the task unfinished, so that it stays in the queue

    def _run(self, job: str, name: str) -> None:
        """Returns only when the task is done, pointless, or another executor's."""
        try:
            while self._patiently(self._shift.holds, job, name):
                if not (begun := self._patiently(self._shift.begin, job, name)):
                    break
                with suppress(ComputerDied):
                    self._attempt(*begun)
                    break
            with suppress(Refusal, OSError):  # the sweep would catch up
                status = self._ledger.statuses([job]).get(job)
                self._files.tidy(job, status)
                if status not in (*ACTIVE, "succeeded"):  # whoever ended it may have died then
                    self._ledger.drop_waiting(job)
        except BaseException:
            _log.exception("The executor failed at %s of the job %s.", name, job)
            os._exit(1)  # DBOS would drop the task; this way it is tried again

    def _attempt(self, task: Task, attempt: int) -> None:
        progress = Progress()
        outcome = (
            self._compute(task, progress) if attempt <= MOST_ATTEMPTS else Outcome(_KEEPS_DYING)
        )
        if outcome is None:
            return
        if outcome.error:
            self._patiently(self._ledger.end, task.job, "failed", outcome.error)
        elif task.name in (FIRST, LAST) and not outcome.ranges:
            self._patiently(self._ledger.end, task.job, "succeeded")
        else:
            self._patiently(self._shift.complete, task, progress, outcome.ranges)

    def _compute(self, task: Task, progress: Progress) -> Outcome | None:
        """None if the job has ended meanwhile, or the task has gone to another executor."""
        self._computer.assign(task)
        while True:
            if outcome := self._computer.wait(progress, _REPORT_SECONDS):
                if not (outcome.error and outcome.error["code"] == "overloaded"):
                    return outcome
                time.sleep(_RETRY_SECONDS)  # the bucket is away
                self._computer.assign(task, is_retry=True)
            seconds: float | None = progress.seconds
            with suppress(Refusal):  # the work goes on while the database is away
                is_held = self._shift.holds(task.job, task.name)
                seconds = self._shift.report(task, progress) if is_held else None
            if seconds is None or seconds > self._settings.job_seconds:
                self._computer.stop()
                return None if seconds is None else self._out_of_time()

    def _out_of_time(self) -> Outcome:
        detail = (
            f"The job passed its time limit of {self._settings.job_seconds:g} seconds of "
            "computing. Ask for less, or raise ESTIMABLE_JOB_SECONDS."
        )
        return Outcome(Failure(code="too_large", detail=detail))

    def _patiently(self, act: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Waits for the database; and, once the executor is stopping, for the end."""
        while True:
            if not self._stopping.is_set():
                with suppress(Refusal):
                    return act(*args, **kwargs)
            time.sleep(_RETRY_SECONDS)


def main() -> None:
    settings, names = from_parent(), from_parent()
    if names is None:
        return
    start_logging(settings["log_level"])
    stopping, has_started = Event(), Event()

    def stop() -> None:
        stopping.set()
        if not has_started.is_set():
            os._exit(0)

    def listen() -> None:
        try:
            while from_parent():
                if has_started.is_set():
                    DBOS.wake_queue(QUEUE)
        finally:
            stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: Thread(target=stop).start())
    Thread(target=listen, daemon=True).start()
    try:
        executor = Executor(Settings(**settings), names[0], stopping)
        executor.start(names[1])
        has_started.set()
        executor.watch_leases()
    except Exception:
        _log.exception("The executor failed.")
        os._exit(1)  # its other threads must not live on without a lease


if __name__ == "__main__":
    main()
