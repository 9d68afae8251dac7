"""The family-wise error of post-hoc methods when all means are equal.

python benchmarks/error_rates.py [experiments]
"""

import sys
from math import sqrt

import numpy as np
import pandas as pd

from estimable import analyse
from estimable.numerics.blocks import use_one_blas_thread

METHODS = ["tukey", "dunnett", "games_howell", "games_howell_residual"]
ALPHA = 0.05

# Each group's rows and SD, and whether a block holds one row of every group.
DESIGNS = {
    "One-way, n 6, 8, 10, 12, equal SDs": ([6, 8, 10, 12], [1, 1, 1, 1], False),
    "One-way, n 6, 8, 10, 12, SDs 4, 3, 2, 1": ([6, 8, 10, 12], [4, 3, 2, 1], False),
    "4 groups in 6 blocks, equal SDs": ([6] * 4, [1, 1, 1, 1], True),
    "4 groups in 6 blocks, SDs 4, 3, 2, 1": ([6] * 4, [4, 3, 2, 1], True),
}


def error_rates(sizes: list[int], sds: list[int], blocked: bool, experiments: int) -> list[float]:
    """For each method, the share of experiments in which it finds any difference."""
    generator = np.random.default_rng(0)
    place = np.concatenate([np.arange(size) for size in sizes])
    layout = pd.DataFrame({"group": np.repeat(np.arange(len(sizes)), sizes), "block": place})
    means = 3.0 * place * blocked
    found = np.zeros(len(METHODS))
    for _ in range(experiments):
        comparisons = analyse(
            "posthoc",
            layout.assign(y=generator.normal(means, np.repeat(sds, sizes))),
            formula="y ~ group + factor(block)" if blocked else "y ~ group",
            of="group",
            methods=METHODS,
            tables=["comparisons"],
        )["comparisons"]
        significant = set(comparisons.method[comparisons.p_value < ALPHA])
        found += [method in significant for method in METHODS]
    return [count / experiments for count in found.tolist()]


def main(experiments: int = 4_000) -> None:
    use_one_blas_thread()
    print("| Design |", " | ".join(f"`{method}`" for method in METHODS), "|")
    print("|---" * (1 + len(METHODS)) + "|")
    for name, design in DESIGNS.items():
        rates = error_rates(*design, experiments)
        print(f"| {name} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)
    error = sqrt(ALPHA * (1 - ALPHA) / experiments)
    print(f"\n{experiments:,} experiments each; the standard error at {ALPHA:.0%} is {error:.2%}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
