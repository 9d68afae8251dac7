"""The routes of jobs, and the answers that stand for one."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from estimable.catalog import CATALOG
from estimable.core.errors import Refusal, quote
from estimable_app import problems
from estimable_app.dependencies import Caller, Queue
from estimable_app.jobs.records import Record, Status
from estimable_app.jobs.service import Jobs
from estimable_app.responses import respond_from_file

PATH = "/v1/jobs"


class Job(BaseModel):
    """An analysis on the queue."""

    id: str
    analysis: str
    status: Status
    progress: float = Field(description="From 0 to 1: the share of its parts that are done.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: problems.Problem | None = Field(description="Why it failed.")

    @classmethod
    def of(cls, record: Record) -> "Job":
        error = record.error and problems.stored_problem(record.error)
        return cls.model_validate(vars(record) | {"error": error})


class JobList(BaseModel):
    jobs: list[Job]
    next: str | None = Field(description="The value of `after` for the next page.")


def _named(id: str, jobs: Queue, caller: Caller) -> Record:
    return jobs.ledger.get(caller.owner, id)


Named = Annotated[Record, Depends(_named)]
router = APIRouter(prefix=PATH, tags=["jobs"], responses={"4XX": problems.REFUSED})


def accepted(record: Record, applied: str) -> Response:
    headers = {"Location": f"{PATH}/{record.id}", "Preference-Applied": applied}
    return Response(Job.of(record).model_dump_json(), 202, headers, "application/json")


async def result_of(request: Request, record: Record, jobs: Jobs) -> Response:
    if record.error:
        return problems.problem_response(problems.stored_problem(record.error))
    if record.status == "cancelled":
        again = "Submit it again, with a new `Idempotency-Key` if it had one"
        raise Refusal("conflict", f"The job {quote(record.id)} was cancelled. {again}.")
    if not record.has_ended:
        detail = f"The job is still {record.status}. GET {PATH}/{record.id} tells when it ends."
        raise Refusal("conflict", detail)
    try:
        locate = partial(jobs.files.result, record.id)
        return await respond_from_file(request, locate, CATALOG[record.analysis])
    except FileNotFoundError:
        raise Refusal("not_found", f"The result of the job {quote(record.id)} is gone.") from None


@router.get("", operation_id="list_jobs")
def list_jobs(
    jobs: Queue,
    caller: Caller,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: Annotated[str | None, Query(pattern="^[0-9a-f]*$")] = None,
    status: Status | None = None,
) -> JobList:
    """The newest first."""
    found = jobs.ledger.page(caller.owner, status, after or None, limit + 1)
    following = found[limit - 1].id if found[limit:] else None
    return JobList(jobs=list(map(Job.of, found[:limit])), next=following)


@router.get("/{id}", operation_id="get_job")
async def get_job(record: Named) -> Job:
    """Its status and progress."""
    return Job.of(record)


@router.get("/{id}/result", operation_id="get_job_result")
async def get_job_result(record: Named, request: Request, jobs: Queue) -> Response:
    """What the direct call would have answered, in any rendering. 409 until the job ends."""
    return await result_of(request, record, jobs)


@router.get("/{id}/events", response_class=EventSourceResponse, operation_id="get_job_events")
async def get_job_events(first: Named, jobs: Queue) -> AsyncIterator[Job]:
    """Server-sent events: the job whenever it changes, until it ends."""
    sent = None
    with suppress(Refusal):  # it was deleted
        async for record in jobs.follow(first):
            if record != sent:
                yield Job.of(record)
            sent = record


@router.post("/{id}/cancel", operation_id="cancel_job")
def cancel_job(id: str, jobs: Queue, caller: Caller) -> Job:
    """Stop it. A job that has ended stays as it is."""
    return Job.of(jobs.cancel(caller.owner, id))


@router.delete("/{id}", status_code=204, operation_id="delete_job")
def delete_job(id: str, jobs: Queue, caller: Caller) -> None:
    """Stop it, and remove it with its input and result."""
    jobs.delete(caller.owner, id)
