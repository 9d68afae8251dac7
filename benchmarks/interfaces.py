"""Time every analysis through each interface, and each rendering. Prints Markdown tables.

python benchmarks/interfaces.py [ROWS ...]

The data are unbalanced, with missing values. Each figure is a median of three, in milliseconds.
"""

import os
import sys
import time
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import orjson
import pandas as pd

from estimable import analyse
from estimable.catalog import CATALOG
from harness import estimable_command, listening, timed

MODEL = {"formula": "y ~ a*b + x"}
MEANS = MODEL | {"of": "a"}
ROLES = {"a": {"role": "control"}, "b": {"role": "noise"}}
QUESTIONS = {
    "describe": {"columns": ["y", "x"], "by": "a"},
    "t-test": {"response": "y", "group": "b"},
    "variance-test": {"response": "y", "group": "a"},
    "correlation": {"columns": ["y", "x", "dose"]},
    "regression": MODEL,
    "anova": MODEL,
    "means": MEANS,
    "posthoc": MEANS | {"methods": ["tukey", "dunnett"]},
    "contrasts": MEANS | {"contrasts": [{"name": "first", "weights": [3, -1, -1, -1]}]},
    "trend": {"formula": "y ~ dose + x", "of": "dose"},
    "compare": {"formulas": ["y ~ a + x", "y ~ a*b + x"]},
    "select": MODEL,
    "predict": MODEL,
    "diagnostics": MODEL,
    "report": MODEL,
    "variance-components": {"formula": "y ~ (1|day/run)"},
    "bootstrap": MODEL,
    "permutation": MODEL | {"replicates": 999},
    "nonadditivity": {"response": "y", "rows": "a", "columns": "dose"},
    "robust-design": {"formula": "y ~ a*b", "factors": ROLES, "goal": "maximize"},
    "calibration": {"response": "signal", "concentration": "dose", "weighting": "1/x"},
    "precision": {"response": "y", "nesting": ["day", "run"]},
}
FORMATS = ("json", "text", "csv", "arrow", "parquet", "xlsx", "html")
RENDERED = ("anova", "report", "predict")


def make_frame(n):
    rng = np.random.default_rng(14)
    day, dose = rng.integers(20, size=n), rng.choice([1.0, 2, 5], n)
    a = rng.choice(4, n, p=[0.4, 0.25, 0.2, 0.15])
    x = rng.normal(size=n).round(4)
    y = (a / 2 + x + rng.normal(size=20)[day] + rng.normal(size=n)).round(4)
    return pd.DataFrame(
        {
            "y": np.where(rng.random(n) < 0.02, np.nan, y),
            "x": x,
            "a": [f"variety {i}" for i in a],
            "b": rng.choice(["wet", "dry"], n),
            "day": [f"d{i}" for i in day],
            "run": rng.choice(["early", "late"], n),
            "dose": dose,
            "signal": (dose * rng.normal(1, 0.05, n)).round(4),
        }
    )


def milliseconds(work):
    work()
    return 1e3 * median(timed(work).seconds for _ in range(3))


def print_table(title, columns, rows):
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|" + "--:|" * len(columns))
    for name, works in rows:
        figures = (f"{ms:,.{int(ms < 10)}f}" for ms in map(milliseconds, works))
        print(f"| `{name}` | {' | '.join(figures)} |", flush=True)


def measure(client, n):
    frame = make_frame(n)
    file = frame.to_csv(index=False).encode()
    stored = {"dataset": client.post("/v1/datasets", content=file).json()["id"]}
    inline = {"columns": {name: frame[name].tolist() for name in frame}}

    def post(name, data, **options):
        body = orjson.dumps(QUESTIONS[name] | {"data": data})
        return lambda: client.post(f"/v1/{name}", content=body, **options).raise_for_status()

    def multipart(name):
        parts = {"data": ("data.csv", file), "request": (None, orjson.dumps(QUESTIONS[name]))}
        client.post(f"/v1/{name}", files=parts).raise_for_status()

    def job(name):
        address = post(name, stored, headers={"Prefer": "respond-async"})().headers["Location"]
        while (reply := client.get(f"{address}/result")).status_code == 409:
            time.sleep(0.01)
        reply.raise_for_status()

    def each_way(name):
        python = partial(analyse, name, frame, **QUESTIONS[name])
        sent = post(name, stored), post(name, inline), partial(multipart, name), partial(job, name)
        return name, [python, *sent]

    ways = "Python", "Stored", "Inline JSON", "Multipart", "Job"
    print_table(f"{n:,} rows", ways, map(each_way, QUESTIONS))
    rendered = [
        (own, [post(own, stored, params={"format": f}) for f in FORMATS]) for own in RENDERED
    ]
    print_table(f"{n:,} rows, stored", FORMATS, rendered)


def main(sizes):
    with TemporaryDirectory() as folder:
        environment = os.environ | {"ESTIMABLE_DATA_DIR": folder}
        with listening(estimable_command(), environment) as service:
            client = httpx.Client(base_url=f"http://127.0.0.1:{service.port}", timeout=600)
            examples = [
                (name, [partial(client.post, f"/v1/{name}", json=analysis.example)])
                for name, analysis in CATALOG.items()
                if name not in QUESTIONS
            ]
            print_table("Without data", ["Its example"], examples)
            for n in sizes:
                measure(client, n)


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or [200, 100_000])
