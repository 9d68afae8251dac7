"""A real server, a live R session, and the interleaved race between them and Python peers."""

import http.client
import io
import json
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


@dataclass
class Race:
    """Each runner returns figures that must agree, or a `Timed` if it keeps its own time."""

    name: str
    ours: object
    peers: dict
    target: float
    """How many times faster than the fastest peer we must be."""
    rounds: int = 5
    tolerance: float | tuple = 1e-6
    """As a share of the largest figure: one for all, or one for each."""
    also: dict = field(default_factory=dict)
    """Further targets against single peers."""
    turn: float = 0
    """Seconds for which a turn repeats its runner: a call is slow just after a pause, in which
    the processor has idled and a virtual machine may have taken its memory back."""


@dataclass
class Timed:
    seconds: float
    figures: object


def run(race):
    """Table rows of (workload, ours, peer, theirs, target), after one round that is not counted."""
    runners = {"ours": race.ours} | race.peers
    seconds = {name: [] for name in runners}
    for _ in range(race.rounds + 1):
        for name, runner in runners.items():
            time.sleep(0.15)  # lets the last runner's threads stop spinning
            times = [(outcome := timed(runner)).seconds]
            while sum(times) < race.turn:
                times.append(timed(runner).seconds)
            seconds[name].append(statistics.median(times))
            figures = np.ravel(outcome.figures() if callable(outcome.figures) else outcome.figures)
            if name == "ours":
                expected = figures
            gap = np.abs(figures - expected) / np.abs(expected).max()
            assert (gap <= race.tolerance).all(), f"{race.name}: {name} differs by {gap.max():.2g}"
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    targets = [(min(race.peers, key=medians.get), race.target), *race.also.items()]
    return [(race.name, medians["ours"], peer, medians[peer], target) for peer, target in targets]


def timed(runner):
    start = time.perf_counter()
    outcome = runner()
    return outcome if isinstance(outcome, Timed) else Timed(time.perf_counter() - start, outcome)


class Service:
    def __init__(self, port):
        self.port = port

    def send(self, path, body, kind="application/json", method="POST", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, blocksize=1 << 20)
        connection.request(method, path, body, {"Content-Type": kind} | headers)
        reply = connection.getresponse()
        content = reply.read()
        connection.close()
        assert reply.status < 300, content[:500]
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
        return Timed(**json.loads(reply))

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
