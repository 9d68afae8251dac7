"""An executor whose computer finds the bucket away, or whose job has ended."""

import json
import subprocess
import sys
from contextlib import closing
from threading import Event

import pytest

from estimable_app.children import Child
from estimable_app.jobs import executor, watched
from estimable_app.jobs.records import FIRST
from estimable_app.jobs.shift import Shift
from jobs.cluster import ASYNC
from jobs.work import SHORT

AWAY = json.dumps({"share": 0, "outcome": {"error": {"code": "overloaded", "detail": "Away."}}})
COMPUTER = f"import sys\nfor task in sys.stdin: print({AWAY!r}, flush=True)"


@pytest.mark.parametrize("status", ["cancelled", "failed"])
def test_retries_end_on_cancelling_or_at_the_time_limit(idle, monkeypatch, status):
    client, tries = idle(job_seconds=0.1 if status == "failed" else 1e6), []
    path = client.post("/v1/anova", json=SHORT, headers=ASYNC).headers["location"]

    class Computer(Child):
        def __init__(self, *_, **__):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            subprocess.Popen.__init__(self, [sys.executable, "-c", COMPUTER], **pipes)

        def send(self, task):
            if "job" not in task:
                return  # its settings
            tries.append(task)
            assert len(tries) < 50, "it never gives up"
            if status == "cancelled" and len(tries) == 2:
                client.post(f"{path}/cancel")
            super().send(task)

    monkeypatch.setattr(watched, "Child", Computer)
    monkeypatch.setattr(executor, "_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(Shift, "holds", lambda *_: True)
    worker = executor.Executor(client.app.state.jobs.settings, "one", Event())
    try:
        worker._attempt(*worker._shift.begin(path.rpartition("/")[2], FIRST))
    finally:
        worker._computer.stop()
        worker._ledger.database.close()
    job = client.get(path).json()
    assert job["status"] == status
    assert status == "cancelled" or "ESTIMABLE_JOB_SECONDS" in job["error"]["detail"]


def test_a_task_of_an_ended_job_takes_its_waiting_fellows_along(idle, monkeypatch):
    client = idle()
    id = client.post("/v1/anova", json=SHORT, headers=ASYNC).json()["id"]
    ledger = client.app.state.jobs.ledger
    with monkeypatch.context() as patch:  # as if a worker died between the two steps
        patch.setattr(ledger, "drop_waiting", lambda _: None)
        ledger.end(id, "cancelled")
    assert ledger.database.queue.list_workflows(status="ENQUEUED")
    monkeypatch.setattr(executor, "WatchedComputer", lambda _: None)
    worker = executor.Executor(ledger.settings, "one", Event())
    with closing(worker._ledger.database):
        worker._run(id, "0-9")
    assert not ledger.database.queue.list_workflows(status="ENQUEUED")
