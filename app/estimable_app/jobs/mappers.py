"""Fan-out by replay. Every task runs the whole request, and differs only in how it maps.

`Scout` times the first parts and divides the rest, each `Range` stores its parts and stops, and
`Replay` supplies them all, so that the engine finishes as if it had computed them itself.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any

from estimable.core.errors import Refusal
from estimable_app.errors import Overloaded
from estimable_app.jobs.files import JobFiles
from estimable_app.jobs.packing import pack_parts, unpack_parts
from estimable_app.submissions import Work

Advance = Callable[[float], None]

MOST_RANGES = 256
_WORK_PER_SETUP = 4


class PartsStored(Exception):
    """Ends a run whose task is done, before the engine would join the parts."""

    def __init__(self, ranges: list[str]) -> None:
        self.ranges = ranges


@dataclass(frozen=True)
class Parts:
    files: JobFiles
    job: str
    advance: Advance

    def compute(self, work: Work, numbers: range, count: int) -> Iterator[Any]:
        for number in numbers:
            part = work(number)
            self.advance(1 / count)
            yield part

    def store(self, first: int, parts: list[Any], count: int) -> None:
        content = pack_parts(parts, count)
        self.files.write_parts(self.job, range(first, first + len(parts)), content)


@dataclass(frozen=True)
class Scout:
    parts: Parts
    task_seconds: float
    began: float

    def __call__(self, work: Work, count: int) -> list[Any]:
        start, done = time.monotonic(), []
        # Each task reads the data and fits again, which must not outweigh its parts.
        seconds = max(self.task_seconds, _WORK_PER_SETUP * (start - self.began))
        for part in self.parts.compute(work, range(count), count):
            done.append(part)
            spent, left = time.monotonic() - start, count - len(done)
            ahead = spent / len(done) * left
            if spent > self.task_seconds / 2 and ahead > 2 * seconds and left > 1:
                self.parts.store(0, done, count)
                n_ranges = min(ceil(ahead / seconds), left, MOST_RANGES)
                edges = [len(done) + left * i // n_ranges for i in range(n_ranges + 1)]
                raise PartsStored([f"{edges[i]}-{edges[i + 1]}" for i in range(n_ranges)])
        return done


@dataclass(frozen=True)
class Range:
    parts: Parts
    name: str

    def __call__(self, work: Work, count: int) -> list[Any]:
        first, stop = map(int, self.name.split("-"))
        done = []
        try:
            for part in self.parts.compute(work, range(count)[first:stop], count):
                done.append(part)
        except Overloaded:
            raise
        except Refusal:
            pass  # the replay meets it again, and so reports the same one as a direct call
        self.parts.store(first, done, count)
        raise PartsStored([])


@dataclass(frozen=True)
class Replay:
    parts: Parts

    def __call__(self, work: Work, count: int) -> list[Any]:
        stored: dict[int, Any] = {}
        for first, content in self.parts.files.parts(self.parts.job):
            stored.update(enumerate(unpack_parts(content, count), first))
        return [stored[number] if number in stored else work(number) for number in range(count)]
