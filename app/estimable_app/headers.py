"""The request headers that ask for a job, or for no second copy of something."""

import re
from hashlib import sha256
from typing import Literal, NamedTuple

from starlette.datastructures import Headers

from estimable.core.errors import Refusal
from estimable_app.jobs.records import Key

LONGEST_KEY = 255

_WAIT = re.compile(r'wait\s*=\s*"?([0-9]{1,9}(?:\.[0-9]{1,9})?)"?')


class Wishes(NamedTuple):
    """`Prefer` (RFC 7240, by which what is not understood is ignored) and `Idempotency-Key`."""

    is_async: bool = False
    wait: float | None = None
    key: str | None = None

    @classmethod
    def of(cls, headers: Headers) -> "Wishes":
        if not any(name in (b"prefer", b"idempotency-key") for name, _ in headers.raw):
            return _NONE
        preferences = ",".join(headers.getlist("prefer")).lower().split(",")
        tokens = [preference.partition(";")[0].strip() for preference in preferences]
        wait = next((float(found[1]) for found in map(_WAIT.fullmatch, tokens) if found), None)
        key = headers.get("idempotency-key")
        if key is not None and not 0 < len(key) <= LONGEST_KEY:
            detail = f"Idempotency-Key must have 1 to {LONGEST_KEY} characters, such as a UUID."
            raise Refusal("invalid_request", detail)
        return cls("respond-async" in tokens, wait, key)

    @property
    def needs_job(self) -> bool:
        return self.is_async or self.key is not None

    def key_for(self, owner: str, kind: Literal["job", "dataset"], *sent: bytes) -> Key | None:
        if self.key is None:
            return None
        fingerprint = sha256(b"".join(sha256(part).digest() for part in sent)).hexdigest()
        return Key(owner, kind, sha256(self.key.encode()).hexdigest(), fingerprint)


_NONE = Wishes()
