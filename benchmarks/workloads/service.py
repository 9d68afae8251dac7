"""What the service itself costs: a small request, and an upload."""

import json
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from harness import HERE, listening
from racing import Race, Timed

REQUESTS = 200
CLIENTS = 4


def small(service, r):
    """Each request has new values and a new connection: plumber stalls 40 ms on a kept one."""
    rng = np.random.default_rng(1)
    sections = [{"analysis": "anova"}, {"analysis": "posthoc", "of": "a"}]
    messages = []
    for _ in range(REQUESTS):
        columns = {"a": ["low", "mid", "top"] * 16, "b": ["f"] * 24 + ["m"] * 24}
        columns["y"] = rng.normal(50 + np.arange(48) % 3, 3).round(2).tolist()
        body = json.dumps(
            {"formula": "y ~ a*b", "sections": sections, "data": {"columns": columns}}
        )
        head = "POST /v1/report HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        messages.append(
            f"{head}Connection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )

    def ours(reply):
        return [row["p_value"] for row in reply["sections"][1]["tables"]["comparisons"]]

    def theirs(reply):
        return [row["p adj"] for row in reply["tukey"]]

    with listening(["Rscript", str(HERE / "plumber.R")]) as plumber:
        for name, measure in (
            ("small, latency", _latency),
            ("small, per request under load", _throughput),
        ):
            yield Race(
                name,
                lambda measure=measure: measure(service.port, messages, ours),
                {"plumber": lambda measure=measure: measure(plumber.port, messages, theirs)},
                target=5,
                rounds=9,
            )


def _exchange(port, message):
    start = time.perf_counter()
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", port))
        connection.sendall(message)
        reply = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    return time.perf_counter() - start, reply.partition(b"\r\n\r\n")[2]


def _latency(port, messages, read):
    seconds, replies = zip(*(_exchange(port, message) for message in messages), strict=True)
    return Timed(statistics.median(seconds), [read(json.loads(reply)) for reply in replies])


def _throughput(port, messages, read):
    with ThreadPoolExecutor(CLIENTS) as clients:
        start = time.perf_counter()
        outcomes = list(clients.map(lambda message: _exchange(port, message), messages))
        seconds = (time.perf_counter() - start) / len(messages)
    return Timed(seconds, [read(json.loads(reply)) for _, reply in outcomes])


def upload(service, r):
    rng, n = np.random.default_rng(2), 1_180_000
    frame = pd.DataFrame({f"x{i}": rng.normal(50, 10, n).round(5) for i in range(8)})
    frame["site"] = rng.choice([f"site{i}" for i in range(40)], n)
    frame["arm"] = rng.choice(["control", "low", "high"], n)
    path = r.folder / "upload.csv"
    frame.to_csv(path, index=False)
    content = path.read_bytes()

    def ours():
        start = time.perf_counter()
        stored = json.loads(service.send("/v1/datasets", content, "text/csv"))
        seconds = time.perf_counter() - start
        service.send(f"/v1/datasets/{stored['id']}", None, method="DELETE")
        return Timed(seconds, stored["rows"])

    peers = {"pandas.read_csv": lambda: len(pd.read_csv(path))}
    yield Race(f"upload, {len(content) / 1e6:.0f} MB", ours, peers, target=1 / 3)
