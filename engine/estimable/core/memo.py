"""A bounded store for what is costly to derive and depends on no measured value."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")


class Memo:
    """Unlike `lru_cache`, it lets the caller say what the key is, and when there is none."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._known: dict[Hashable, Any] = {}

    def recall(self, key: Hashable | None, derive: Callable[[], _T]) -> _T:
        if key is None:
            return derive()
        found: _T | None = self._known.get(key)
        if found is None:
            if len(self._known) >= self._size:
                self._known.clear()
            found = self._known[key] = derive()
        return found
