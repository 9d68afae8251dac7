"""A route for each analysis in the catalog."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from estimable.core.analysis import Analysis
from estimable_app.bodies import receive_body
from estimable_app.renderings import Rendering
from estimable_app.settings import Settings
from estimable_app.sources import sources_of
from estimable_app.submissions import Submission, submit

_T = TypeVar("_T")

# Below this, handing work to a thread costs more than it could hold up the event loop.
_SHORT_SECONDS = 0.005


def path_of(analysis: Analysis[Any]) -> str:
    return f"/v1/{analysis.name}"


def route_for(analysis: Analysis[Any], settings: Settings) -> Route:
    """A plain route: the body has two forms and is read by hand, so `schema` describes it."""

    async def endpoint(request: Request) -> Response:
        rendering = Rendering.choose(
            analysis, request.query_params, request.headers.get("accept", "")
        )
        body = await receive_body(request, settings)

        def prepare() -> tuple[Submission, float]:
            submission = submit(analysis, body, sources_of(request))
            return replace(
                submission, request=rendering.focus(submission.request)
            ), submission.cost()

        is_light = body.is_light
        submission, cost = await _run(prepare, here=is_light)
        return await _run(
            lambda: rendering.respond(submission.answer()), here=is_light and cost < _SHORT_SECONDS
        )

    return Route(path_of(analysis), endpoint, methods=["POST"])


async def _run(work: Callable[[], _T], here: bool) -> _T:
    return work() if here else await to_thread.run_sync(work)
