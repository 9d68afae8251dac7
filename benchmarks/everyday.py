"""Time the everyday analyses beside pandas, scipy and statsmodels. Prints a Markdown table.

    python benchmarks/everyday.py [part of a name ...]

Both sides start from the same pandas frame, and must agree before they are timed. The engine fills
all its usual tables. The peer computes the core figures; where those are much less than the whole
answer, it is also timed with the rest.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import everyday_peers as peers
from estimable import analyse
from everyday_peers import GAPPY, MODEL, MU, READING, SLOPES, by_group
from racing import in_turns

SIZES = (100, 1_000_000)
ROUNDS, TURN = 5, 0.05
LIMITS = ["conf_low", "conf_high"]
T_TEST = {"test": ["statistic", "p_value", *LIMITS]}
GROUPS = {"groups": ["mean", "sd", *LIMITS]}
SHAPE = ["min", "max", "mean", "variance", "skewness", "kurtosis", "q1", "median", "q3"]

Figures = dict[str, list[str]]
"""The columns of each table that the peer's numbers are compared with, nulls left out."""


class Workload(NamedTuple):
    name: str
    analysis: str
    fields: dict[str, Any]
    figures: Figures
    peer_name: str
    peer: Callable[..., Any]
    rest: Figures = {}
    """What the peer adds when it is asked for the whole answer."""


def make_frame(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(size=n) for name in SLOPES})
    frame["arm"] = pd.Categorical.from_codes(rng.integers(2, size=n), ["a", "b"])
    frame["site"] = pd.Categorical.from_codes(rng.integers(5, size=n), list("pqrst"))
    frame["y"] = 10 + frame.x1 + frame.x2 / 2 + frame.site.cat.codes / 2 + rng.normal(size=n)
    frame["later"] = frame.y + rng.normal(size=n)
    frame["gappy"] = (frame.x3 + rng.normal(size=n)).where(rng.random(n) > 0.1)
    frame["dose"] = rng.choice([1.0, 2, 5, 10, 20], n)
    frame["signal"] = frame.dose * (1 + rng.normal(size=n) / 20)
    return frame


WORKLOADS = [
    Workload(
        "describe", "describe", {"columns": ["y"]}, {"descriptives": SHAPE},
        "scipy `describe`, `quantile`", lambda f: peers.describe([f.y.to_numpy()]),
    ),
    Workload(
        "describe, 5 groups", "describe", {"columns": ["y"], "by": "site"}, {"descriptives": SHAPE},
        "the same for each group", lambda f: peers.describe(by_group(f.y, f.site)),
    ),
    Workload(
        "t-test, one sample", "t-test", {"response": "y", "mu": MU}, T_TEST,
        "scipy `ttest_1samp`", peers.one_sample, GROUPS,
    ),
    Workload(
        "t-test, paired", "t-test", {"response": "y", "paired_with": "later"}, T_TEST,
        "scipy `ttest_rel`", peers.paired, GROUPS,
    ),
    Workload(
        "t-test, two samples", "t-test", {"response": "y", "group": "arm"}, T_TEST,
        "scipy `ttest_ind`, twice", peers.two_samples, GROUPS,
    ),
    Workload(
        "variance-test, 5 groups", "variance-test", {"response": "y", "group": "site"},
        {"test": ["statistic"]},
        "scipy `bartlett`, `levene`", lambda f: peers.equal_variances(by_group(f.y, f.site)),
    ),
    Workload(
        "correlation, Pearson", "correlation", {"columns": ["x1", "y"]},
        {"pairs": ["estimate", "p_value", *LIMITS]}, "scipy `pearsonr`", peers.pearson,
        {"pairs": ["covariance"]},
    ),
    Workload(
        "correlation, Spearman", "correlation", {"columns": ["x1", "y"], "method": "spearman"},
        {"pairs": ["estimate", "p_value"]}, "scipy `spearmanr`", peers.spearman, {"pairs": LIMITS},
    ),
    Workload(
        "correlation, 6 columns with gaps", "correlation", {"columns": GAPPY},
        {"pairs": ["estimate"]}, "pandas `corr`", peers.pairwise, {"pairs": ["p_value", *LIMITS]},
    ),
    Workload(
        "diagnostics", "diagnostics", {"formula": "y ~ arm + x1 + x2"},
        {"tests": ["statistic"], "collinearity": ["gvif"]},
        "statsmodels and scipy tests", peers.diagnostics,
    ),
    Workload(
        "diagnostics, each row", "diagnostics", {"formula": MODEL, "tables": ["observations"]},
        {"observations": ["leverage", "standardized", "cooks_distance"]},
        "statsmodels `get_influence`", peers.influence,
    ),
    Workload(
        "compare", "compare", {"formulas": [MODEL, f"{MODEL} + x3"]},
        {"comparison": ["statistic", "p_value", "deviance"]},
        "statsmodels `compare_f_test`", peers.compare,
    ),
    Workload(
        "select, 4 terms", "select", {"response": "y", "covariates": SLOPES},
        {"coefficients": ["estimate", "std_error"]},
        "statsmodels `OLS` at each step", peers.backward,
        {"steps": ["r_squared", "aic", "model_p_value"], "step_coefficients": LIMITS},
    ),
    Workload(
        "predict, each row", "predict", {"formula": MODEL},
        {"predictions": ["estimate", *LIMITS, "pred_low", "pred_high"]},
        "statsmodels `get_prediction`", peers.predict,
    ),
    Workload(
        "calibration", "calibration",
        {
            "response": "signal", "concentration": "dose", "weighting": "1/x^2",
            "unknowns": [{"name": "sample", "readings": [READING]}],
        },
        {
            "coefficients": ["std_error"], "tests": ["statistic"],
            "unknowns": ["estimate", "std_error"], "standards": ["back_calculated"],
        },
        "statsmodels `WLS`, pandas", peers.calibration,
        {
            "coefficients": ["p_value", *LIMITS], "fit": ["r_squared", "p_value", "aic"],
            "tests": ["p_value"], "unknowns": LIMITS,
        },
    ),
]  # fmt: skip


def measure(workload: Workload, frame: pd.DataFrame) -> list[float]:
    """Median milliseconds for the engine, the peer and perhaps its whole answer, in turns."""
    engine = partial(analyse, workload.analysis, frame, **workload.fields)
    sides, answer, found = [engine], engine(), []
    for figures, options in (workload.figures, {}), (workload.rest, {"whole": True}):
        if figures:
            found += [answer[table][own].dropna() for table in figures for own in figures[table]]
            sides.append(partial(workload.peer, frame, **options))
            np.testing.assert_allclose(
                np.concatenate(found), sides[-1](), rtol=1e-6, atol=1e-9, err_msg=workload.name
            )
    return [1e3 * own.seconds for own in in_turns(dict(enumerate(sides)), ROUNDS, TURN).values()]


def main(names: Sequence[str]) -> None:
    frames = [make_frame(n) for n in SIZES]
    headings = (f"| {n:,} rows, ms | Times faster | Than the whole answer" for n in SIZES)
    print("| Analysis | Peer", *headings, "|\n|---|---|" + "--:|" * 3 * len(SIZES))
    for workload in WORKLOADS:
        if not names or any(name in workload.name for name in names):
            cells = [workload.name, workload.peer_name]
            for ours, *theirs in (measure(workload, frame) for frame in frames):
                ratios = [f"{own / ours:.1f}" for own in theirs]
                cells += [f"{ours:.{2 if ours < 1.5 else 1}f}", *ratios, ""][:3]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
