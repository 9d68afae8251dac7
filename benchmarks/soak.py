"""The queue under stress, on loopback.

python benchmarks/soak.py kills [--database-url URL]   200 jobs, 20 random kills, no result lost
python benchmarks/soak.py delays                       how long others wait while it works
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from jobs.cluster import Cluster, is_gone, until
from jobs.work import ENDLESS, SHORT, bootstrap, table

JOBS, KILLS = 200, 20
VICTIMS = ("computer", "executor", "worker", "server", "everything")


def request(number):
    """Each with a result of its own. One in ten fans out."""
    if number % 10 == 0:
        return "bootstrap", bootstrap(16_000, seed=number)
    return "regression", {"formula": "y ~ x", "split_by": "g", "data": table(100 + number)}


def kill(cluster, workers, victim, choose):
    if victim in ("computer", "executor"):
        choose(until(lambda: cluster.family(victim))).kill()
        return
    nodes = {"worker": [choose(workers)], "server": [cluster.server]}
    for node in nodes.get(victim, cluster.nodes):
        node.kill_all()
    workers[:] = [worker if worker.poll() is None else cluster.worker() for worker in workers]
    if cluster.server.poll() is not None:
        cluster.serve()


def kills(cluster):
    cluster.settings |= {"workers": 0, "lease_seconds": 3, "task_seconds": 0.03}
    cluster.settings["direct_seconds"] = 1e6
    cluster.serve()
    requests, chance = list(map(request, range(JOBS))), random.Random(0)
    direct = [cluster.client.post(f"/v1/{name}", json=body).content for name, body in requests]
    workers, ids, struck = [cluster.worker(), cluster.worker()], [], Counter()
    for first in range(0, JOBS, JOBS // KILLS):
        batch = slice(first, first + JOBS // KILLS)
        fresh = [cluster.submit(*one) for one in requests[batch]]
        ids += zip(fresh, direct[batch], strict=True)
        until(lambda: any(cluster.job(id)["started_at"] for id in fresh))  # noqa: B023
        time.sleep(chance.uniform(0, 0.3))
        struck[victim := chance.choice(VICTIMS)] += 1
        kill(cluster, workers, victim, chance.choice)
    statuses = Counter(cluster.ended(id)["status"] for id, _ in ids)
    same = sum(cluster.client.get(f"/v1/jobs/{id}/result").content == body for id, body in ids)
    print(f"kills: {dict(struck)}\njobs: {dict(statuses)}\nequal to the direct answer: {same}")
    return same == JOBS


def health_during(cluster, name, body, path="/v1/regression", copies=1):
    """curl sends the load, so that this process does nothing but time /healthz."""
    (file := cluster.folder / "body").write_text(json.dumps(body))
    command = ["curl", "-sSf", "--noproxy", "*", "-o", "/dev/null", "--json", f"@{file}"]
    url, waits = f"http://127.0.0.1:{cluster.port}{path}", []
    senders = [subprocess.Popen([*command, url]) for _ in range(copies)]
    while any(sender.poll() is None for sender in senders):
        start = time.perf_counter()
        cluster.client.get("/healthz")
        waits.append(1e3 * (time.perf_counter() - start))
        time.sleep(0.01)
    assert not any(sender.wait() for sender in senders)
    median = sorted(waits)[len(waits) // 2]
    print(f"/healthz, {name}: median {median:.0f} ms, worst {max(waits):.0f} ms of {len(waits)}")


def delays(cluster):
    start = time.perf_counter()
    cluster.serve()
    print(f"start to first answer: {time.perf_counter() - start:.2f} s")
    cluster.result(cluster.submit("anova", SHORT))
    health_during(
        cluster, "every core on a job", ENDLESS | {"replicates": 100_000}, "/v1/bootstrap"
    )
    health_during(cluster, "8 direct requests", bootstrap(20_000), "/v1/bootstrap", copies=8)
    long = {"formula": "y ~ x", "data": table(1_000_000)}
    health_during(cluster, "a million rows sent as JSON", long)
    health_during(cluster, "a million rows stored as JSON", {"data": long["data"]}, "/v1/datasets")
    stored = {"dataset": cluster.client.get("/v1/datasets").json()["datasets"][0]["id"]}
    health_during(
        cluster, "a million rows answered as JSON", long | {"data": stored}, "/v1/predict"
    )
    id = cluster.submit("bootstrap", ENDLESS)
    cluster.under_way(id, beyond=0.03)
    busy = [p for p in cluster.family("computer") if p.cpu_percent(0.2) > 20]
    start = time.perf_counter()
    cluster.client.post(f"/v1/jobs/{id}/cancel")
    until(lambda: all(map(is_gone, busy)))
    print(f"cancelling frees {len(busy)} cores in {time.perf_counter() - start:.2f} s")
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["kills", "delays"])
    parser.add_argument("--database-url", help="of an empty PostgreSQL database; default: SQLite")
    options = parser.parse_args()
    with TemporaryDirectory() as folder, Cluster(folder, database_url=options.database_url) as one:
        sys.exit(not {"kills": kills, "delays": delays}[options.trial](one))
