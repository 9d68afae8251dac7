"""What the processes tell each other about a job."""

from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE: tuple[Status, ...] = ("queued", "running")

FIRST, LAST = "first", "last"
"""A job's first task answers it, or divides its parts into ranges. The last then joins them."""


class Failure(TypedDict):
    """The fields of a problem document that do not follow from the others."""

    code: str
    detail: str
    errors: NotRequired[list[dict[str, str]]]


@dataclass(frozen=True)
class Record:
    """A job's row. Times are seconds since 1970, by the database's clock."""

    id: str
    owner: str
    analysis: str
    status: Status
    progress: float
    created_at: float
    started_at: float | None
    finished_at: float | None
    error: Failure | None

    @property
    def has_ended(self) -> bool:
        return self.status not in ACTIVE


@dataclass(frozen=True)
class Key:
    """An `Idempotency-Key`, and a digest of what was sent with it."""

    owner: str
    kind: Literal["job", "dataset"]
    digest: str
    fingerprint: str


@dataclass(frozen=True)
class Task:
    job: str
    analysis: str
    owner: str
    name: str
    """`FIRST`, `LAST`, or a range of parts such as 40-80."""


@dataclass(frozen=True)
class Outcome:
    """With neither field, the task has stored what it was asked for."""

    error: Failure | None = None
    ranges: list[str] = field(default_factory=list)


@dataclass
class Progress:
    share: float = 0.0
    """Of all the job's parts, those that this task has done."""
    seconds: float = 0.0
