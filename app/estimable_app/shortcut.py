"""A way to the analyses past the framework's routing, which a small request would feel."""

from collections.abc import Iterable

from starlette.requests import Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from estimable_app.problems import HANDLERS


class Shortcut:
    def __init__(self, app: ASGIApp, routes: Iterable[Route]) -> None:
        self._app, self._endpoints = app, {route.path: route.endpoint for route in routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in self._endpoints:
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            response = await self._endpoints[scope["path"]](request)
        except tuple(HANDLERS) as error:
            handle = next(own for kind, own in HANDLERS.items() if isinstance(error, kind))
            response = await handle(request, error)
        await response(scope, receive, send)
