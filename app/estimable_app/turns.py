"""The threads that compute, shared so that no caller can take them all."""

import os
from collections import defaultdict
from collections.abc import Callable
from typing import Literal, TypeVar

from anyio import CapacityLimiter, to_process, to_thread
from starlette.requests import Request

from estimable_app.sources import sources_of

Kind = Literal["brief", "long", "upload"]

# More long ones at once would crowd the event loop out of the interpreter.
SHARES: dict[Kind, int] = {"brief": 8, "long": min(os.cpu_count() or 1, 4), "upload": 4}
"""How many threads one caller has at once. Its further work waits."""

_BRIEF_BYTES = 2**20
_T = TypeVar("_T")


class Turns:
    """Each kind has two threads beyond one caller's share, and its own line of those who wait."""

    def __init__(self) -> None:
        self._all = {kind: CapacityLimiter(share + 2) for kind, share in SHARES.items()}
        self._own: dict[str, dict[Kind, CapacityLimiter]] = defaultdict(
            lambda: {kind: CapacityLimiter(share) for kind, share in SHARES.items()}
        )

    async def take(self, owner: str, kind: Kind, work: Callable[[], _T]) -> _T:
        async with self._own[owner][kind]:
            return await to_thread.run_sync(work, limiter=self._all[kind])

    async def take_process(self, owner: str, kind: Kind, work: Callable[[], _T]) -> _T:
        """For work that would keep the interpreter. It must be picklable."""
        async with self._own[owner][kind]:
            return await to_process.run_sync(work, limiter=self._all[kind])

    @property
    def have_brief_work(self) -> bool:
        return self._all["brief"].borrowed_tokens > 0


def reading(size: int) -> Kind:
    """The kind of work that a body of so many bytes is to read."""
    return "brief" if size < _BRIEF_BYTES else "upload"


async def in_turn(request: Request, kind: Kind, work: Callable[[], _T]) -> _T:
    turns: Turns = request.app.state.turns
    return await turns.take(sources_of(request).owner, kind, work)


async def in_turn_apart(request: Request, kind: Kind, work: Callable[[], _T]) -> _T:
    turns: Turns = request.app.state.turns
    return await turns.take_process(sources_of(request).owner, kind, work)
