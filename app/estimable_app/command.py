"""The `estimable` command. Each subcommand imports only what it needs, so as to start quickly."""

import gc
import json
import signal
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address
from threading import Event
from typing import NoReturn

import typer
from pydantic import ValidationError

from estimable_app.settings import Settings

_GRACE_SECONDS = 20
_SWITCH_SECONDS = 0.001

command = typer.Typer(
    help="Linear-model statistics behind one typed HTTP API.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@command.command()
def serve(host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve the API, and work on its jobs."""
    settings = _settings()
    if not settings.api_keys and not _is_loopback(host):
        _refuse(
            f"Anyone who can reach {host!r} could read and delete the stored data. Set "
            "ESTIMABLE_API_KEYS to name:key, or listen on 127.0.0.1."
        )
    gc.disable()  # what is imported lives for ever, so the collector need never look at it
    import uvicorn

    from estimable.numerics.blocks import use_one_blas_thread
    from estimable_app.application import create_app

    use_one_blas_thread()
    app = create_app(settings)
    gc.freeze()
    gc.enable()
    sys.setswitchinterval(_SWITCH_SECONDS)  # how long a computing thread keeps the loop waiting
    config = uvicorn.Config(
        app, host, port, access_log=False, ws="none", timeout_graceful_shutdown=_GRACE_SECONDS
    )
    server = uvicorn.Server(config)
    app.state.jobs.is_closing = lambda: server.should_exit
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again once it has stopped
        signal.signal(number, server.handle_exit)
    server.run()


@command.command()
def worker() -> None:
    """Work on jobs, without serving the API."""
    from estimable_app.background import working
    from estimable_app.jobs.service import Jobs
    from estimable_app.storage.store import Store

    settings = _settings()
    if not settings.workers:
        _refuse("ESTIMABLE_WORKERS is 0, which leaves a worker nothing to do.")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with working(Store(settings), Jobs(settings)), suppress(KeyboardInterrupt):
        Event().wait()


@command.command()
def openapi() -> None:
    """Print the OpenAPI schema."""
    from estimable_app.application import create_app

    typer.echo(json.dumps(create_app().openapi(), indent=1))


def _settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:  # without the values, some of which are secret
        faults = (f"ESTIMABLE_{str(f['loc'][0]).upper()}: {f['msg']}" for f in error.errors())
        _refuse("\n".join(faults))


def _is_loopback(host: str) -> bool:
    try:
        addresses = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError):
        return False
    return all(ip_address(address[4][0]).is_loopback for address in addresses)


def _refuse(reason: str) -> NoReturn:
    typer.echo(reason, err=True)
    raise typer.Exit(2)
