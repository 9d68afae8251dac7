"""One server with two workers of its own, to which nothing bad happens."""

import json
import socket
from unittest.mock import ANY

import pytest

from estimable.catalog import CATALOG
from estimable_app.jobs.database import Database, tasks
from estimable_app.renderings import FORMATS
from estimable_app.settings import Settings
from jobs.cluster import ASYNC, is_gone, until
from jobs.work import A_SECOND, ENDLESS, SHORT, bootstrap, table, timeless

PATIENT = {"Prefer": "wait=600"}
"""Unlike a plain request, it leaves its job to be seen."""


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster(workers=2, task_seconds=0.05, direct_seconds=0.05) as cluster:
        cluster.serve()
        yield cluster
        assert "Exception in ASGI application" not in (cluster.folder / "log").read_text()


def newest(cluster):
    return next(iter(cluster.client.get("/v1/jobs?limit=1").json()["jobs"]), None)


@pytest.mark.parametrize("name", CATALOG)
def test_an_example_as_a_job_equals_its_direct_answer(cluster, client, name):
    body = CATALOG[name].example | {"plots": True}
    id = cluster.submit(name, body)
    assert cluster.result(id).content == client.post(f"/v1/{name}", json=body).content


def test_a_result_comes_in_every_rendering(cluster, client):
    body = SHORT | {"plots": False}
    id = cluster.submit("regression", body)
    for query in [*({"format": form} for form in FORMATS), {"table": "fit"}]:
        job, direct = (
            cluster.result(id, **query),
            client.post("/v1/regression", json=body, params=query),
        )
        assert (timeless(job.content), job.headers["content-type"]) == (
            timeless(direct.content),
            direct.headers["content-type"],
        )
    id = cluster.submit("regression", body | {"tables": "fit"})
    assert "did not compute" in cluster.result(id, table="coefficients").json()["detail"]


def test_a_bootstrap_on_two_workers_equals_that_of_one_process(cluster, client):
    until(lambda: len(cluster.family("executor")) == 2)
    body = bootstrap(120_000)  # long enough to be shared out, even after a slow start
    id = cluster.submit("bootstrap", body)
    assert cluster.result(id).content == client.post("/v1/bootstrap", json=body).content
    url = cluster.settings["database_url"]
    database = Database(Settings(data_dir=cluster.folder / "data", database_url=url))
    with database.reading() as connection:
        done = connection.execute(tasks.select().where(tasks.c.job == id)).all()
    database.close()
    assert len(done) > 3
    assert len({task.executor for task in done}) == 2


def test_splits_that_outlast_their_estimate_move_to_the_queue(cluster, client):
    body = {"formula": "y ~ x", "split_by": "g", "data": table(3_000, groups=1_000)}
    body["data"]["columns"]["y"][999::1_000] = [None] * 3
    before = newest(cluster)
    reply = cluster.client.post("/v1/regression", json=body, headers=PATIENT)
    assert reply.content == client.post("/v1/regression", json=body).content
    assert newest(cluster) != before


def test_a_short_request_makes_no_job(cluster):
    before = newest(cluster)
    reply = cluster.client.post("/v1/regression", json=SHORT, headers={"Prefer": "wait=0"})
    assert (reply.status_code, newest(cluster)) == (200, before)


def test_a_body_too_long_to_parse_here_is_answered_by_a_worker(cluster, client):
    body = json.dumps(SHORT) + " " * 2**22
    reply = cluster.client.post("/v1/regression", content=body, headers=PATIENT)
    assert reply.content == client.post("/v1/regression", json=SHORT).content
    assert newest(cluster)["analysis"] == "regression"


def test_a_plain_request_that_was_queued_leaves_nothing(cluster):
    before, folders = newest(cluster), set(cluster.folder.glob("data/jobs/*"))
    reply = cluster.client.post("/v1/regression", content=json.dumps(SHORT) + " " * 2**22)
    assert (reply.status_code, newest(cluster)) == (200, before)
    assert set(cluster.folder.glob("data/jobs/*")) <= folders


def test_a_refused_job_answers_as_the_direct_call(cluster, client):
    body = SHORT | {"formula": "y ~ absent"}
    direct, job = client.post("/v1/anova", json=body), cluster.ended(cluster.submit("anova", body))
    result = cluster.client.get(f"/v1/jobs/{job['id']}/result")
    assert (job["status"], job["error"] | {"request_id": ANY}) == ("failed", direct.json())
    assert (result.status_code, result.json()) == (422, direct.json() | {"request_id": ANY})


def test_events_follow_the_progress_to_the_end(cluster):
    id = cluster.submit("bootstrap", A_SECOND)
    reply = cluster.client.get(f"/v1/jobs/{id}/events")
    events = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: ")]
    progress = [event["progress"] for event in events]
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert progress == sorted(progress)
    assert any(0 < share < 1 for share in progress)
    assert events[-1] == cluster.job(id)
    assert (events[-1]["status"], progress[-1]) == ("succeeded", 1)


def test_hanging_up_cancels(cluster):
    body, before = json.dumps(ENDLESS).encode(), newest(cluster)
    with socket.create_connection(("127.0.0.1", cluster.port)) as connection:
        head = f"POST /v1/bootstrap HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        connection.sendall(f"{head}\r\n\r\n".encode() + body)
        until(lambda: newest(cluster) != before)
    assert cluster.ended(newest(cluster)["id"])["status"] == "cancelled"


def test_a_long_job_lets_a_short_one_by_and_stops_when_cancelled(cluster):
    reply = cluster.client.post("/v1/bootstrap", json=ENDLESS, headers={"Prefer": "wait=1"})
    assert reply.status_code == 202
    path, id = reply.headers["location"], reply.json()["id"]
    cluster.under_way(id, beyond=0.005)
    assert cluster.client.get(f"{path}/result").status_code == 409
    assert cluster.result(cluster.submit("anova", SHORT)).status_code == 200
    assert cluster.client.post(f"{path}/cancel").json()["status"] == "cancelled"
    until(lambda: all(is_gone(p) or not p.cpu_percent(0.3) for p in cluster.family("computer")))
    assert cluster.client.get(f"{path}/result").status_code == 409
    until(lambda: not (cluster.folder / "data/jobs" / id).exists())


def test_deleting_removes_the_job_and_its_files(cluster):
    reply = cluster.client.post("/v1/anova", json=SHORT, headers=ASYNC)
    path, id = reply.headers["location"], reply.json()["id"]
    cluster.result(id)
    folder = cluster.folder / "data/jobs" / id
    until(lambda: [part.name for part in folder.iterdir()] == ["output"])
    assert cluster.client.delete(path).status_code == 204
    assert cluster.client.get(f"{path}/result").status_code == 404
    assert not folder.exists()
