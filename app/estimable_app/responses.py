"""An answer as a response, without holding up the other requests.

Writing a million rows is a call that keeps the interpreter for up to seconds, even from a
thread. So a large answer is rendered in another process, by way of its stored form.
"""

from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from estimable.catalog import CATALOG
from estimable.core.analysis import Analysis
from estimable.core.errors import Refusal, quote
from estimable.core.result import Result
from estimable_app.jobs.packing import pack_answer, unpack_answer
from estimable_app.renderings import Rendering
from estimable_app.sources import sources_of
from estimable_app.submissions import Answer
from estimable_app.turns import in_turn, in_turn_apart

_LARGE_BYTES = 2**20
_CHUNK_BYTES = 2**20


class _Asked(NamedTuple):
    """What decides a rendering, in a form that can go to another process."""

    analysis: str
    query: dict[str, str]
    accept: str

    @classmethod
    def of(cls, analysis: Analysis[Any], request: Request) -> "_Asked":
        return cls(analysis.name, dict(request.query_params), request.headers.get("accept", ""))

    def rendering(self) -> Rendering:
        return Rendering.choose(CATALOG[self.analysis], self.query, self.accept)


def is_large(answer: Answer, rendering: Rendering) -> bool:
    """The renderings of one table are Arrow's work, which lets go of the interpreter."""
    form = rendering.format
    return form.one_table is None and _cells(answer.result, form.most_rows) > form.most_cells


async def respond_apart(request: Request, answer: Answer, analysis: Analysis[Any]) -> Response:
    async with sources_of(request).store.drafting() as folder:
        path = folder / "answer"
        await in_turn(request, "long", lambda: path.write_bytes(pack_answer(answer)))
        return await respond_from_file(request, lambda: path, analysis)


async def respond_from_file(
    request: Request, locate: Callable[[], Path], analysis: Analysis[Any]
) -> Response:
    """`locate` may block, to fetch the file from a bucket."""
    asked = _Asked.of(analysis, request)

    def render_if_small() -> Response | Path:
        path = locate()
        return _render(path, asked) if path.stat().st_size < _LARGE_BYTES else path

    if isinstance(found := await in_turn(request, "long", render_if_small), Response):
        return found
    async with sources_of(request).store.drafting() as folder:
        body = folder / "body"
        headers = await in_turn_apart(request, "long", partial(_render_to_file, found, asked, body))
        return StreamingResponse(_chunks(body.open("rb")), headers=headers)


def _render(path: Path, asked: _Asked) -> Response:
    rendering = asked.rendering()
    return rendering.respond(_focused(unpack_answer(path.read_bytes()), rendering))


def _render_to_file(path: Path, asked: _Asked, target: Path) -> dict[str, str]:
    response = _render(path, asked)
    target.write_bytes(response.body)
    return dict(response.headers)


def _focused(answer: Answer, rendering: Rendering) -> Answer:
    """`?table=` on a finished answer leaves the table that a direct call would have computed."""
    analysis, table, fields = rendering.analysis, rendering.table, answer.provenance.request
    if table is None or fields["tables"] == [table]:
        return answer
    computed = analysis.usual_tables if fields["tables"] is None else [*fields["tables"], "splits"]
    if table not in computed:
        detail = f"The job did not compute {quote(table)}. Submit it with that name in `tables`."
        raise Refusal("invalid_request", detail)
    provenance = answer.provenance.model_copy(update={"request": fields | {"tables": [table]}})
    return Answer(answer.result.only([table, "splits"]), provenance, answer.file_name)


def _cells(result: Result, most_rows: float) -> float:
    tables = (table for table in result.tables.values() if table is not None)
    own = sum(min(len(table), most_rows) * len(table.kinds) for table in tables)
    return own + sum(_cells(section.result, most_rows) for section in result.sections)


async def _chunks(file: BinaryIO) -> AsyncIterator[bytes]:
    """The open file outlives its folder."""
    with file:
        while chunk := await to_thread.run_sync(file.read, _CHUNK_BYTES):
            yield chunk
