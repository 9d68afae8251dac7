"""The `estimable` command."""

import json

import typer
import uvicorn

from estimable.numerics.blocks import use_one_blas_thread
from estimable_app.application import create_app

command = typer.Typer(
    help="Linear-model statistics behind one typed HTTP API.",
    add_completion=False,
    no_args_is_help=True,
)


@command.command()
def serve(host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve the API."""
    use_one_blas_thread()
    uvicorn.run(create_app(), host=host, port=port, access_log=False)


@command.command()
def openapi() -> None:
    """Print the OpenAPI schema."""
    typer.echo(json.dumps(create_app().openapi(), indent=1))
