"""A new job reaches the server's own workers without waiting for their next poll."""

from queue import SimpleQueue
from unittest.mock import Mock

from estimable_app.jobs import supervisor
from jobs.cluster import ASYNC
from jobs.work import SHORT


def test_a_new_job_calls_an_executor_to_the_queue(serve, monkeypatch):
    messages = SimpleQueue()
    monkeypatch.setattr(supervisor, "Child", lambda _: Mock(send=messages.put, poll=lambda: None))
    with serve(workers=1) as client:
        client.post("/v1/anova", json=SHORT, headers=ASYNC)
        _settings, _names, call = (messages.get(timeout=60) for _ in range(3))
    assert call == "look"
