"""Time every analysis through each interface, and each rendering. Prints Markdown tables.

    python benchmarks/interfaces.py [part of a name ...]

Each figure is a median of three, in milliseconds. The workloads `catalog`, `interfaces` and
`renderings` of run.py set the same requests beside their peers.
"""

import json
import os
import sys
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

from estimable import analyse
from estimable.catalog import CATALOG
from harness import estimable_command, listening
from racing import timed
from workloads.renderings import READERS
from workloads.study import QUESTIONS, SIZES, analysis_of, make_frame
from workloads.ways_in import Ways, as_job

RENDERED = ("anova", "report", "predict")


def milliseconds(work):
    work()
    return 1e3 * median(timed(work).seconds for _ in range(3))


def print_table(title, names, works_of):
    for i, name in enumerate(names):
        works = works_of(name)
        if i == 0:
            print(f"\n| {title} | {' | '.join(works)} |\n|---|" + "--:|" * len(works))
        figures = (f"{ms:,.{int(ms < 10)}f}" for ms in map(milliseconds, works.values()))
        print(f"| {name} | {' | '.join(figures)} |", flush=True)


def example(service, name):
    fields = CATALOG[name].example
    post = partial(service.send, f"/v1/{name}", json.dumps(fields).encode())
    python = partial(analyse, name, **fields)
    return {"Python": python, "Inline JSON": post, "Job": as_job(post)}


def asked(ways, name):
    return ways.each(analysis_of(name), QUESTIONS[name])


def rendered(ways, name):
    return {f: ways.post(name, QUESTIONS[name], ways.stored, f"?format={f}") for f in READERS}


def main(parts):
    def chosen(names):
        return [name for name in names if not parts or any(part in name for part in parts)]

    without_data = [name for name in CATALOG if name not in map(analysis_of, QUESTIONS)]
    with TemporaryDirectory() as folder:
        environment = os.environ | {"ESTIMABLE_DATA_DIR": folder}
        with listening(estimable_command(), environment) as service:
            print_table("Its example", chosen(without_data), partial(example, service))
            for n in SIZES:
                ways = Ways(service, make_frame(n))
                print_table(f"{n:,} rows", chosen(QUESTIONS), partial(asked, ways))
                print_table(f"{n:,} rows, stored", chosen(RENDERED), partial(rendered, ways))


if __name__ == "__main__":
    main(sys.argv[1:])
