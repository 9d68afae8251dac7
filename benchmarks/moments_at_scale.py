"""Henderson I on 100 million crossed ratings, over HTTP: time, peak memory and the estimates.

    .venv/bin/python benchmarks/moments_at_scale.py [--rows N] [--text-ids]

Needs Linux, and about 8 GB in the temporary folder. Each request gets a fresh server. Memory is
resident memory, mapped pages included: the kernel's high-water mark for the largest process, and
the largest sum over all of the server's processes, sampled ten times a second.
"""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import estimable_command, listening

LEVELS = {"customer": 480_000, "film": 18_000}
VARIANCES = {"customer": 0.16, "film": 0.25, "Residual": 0.64}
MISSING = 0.001
BATCH = 2_000_000


def write_ratings(path, rows, text_ids):
    """Zipf's law on both factors. Returns the effects that were drawn, by factor and id."""
    rng = np.random.default_rng(1)
    effects = {name: rng.normal(0, VARIANCES[name] ** 0.5, k) for name, k in LEVELS.items()}
    by_rank = {name: rng.permutation(k) for name, k in LEVELS.items()}
    texts = {name: pa.array([f"{name[0]}{i}" for i in range(k)]) for name, k in LEVELS.items()}
    kind = pa.string() if text_ids else pa.int64()
    schema = pa.schema([*((name, kind) for name in LEVELS), ("rating", pa.float64())])
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, BATCH):
            n = min(BATCH, rows - start)
            rating, columns = rng.normal(3.5, VARIANCES["Residual"] ** 0.5, n), []
            for name, k in LEVELS.items():
                # A level's share falls as 1/(rank + 10).
                ids = by_rank[name][(10 * (1 + k / 10) ** rng.random(n) - 10).astype(int)]
                rating += effects[name][ids]
                columns.append(texts[name].take(ids) if text_ids else ids)
            columns.append(pa.array(rating, mask=rng.random(n) < MISSING))
            writer.write_table(pa.table(columns, schema=schema))
    return effects


def descendants(pid):
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            for child in (task / "children").read_text().split():
                yield child
                yield from descendants(child)


def usage():
    """For each of the server's processes: seconds of CPU, and megabytes now and at its peak."""
    found = {}
    for pid in descendants(os.getpid()):
        with suppress(OSError, IndexError):  # it has just ended
            ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
            status = Path(f"/proc/{pid}/status").read_text()
            sizes = [int(status.split(key)[1].split()[0]) * 1024e-6 for key in ("VmRSS:", "VmHWM:")]
            found[pid] = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), *sizes
    return found


def measured(name, folder, *request):
    """The reply of a fresh server."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ESTIMABLE_")}
    with (
        listening(estimable_command(), environment | {"ESTIMABLE_DATA_DIR": folder}) as service,
        ThreadPoolExecutor() as thread,
    ):
        used, start = usage(), time.perf_counter()
        before, together = sum(cpu for cpu, _, _ in used.values()), 0
        reply = thread.submit(service.send, *request)
        while wait([reply], timeout=0.1).not_done:
            used |= (now := usage())
            together = max(together, sum(resident for _, resident, _ in now.values()))
        seconds = time.perf_counter() - start
        cpu, _, peaks = zip(*(used | usage()).values(), strict=True)
    print(
        f"{name}: {seconds:.1f} s ({sum(cpu) - before:.1f} s of CPU); peak {max(peaks):,.0f} MB "
        f"in the largest process, {together:,.0f} MB in all {len(peaks)} together"
    )
    return json.loads(reply.result())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--text-ids", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        path, folder = Path(scratch, "ratings.parquet"), f"{scratch}/data"
        drawn = write_ratings(path, options.rows, options.text_ids)
        print(f"{options.rows:,} rows, {path.stat().st_size / 1e6:,.0f} MB of Parquet")
        with path.open("rb") as file:
            stored = measured("upload", folder, "/v1/datasets", file, "application/octet-stream")
        request = {
            "data": {"dataset": stored["id"]},
            "formula": "rating ~ 1 + (1|customer) + (1|film)",
            "method": "moments",
        }
        for tables in ["components", "mean"], ["components", "mean", "effects"]:
            body = json.dumps(request | {"tables": tables}).encode()
            reply = measured(", ".join(tables), folder, "/v1/variance-components", body)
    report(reply["tables"], drawn)


def report(tables, drawn):
    """Henderson I weighs levels by their rows, so it estimates the variance so weighted."""
    print("source    simulated  drawn, by rows  recovered  correlation of BLUPs")
    for component in tables["components"][:-1]:
        name = component["source"]
        realised = correlation = np.nan
        if rows := [row for row in tables["effects"] if row["source"] == name]:
            true = drawn[name][[int(row["level"].lstrip(name[0])) for row in rows]]
            realised = np.cov(true, aweights=[row["n"] for row in rows])
            correlation = np.corrcoef(true, [row["estimate"] for row in rows])[0, 1]
        figures = f"{VARIANCES[name]:9.4f}  {realised:14.4f}  {component['variance']:9.4f}"
        print(f"{name:8}  {figures}  {correlation:20.4f}".replace("nan", "   "))


if __name__ == "__main__":
    main()
