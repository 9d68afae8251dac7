"""Henderson I on 100 million crossed ratings, over HTTP: time, peak memory and the estimates.

    .venv/bin/python benchmarks/moments_at_scale.py [--rows N] [--text-ids]

Needs Linux, and about 8 GB in the temporary folder. Each request gets a fresh server. Its peak is
the sum of the kernel's high-water marks (VmHWM) of its processes, which count mapped pages too.
"""

import argparse
import json
import os
import time
from contextlib import contextmanager, suppress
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
        with suppress(FileNotFoundError):
            for child in (task / "children").read_text().split():
                yield child
                yield from descendants(child)


def peak_megabytes():
    lines = "".join(Path(f"/proc/{pid}/status").read_text() for pid in descendants(os.getpid()))
    return sum(int(line.split()[1]) for line in lines.splitlines() if "VmHWM" in line) * 1024 / 1e6


def processor_seconds():
    stats = [Path(f"/proc/{pid}/stat").read_text() for pid in descendants(os.getpid())]
    ticks = [int(tick) for stat in stats for tick in stat.rpartition(")")[2].split()[11:13]]
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


@contextmanager
def measured(name, folder):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ESTIMABLE_")}
    with listening(estimable_command(), environment | {"ESTIMABLE_DATA_DIR": folder}) as service:
        start, used = time.perf_counter(), processor_seconds()
        yield service
        spent = f"{time.perf_counter() - start:.1f} s ({processor_seconds() - used:.1f} s of CPU)"
        print(f"{name}: {spent}, peak {peak_megabytes():,.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--text-ids", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        path, folder = Path(scratch, "ratings.parquet"), f"{scratch}/data"
        drawn = write_ratings(path, options.rows, options.text_ids)
        print(f"{options.rows:,} rows, {path.stat().st_size / 1e6:,.0f} MB of Parquet")
        with measured("upload", folder) as service, path.open("rb") as file:
            stored = json.loads(service.send("/v1/datasets", file, "application/octet-stream"))
        request = {
            "data": {"dataset": stored["id"]},
            "formula": "rating ~ 1 + (1|customer) + (1|film)",
            "method": "moments",
        }
        for tables in ["components", "mean"], ["components", "mean", "effects"]:
            with measured(", ".join(tables), folder) as service:
                body = json.dumps(request | {"tables": tables}).encode()
                reply = service.send("/v1/variance-components", body)
    report(json.loads(reply)["tables"], drawn)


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
