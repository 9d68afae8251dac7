"""The FastAPI application."""

from functools import cache
from typing import Literal

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from estimable.catalog import CATALOG
from estimable.core.errors import Refusal
from estimable_app import VERSION, problems
from estimable_app.analyses import route_for
from estimable_app.schema import add_analyses
from estimable_app.settings import Settings


class Health(BaseModel):
    status: Literal["ok"] = "ok"


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings()
    app: FastAPI = FastAPIOffline(
        title="Estimable",
        version=VERSION,
        summary="Linear-model statistics behind one typed HTTP API.",
        routes=[route_for(analysis, settings) for analysis in CATALOG.values()],
        exception_handlers={Refusal: problems.on_refusal, HTTPException: problems.on_http_error},
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )

    @app.get("/healthz", tags=["operations"], operation_id="healthz")
    async def healthz() -> Health:
        """Whether the process is alive."""
        return Health()

    own_routes = app.openapi
    app.openapi = cache(lambda: add_analyses(own_routes()))  # type: ignore[method-assign]
    return app
