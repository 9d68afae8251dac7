"""The page at `/`. It is static, and reaches the service through the public API alone."""

import subprocess
import sys
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles

_FOLDER = Path(__file__).parent
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Revalidating keeps a browser from mixing the modules of two releases.
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_BUNDLE = "import sys, vl_convert; sys.stdout.buffer.write(vl_convert.javascript_bundle().encode())"
_bundling = Lock()


class _Assets(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers.update(_HEADERS)
        return response


def mount(app: FastAPI) -> None:
    app.add_route("/", _page, include_in_schema=False)
    app.add_route("/workbench/vega.js", _vega, include_in_schema=False)
    app.mount("/workbench", _Assets(directory=_FOLDER / "static"))


async def _page(request: Request) -> Response:
    return FileResponse(_FOLDER / "index.html", headers=_HEADERS)


def _vega(request: Request) -> Response:
    with _bundling:
        script = _vega_bundle()
    headers = _HEADERS | {"Cache-Control": "max-age=3600"}
    return Response(script, headers=headers, media_type="text/javascript")


@cache
def _vega_bundle() -> bytes:
    """Bundling starts a JavaScript engine, whose memory a process of its own gives back."""
    return subprocess.check_output([sys.executable, "-P", "-c", _BUNDLE])
