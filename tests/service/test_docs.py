"""Every shell block of the manual that starts with curl works as it stands."""

import os
import re
import subprocess
import sys

import pytest

from service.files import ROOT

# A refusal must fail its block, even in a pipe or a substitution.
STRICT = """set -euo pipefail
curl() { command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }
"""
BLOCKS = [
    pytest.param(block, id=f"{page.stem}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for number, block in enumerate(
        re.findall(r"^```sh\n(curl.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S), 1
    )
]


@pytest.mark.parametrize("block", BLOCKS)
def test_a_block_succeeds(server_address, block, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")  # a block may save a file
    script = STRICT + block.replace("localhost:8000", server_address)
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b""), done.stdout[-1000:]


SCRIPTS = [
    pytest.param(script, id=page.stem)
    for page in [ROOT / "README.md", ROOT / "docs/python.md"]
    for script in re.findall(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S
    )
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_python_example_prints_its_table(script):
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "variety" in done.stdout


def test_the_httpx_example_of_jobs_succeeds(server_address):
    page = (ROOT / "docs/jobs.md").read_text(encoding="utf-8")
    (block,) = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    command = [sys.executable, "-c", block.replace("localhost:8000", server_address)]
    environment = os.environ | {"no_proxy": "*"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"conf_low" in done.stdout
