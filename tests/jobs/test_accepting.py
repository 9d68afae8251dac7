"""What the API does with jobs, before any worker sees them."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore

import pytest

from estimable_app import datasets, responses
from estimable_app.turns import SHARES
from jobs.by_hand import succeeded
from jobs.cluster import ASYNC, until
from jobs.work import SHORT, table

KEYED = ASYNC | {"Idempotency-Key": "once"}
ANN, BOB = ({"Authorization": f"Bearer {key}"} for key in ("a-key", "b-key"))


def submit(client, headers=ASYNC, **fields):
    return client.post("/v1/anova", json=SHORT | fields, headers=headers)


def listed(client, what="jobs", headers=None, **query):
    return [
        one["id"] for one in client.get(f"/v1/{what}", params=query, headers=headers).json()[what]
    ]


def test_an_accepted_job_is_queued(idle):
    client = idle()
    reply = submit(client, {"Prefer": "handling=lenient, Respond-Async; a=b"})
    job = client.get(reply.headers["location"]).json()
    assert (reply.status_code, reply.json()) == (202, job)
    assert (job["status"], job["progress"], job["started_at"]) == ("queued", 0, None)


def test_a_mistake_makes_no_job(idle):
    client = idle()
    assert submit(client, colour="red").json()["code"] == "invalid_request"
    assert submit(client, data={"dataset": "0" * 32}).status_code == 404
    assert submit(client, {"Idempotency-Key": "k" * 256}).status_code == 422
    assert client.get("/v1/jobs/a%00b").status_code == 404
    assert client.get("/v1/jobs?after=%00").status_code == 422
    assert listed(client) == []


def test_jobs_are_listed_in_pages(idle):
    client = idle()
    ids = [submit(client).json()["id"] for _ in range(5)][::-1]
    first = client.get("/v1/jobs?limit=3").json()
    assert [job["id"] for job in first["jobs"]] + listed(client, after=first["next"]) == ids
    assert client.get("/v1/jobs?limit=5").json()["next"] is None
    client.post(f"/v1/jobs/{ids[1]}/cancel")
    assert listed(client, status="cancelled") == [ids[1]]


def test_a_full_queue_refuses_new_jobs_only(idle):
    client = idle(max_jobs=2)
    first, _, third = submit(client, KEYED), submit(client), submit(client)
    assert (third.status_code, third.json()["code"]) == (429, "overloaded")
    assert int(third.headers["retry-after"]) > 0
    assert submit(client, KEYED).json() == first.json()
    assert submit(client, {}).status_code == 200
    client.post(first.headers["location"] + "/cancel")
    assert submit(client).status_code == 202


def test_a_key_makes_one_job_however_many_send_it_at_once(idle, tmp_path):
    clients = [idle(), idle()] * 3
    with ThreadPoolExecutor(len(clients)) as threads:
        (id,) = set(threads.map(lambda client: submit(client, KEYED).json()["id"], clients))
    assert listed(clients[0]) == [path.name for path in tmp_path.glob("data/jobs/*")] == [id]
    assert submit(clients[0], KEYED, confidence=0.9).json()["code"] == "conflict"
    assert clients[0].post("/v1/regression", json=SHORT, headers=KEYED).status_code == 409
    clients[0].delete(f"/v1/jobs/{id}")
    assert submit(clients[0], KEYED).json()["id"] != id


def test_a_key_makes_one_data_set(idle):
    client = idle()

    def upload(content):
        return client.post("/v1/datasets", files={"data": ("a.csv", content)}, headers=KEYED)

    with ThreadPoolExecutor(4) as threads:
        (id,) = {reply.json()["id"] for reply in threads.map(upload, [b"x,y\n1,2\n"] * 4)}
    assert listed(client, "datasets") == [id]
    assert upload(b"x,y\n1,3\n").status_code == 409
    client.delete(f"/v1/datasets/{id}")
    assert upload(b"x,y\n1,2\n").json()["id"] != id


def test_an_ended_job_expires_with_its_key_and_a_waiting_one_does_not(idle, tmp_path):
    client = idle(job_retention_seconds=0.01)
    ended, waiting = submit(client, KEYED).json()["id"], submit(client).json()["id"]
    client.app.state.jobs.ledger.end(ended, "succeeded")
    time.sleep(0.05)
    assert client.get(f"/v1/jobs/{ended}").status_code == 404
    client.app.state.jobs.sweep()
    assert listed(client) == [path.name for path in tmp_path.glob("data/jobs/*")] == [waiting]
    assert submit(client, KEYED, confidence=0.9).status_code == 202


def test_each_name_sees_only_its_own(idle):
    client = idle(api_keys="ann:a-key, bob:b-key, ann:newer")
    data = client.post("/v1/datasets", json={"data": table(9)}, headers=ANN | KEYED).json()["id"]
    job = submit(client, ANN | KEYED).json()["id"]
    for method, path in [
        *(("GET", f"datasets/{data}{part}") for part in ("", "/rows", "/file")),
        *(("GET", f"jobs/{job}{part}") for part in ("", "/result", "/events")),
        ("POST", f"jobs/{job}/cancel"),
        ("DELETE", f"jobs/{job}"),
        ("DELETE", f"datasets/{data}"),
    ]:
        assert client.request(method, f"/v1/{path}", headers=BOB).status_code == 404, path
    for headers in (BOB, BOB | ASYNC):
        assert submit(client, headers, data={"dataset": data}).status_code == 404
    assert listed(client, headers=BOB) == listed(client, "datasets", BOB) == []
    assert submit(client, BOB | KEYED).json()["id"] != job
    assert listed(client, headers={"Authorization": "bearer newer"}) == [job]


@pytest.mark.parametrize("kind", ["long", "brief"])
def test_results_and_rows_wait_for_their_caller_s_turn(idle, monkeypatch, kind):
    started, release, flood = Semaphore(0), Event(), 45  # more than anyio's own 40 threads
    module, name = (responses, "_render") if kind == "long" else (datasets, "_rows")
    work = getattr(module, name)

    def held(*arguments):
        started.release()
        assert release.wait(60)
        return work(*arguments)

    monkeypatch.setattr(module, name, held)
    with idle(api_keys="ann:a-key,bob:b-key") as client, ThreadPoolExecutor(flood) as threads:
        stored = client.post("/v1/datasets", json={"data": table(9)}, headers=ANN)
        path = f"{stored.headers['location']}/rows"
        if kind == "long":
            path = f"/v1/jobs/{succeeded(client, ANN, 'ann')}/result"
        try:
            sent = [threads.submit(client.get, path, headers=ANN) for _ in range(flood)]
            for _ in range(SHARES[kind]):
                assert started.acquire(timeout=60)
            everyone = f"estimable_open_requests {flood + 1}.0"
            until(lambda: everyone in client.get("/metrics", headers=BOB).text)
            assert client.get("/v1/datasets", headers=BOB).status_code == 200
            assert not started.acquire(blocking=False)
        finally:
            release.set()
        assert {one.result().status_code for one in sent} == {200}
