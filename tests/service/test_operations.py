"""Probes, metrics, the log, and the settings at start."""

import json
import os
import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from estimable.catalog import CATALOG
from estimable_app import VERSION
from estimable_app.command import command
from jobs.cluster import free_port, until

EXAMPLE = CATALOG["anova"].example

# The command itself, with faults that quote their data, as those of libraries do.
FAULTY_SERVER = """
import logging, warnings
from estimable.catalog import CATALOG
from estimable_app.command import command

def fail(request, data, context):
    value = data.labels("g")[0]
    warnings.warn(value)
    logging.getLogger("library").error(f"met {value}")
    try:
        float(value)
    except ValueError as error:
        raise KeyError(value) from error

analysis = CATALOG["regression"]
analysis.request_type, analysis.tables_type
object.__setattr__(analysis, "function", fail)
command()
"""


def test_the_log_traces_a_fault_and_holds_no_value_or_key(tmp_path):
    port, log = free_port(), tmp_path / "log"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ESTIMABLE_")} | {
        "ESTIMABLE_DATA_DIR": str(tmp_path / "data"),
        "ESTIMABLE_API_KEYS": "ann:hush-key",
        "ESTIMABLE_API_KEY": "hush-mistyped",
        "ESTIMABLE_WORKERS": "0",
    }
    data = {"columns": {"y": [1, 2, 3], "g": ["hush-value"] * 3}}
    serve = [sys.executable, "-c", FAULTY_SERVER, "serve", "--port", str(port)]
    with (
        log.open("wb") as file,
        subprocess.Popen(serve, env=environment, stdout=file, stderr=file) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as api,
    ):
        try:
            until(lambda: api.get("/healthz"))
            api.get("/v1/datasets?key=hush-key", headers={"Authorization": "Bearer hush-wrong"})
            api.headers["Authorization"] = "Bearer hush-key"
            api.get("/v1/datasets/hush-path")
            api.get("/hush-path")
            api.post("/v1/datasets", files={"data": ("hush-name", b"g\nhush-value\n")})
            refused = api.post("/v1/anova", json={"formula": "g ~ y", "data": data})
            failed = api.post("/v1/regression", json={"formula": "y ~ 1", "data": data})
        finally:
            server.terminate()
    assert "hush" in refused.text
    assert "hush" not in log.read_text() + failed.text
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert "Did you mean 'ESTIMABLE_API_KEYS'" in lines[0]["message"]
    assert lines[1]["message"] == f"The data folder is {tmp_path / 'data'}."
    stored = list((tmp_path / "data/datasets").rglob("*"))
    assert stored and not any(path.stat().st_mode & 0o077 for path in stored)
    assert (failed.status_code, failed.json()["code"]) == (500, "internal_error")
    assert failed.headers["content-type"] == "application/problem+json"
    for reply in (refused, failed):
        id = reply.json()["request_id"]
        (line,) = [one for one in lines if one.get("request_id") == id and "status" in one]
        assert reply.headers["x-request-id"] == id
        assert (line["owner"], line["route"]) == ("ann", reply.url.path)
        assert line["status"] == reply.status_code
    (fault,) = [line for line in lines if "exceptions" in line]
    assert fault["request_id"] == failed.json()["request_id"]
    assert [error["type"] for error in fault["exceptions"]] == ["KeyError", "ValueError"]
    assert fault["exceptions"][0]["frames"][-1].endswith("in fail")


def test_the_level_warning_leaves_only_refusals(serve, capsys):
    client = serve(log_level="warning")
    client.post("/v1/anova", json=EXAMPLE)
    client.post("/v1/anova", json={})
    assert [json.loads(line)["status"] for line in capsys.readouterr().err.splitlines()] == [422]


def test_metrics_count_requests_by_pattern_and_jobs_by_status(serve):
    client = serve()
    for id in "ab":
        client.get(f"/v1/datasets/{id}")
    client.post("/v1/anova", json=EXAMPLE, headers={"Prefer": "respond-async"})
    families = text_string_to_metric_families(client.get("/metrics").text)
    client.app.state.jobs.close()
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    count = "estimable_request_duration_seconds_count"
    assert found[count, "GET", "/v1/datasets/{id}", "404"] == 2
    assert found[count, "POST", "/v1/anova", "202"] == 1
    assert (found["estimable_jobs", "queued"], found["estimable_jobs", "failed"]) == (1, 0)
    assert found["estimable_open_requests",] == 1


def test_it_is_ready_until_it_stops(serve):
    client = serve()
    assert client.get("/readyz").json() == {"status": "ok"}
    client.app.state.jobs.is_closing = lambda: True
    assert (client.get("/readyz").status_code, client.get("/healthz").status_code) == (503, 200)


def test_it_is_not_ready_without_its_folder_or_its_database(serve, tmp_path):
    (tmp_path / "file").touch()
    reply = serve(data_dir=tmp_path / "file/data").get("/readyz")
    assert (reply.status_code, "ESTIMABLE_DATA_DIR" in reply.text) == (503, True)
    client = serve(database_url=f"postgresql://ann:hush@/none?host={tmp_path}")
    reply = client.get("/readyz")
    assert (reply.status_code, "job database" in reply.text) == (503, True)
    assert 'estimable_jobs{status="queued"} NaN' in client.get("/metrics").text


def test_it_is_not_ready_with_a_damaged_database(serve, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/jobs.sqlite").write_bytes(b"no database" * 99)
    client = serve()
    assert client.get("/v1/jobs").json()["code"] == "overloaded"
    assert client.get("/readyz").status_code == 503
    assert 'estimable_jobs{status="queued"} NaN' in client.get("/metrics").text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAX_ROWS", "many"),
        ("WORKERS", "-1"),
        ("LOG_LEVEL", "loud"),
        ("DATABASE_URL", "mysql://ann:hush@host"),
        ("DATABASE_URL", "postgresql://ann:pass@host:hush/name"),
        ("DATA_DIR", "~/data"),
        ("DATA_DIR", '"/data"'),
        ("CORS_ORIGINS", "*"),
        ("DATA_DIR", f"{__file__}/data"),
    ],
)
def test_a_faulty_setting_is_named_at_start(monkeypatch, name, value):
    monkeypatch.setattr("gc.disable", lambda: pytest.fail("it went on to serve"))
    ran = CliRunner().invoke(command, ["serve"], env={f"ESTIMABLE_{name}": value})
    assert ran.exit_code == 2
    assert ran.stderr.startswith(f"ESTIMABLE_{name}: ") and "hush" not in ran.stderr


def test_the_command_tells_its_version():
    ran = CliRunner().invoke(command, ["--version"])
    assert (ran.exit_code, ran.stdout) == (0, f"estimable {VERSION}\n")
