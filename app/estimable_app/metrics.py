"""What Prometheus collects from one process."""

from collections.abc import Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest

from estimable_app.jobs.records import Status

_SECONDS = (0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._durations = Histogram(
            "estimable_request_duration_seconds",
            "From a request's headers to the end of its answer.",
            ["method", "route", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._series: dict[tuple[str, str, int], Histogram] = {}  # `labels` is slow
        self.open_requests = Gauge(
            "estimable_open_requests", "Requests that are being answered.", registry=registry
        )
        self._jobs = Gauge(
            "estimable_jobs", "Jobs in the queue's database.", ["status"], registry=registry
        )

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        if (labels := (method, route, status)) not in self._series:
            self._series[labels] = self._durations.labels(*labels)
        self._series[labels].observe(seconds)

    def text(self, jobs: Mapping[Status, int] | None) -> bytes:
        """`jobs` is None while they cannot be counted."""
        for status in get_args(Status):
            self._jobs.labels(status).set(float("nan") if jobs is None else jobs.get(status, 0))
        return generate_latest(self._registry)
