"""The refusal that says nothing about the request, and so must never be passed over or stored."""

from typing import Any

from estimable.core.errors import Refusal


class Overloaded(Refusal):
    """The service is full or stopping, or its database or bucket is away. A retry may succeed."""

    def __init__(self, detail: str) -> None:
        super().__init__("overloaded", detail)

    def __reduce__(self) -> tuple[Any, ...]:
        return Overloaded, (self.detail,)  # to come back from another process
