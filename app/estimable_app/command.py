"""The `estimable` command. Each subcommand imports only what it needs, so as to start quickly."""

import ctypes
import gc
import json
import logging
import os
import platform
import signal
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address
from tempfile import TemporaryFile
from threading import Event
from typing import Annotated, NoReturn

import typer
from pydantic import ValidationError

from estimable.core.errors import suggestion
from estimable_app import VERSION
from estimable_app.logs import start_logging
from estimable_app.settings import Settings

_GRACE_SECONDS = 20
_SWITCH_SECONDS = 0.001
_M_ARENA_MAX = -8

command = typer.Typer(
    help="Linear-model statistics behind one typed HTTP API.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"estimable {VERSION}")
        raise typer.Exit


@command.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@command.command()
def serve(
    host: str = "127.0.0.1", port: Annotated[int, typer.Option(min=0, max=65535)] = 8000
) -> None:
    """Serve the API, and work on its jobs."""
    settings = _settings()
    if not settings.api_keys and not _is_loopback(host):
        _refuse(
            f"Anyone who can reach {host!r} could read and delete the stored data. Set "
            "ESTIMABLE_API_KEYS to name:key, or listen on 127.0.0.1."
        )
    _prepare(settings)
    gc.disable()  # what is imported lives for ever, so the collector need never look at it
    import uvicorn

    from estimable.numerics.blocks import use_one_blas_thread
    from estimable_app.application import create_app

    use_one_blas_thread()
    _share_one_heap()
    app = create_app(settings)
    gc.freeze()
    gc.enable()
    sys.setswitchinterval(_SWITCH_SECONDS)  # how long a computing thread keeps the loop waiting
    config = uvicorn.Config(
        app,
        host,
        port,
        log_config=None,
        access_log=False,
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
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
    _prepare(settings)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with working(Store(settings), Jobs(settings)), suppress(KeyboardInterrupt):
        Event().wait()


@command.command()
def openapi() -> None:
    """Print the OpenAPI schema."""
    from estimable_app.application import create_app

    typer.echo(json.dumps(create_app(_settings()).openapi(), indent=1))


@command.command()
def validate() -> None:
    """Run the reference cases on this installation, and print a dated record."""
    from estimable.numerics.blocks import use_one_blas_thread
    from estimable_app.evidence import validate_installation

    use_one_blas_thread()
    raise typer.Exit(0 if validate_installation(typer.echo) else 1)


def _prepare(settings: Settings) -> None:
    os.umask(0o077)  # or other users of the machine could read what the keys guard
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=settings.data_dir).close()
    except OSError as error:
        _refuse(f"ESTIMABLE_DATA_DIR: cannot write to {settings.data_dir}: {error.strerror}")
    start_logging(settings.log_level)
    log = logging.getLogger(__name__)
    known = [f"ESTIMABLE_{name.upper()}" for name in Settings.model_fields]
    for name in os.environ:
        # No refusal: Kubernetes sets such names for a service called estimable.
        if name.startswith("ESTIMABLE_") and name.upper() not in known:
            log.warning("%s is no setting. %s", name, suggestion(name, known))
    log.info("The data folder is %s.", settings.data_dir.resolve())


def _share_one_heap() -> None:
    """glibc unmaps a thread's own heap after each request, and fresh pages are slow."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _settings() -> Settings:
    try:
        settings = Settings()
    except ValidationError as error:  # without the values, some of which are secret
        faults = (f"ESTIMABLE_{str(f['loc'][0]).upper()}: {f['msg']}" for f in error.errors())
        _refuse("\n".join(faults).replace("Value error, ", ""))
    if settings.database_url is not None:
        _check_url(settings.database_url)
    return settings


def _check_url(url: str) -> None:
    """Here and not in `Settings`, or every computing process would import SQLAlchemy for it."""
    from sqlalchemy import make_url

    try:
        make_url(url)
    except ValueError:  # whose message may quote the password
        _refuse("ESTIMABLE_DATABASE_URL: write it as postgresql://user:password@host:5432/name")


def _is_loopback(host: str) -> bool:
    try:
        addresses = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError):
        return False
    return all(ip_address(address[4][0]).is_loopback for address in addresses)


def _refuse(reason: str) -> NoReturn:
    typer.echo(reason, err=True)
    raise typer.Exit(2)
