"""The routes by which an operator's tools watch the service."""

from contextlib import suppress
from typing import Literal

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from estimable.core.errors import Refusal
from estimable_app import problems
from estimable_app.dependencies import Queue
from estimable_app.errors import Overloaded
from estimable_app.jobs.service import Jobs
from estimable_app.storage.store import Store

router = APIRouter(tags=["operations"], responses={"4XX": problems.REFUSED})

# Probes neither wait for the threads of callers, nor use them up while a database hangs.
_PROBING = CapacityLimiter(2)


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Exposition(PlainTextResponse):
    media_type = "text/plain; version=0.0.4"


@router.get("/healthz", operation_id="healthz")
async def healthz() -> Health:
    """Whether the process is alive."""
    return Health()


@router.get(
    "/readyz", response_model=Health, responses={503: problems.REFUSED}, operation_id="readyz"
)
async def readyz(request: Request, jobs: Queue) -> Health | Response:
    """Whether it can store data and queue jobs, and is not stopping."""
    try:
        await to_thread.run_sync(_check, request.app.state.store, jobs, limiter=_PROBING)
    except Refusal as refusal:
        return problems.refusal_response(refusal, 503)
    return Health()


@router.get("/metrics", response_class=Exposition, operation_id="metrics")
async def metrics(request: Request, jobs: Queue) -> Response:
    """Requests, jobs and the process's resources, for Prometheus."""
    counts = None
    with suppress(Refusal, OSError):
        counts = await to_thread.run_sync(lambda: jobs.ledger.counts(), limiter=_PROBING)
    return Exposition(request.app.state.metrics.text(counts))


def _check(store: Store, jobs: Jobs) -> None:
    if jobs.is_closing():
        raise Overloaded("This server is stopping.")
    try:
        store.new_draft().rmdir()
    except OSError as error:
        detail = f"Nothing can be written to ESTIMABLE_DATA_DIR: {error.strerror}."
        raise Overloaded(detail) from None
    if store.settings.s3_url:
        store.backend.children()
    if store.settings.database_url or jobs.has_tried:  # SQLite's is not worth waiting for at first
        jobs.ledger.counts()
