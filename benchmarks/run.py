"""Races each workload against its peers: `make bench`, or `make bench WORKLOADS="ols tukey"`."""

import os
import shutil
import sys
import tempfile
import warnings

from harness import R, estimable_command, listening, run
from workloads import ON_REQUEST, WORKLOADS


def main(names):
    known = WORKLOADS | ON_REQUEST
    if unknown := set(names) - set(known):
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
            for name in names or WORKLOADS:
                for race in known[name](service, r):
                    for label, ours, peer, theirs, target in run(race):
                        short = theirs / ours < target
                        missed += short
                        times = f"{1e3 * ours:.4g} | {peer} | {1e3 * theirs:.5g}"
                        verdict = f"{theirs / ours:.3g} | {target:.3g}{' missed' * short}"
                        print(f"| {label} | {times} | {verdict} |", flush=True)
        r.close()
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
