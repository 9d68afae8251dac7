"""Processes for work that would keep the interpreter. They rest a while in case more follows."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from tempfile import TemporaryFile
from threading import Timer
from typing import IO, Any, ClassVar

from estimable_app.children import Child

_MOST_RESTING = 2
_REST_SECONDS = 60
_RESTING_BYTES = 2**29


class ProcessDied(Exception):
    """`last_words` may quote the data, so they are no part of the message, which a log holds."""

    def __init__(self, last_words: str) -> None:
        super().__init__()
        self.last_words = last_words


class _Process(Child):
    def __init__(self, program: str, environment: Mapping[str, str], owner: str | None) -> None:
        self.owner = owner
        self.log = TemporaryFile(buffering=0)  # noqa: SIM115  (`close` closes it)
        super().__init__([program], answers=True, errors=self.log, environment=environment)

    def last_words(self) -> str:
        self.log.seek(0)
        return self.log.read().decode(errors="replace").strip()

    def close(self) -> None:
        with self.log, self:  # which closes its output too
            self.end()


class WarmProcesses:
    """Of one program, which answers each line of JSON on its input, or dies."""

    _all: ClassVar[list["WarmProcesses"]] = []

    def __init__(self, program: str, **environment: str) -> None:
        self.program, self._environment = program, environment
        self.resting: dict[_Process, Timer] = {}
        """A process belongs to the thread that pops it."""
        self._all.append(self)

    @classmethod
    def dismiss_all(cls) -> None:
        for pool in cls._all:
            for process in list(pool.resting):
                pool._dismiss(process)

    @contextmanager
    def answering(
        self, order: Any, seconds: float, owner: str | None = None
    ) -> Iterator[IO[bytes]]:
        """Read the whole answer, or raise: `EOFError` if it is cut short.

        A process serves one `owner`, since a damaged file might read what another has left in it.
        """
        process, deadline = self._take(owner), time.monotonic() + seconds
        (limit := _timer(seconds, process.kill)).start()
        try:
            process.send(order)
            assert process.stdout
            yield process.stdout
        except BaseException as error:
            last_words = process.last_words()
            process.close()
            if not isinstance(error, EOFError):
                raise
            is_overdue = time.monotonic() >= deadline
            raise (TimeoutError() if is_overdue else ProcessDied(last_words)) from None
        finally:
            limit.cancel()
        self._rest(process)

    def _take(self, owner: str | None) -> _Process:
        for process in list(self.resting)[::-1]:
            if process.owner == owner and self._wake(process):
                if process.poll() is None:
                    return process
                process.close()
        return _Process(self.program, self._environment, owner)

    def _rest(self, process: _Process) -> None:
        if process.own_weight() > _RESTING_BYTES:
            process.close()
            return
        process.log.truncate(process.log.seek(0))  # they were about other data
        self.resting[process] = rest = _timer(_REST_SECONDS, lambda: self._dismiss(process))
        rest.start()
        for oldest in list(self.resting)[:-_MOST_RESTING]:
            self._dismiss(oldest)

    def _dismiss(self, process: _Process) -> None:
        if self._wake(process):
            process.close()

    def _wake(self, process: _Process) -> bool:
        """False if another thread was first."""
        if rest := self.resting.pop(process, None):
            rest.cancel()
        return rest is not None


def _timer(seconds: float, act: Callable[[], None]) -> Timer:
    timer = Timer(seconds, act)
    timer.daemon = True
    return timer
