"""Real servers and workers that share a queue, and the means to do them harm."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

ASYNC = {"Prefer": "respond-async"}
PATIENCE = 120


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, seconds=PATIENCE):
    """Its first true value."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, psutil.NoSuchProcess):
            if value := condition():
                return value
        time.sleep(0.05)
    raise TimeoutError(f"nothing came of waiting for {seconds} seconds")


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


class Node(subprocess.Popen):
    """One `estimable` command, with all that it starts."""

    def family(self, module):
        found = []
        for process in psutil.Process(self.pid).children(recursive=True):
            with suppress(psutil.Error):
                if process.cmdline()[-1:] == [f"estimable_app.jobs.{module}"]:
                    found.append(process)
        return found

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def kill_all(self):
        if self.returncode is None:
            self.signal_all(signal.SIGKILL)
            self.wait()


class Cluster:
    def __init__(self, folder, **settings):
        self.folder, self.settings, self.nodes = Path(folder), settings, []
        self.port = free_port()
        self.client = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}", trust_env=False, timeout=PATIENCE
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all()
        self.client.close()

    def start(self, *arguments, **settings):
        settings = {"data_dir": self.folder / "data"} | self.settings | settings
        environment = {k: v for k, v in os.environ.items() if not k.startswith("ESTIMABLE_")}
        environment |= {
            f"ESTIMABLE_{k.upper()}": str(v) for k, v in settings.items() if v is not None
        }
        command = [Path(sys.executable).with_name("estimable"), *arguments]
        with (self.folder / "log").open("ab") as log:
            node = Node(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        self.nodes.append(node)
        return node

    def serve(self, **settings):
        self.server = self.start("serve", "--port", str(self.port), **settings)
        until(lambda: self.client.get("/healthz"))
        return self.server

    def worker(self, **settings):
        return self.start("worker", **{"workers": 1} | settings)

    def kill_all(self):
        for node in self.nodes:
            node.kill_all()

    def family(self, module):
        return [p for node in self.nodes if node.poll() is None for p in node.family(module)]

    def submit(self, name, body):
        reply = self.client.post(f"/v1/{name}", json=body, headers=ASYNC)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def job(self, id):
        return self.client.get(f"/v1/jobs/{id}").json()

    def under_way(self, id, beyond=0):
        until(lambda: self.job(id).get("progress", 0) > beyond)
        assert self.job(id)["status"] == "running"

    def ended(self, id):
        return until(lambda: (job := self.job(id)).get("finished_at") and job)

    def result(self, id, **query):
        job = self.ended(id)
        assert job["status"] == "succeeded", job
        return self.client.get(f"/v1/jobs/{id}/result", params=query)
