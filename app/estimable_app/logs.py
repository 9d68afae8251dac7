"""The log: a JSON object on each line of standard error, and never a data value or a key.

The text of an exception or a warning often quotes a value, so only its type and place are written.
"""

import logging
import sys
import threading
import warnings
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from traceback import walk_tb
from typing import Any

import orjson

REQUEST_ID: ContextVar[str | None] = ContextVar("request_id", default=None)

# These speak of ports, jobs and connections. Of any other library, only the place is logged.
_LOGGERS_WITHOUT_DATA = ("estimable_app", "__main__", "uvicorn", "dbos")
_MOST_CAUSES = 10
_log = logging.getLogger(__name__)


def write(level: str, message: str, fields: dict[str, Any]) -> None:
    """Several times quicker than by way of `logging`, which counts for a line on every request."""
    line = {"time": datetime.now(UTC), "level": level, "message": message, **fields}
    with suppress(OSError):  # a log that nobody reads any more must not fail a request
        sys.stderr.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE).decode())


def start_logging(level: str) -> None:
    """For a whole process: its libraries, its warnings, and what nothing catches."""
    logging.basicConfig(level=logging.WARNING, handlers=[_Lines()], force=True)
    for name in "uvicorn", "estimable_app":
        logging.getLogger(name).setLevel(level.upper())
    logging.getLogger("dbos").addHandler(logging.NullHandler())  # or it adds a handler of its own
    warnings.showwarning = _on_warning
    sys.excepthook = lambda _, error, __: _log.error("The process failed.", exc_info=error)
    threading.excepthook = lambda fault: _log.error("A thread failed.", exc_info=fault.exc_value)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, Any] = {"logger": record.name}
        if request_id := REQUEST_ID.get():
            fields["request_id"] = request_id
        if record.exc_info:
            fields["exceptions"] = _chain(record.exc_info[1])
        is_safe = record.name.startswith(_LOGGERS_WITHOUT_DATA)
        message = record.getMessage() if is_safe else f"{record.pathname}:{record.lineno}"
        write(record.levelname.lower(), message.strip().encode(errors="replace").decode(), fields)


def _on_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: str | None = None,
) -> None:
    _log.warning("%s at %s:%d", category.__name__, filename, lineno)


def _chain(error: BaseException | None) -> list[dict[str, Any]]:
    """An exception, and then its causes."""
    chain: list[dict[str, Any]] = []
    while error is not None and len(chain) < _MOST_CAUSES:
        frames = [
            f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
            for frame, line in walk_tb(error.__traceback__)
        ]
        number = {"errno": error.errno} if isinstance(error, OSError) else {}
        chain.append({"type": type(error).__name__, **number, "frames": frames})
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
    return chain
