"""Mixed small requests on 64 connections, on loopback, while long jobs keep every worker busy.

python benchmarks/load.py [SECONDS]

It starts a server of its own, with keys. Each connection sends its next request as soon as it has
an answer, so the latencies are those of a saturated server. /healthz has one more connection.
"""

import argparse
import asyncio
import json
import random
import sys
import time
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from estimable.catalog import CATALOG
from jobs.cluster import ASYNC, Cluster
from jobs.work import ENDLESS, table

CONNECTIONS, JOBS, MEMORY_SAMPLES, PATIENCE = 64, 2, 10, 30
INLINE = ("anova", "regression", "t-test", "describe", "means", "posthoc", "correlation")
SMALL, HEAVY = "small-key", "heavy-key"


def message(path, body=None):
    """Ready bytes: an HTTP library would use more of the machine than the server does."""
    content = b"" if body is None else json.dumps(body).encode()
    head = (
        f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {SMALL}\r\nContent-Length: {len(content)}\r\n\r\n"
    )
    return head.encode() + content


def mixture(dataset):
    model = {"formula": "y ~ x + g"}
    text = "y,x,g\n" + "".join(f"{n * n % 11},{n / 7},g{n % 3}\n" for n in range(60))
    return [
        *(("inline", message(f"/v1/{name}", CATALOG[name].example)) for name in INLINE),
        ("stored", message("/v1/anova", model | {"data": {"dataset": dataset}})),
        ("csv", message("/v1/regression?format=text", model | {"data": {"csv": text}})),
        ("list jobs", message("/v1/jobs")),
    ]


class Load:
    def __init__(self, cluster, seconds):
        self.cluster, self.seconds, self.began = cluster, seconds, time.monotonic()
        self.waits, self.errors, self.jobs = defaultdict(list), Counter(), Counter()

    def goes_on(self):
        return time.monotonic() < self.began + self.seconds

    async def connection(self, requests, seed, pause=0.0):
        chance = random.Random(seed)
        reader, writer = await asyncio.open_connection("127.0.0.1", self.cluster.port)
        try:
            while self.goes_on():
                kind, request = chance.choice(requests)
                start = time.perf_counter()
                writer.write(request)
                async with asyncio.timeout(PATIENCE):
                    head = await reader.readuntil(b"\r\n\r\n")
                    await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
                self.waits[kind].append(time.perf_counter() - start)
                if (status := head.split()[1].decode()) != "200":
                    self.errors[f"{kind}: {status}"] += 1
                await asyncio.sleep(pause)
        except (OSError, EOFError) as error:
            self.errors[f"connection lost: {type(error).__name__}"] += 1
        writer.close()

    def keep_jobs_running(self):
        client, seeds, active = self.cluster.client, count(), []
        headers = {"Authorization": f"Bearer {HEAVY}"}
        while self.goes_on():
            jobs = [client.get(f"/v1/jobs/{id}", headers=headers).json() for id in active]
            self.jobs.update(job["status"] for job in jobs if job["finished_at"])
            active = [job["id"] for job in jobs if not job["finished_at"]]
            self.jobs["checks"] += 1
            self.jobs["checks with a job running"] += any(j["status"] == "running" for j in jobs)
            while len(active) < JOBS:
                body = ENDLESS | {"seed": next(seeds)}
                reply = client.post("/v1/bootstrap", json=body, headers=headers | ASYNC)
                active.append(reply.raise_for_status().json()["id"])
            time.sleep(1)
        if self.jobs["failed"]:
            self.errors["failed jobs"] = self.jobs["failed"]

    async def watch_memory(self):
        server = psutil.Process(self.cluster.server.pid)
        print("seconds  requests  server, MiB")
        for _ in range(MEMORY_SAMPLES):
            await asyncio.sleep(self.seconds / MEMORY_SAMPLES)
            answered, resident = sum(map(len, self.waits.values())), server.memory_info().rss
            print(f"{time.monotonic() - self.began:7.0f}  {answered:8}  {resident / 2**20:11.1f}")

    async def run(self, requests):
        await asyncio.gather(
            *(self.connection(requests, seed) for seed in range(CONNECTIONS)),
            self.connection([("/healthz", message("/healthz"))], 0, pause=0.05),
            asyncio.to_thread(self.keep_jobs_running),
            self.watch_memory(),
        )

    def report(self):
        print("\n| Request | Count | Median, ms | 90% | 99% | Worst |\n" + "|---" * 6 + "|")
        for kind, waits in sorted(self.waits.items()):
            figures = " | ".join(
                f"{ms:.0f}" for ms in 1e3 * np.percentile(waits, [50, 90, 99, 100])
            )
            print(f"| {kind} | {len(waits):,} | {figures} |")
        print(f"\n{sum(map(len, self.waits.values())) / self.seconds:,.0f} requests a second")
        print(f"jobs: {dict(self.jobs)}\nerrors: {dict(self.errors) or 'none'}")


def main(seconds):
    keys = f"small:{SMALL},heavy:{HEAVY}"
    with TemporaryDirectory() as folder, Cluster(folder, api_keys=keys) as cluster:
        cluster.serve()
        cluster.client.headers["Authorization"] = f"Bearer {SMALL}"
        stored = cluster.client.post("/v1/datasets", json={"data": table(1_000)})
        cluster.client.get("/v1/jobs").raise_for_status()  # the queue is open
        load = Load(cluster, seconds)
        asyncio.run(load.run(mixture(stored.raise_for_status().json()["id"])))
    load.report()
    return bool(load.errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=300)
    sys.exit(main(parser.parse_args().seconds))
