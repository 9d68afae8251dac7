"""Processes for work that would keep the interpreter. They rest a while in case more follows."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from threading import Timer
from typing import IO, Any, ClassVar

from estimable_app.children import Child

_MOST_RESTING = 2
_REST_SECONDS = 60
_RESTING_BYTES = 2**29


class HelperDied(Exception):
    """`last_words` may quote the data, so they are no part of the message, which a log holds."""

    def __init__(self, last_words: str) -> None:
        super().__init__()
        self.last_words = last_words


class _Helper(Child):
    def __init__(self, program: str, environment: Mapping[str, str]) -> None:
        self.log = TemporaryFile(buffering=0)  # noqa: SIM115  (`close` closes it)
        super().__init__([program], answers=True, errors=self.log, environment=environment)

    def last_words(self) -> str:
        self.log.seek(0)
        return self.log.read().decode(errors="replace").strip()

    def close(self) -> None:
        with self.log, self:  # which closes its output too
            self.end()


class Helpers:
    """Of one program, which answers each line of JSON on its input, or dies."""

    _all: ClassVar[list["Helpers"]] = []

    def __init__(self, program: str, **environment: str) -> None:
        self.program, self._environment = program, environment
        self.resting: dict[_Helper, Timer] = {}
        """A helper belongs to the thread that pops it."""
        self._all.append(self)

    @classmethod
    def dismiss_all(cls) -> None:
        for helpers in cls._all:
            for helper in list(helpers.resting):
                helpers._dismiss(helper)

    @contextmanager
    def answering(self, order: Any, seconds: float) -> Iterator[IO[bytes]]:
        """Read the whole answer, or raise: `EOFError` if it is cut short."""
        helper, deadline = self._take(), time.monotonic() + seconds
        (limit := _timer(seconds, helper.kill)).start()
        try:
            helper.send(order)
            assert helper.stdout
            yield helper.stdout
        except BaseException as error:
            last_words = helper.last_words()
            helper.close()
            if not isinstance(error, EOFError):
                raise
            is_overdue = time.monotonic() >= deadline
            raise (TimeoutError() if is_overdue else HelperDied(last_words)) from None
        finally:
            limit.cancel()
        self._rest(helper)

    def _take(self) -> _Helper:
        with suppress(KeyError):
            while True:
                helper, rest = self.resting.popitem()
                rest.cancel()
                if helper.poll() is None:
                    return helper
                helper.close()
        return _Helper(self.program, self._environment)

    def _rest(self, helper: _Helper) -> None:
        if len(self.resting) >= _MOST_RESTING or helper.own_weight() > _RESTING_BYTES:
            helper.close()
            return
        helper.log.truncate(helper.log.seek(0))  # they were about another caller's data
        self.resting[helper] = rest = _timer(_REST_SECONDS, lambda: self._dismiss(helper))
        rest.start()

    def _dismiss(self, helper: _Helper) -> None:
        if rest := self.resting.pop(helper, None):
            rest.cancel()
            helper.close()


def _timer(seconds: float, act: Callable[[], None]) -> Timer:
    timer = Timer(seconds, act)
    timer.daemon = True
    return timer
