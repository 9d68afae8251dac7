"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from estimable.catalog import CATALOG
from estimable_app import VERSION, datasets, operations, problems, workbench
from estimable_app.analyses import route_for
from estimable_app.background import working
from estimable_app.gate import Gate
from estimable_app.jobs import routes as job_routes
from estimable_app.jobs.service import Jobs
from estimable_app.metrics import Metrics
from estimable_app.schema import add_analyses
from estimable_app.settings import Settings
from estimable_app.shortcut import Shortcut
from estimable_app.storage.store import Store
from estimable_app.turns import Turns
from estimable_app.warm_processes import WarmProcesses


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings()
    analyses = [route_for(analysis, settings) for analysis in CATALOG.values()]
    app: FastAPI = FastAPIOffline(
        title="Estimable",
        version=VERSION,
        summary="Linear-model statistics behind one typed HTTP API.",
        routes=list(analyses),
        exception_handlers=dict(problems.HANDLERS),
        lifespan=_lifespan,
        # It would record the text of errors, which may quote data.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )
    app.state.store = Store(settings)
    app.state.jobs = Jobs(settings)
    app.state.turns = Turns()
    app.state.metrics = Metrics()
    app.include_router(operations.router)
    app.include_router(datasets.router)
    app.include_router(job_routes.router)
    workbench.mount(app)
    app.add_middleware(Shortcut, analyses)
    app.add_middleware(Gate, settings, app.state.metrics)
    own_routes = app.openapi
    app.openapi = cache(lambda: add_analyses(own_routes()))  # type: ignore[method-assign]
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with working(app.state.store, app.state.jobs):
        yield
    WarmProcesses.dismiss_all()
