"""How much each owner has stored."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from estimable.core.errors import Refusal
from estimable_app.errors import Overloaded
from estimable_app.settings import Settings
from estimable_app.storage.layout import Manifest


class Quota:
    """A data set never changes, so its manifest is read once. Every method may block."""

    def __init__(
        self,
        settings: Settings,
        ids: Callable[[str], list[str]],
        manifest: Callable[[str, str], Manifest],
    ) -> None:
        self._settings, self._ids, self._manifest = settings, ids, manifest
        self._known: dict[str, dict[str, Manifest]] = {}
        self._locks: dict[str, Lock] = defaultdict(Lock)

    def check(self, owner: str, more_bytes: int) -> None:
        known, found = self._known.get(owner, {}), {}
        for id in self._ids(owner):
            try:
                found[id] = known.get(id) or self._manifest(owner, id)
            except Overloaded:
                raise
            except Refusal:
                continue
        self._known[owner] = found
        held = sum(one.stored_bytes for one in found.values() if not one.has_expired())
        self._settings.check("max_stored_bytes", held + more_bytes, "With this one, your storage")

    @contextmanager
    def adding(self, owner: str, more_bytes: int) -> Iterator[None]:
        """Two uploads cannot both take the last room."""
        with self._locks[owner]:
            self.check(owner, more_bytes)
            yield
