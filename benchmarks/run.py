"""Races each workload against its peers: `make bench`, or `make bench WORKLOADS="ols tukey"`.

`catalog:posthoc` runs only those races of `catalog` whose names contain `posthoc`.
"""

import os
import shutil
import sys
import tempfile
import warnings

from harness import R, estimable_command, listening, run
from workloads import ON_REQUEST, WORKLOADS


def report(label, ours, peer, theirs, target):
    """Prints a row, and tells whether it misses its target."""
    short = theirs / ours < target
    times = f"{1e3 * ours:.4g} | {peer} | {1e3 * theirs:.5g}"
    verdict = f"{theirs / ours:.3g} | {target:.3g}{' missed' * short}"
    print(f"| {label} | {times} | {verdict} |", flush=True)
    return short


def main(names):
    known = WORKLOADS | ON_REQUEST
    chosen = [name.partition(":")[::2] for name in names or WORKLOADS]
    if unknown := {name for name, _ in chosen} - set(known):
        sys.exit(f"No workload {', '.join(unknown)}. There are: {', '.join(known)}.")
    if not shutil.which("Rscript"):
        sys.exit("The peers need Rscript on the PATH; docs/speed.md says how to install it.")
    warnings.simplefilter("ignore")
    print("| Workload | Estimable, ms | Peer | Peer, ms | Times faster | Target |")
    print("|---|--:|---|--:|--:|--:|")
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        r = R(folder)
        with listening(estimable_command(), os.environ | {"ESTIMABLE_DATA_DIR": folder}) as service:
            for name, part in chosen:
                races = (race for race in known[name](service, r) if part in race.name)
                verdicts = [report(*row) for race in races for row in run(race)]
                if not verdicts:
                    sys.exit(f"No race of {name} has {part!r} in its name.")
                missed += sum(verdicts)
        r.close()
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
