"""Whatever happens to the processes, an accepted job ends, and with the right result."""

import signal
import sqlite3
from contextlib import closing

import psutil
import pytest

from estimable_app.jobs.executor import MOST_ATTEMPTS
from jobs.cluster import PATIENCE, Cluster, is_gone, until
from jobs.work import ENDLESS, SHORT, bootstrap, table

BODY = bootstrap(80_000)
WIDE = {"formula": "y ~ g * x", "data": table(20_000, groups=1_900)}


@pytest.fixture(scope="module")
def expected(client):
    return client.post("/v1/bootstrap", json=BODY).content


@pytest.fixture(scope="module")
def served(new_cluster):
    with new_cluster(workers=0, lease_seconds=2, task_seconds=0.2) as cluster:
        cluster.serve()
        yield cluster


@pytest.fixture
def cluster(served):
    """A server without workers."""
    yield served
    for node in served.nodes:
        if node is not served.server:
            node.kill_all()


def test_kill_9_of_the_computer_then_the_executor_then_the_worker(cluster, expected):
    worker, id = cluster.worker(), cluster.submit("bootstrap", BODY)
    for module in ("computer", "executor"):
        cluster.under_way(id, beyond=cluster.job(id)["progress"])
        (computer,), (victim,) = worker.family("computer"), worker.family(module)
        victim.kill()
        until(lambda: is_gone(computer) and worker.family("computer"))  # noqa: B023
    orphans = worker.family("executor") + worker.family("computer")
    worker.kill()
    until(lambda: all(map(is_gone, orphans)))
    cluster.worker()
    assert cluster.result(id).content == expected


def test_kill_9_of_everything(cluster, expected):
    cluster.worker()
    running = cluster.submit("bootstrap", BODY)
    cluster.under_way(running)
    just_accepted = cluster.submit("anova", SHORT)
    cluster.kill_all()
    cluster.worker()
    cluster.serve()
    assert cluster.result(running).content == expected
    assert cluster.result(just_accepted).status_code == 200


def test_a_worker_that_falls_silent_is_replaced_and_does_no_harm_when_it_wakes(cluster, expected):
    frozen, id = cluster.worker(task_seconds=1000), cluster.submit("bootstrap", BODY)
    cluster.under_way(id)
    with closing(sqlite3.connect(cluster.folder / "data/jobs.sqlite", timeout=PATIENCE)) as lock:
        lock.execute("BEGIN IMMEDIATE")  # frozen with SQLite's one lock, it would stop everyone
        frozen.signal_all(signal.SIGSTOP)
        until(lambda: frozen.family("executor")[0].status() == psutil.STATUS_STOPPED)
    relief = cluster.worker()
    assert cluster.result(id).content == expected
    finished = cluster.job(id)
    relief.kill_all()
    frozen.signal_all(signal.SIGCONT)
    assert cluster.result(cluster.submit("anova", SHORT)).status_code == 200
    assert (cluster.job(id), cluster.result(id).content) == (finished, expected)


def test_a_job_that_kills_its_worker_each_time_fails(cluster):
    worker, id = cluster.worker(), cluster.submit("bootstrap", ENDLESS)
    killed = set()

    def kill_until_it_ends():
        for computer in set(worker.family("computer")) - killed:
            # The last time, its executor dies too.
            (computer if len(killed) < MOST_ATTEMPTS - 1 else computer.parent()).kill()
            killed.add(computer)
        return cluster.job(id)["finished_at"]

    until(kill_until_it_ends)
    job = cluster.job(id)
    assert (job["status"], job["error"]["code"]) == ("failed", "job_failed")
    assert len(killed) == MOST_ATTEMPTS


@pytest.mark.parametrize(
    ("limit", "value", "name", "body"),
    [
        ("job_seconds", 1, "bootstrap", ENDLESS),
        ("job_memory_bytes", 300 * 2**20, "regression", WIDE),
    ],
    ids=["time", "memory"],
)
def test_a_limit_fails_a_job_with_the_reason(cluster, limit, value, name, body):
    cluster.worker(**{limit: value})
    job = cluster.ended(cluster.submit(name, body))
    assert (job["status"], job["error"]["code"]) == ("failed", "too_large")
    assert f"ESTIMABLE_{limit.upper()}" in job["error"]["detail"]


def test_sigterm_hands_the_work_to_the_next_start(cluster, expected):
    cluster.server.terminate()
    assert cluster.server.wait(PATIENCE) == 0
    # With so long a lease, only an orderly stop lets the next start take over.
    server = cluster.serve(workers=1, lease_seconds=10 * PATIENCE)
    id = cluster.submit("bootstrap", BODY)
    cluster.under_way(id)
    family = server.family("executor") + server.family("computer")
    with cluster.client.stream("GET", f"/v1/jobs/{id}/events") as events:
        server.terminate()
        events.read()
    assert server.wait(PATIENCE) == 0
    assert all(map(is_gone, family))
    worker = cluster.worker()
    cluster.serve()
    assert cluster.result(id).content == expected
    worker.terminate()
    assert worker.wait(PATIENCE) == 0


def test_a_crash_of_postgres(postgres, tmp_path, expected):
    url = postgres.new_database()
    with Cluster(tmp_path, database_url=url, workers=2, task_seconds=0.2) as cluster:
        cluster.serve()
        id = cluster.submit("bootstrap", BODY)
        cluster.under_way(id)
        postgres.crash()
        try:
            refused = cluster.client.get(f"/v1/jobs/{id}")
            assert (refused.status_code, refused.json()["code"]) == (429, "overloaded")
            assert cluster.client.post("/v1/anova", json=SHORT).status_code == 200
            until(lambda: not any(p.cpu_percent(0.5) for p in cluster.family("computer")))
        finally:
            postgres.start()
        assert cluster.result(id).content == expected


@pytest.mark.parametrize(
    ("new_database", "storage"),
    [("sqlite", "folder"), ("postgres", "s3")],
    indirect=["new_database"],
)
def test_a_job_outlives_the_data_sets_that_it_names(request, new_cluster, storage):
    s3_url = request.getfixturevalue("s3_url") if storage == "s3" else None
    with new_cluster(workers=0, s3_url=s3_url, task_seconds=0.01, direct_seconds=1e9) as cluster:
        cluster.serve()
        api = cluster.client
        ids = [api.post("/v1/datasets", json={"data": table(n)}).json()["id"] for n in (900, 9)]
        data, new_data = ({"dataset": id} for id in ids)
        bodies = {
            "predict": {"formula": "y ~ x", "data": data, "new_data": new_data},
            "bootstrap": bootstrap(30_000) | {"data": data},
        }
        direct = [api.post(f"/v1/{name}", json=body) for name, body in bodies.items()]
        jobs = [cluster.submit(name, body) for name, body in bodies.items()]
        for id in ids:
            assert api.delete(f"/v1/datasets/{id}").status_code == 204
        for machine in ["second", "third"] if s3_url else ["data"]:
            cluster.worker(data_dir=cluster.folder / machine)
        assert [cluster.result(id).content for id in jobs] == [reply.content for reply in direct]
