"""The middleware that names, admits, counts and logs a request, before its body is read."""

from collections import Counter
from os import urandom
from time import perf_counter

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from estimable.catalog import CATALOG
from estimable_app import logs, problems
from estimable_app.access import OWNER, Access, is_guarded
from estimable_app.analyses import path_of
from estimable_app.errors import Overloaded
from estimable_app.metrics import Metrics
from estimable_app.renderings import NOTES_HEADER
from estimable_app.settings import Settings

_EXPOSED = (
    *("Content-Disposition", "Location", "Preference-Applied", "Retry-After"),
    *("X-Request-Id", NOTES_HEADER),
)
_STATUS = "estimable.status"
_ANALYSES = frozenset(map(path_of, CATALOG.values()))
_PROBES = ("/healthz", "/readyz", "/metrics")
_METHODS = ("GET", "HEAD", "POST", "DELETE")


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app, self._settings, self._metrics = app, settings, metrics
        self._access = Access(settings)
        self._open: Counter[str | None] = Counter()
        self._shares = bool(settings.origins)
        self._sharing = CORSMiddleware(
            self._admit,
            allow_origins=settings.origins,
            allow_methods=_METHODS,
            allow_headers=("Authorization", "Idempotency-Key", "Prefer"),
            allow_private_network=True,
            expose_headers=_EXPOSED,
        )
        metrics.open_requests.set_function(self._open.total)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        id, began = urandom(8).hex(), perf_counter()
        logs.REQUEST_ID.set(id)  # never reset: the server logs an exception after this returns

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                scope[_STATUS] = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", id.encode())]
            await send(message)

        try:
            await (self._sharing if self._shares else self._admit)(scope, receive, send_with_id)
        finally:
            self._record(scope, id, perf_counter() - began)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._access.refusal(scope, dict(scope["headers"])):
            return await refusal(scope, receive, send)
        owner = scope.get(OWNER)
        if self._open[owner] >= self._settings.max_open_requests and is_guarded(scope):
            return await self._too_many()(scope, receive, send)
        self._open[owner] += 1
        try:
            await self._app(scope, receive, send)
        except Exception:
            if _STATUS not in scope:
                await problems.fault_response()(scope, receive, send)
            raise
        finally:
            self._open[owner] -= 1

    def _too_many(self) -> Response:
        detail = (
            f"You have {self._settings.max_open_requests:,} requests open. Wait for some to end, "
            "or raise ESTIMABLE_MAX_OPEN_REQUESTS."
        )
        return problems.refusal_response(Overloaded(detail))

    def _record(self, scope: Scope, id: str, seconds: float) -> None:
        """The route's pattern stands for the path and the query, which could hold anything."""
        path, status = scope["path"], scope.get(_STATUS, 0)
        route = path if path in _ANALYSES else getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._metrics.observe(method, route, status, seconds)
        if status >= 400 or (self._settings.log_level == "info" and route not in _PROBES):
            fields = {
                "request_id": id,
                "owner": scope.get(OWNER),
                "method": method,
                "route": route,
                "status": status,
                "seconds": round(seconds, 6),
            }
            level = "info" if status < 400 else "warning" if status < 500 else "error"
            logs.write(level, "request", fields)
