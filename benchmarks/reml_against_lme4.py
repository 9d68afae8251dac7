"""Whether a mixed model's optimum is ever worse than lme4's, on seeded random designs.

python benchmarks/reml_against_lme4.py [designs] [first seed]

Needs `Rscript` with lme4. Fails if a criterion is worse by more than 1e-4, or if a model is refused
that lme4 fits and whose variances the data identify.
"""

import subprocess
import sys
from itertools import combinations_with_replacement
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from estimable import Refusal, analyse
from estimable.numerics.blocks import use_one_blas_thread

TOLERANCE = 1e-4

# Each structure's random terms: the columns whose effects vary ("1" the intercept), and over what.
STRUCTURES = {
    "(1|g)": [("1", "g")],
    "(1|g/h)": [("1", "g"), ("1", "gh")],
    "(1|g/h/k)": [("1", "g"), ("1", "gh"), ("1", "ghk")],
    "(1|g) + (1|h)": [("1", "g"), ("1", "h")],
    "(1|g) + (1|h) + (1|g:h)": [("1", "g"), ("1", "h"), ("1", "gh")],
    "(1|g) + (1|h) + (1|k)": [("1", "g"), ("1", "h"), ("1", "k")],
    "(x|g)": [("1x", "g")],
    "(x||g)": [("1", "g"), ("x", "g")],
    "(x + z|g)": [("1xz", "g")],
    "(x + z||g)": [("1", "g"), ("x", "g"), ("z", "g")],
    "(x|g) + (1|g:h)": [("1x", "g"), ("1", "gh")],
    "(x|g) + (1|h)": [("1x", "g"), ("1", "h")],
    "(x|g) + (z|h)": [("1x", "g"), ("1z", "h")],
    "(x||g) + (x||h)": [("1", "g"), ("x", "g"), ("1", "h"), ("x", "h")],
    "(x + z|g) + (x|h)": [("1xz", "g"), ("1x", "h")],
}


class Trial(NamedTuple):
    seed: int
    structure: str
    fixed: str
    estimation: str
    rows: pd.DataFrame

    @property
    def formula(self) -> str:
        return f"y ~ {' + '.join(self.fixed)} + {self.structure}"


def draw(seed: int) -> Trial:
    generator = np.random.default_rng(seed)
    structure = list(STRUCTURES)[seed % len(STRUCTURES)]
    n = int(generator.integers(*[(10, 25), (25, 60), (60, 250)][generator.integers(3)]))
    rows = pd.DataFrame({"1": 1.0, "x": generator.normal(size=n), "z": generator.normal(size=n)})
    for name, most in {"g": n // 4 + 1, "h": n // 12 + 3, "k": 4}.items():
        shares = generator.dirichlet(
            [generator.choice([0.7, 50])] * generator.integers(2, most + 1)
        )
        rows[name] = [f"{name}{level}" for level in generator.choice(len(shares), n, p=shares)]
    rows["w"] = generator.lognormal(sigma=generator.choice([0, 0, 1]), size=n)
    rows["x"] += generator.choice([0, 0, 3, 100])
    y = rows["x"] + generator.normal(size=n) / np.sqrt(rows["w"])
    for effects, group in STRUCTURES[structure]:
        level = rows.groupby(list(group)).ngroup()
        spreads = generator.choice([0, 0.3, 1, 3, 30], len(effects), p=[0.3, 0.2, 0.3, 0.15, 0.05])
        root = generator.normal(size=(len(effects),) * 2) * spreads
        drawn = generator.normal(size=(level.max() + 1, len(effects))) @ root
        y += (rows[list(effects)] * drawn[level]).sum(axis=1)
    rows["y"] = y * generator.choice([1, 1, 1e-6, 1e6])
    rows["x"] *= generator.choice([1, 1, 1e-3, 1e3])
    fixed, estimation = generator.choice(["1", "x", "xz"]), generator.choice(["reml", "reml", "ml"])
    return Trial(seed, structure, str(fixed), str(estimation), rows)


def lme4_criteria(trials: list[Trial]) -> list[float]:
    with TemporaryDirectory() as folder:
        for trial in trials:
            trial.rows.to_csv(Path(folder, f"{trial.seed}.csv"), index=False)
        models = [
            {"seed": t.seed, "formula": t.formula, "estimation": t.estimation} for t in trials
        ]
        pd.DataFrame(models).to_csv(listed := Path(folder, "models.csv"), index=False)
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
        return pd.read_csv(listed)["lme4"].tolist()


def our_criterion(trial: Trial) -> float:
    fields = {"formula": trial.formula, "estimation": trial.estimation, "weights": "w"}
    return float(analyse("regression", trial.rows, **fields)["fit"]["deviance"].iloc[0])


def why_unidentified(trial: Trial) -> str | None:
    """By dense algebra that shares nothing with the engine."""
    rows = trial.rows.assign(x=trial.rows["x"] / trial.rows["x"].std())
    columns = rows[["1", "x", "z", "y"]].mul(np.sqrt(rows["w"]), axis=0)
    contrasts = null_space(columns[list({"1", *trial.fixed})].to_numpy().T).T
    parts, spanned = [np.eye(len(contrasts))], []
    for effects, group in STRUCTURES[trial.structure]:
        levels = pd.get_dummies(rows.groupby(list(group)).ngroup()).to_numpy()
        own = [contrasts @ (levels * c[:, None]) for c in np.linalg.qr(columns[list(effects)])[0].T]
        parts += [a @ b.T + b @ a.T for a, b in combinations_with_replacement(own, 2)]
        spanned += own
    if np.linalg.matrix_rank(np.reshape(parts, (len(parts), -1)), tol=1e-9) < len(parts):
        return "different variances give the residuals the same distribution"
    if np.linalg.matrix_rank(np.hstack(spanned), tol=1e-9) == len(contrasts):
        return "the terms fit every row, so no error is left"
    return None


def report(trials: list[Trial], theirs: list[float]) -> bool:
    gaps, faults, refused, ours_alone = [], 0, 0, 0
    for trial, reference in zip(trials, theirs, strict=True):
        name = f"seed {trial.seed}, {trial.formula}, {trial.estimation}, {len(trial.rows)} rows"
        try:
            gap = our_criterion(trial) - reference
        except Refusal as refusal:
            if not np.isnan(reference):
                reason = why_unidentified(trial)
                refused, faults = refused + 1, faults + (reason is None)
                print(f"{name}: refused, {reason or f'WRONGLY: {refusal}'}")
            continue
        if np.isnan(reference):
            ours_alone += 1
            continue
        gaps.append(gap)
        if not gap <= TOLERANCE:
            faults += 1
            print(f"{name}: WORSE by {gap:.3g}")
    better = sum(gap < -TOLERANCE for gap in gaps)
    print(
        f"{len(trials)} designs; both fit {len(gaps)}, lme4 alone {refused}, we alone {ours_alone}"
    )
    print(f"Our criterion less lme4's: at most {max(gaps):.2g}; below -{TOLERANCE} in {better}")
    print(f"Faults: {faults}")
    return not faults


def main(designs: int = 600, first: int = 0) -> None:
    use_one_blas_thread()
    trials = [draw(seed) for seed in range(first, first + designs)]
    sys.exit(not report(trials, lme4_criteria(trials)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
