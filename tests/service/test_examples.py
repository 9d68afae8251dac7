"""The scripts in examples/ work against a real server."""

import os
import subprocess
import sys

import httpx
import openpyxl
import pytest

from service.files import ROOT

EXAMPLES = ROOT / "examples"
LAB_SYSTEM = [sys.executable, EXAMPLES / "lab_system.py", EXAMPLES / "trial.csv"]


@pytest.fixture
def run(server_address, tmp_path):
    environment = os.environ | {"ESTIMABLE_URL": f"http://{server_address}", "no_proxy": "*"}
    return lambda *command: subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )


def test_the_curl_script_prints_tables_and_saves_reports(run, tmp_path):
    done = run(EXAMPLES / "analyse.sh")
    assert (done.returncode, done.stderr) == (0, "")
    assert "variety:soil" in done.stdout and "tukey" in done.stdout
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(openpyxl.load_workbook(tmp_path / "report.xlsx").sheetnames) > 1


def test_the_lab_system_archives_a_report_and_cleans_up(run, tmp_path, server_address):
    done = run(*LAB_SYSTEM, "yield ~ variety*soil", "archive.html")
    assert (done.returncode, done.stderr) == (0, "")
    stored, job, *sentences = done.stdout.splitlines()
    assert stored.startswith("Stored 22 rows") and "F(2, 16)" in sentences[0]
    assert "<svg" in (tmp_path / "archive.html").read_text(encoding="utf-8")
    _, id, status = job.split()
    assert status == "succeeded"
    assert httpx.get(f"http://{server_address}/v1/jobs/{id}", trust_env=False).status_code == 404


def test_the_lab_system_reports_a_refusal(run, tmp_path):
    done = run(*LAB_SYSTEM, "yield ~ varity", "archive.html")
    assert done.returncode == 1 and done.stderr.startswith("unknown_column: ")
    assert not (tmp_path / "archive.html").exists()
