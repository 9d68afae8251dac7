"""Errors as RFC 9457 problem documents."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from http import HTTPStatus
from typing import Any, Literal

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from estimable.core.errors import Code, Refusal, quote
from estimable.core.request import field_errors
from estimable_app.errors import Overloaded
from estimable_app.logs import REQUEST_ID

MEDIA_TYPE = "application/problem+json"
REFUSED: dict[str, Any] = {
    "description": "The request is refused.",
    "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
"""Every route's 4XX response, in OpenAPI."""

_RETRY_SECONDS = "5"
_HUNG_UP = 499  # as nginx has it

_STATUS: dict[str, int] = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "too_large": 413,
    "overloaded": 429,
    "job_failed": 500,
    "internal_error": 500,
}


class FieldError(BaseModel):
    pointer: str
    detail: str


class Problem(BaseModel):
    """Why a request was refused. `code` is stable; `detail` names the cause and the fix."""

    title: str
    status: int
    code: Code | Literal["forbidden", "job_failed", "internal_error"]
    detail: str
    errors: list[FieldError]
    request_id: str | None = Field(
        default=None,
        exclude_if=lambda id: id is None,
        description="As in the log and in `X-Request-Id`. Absent within a job or a section.",
    )


class InvalidFields(Refusal):
    def __init__(self, fields: list[tuple[str, str]]) -> None:
        self.fields = fields
        faults = (f"{pointer}: {detail}" if pointer else detail for pointer, detail in self.fields)
        super().__init__("invalid_request", " ".join(faults))

    def __reduce__(self) -> tuple[Any, ...]:
        return InvalidFields, (self.fields,)  # to come back from another process


def validated(model: type[BaseModel], fields: dict[str, Any]) -> Any:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidFields(field_errors(error, fields, model)) from None


def problem_of(refusal: Refusal, status: int | None = None) -> Problem:
    fields: Sequence[tuple[str, str]] = []
    if isinstance(refusal, InvalidFields):
        fields = refusal.fields
    elif refusal.pointer:
        fields = [(refusal.pointer, refusal.detail)]
    status = status or _STATUS.get(refusal.code, 422)
    return Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        code=refusal.code,
        detail=refusal.detail,
        errors=[FieldError(pointer=pointer, detail=detail) for pointer, detail in fields],
    )


def stored_problem(fields: Mapping[str, Any]) -> Problem:
    """From a failed job's `code`, `detail` and `errors`."""
    status = _STATUS.get(fields["code"], 422)
    heading = {"title": HTTPStatus(status).phrase, "status": status, "errors": []}
    return Problem.model_validate(heading | dict(fields))


def problem_response(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    named = problem.model_copy(update={"request_id": REQUEST_ID.get()})
    return Response(named.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def refusal_response(refusal: Refusal, status: int | None = None) -> Response:
    headers = {"Retry-After": _RETRY_SECONDS} if isinstance(refusal, Overloaded) else None
    return problem_response(problem_of(refusal, status), headers)


def fault_response() -> Response:
    """The server hangs up after an exception, so the client is told not to reuse the connection."""
    detail = "The request met a fault in the service. Its log has the cause, under `request_id`."
    problem = stored_problem({"code": "internal_error", "detail": detail})
    return problem_response(problem, {"Connection": "close"})


async def on_refusal(request: Request, refusal: Exception) -> Response:
    assert isinstance(refusal, Refusal)
    return refusal_response(refusal)


async def on_memory_error(request: Request, error: Exception) -> Response:
    detail = "The request needs more memory than the service has free. Ask for less."
    return refusal_response(Refusal("too_large", detail))


async def on_invalid_query(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    detail = " ".join(f"`{fault['loc'][-1]}`: {fault['msg']}." for fault in error.errors())
    return problem_response(problem_of(Refusal("invalid_request", detail)))


async def on_disconnect(request: Request, error: Exception) -> Response:
    """Nobody is left to read this. The status is for the log and the metrics."""
    return Response(status_code=_HUNG_UP)


async def on_http_error(request: Request, error: Exception) -> Response:
    """What the framework itself refuses: unknown paths and wrong methods."""
    assert isinstance(error, HTTPException)
    code: Code = "not_found" if error.status_code == HTTPStatus.NOT_FOUND else "invalid_request"
    detail = f"There is no route {request.method} {quote(request.url.path)}. /docs lists them all."
    return problem_response(problem_of(Refusal(code, detail), error.status_code), error.headers)


HANDLERS: dict[type[Exception], Callable[[Request, Exception], Coroutine[Any, Any, Response]]] = {
    Refusal: on_refusal,
    HTTPException: on_http_error,
    RequestValidationError: on_invalid_query,
    ClientDisconnect: on_disconnect,
    MemoryError: on_memory_error,
}
