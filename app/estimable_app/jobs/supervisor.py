"""A worker: one executor for each core that it may use, replaced whenever it dies."""

import logging
import subprocess
from threading import Event, Semaphore, Thread
from uuid import uuid4

from estimable_app.children import Child
from estimable_app.settings import Settings

_WATCH_SECONDS, _REST_SECONDS, _GRACE_SECONDS = 0.2, 0.5, 5
_log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stopping = Event()
        self._calls = Semaphore(0)
        self._keepers = [Thread(target=self._keep, daemon=True) for _ in range(settings.workers)]
        for keeper in self._keepers:
            keeper.start()

    def call(self) -> None:
        """Have one executor look at the queue now. Several at once would contend for it."""
        self._calls.release()

    def stop(self) -> None:
        """Running tasks go back to the queue."""
        self._stopping.set()
        self._calls.release(max(len(self._keepers), 1))
        for keeper in self._keepers:
            keeper.join()

    def _keep(self) -> None:
        predecessor = None
        # The first rest lets a server open its port before the cores get busy with imports.
        while not self._stopping.wait(_REST_SECONDS):
            try:
                executor, id = Child(["-m", f"{__package__}.executor"]), uuid4().hex
            except OSError:  # as for want of memory, which may pass
                logging.getLogger(__name__).exception("An executor could not be started.")
                continue
            executor.send(self._settings.model_dump(mode="json"))
            executor.send([id, predecessor])
            while executor.poll() is None and not self._stopping.is_set():
                if self._calls.acquire(timeout=_WATCH_SECONDS):
                    executor.send("look")
            executor.dismiss()
            try:
                executor.wait(_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                executor.kill()
                executor.wait()
            if not self._stopping.is_set():
                _log.warning("An executor ended with status %s; starting another.", executor.poll())
            predecessor = id
