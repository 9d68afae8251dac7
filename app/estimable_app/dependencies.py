"""What FastAPI hands to the routes. Each is a coroutine, since a function would take a thread."""

from typing import Annotated

from fastapi import Depends
from starlette.requests import Request

from estimable_app.jobs.service import Jobs
from estimable_app.sources import Sources, sources_of


async def jobs_of(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


async def _sources(request: Request) -> Sources:
    return sources_of(request)


Caller = Annotated[Sources, Depends(_sources)]
Queue = Annotated[Jobs, Depends(jobs_of)]
