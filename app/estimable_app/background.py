"""What a process does besides answering requests: work on jobs, and remove what has expired."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from estimable_app.jobs.service import Jobs
from estimable_app.jobs.supervisor import Supervisor
from estimable_app.storage.store import Store

_FIRST_SWEEP_SECONDS, _SWEEP_SECONDS = 1, 600
_SWEEP_GRACE_SECONDS = 5
"""A sweep that hangs on a bucket must not hold up a shutdown. The next one does its work."""


@contextmanager
def working(store: Store, jobs: Jobs) -> Iterator[None]:
    stopping, supervisor = Event(), Supervisor(store.settings)
    jobs.on_submit = supervisor.call  # workers elsewhere find a job by polling
    sweeper = Thread(target=_sweep_regularly, args=(store, jobs, stopping), daemon=True)
    sweeper.start()
    try:
        yield
    finally:
        stopping.set()
        supervisor.stop()
        sweeper.join(_SWEEP_GRACE_SECONDS)  # or it would open the database again
        jobs.close()


def _sweep_regularly(store: Store, jobs: Jobs, stopping: Event) -> None:
    """The first one also opens the ledger, so that the first job need not wait for that."""
    pause = _FIRST_SWEEP_SECONDS
    while not stopping.wait(pause):
        pause = _SWEEP_SECONDS
        for sweep in (store.sweep, jobs.sweep):
            try:
                sweep()
            except Exception:
                logging.getLogger(__name__).exception("What has expired could not be removed.")
