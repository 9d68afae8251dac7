"""A worker: one executor for each core that it may use, replaced whenever it dies."""

import logging
import subprocess
from threading import Event, Thread
from uuid import uuid4

from estimable_app.jobs.children import Child
from estimable_app.settings import Settings

_WATCH_SECONDS, _REST_SECONDS, _GRACE_SECONDS = 0.2, 0.5, 5
_log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stopping = Event()
        self._keepers = [Thread(target=self._keep, daemon=True) for _ in range(settings.workers)]
        for keeper in self._keepers:
            keeper.start()

    def stop(self) -> None:
        """Running tasks go back to the queue."""
        self._stopping.set()
        for keeper in self._keepers:
            keeper.join()

    def _keep(self) -> None:
        predecessor = None
        # The first rest lets a server open its port before the cores get busy with imports.
        while not self._stopping.wait(_REST_SECONDS):
            executor, id = Child("executor", self._settings), uuid4().hex
            executor.send([id, predecessor])
            while executor.poll() is None and not self._stopping.wait(_WATCH_SECONDS):
                pass
            executor.dismiss()
            try:
                executor.wait(_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                executor.kill()
                executor.wait()
            if not self._stopping.is_set():
                _log.warning("An executor ended with status %s; starting another.", executor.poll())
            predecessor = id
