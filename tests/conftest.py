import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
from hypothesis import settings
from starlette.testclient import TestClient

from estimable.numerics.blocks import use_one_blas_thread
from estimable_app.application import create_app
from estimable_app.settings import Settings

use_one_blas_thread()  # as in the service

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")

WITHOUT_WORKERS = {
    "s3_url": None,
    "database_url": None,
    "api_keys": "",
    "workers": 0,
    "direct_seconds": 1e9,
}


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), **WITHOUT_WORKERS)
    with TestClient(create_app(settings)) as client:
        yield client


@pytest.fixture
def serve(tmp_path):
    """Makes clients of services with settings of their own, and one data folder."""

    def start(**settings):
        app = create_app(Settings(**{"data_dir": tmp_path / "data"} | WITHOUT_WORKERS | settings))
        return TestClient(app)

    return start


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [opened.getsockname()[1] for opened in sockets]


@contextmanager
def running(command, is_ready, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            for _ in range(600):
                with suppress(httpx.TransportError):
                    if is_ready():
                        break
                assert process.poll() is None, f"{command[0]} has stopped"
                time.sleep(0.1)
            else:
                pytest.fail(f"{command[0]} did not start")
            yield
        finally:
            process.kill()


@pytest.fixture(scope="session")
def server_address(tmp_path_factory):
    """The host and port of the command itself, serving."""
    (port,) = free_ports(1)
    command = [Path(sys.executable).with_name("estimable"), "serve", "--port", str(port)]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ESTIMABLE_")}
    environment["ESTIMABLE_DATA_DIR"] = str(tmp_path_factory.mktemp("served"))
    address = f"127.0.0.1:{port}"
    with running(
        command, lambda: httpx.get(f"http://{address}/healthz", trust_env=False), env=environment
    ):
        yield address


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    """SeaweedFS on loopback, with a bucket `tests`. TEST_WEED names its program."""
    program = os.environ.get("TEST_WEED") or shutil.which("weed")
    if program is None:
        pytest.skip("needs SeaweedFS's `weed`")
    folder = tmp_path_factory.mktemp("s3")
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    keys = [{"accessKey": "test", "secretKey": "test"}]
    user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    command = [
        *(program, "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"),
        *(f"-{part}.localSocket={folder}/{part}" for part in ("s3", "filer")),
        f"-s3.config={folder}/users.json",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def stores():
        put = [
            "curl",
            "-sf",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            "test:test",
        ]
        put += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", "PUT"]
        subprocess.run([*put, f"{endpoint}/tests"], capture_output=True)
        return not subprocess.run(
            [*put, "-d1", f"{endpoint}/tests/ready"], capture_output=True
        ).returncode

    with running(command, stores, cwd=folder, env={}):
        yield endpoint


@pytest.fixture
def s3_url(s3_endpoint, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    return f"s3://tests/{uuid4().hex}"
