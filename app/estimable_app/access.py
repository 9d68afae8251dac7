"""Who may use the service: the holders of its keys, or without keys, this machine's programs."""

import re
from hashlib import sha256
from hmac import compare_digest

from starlette.responses import Response
from starlette.types import Scope

from estimable_app.problems import problem_response, stored_problem
from estimable_app.settings import Settings

OWNER = "estimable.owner"
"""Where a request's scope holds the name of its key."""
GUARDED = ("/v1", "/metrics")
"""The other routes are the same for every installation and caller."""

RawHeaders = dict[bytes, bytes]

_LOOPBACK = re.compile(rb"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_NO_KEY = "This service needs an API key. Send it as `Authorization: Bearer <key>`."
_FOREIGN_HOST = (
    "Without keys, this service answers only as localhost or 127.0.0.1. Use that address, or set "
    "ESTIMABLE_API_KEYS."
)
_CROSS_SITE = (
    "A page of another site sent this request. To allow it, list the page's origin in "
    "ESTIMABLE_CORS_ORIGINS."
)


class Access:
    def __init__(self, settings: Settings) -> None:
        self._keys = [
            (sha256(key.encode()).digest(), name) for key, name in settings.owners.items()
        ]
        self._origins = {origin.encode() for origin in settings.origins}

    def refusal(self, scope: Scope, headers: RawHeaders) -> Response | None:
        """None lets the request in. A browser adds no key by itself, so keys suffice."""
        if not self._keys:
            if not _names_this_machine(scope, headers.get(b"host", b"")):
                return _refused("forbidden", _FOREIGN_HOST)
            if self._is_cross_site(scope, headers):
                return _refused("forbidden", _CROSS_SITE)
        elif is_guarded(scope):
            if (owner := self._owner(headers.get(b"authorization", b""))) is None:
                return _refused("unauthorized", _NO_KEY, {"WWW-Authenticate": "Bearer"})
            scope[OWNER] = owner
        return None

    def _owner(self, authorization: bytes) -> str | None:
        """Digests of equal length are compared, and all of them, so the time tells nothing."""
        scheme, _, key = authorization.partition(b" ")
        digest = sha256(key.strip()).digest()
        names = [name for known, name in self._keys if compare_digest(known, digest)]
        return names[0] if names and scheme.lower() == b"bearer" else None

    def _is_cross_site(self, scope: Scope, headers: RawHeaders) -> bool:
        """Images, scripts and links carry no `Origin`. A link may open the workbench or /docs."""
        if (origin := headers.get(b"origin")) is not None:
            is_own = origin.partition(b"://")[2] == headers[b"host"]
            return not is_own and origin not in self._origins
        if headers.get(b"sec-fetch-site") in (None, b"same-origin", b"none"):
            return False
        return headers.get(b"sec-fetch-dest") != b"document" or is_guarded(scope)


def is_guarded(scope: Scope) -> bool:
    path: str = scope["path"]
    return path.startswith(GUARDED) or (
        path.removeprefix(scope.get("root_path", "")).startswith(GUARDED)
    )


def _names_this_machine(scope: Scope, host: bytes) -> bool:
    """A site can point its own name at 127.0.0.1, but its requests then carry that name."""
    if _LOOPBACK.fullmatch(host):
        return True
    address, _ = scope.get("server") or (None, None)
    return host.decode("latin-1") == address


def _refused(code: str, detail: str, headers: dict[str, str] | None = None) -> Response:
    return problem_response(stored_problem({"code": code, "detail": detail}), headers)
