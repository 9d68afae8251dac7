"""API keys: who may use the /v1 routes, and whose data they see."""

from hashlib import sha256
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from estimable.core.errors import Refusal
from estimable_app.problems import problem_of, problem_response

OWNER = "estimable.owner"
"""Where a request's scope holds the name of its key."""

_REFUSAL = Refusal(
    "unauthorized", "This service needs an API key. Send it as `Authorization: Bearer <key>`."
)


class RequireKey:
    """Refuses before the body is read."""

    def __init__(self, app: ASGIApp, owners: dict[str, str]) -> None:
        self._app = app
        self._owners = [(sha256(key.encode()).digest(), name) for key, name in owners.items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and _is_guarded(scope):
            scope[OWNER] = self._owner(Headers(scope=scope).get("authorization", ""))
            if scope[OWNER] is None:
                app = problem_response(problem_of(_REFUSAL), {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)

    def _owner(self, authorization: str) -> str | None:
        """Digests of equal length are compared, and all of them, so the time tells nothing."""
        scheme, _, key = authorization.partition(" ")
        digest = sha256(key.strip().encode("latin-1")).digest()
        names = [name for known, name in self._owners if compare_digest(known, digest)]
        return names[0] if names and scheme.lower() == "bearer" else None


def _is_guarded(scope: Scope) -> bool:
    path = scope["path"]
    return any(p.startswith("/v1") for p in (path, path.removeprefix(scope.get("root_path", ""))))
