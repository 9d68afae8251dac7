"""Real servers, and a live R session."""

import http.client
import io
import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from racing import Timed

HERE = Path(__file__).parent


class Service:
    def __init__(self, port):
        self.port = port
        self.last_exchange = None
        """The body that it was sent, and the size of its answer."""

    def send(self, path, body, kind="application/json", method="POST", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, blocksize=1 << 20)
        connection.request(method, path, body, {"Content-Type": kind} | headers)
        reply = connection.getresponse()
        content = reply.read()
        connection.close()
        assert reply.status < 300, content[:500]
        self.last_exchange = body, len(content)
        return content

    def store(self, frame):
        """The `data` field for a frame, once it is uploaded."""
        file = io.BytesIO()
        frame.to_parquet(file, compression=None)
        reply = self.send("/v1/datasets", file.getvalue(), "application/octet-stream")
        return {"dataset": json.loads(reply)["id"]}

    def runner(self, analysis, table, column, rows=slice(None), **fields):
        """Times the whole request, up to its last byte."""
        body = json.dumps(fields).encode()

        def request():
            content = self.send(f"/v1/{analysis}", body)
            return lambda: [row[column] for row in json.loads(content)["tables"][table][rows]]

        return request


@contextmanager
def listening(command, env=None):
    """Runs a server whose command ends in its port."""
    port = next(port for port in range(20_000, 30_000) if not _answers(port))  # plumber's range
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, str(port)], env=env, **quiet) as server:
        try:
            for _ in range(600):
                if _answers(port):
                    break
                assert server.poll() is None, f"{' '.join(command)} {port} did not start"
                time.sleep(0.05)
            yield Service(port)
        finally:
            server.terminate()


@contextmanager
def bare_servers():
    """By the language of a peer."""
    with (
        listening([sys.executable, str(HERE / "bare.py")]) as python,
        listening(["Rscript", str(HERE / "bare.R")]) as r,
    ):
        yield {"Python": python, "R": r}


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def estimable_command():
    return [str(Path(sys.executable).with_name("estimable")), "serve", "--port"]


class R:
    """One session for all workloads, so that no time includes starting R or loading data."""

    def __init__(self, folder):
        self.folder = Path(folder)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(["Rscript", str(HERE / "session.R")], **pipes)

    def run(self, code):
        print(" ".join(code.split()), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        assert reply, f"R stopped at: {code}"
        return Timed(**json.loads(reply), language="R")

    def runner(self, code):
        return lambda: self.run(code)

    def source(self, path):
        self.run(f"source({json.dumps(str(path))}); 0")

    def load(self, frame):
        """As `d`."""
        frame.to_csv(self.folder / "frame.csv", index=False)
        path = json.dumps(str(self.folder / "frame.csv"))
        self.run(f"d <- as.data.frame(data.table::fread({path}, stringsAsFactors = TRUE)); 0")

    def close(self):
        self.process.communicate()
