"""An executor's hold on the process that computes for it."""

import json
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import psutil

from estimable_app.children import Child
from estimable_app.jobs.records import Failure, Outcome, Progress, Task
from estimable_app.settings import Settings

_WEIGH_SECONDS = 0.05
_IDLE_BYTES = 2**29


class ComputerDied(Exception):
    pass


class WatchedComputer:
    """The process starts with the first task, and is kept for the next: its imports are slow."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._most_bytes = settings.job_memory_bytes or psutil.virtual_memory().total // 2
        self._child: Child | None = None
        self._messages: SimpleQueue[dict[str, Any] | None] = SimpleQueue()
        self._began: float | None = None

    def assign(self, task: Task, is_retry: bool = False) -> None:
        """For a retry the clock runs on, so that the time limit ends them."""
        if self._child is None or self._child.poll() is not None:
            self.stop()
            self._child = Child(["-m", f"{__package__}.computer"], answers=True)
            self._child.send(self._settings.model_dump(mode="json"))
            self._messages = SimpleQueue()
            Thread(target=_relay, args=(self._child, self._messages), daemon=True).start()
        if not is_retry:
            self._began = None
        self._child.send(vars(task))

    def wait(self, progress: Progress, seconds: float) -> Outcome | None:
        """The outcome, if it comes within these seconds. Keeps `progress` up to date."""
        deadline, weigh_at = time.monotonic() + seconds, time.monotonic() + _WEIGH_SECONDS
        while time.monotonic() < deadline:
            try:
                message = self._messages.get(timeout=_WEIGH_SECONDS)
            except Empty:
                message = {}
            if message is None:
                self.stop()
                raise ComputerDied
            if "share" in message:
                progress.share, self._began = message["share"], self._began or time.monotonic()
            progress.seconds = time.monotonic() - self._began if self._began else 0.0
            child = self._child
            if "outcome" in message:
                if child and child.own_weight() > min(_IDLE_BYTES, self._most_bytes):
                    self.stop()  # that is not the next job's to answer for
                return Outcome(**message["outcome"])
            if time.monotonic() < weigh_at:
                continue
            weigh_at = time.monotonic() + _WEIGH_SECONDS
            if child and child.weight() > self._most_bytes:
                self.stop()
                detail = (
                    f"The job passed its memory limit of {self._most_bytes:,} bytes. Ask for "
                    "less, or raise ESTIMABLE_JOB_MEMORY_BYTES."
                )
                return Outcome(Failure(code="too_large", detail=detail))
        return None

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.end()


def _relay(child: Child, messages: SimpleQueue[dict[str, Any] | None]) -> None:
    assert child.stdout
    with child.stdout, suppress(ValueError):  # a line that its death cut short
        for line in child.stdout:
            messages.put(json.loads(line))
    messages.put(None)
