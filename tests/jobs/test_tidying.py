"""What is removed, and what never is."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from weakref import ref

import pytest

from estimable_app import background
from estimable_app.jobs import files
from estimable_app.jobs.service import Jobs
from estimable_app.storage import opened
from estimable_app.storage.ids import new_id
from jobs.by_hand import finish, succeeded
from jobs.cluster import ASYNC, until
from jobs.work import SHORT


def test_the_sweep_removes_the_input_of_a_succeeded_job(idle, tmp_path):
    id = succeeded(client := idle())
    client.app.state.jobs.sweep()
    assert [path.name for path in (tmp_path / "data/jobs" / id).iterdir()] == ["output"]


def test_the_sweep_removes_only_its_own_database_s_files(idle, tmp_path, monkeypatch):
    id = succeeded(client := idle())
    own = client.app.state.jobs
    own.files.write_result(new_id(own.ledger.database.mark), b"its row was never written")
    own.sweep()
    monkeypatch.setattr(files, "ABANDONED_SECONDS", -1)
    other = Jobs(own.settings.model_copy(update={"data_dir": tmp_path, "database_url": None}))
    other.files = files.JobFiles(own.settings)
    other.sweep()
    other.close()
    assert len(own.files.store.backend.children()) == 2
    idle().app.state.jobs.sweep()
    assert own.files.store.backend.children() == [id]
    assert client.get(f"/v1/jobs/{id}/result").status_code == 200


def test_a_shutdown_closes_the_database_after_the_sweep_under_way(serve, monkeypatch):
    begun, ended = Event(), []

    def sweep(_):
        begun.set()
        time.sleep(0.2)
        ended.append("sweep")

    monkeypatch.setattr(background, "_FIRST_SWEEP_SECONDS", 0)
    monkeypatch.setattr(Jobs, "sweep", sweep)
    monkeypatch.setattr(Jobs, "close", lambda _: ended.append("database"))
    with serve():
        assert begun.wait(60)
    assert ended == ["sweep", "database"]


def test_a_job_killed_while_it_reads_leaves_no_copy_of_its_file(idle, tmp_path, monkeypatch):
    client, copies = idle(), []
    body = SHORT | {"data": {"csv": "x,y\n1,2\n2,3\n3,5\n"}}
    id = client.post("/v1/anova", json=body, headers=ASYNC).json()["id"]

    def die(file, *_):
        copies.append(file.path())
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(opened, "read_file", die)
        patch.setattr("shutil.rmtree", lambda *_, **__: None)
        finish(client, id)
    (copy,) = copies
    assert copy.is_relative_to(tmp_path / "data") and copy.exists()
    client.post(f"/v1/jobs/{id}/cancel")
    assert not copy.exists()


@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "once"}, {"Prefer": "wait=100"}])
def test_a_queued_request_lets_go_of_its_body_and_a_plain_one_of_its_job(
    idle, tmp_path, monkeypatch, headers
):
    client, bodies, submit = idle(direct_seconds=0), [], Jobs.submit

    def watched(self, analysis, body, *others):
        bodies.append(ref(body))
        return submit(self, analysis, body, *others)

    def is_released():
        gc.collect()
        return bodies[0]() is None

    monkeypatch.setattr(Jobs, "submit", watched)
    with ThreadPoolExecutor(1) as thread:
        sent = thread.submit(client.post, "/v1/anova", json=SHORT, headers=headers)
        (job,) = until(lambda: client.get("/v1/jobs").json()["jobs"])
        try:
            assert until(is_released)
        finally:
            finish(client, job["id"])
        assert sent.result().json()["analysis"] == "anova"
    assert client.get(f"/v1/jobs/{job['id']}").status_code == (200 if headers else 404)
    assert (tmp_path / "data/jobs" / job["id"]).exists() == bool(headers)


@pytest.mark.parametrize("kept", [0, 50, -1])
def test_a_result_that_is_cut_short_is_refused(idle, tmp_path, kept):
    id = succeeded(client := idle())
    result = tmp_path / "data/jobs" / id / "output/result"
    result.write_bytes(result.read_bytes()[:kept])
    assert client.get(f"/v1/jobs/{id}/result").json()["code"] == "unreadable_file"
