"""Races each workload against its peers: `make bench`, or `make bench WORKLOADS="ols tukey"`.

`catalog:posthoc` runs only those races of `catalog` whose names contain `posthoc`.
"""

import os
import shutil
import sys
import tempfile
import warnings
from math import inf

from harness import R, bare_servers, estimable_command, listening
from racing import run
from workloads import ON_REQUEST, WORKLOADS

HEADINGS = (
    "Workload | Estimable, ms | Peer | Peer, ms | Times faster | Target | Like for like | At most"
)


def report(row):
    """Prints a row, and tells whether it misses a target that is within reach."""
    ratio, alike = row.theirs / row.ours, row.alike / row.ours
    most = row.theirs / row.least if row.least else inf
    verdict = "" if ratio >= row.target else " missed" if most >= row.target else " out of reach"
    cells = [row.name, f"{1e3 * row.ours:.4g}", row.peer, f"{1e3 * row.theirs:.5g}", f"{ratio:.3g}"]
    cells.append(f"{row.target:.3g}{verdict}")
    cells += [f"{own:.3g}" if 0 < own < inf else "" for own in (alike, most)]
    print("|", " | ".join(cells), "|", flush=True)
    return verdict == " missed"


def main(names):
    known = WORKLOADS | ON_REQUEST
    chosen = [name.partition(":")[::2] for name in names or WORKLOADS]
    if unknown := {name for name, _ in chosen} - set(known):
        sys.exit(f"No workload {', '.join(unknown)}. There are: {', '.join(known)}.")
    if not shutil.which("Rscript"):
        sys.exit("The peers need Rscript on the PATH; docs/speed.md says how to install it.")
    warnings.simplefilter("ignore")
    print(f"| {HEADINGS} |\n|---|--:|---|" + "--:|" * 5)
    missed = 0
    with tempfile.TemporaryDirectory() as folder, bare_servers() as bare:
        r = R(folder)
        with listening(estimable_command(), os.environ | {"ESTIMABLE_DATA_DIR": folder}) as service:
            for name, part in chosen:
                races = (race for race in known[name](service, r) if part in race.name)
                servers = bare if name in ON_REQUEST else None
                verdicts = [report(row) for race in races for row in run(race, service, servers)]
                if not verdicts:
                    sys.exit(f"No race of {name} has {part!r} in its name.")
                missed += sum(verdicts)
        r.close()
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
