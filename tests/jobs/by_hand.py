"""A worker's part, done in the test's own process."""

from estimable_app.jobs.computer import perform
from estimable_app.jobs.records import FIRST, Outcome, Task
from jobs.cluster import ASYNC
from jobs.work import SHORT


def finish(client, id, owner="default"):
    """As a worker that dies before it tidies."""
    state, task = client.app.state, Task(id, "anova", owner, FIRST)
    assert perform(task, state.jobs.files, state.store, lambda _: None) == Outcome()
    state.jobs.ledger.end(id, "succeeded")


def succeeded(client, headers=None, owner="default"):
    id = client.post("/v1/anova", json=SHORT, headers=ASYNC | (headers or {})).json()["id"]
    finish(client, id, owner)
    return id
