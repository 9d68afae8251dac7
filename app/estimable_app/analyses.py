"""A route for each analysis in the catalog, and the choice of where a request is computed."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any, NamedTuple

from anyio import to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from estimable.core.analysis import Analysis
from estimable.core.errors import Refusal
from estimable_app.bodies import Body, compact_json, receive_body
from estimable_app.dependencies import jobs_of
from estimable_app.errors import Overloaded
from estimable_app.headers import Wishes
from estimable_app.jobs import routes
from estimable_app.jobs.records import Record
from estimable_app.jobs.service import Jobs
from estimable_app.renderings import Rendering
from estimable_app.responses import is_large, respond_apart
from estimable_app.settings import Settings
from estimable_app.sources import Sources, WouldWait, sources_of
from estimable_app.submissions import Answer, Submission, Work, prepare
from estimable_app.turns import Kind, in_turn, reading

# Below this, handing work to a thread costs more than it could hold up the event loop.
_SHORT_SECONDS = 0.005
# Longer requests have few threads, and briefer ones do not wait for those.
_BRIEF_SECONDS = 0.1
# Estimates are upper bounds, and those of large fits are far above the truth.
_ESTIMATE_MARGIN = 5
_CHECKED_AT_ONCE_BYTES = 2**20


def path_of(analysis: Analysis[Any]) -> str:
    return f"/v1/{analysis.name}"


def route_for(analysis: Analysis[Any], settings: Settings) -> Route:
    """A plain route: the body has two forms and is read by hand, so `schema` describes it."""

    async def endpoint(request: Request) -> Response:
        query = request.query_params if request.scope["query_string"] else {}
        rendering = Rendering.choose(analysis, query, request.headers.get("accept", ""))
        wishes = Wishes.of(request.headers)
        call = _Call(request, await receive_body(request, settings), rendering, wishes, settings)
        if not (wishes.needs_job or call.body.is_heavy) and (response := await call.directly()):
            return response
        return await call.as_job()

    return Route(path_of(analysis), endpoint, methods=["POST"])


class _TooLong(Exception):
    """By the estimate, or by the time that the first parts take, it is work for a job."""


class _Prepared(NamedTuple):
    submission: Submission
    cost: float
    kind: Kind


@dataclass(slots=True)
class _Call:
    request: Request
    body: Body
    rendering: Rendering
    wishes: Wishes
    settings: Settings

    async def directly(self) -> Response | None:
        """On the event loop or in a thread. None if it is too long for either."""
        request = self.request
        with suppress(_TooLong):
            found = self._on_loop()
            if found is None:
                found = await in_turn(request, reading(self.body.size), self._answer_if_brief)
            if isinstance(found, _Prepared):
                found = await in_turn(request, found.kind, partial(self._answer, found.submission))
            if isinstance(found, Response):
                return found
            return await respond_apart(request, found, self.rendering.analysis)
        return None

    def _on_loop(self) -> Response | Answer | _Prepared | None:
        """As far as it gets without holding up other requests."""
        if not self.body.is_light:
            return None
        with suppress(WouldWait):
            submission, cost, kind = self._prepare(sources_of(self.request, may_wait=False))
            # A loop that never rests would starve the threads, so short work joins their line.
            is_crowded = self.request.app.state.turns.have_brief_work
            if kind == "brief" and cost < _SHORT_SECONDS and not is_crowded:
                return self._answer(submission)
            return _Prepared(replace(submission, sources=sources_of(self.request)), cost, kind)
        return None

    def _answer_if_brief(self) -> Response | Answer | _Prepared:
        """In the thread that has read the data, as each change of thread costs as much as a fit."""
        prepared = self._prepare(sources_of(self.request))
        return self._answer(prepared.submission) if prepared.kind == "brief" else prepared

    def _answer(self, submission: Submission) -> Response | Answer:
        answer = submission.answer(self._map_briefly)
        return answer if is_large(answer, self.rendering) else self.rendering.respond(answer)

    async def as_job(self) -> Response:
        jobs, wishes = await jobs_of(self.request), self.wishes
        record = await in_turn(self.request, reading(self.body.size), lambda: self._submit(jobs))
        self.body = Body(b"")  # the job has its copy, and the wait may last hours
        if wishes.is_async and wishes.wait is None:
            return routes.accepted(record, "respond-async")
        deadline = time.monotonic() + (inf if wishes.wait is None else wishes.wait)
        async for state in jobs.follow(record):
            record = state
            if await self.request.is_disconnected():
                # Whoever sends a key means to come back for the job.
                if not wishes.needs_job:
                    await to_thread.run_sync(jobs.cancel, record.owner, record.id)
                raise ClientDisconnect
            if time.monotonic() >= deadline:
                break
        if record.has_ended:
            return await self._result_of(record, jobs)
        if wishes.wait is not None:
            return routes.accepted(record, f"wait={wishes.wait:g}")
        detail = f"This server is stopping. The job goes on: GET {routes.PATH}/{record.id}."
        raise Overloaded(detail)

    async def _result_of(self, record: Record, jobs: Jobs) -> Response:
        """A caller who never asked for a job will not come back for it, nor delete it."""
        try:
            return await routes.result_of(self.request, record, jobs)
        finally:
            # The log names the job, not the request, for a fault in the service.
            is_fault = record.error is not None and record.error["code"] == "job_failed"
            if self.wishes == Wishes() and not is_fault:
                with suppress(Refusal):  # it would expire
                    await to_thread.run_sync(jobs.delete, record.owner, record.id)

    def _prepare(self, sources: Sources) -> _Prepared:
        submission = prepare(self.rendering.analysis, self.body, sources)
        cost, focused = submission.cost(), self.rendering.focus(submission.request)
        if focused is not submission.request:
            submission = replace(submission, request=focused)
        is_drawn = focused.plots or self.rendering.format.is_slow
        if cost > _ESTIMATE_MARGIN * self.settings.direct_seconds:
            raise _TooLong
        is_long = cost > _BRIEF_SECONDS or submission.is_split or is_drawn
        return _Prepared(submission, cost, "long" if is_long else "brief")

    def _map_briefly(self, work: Work, count: int) -> list[Any]:
        parts, start, most = [], time.monotonic(), self.settings.direct_seconds
        for number in range(1, count + 1):
            parts.append(work(number - 1))
            spent = time.monotonic() - start
            if spent > most / 10 and spent / number * (count - number) > most:
                raise _TooLong
        return parts

    def _submit(self, jobs: Jobs) -> Record:
        sources, body, name = sources_of(self.request), self.body, self.rendering.analysis.name
        query = _focus_of(self.rendering)
        key = self.wishes.key_for(
            sources.owner, "job", compact_json([name, query]), body.json, body.file or b""
        )
        if key and (first := jobs.recall(key)):
            return first
        if self.wishes.needs_job and body.size < _CHECKED_AT_ONCE_BYTES:
            with suppress(_TooLong):
                self._prepare(sources)  # a mistake is refused now, and makes no job
        return jobs.submit(name, body, query, sources, key)


def _focus_of(rendering: Rendering) -> dict[str, str]:
    """The part of the query that changes what is computed."""
    query = {} if rendering.table is None else {"table": rendering.table}
    if rendering.format.shows_plots:
        query["format"] = rendering.format.name
    return query
