"""Time the everyday analyses beside pandas, scipy and statsmodels. Prints a Markdown table.

    python benchmarks/everyday.py [part of a name ...]

Both sides start from the same pandas frame, and must agree before they are timed. The peer computes
the figures that are compared; the engine also checks its input and fills its other columns.
"""

import sys
from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.diagnostic import het_breuschpagan, lilliefors, normal_ad
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.stats.stattools import durbin_watson

from estimable import analyse

SIZES = (100, 1_000_000)
SECONDS_EACH = 0.5
FEWEST_ROUNDS = 3
SLOPES = ["x1", "x2", "x3", "x4"]
MODEL = "y ~ site + x1 + x2"
T_TEST = ["statistic", "p_value", "conf_low", "conf_high"]
READING = 7.0

Peer = Callable[[pd.DataFrame], Any]


class Workload(NamedTuple):
    name: str
    analysis: str
    fields: dict[str, Any]
    figures: dict[str, list[str]]
    """The columns of each table that the peer's numbers are compared with, nulls left out."""
    peer_name: str
    peer: Peer


def make_frame(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(size=n) for name in SLOPES})
    frame["arm"] = pd.Categorical.from_codes(rng.integers(2, size=n), ["a", "b"])
    frame["site"] = pd.Categorical.from_codes(rng.integers(5, size=n), list("pqrst"))
    frame["y"] = 10 + frame.x1 + frame.x2 / 2 + frame.site.cat.codes / 2 + rng.normal(size=n)
    frame["gappy"] = frame.x3.where(rng.random(n) > 0.1)
    frame["dose"] = rng.choice([1.0, 2, 5, 10, 20], n)
    frame["signal"] = frame.dose * (1 + rng.normal(size=n) / 20)
    return frame


def by_group(values: pd.Series, group: pd.Series) -> list[np.ndarray]:
    codes, numbers = group.cat.codes.to_numpy(), values.to_numpy()
    return [numbers.compress(codes == code) for code in range(len(group.cat.categories))]


def by_column(rows: Sequence[Sequence[float]]) -> np.ndarray:
    return np.transpose(rows).ravel()


def t_figures(*tests: Any) -> np.ndarray:
    return by_column([(t.statistic, t.pvalue, *t.confidence_interval()) for t in tests])


def describe(samples: Sequence[np.ndarray]) -> np.ndarray:
    rows = []
    for values in samples:
        found = stats.describe(values, bias=False)
        quartiles = np.quantile(values, [0.25, 0.5, 0.75], method="weibull")
        rows.append([*found.minmax, *found[2:], *quartiles])
    return by_column(rows)


def two_samples(frame: pd.DataFrame) -> np.ndarray:
    samples = by_group(frame.y, frame.arm)
    return t_figures(*(stats.ttest_ind(*samples, equal_var=same) for same in (False, True)))


def equal_variances(samples: Sequence[np.ndarray]) -> list[float]:
    bartlett = stats.bartlett(*samples).statistic
    residuals = np.concatenate([values - values.mean() for values in samples])
    levene = [stats.levene(*samples, center=centre).statistic for centre in ("mean", "median")]
    return [bartlett, bartlett * 2 / (stats.kurtosis(residuals) + 2), *levene]


def pearson(frame: pd.DataFrame) -> list[float]:
    found = stats.pearsonr(frame.x1.to_numpy(), frame.y.to_numpy())
    return [*found, *found.confidence_interval()]


def pairwise(frame: pd.DataFrame) -> list[float]:
    matrix = frame[[*SLOPES, "gappy", "y"]].corr().to_numpy()
    return [matrix[pair] for pair in combinations(range(len(matrix)), 2)]


def diagnostics(frame: pd.DataFrame) -> list[float]:
    fit = smf.ols("y ~ arm + x1 + x2", frame).fit()
    residuals, design = fit.resid.to_numpy(), fit.model.exog
    return [
        *([stats.shapiro(residuals).statistic] if len(frame) <= 5_000 else []),
        normal_ad(residuals)[0],
        lilliefors(residuals, pvalmethod="approx")[0],
        *equal_variances(by_group(fit.resid, frame.arm)),
        het_breuschpagan(residuals, design)[0],
        durbin_watson(residuals),
        *(variance_inflation_factor(design, column) for column in (1, 2, 3)),
    ]


def influence(frame: pd.DataFrame) -> np.ndarray:
    found = smf.ols(MODEL, frame).fit().get_influence()
    # Its `cooks_distance` spends most of its time on p-values, which the engine does not give.
    leverage, standardized = found.hat_matrix_diag, found.resid_studentized_internal
    cooks = standardized**2 * leverage / (1 - leverage) / found.k_vars
    return np.concatenate([leverage, standardized, cooks])


def compare(frame: pd.DataFrame) -> list[float]:
    smaller, larger = (smf.ols(formula, frame).fit() for formula in (MODEL, f"{MODEL} + x3"))
    return [*larger.compare_f_test(smaller)[:2], smaller.ssr, larger.ssr]


def backward(frame: pd.DataFrame) -> np.ndarray:
    design = sm.add_constant(frame[SLOPES].to_numpy())
    while (fit := sm.OLS(frame.y.to_numpy(), design).fit()).pvalues[1:].max() > 0.1:
        design = np.delete(design, 1 + fit.pvalues[1:].argmax(), axis=1)
    return np.concatenate([fit.params, fit.bse])


def predict(frame: pd.DataFrame) -> np.ndarray:
    found = smf.ols(MODEL, frame).fit().get_prediction()
    return np.concatenate([found.predicted_mean, *found.conf_int().T, *found.conf_int(obs=True).T])


def calibration(frame: pd.DataFrame) -> np.ndarray:
    dose, signal = frame.dose.to_numpy(), frame.signal.to_numpy()
    fit = sm.WLS(signal, sm.add_constant(dose), 1 / dose**2).fit()
    replicates, (intercept, slope) = frame.groupby("dose").signal, fit.params
    squares = replicates.var() * (replicates.size() - 1)
    pure, k = (squares / squares.index**2).sum(), len(squares)
    lack_of_fit = (fit.ssr - pure) / (k - 2) / (pure / (len(frame) - k))
    x = (READING - intercept) / slope
    error = np.sqrt([1, x] @ fit.cov_params() @ [1, x] + fit.scale * x**2) / slope
    return np.concatenate([fit.bse, [lack_of_fit, x, error], (signal - intercept) / slope])


SHAPE = ["min", "max", "mean", "variance", "skewness", "kurtosis", "q1", "median", "q3"]
WORKLOADS = [
    Workload(
        "describe", "describe", {"columns": ["y"]}, {"descriptives": SHAPE},
        "scipy `describe`, `quantile`", lambda f: describe([f.y.to_numpy()]),
    ),
    Workload(
        "describe, 5 groups", "describe", {"columns": ["y"], "by": "site"}, {"descriptives": SHAPE},
        "the same for each group", lambda f: describe(by_group(f.y, f.site)),
    ),
    Workload(
        "t-test, one sample", "t-test", {"response": "x1"}, {"test": T_TEST},
        "scipy `ttest_1samp`", lambda f: t_figures(stats.ttest_1samp(f.x1.to_numpy(), 0)),
    ),
    Workload(
        "t-test, paired", "t-test", {"response": "x1", "paired_with": "x2"}, {"test": T_TEST},
        "scipy `ttest_rel`", lambda f: t_figures(stats.ttest_rel(f.x1.to_numpy(), f.x2.to_numpy())),
    ),
    Workload(
        "t-test, two samples", "t-test", {"response": "y", "group": "arm"}, {"test": T_TEST},
        "scipy `ttest_ind`, twice", two_samples,
    ),
    Workload(
        "variance-test, 5 groups", "variance-test", {"response": "y", "group": "site"},
        {"test": ["statistic"]},
        "scipy `bartlett`, `levene`", lambda f: equal_variances(by_group(f.y, f.site)),
    ),
    Workload(
        "correlation, Pearson", "correlation", {"columns": ["x1", "y"]},
        {"pairs": ["estimate", *T_TEST[1:]]}, "scipy `pearsonr`", pearson,
    ),
    Workload(
        "correlation, Spearman", "correlation", {"columns": ["x1", "y"], "method": "spearman"},
        {"pairs": ["estimate", "p_value"]},
        "scipy `spearmanr`", lambda f: [*stats.spearmanr(f.x1.to_numpy(), f.y.to_numpy())],
    ),
    Workload(
        "correlation, 6 columns with gaps", "correlation", {"columns": [*SLOPES, "gappy", "y"]},
        {"pairs": ["estimate"]}, "pandas `corr` (no tests)", pairwise,
    ),
    Workload(
        "diagnostics", "diagnostics", {"formula": "y ~ arm + x1 + x2"},
        {"tests": ["statistic"], "collinearity": ["gvif"]},
        "statsmodels and scipy tests", diagnostics,
    ),
    Workload(
        "diagnostics, each row", "diagnostics", {"formula": MODEL, "tables": ["observations"]},
        {"observations": ["leverage", "standardized", "cooks_distance"]},
        "statsmodels `get_influence`", influence,
    ),
    Workload(
        "compare", "compare", {"formulas": [MODEL, f"{MODEL} + x3"]},
        {"comparison": ["statistic", "p_value", "deviance"]},
        "statsmodels `compare_f_test`", compare,
    ),
    Workload(
        "select, 4 terms", "select", {"response": "y", "covariates": SLOPES},
        {"coefficients": ["estimate", "std_error"]}, "statsmodels `OLS` at each step", backward,
    ),
    Workload(
        "predict, each row", "predict", {"formula": MODEL},
        {"predictions": ["estimate", "conf_low", "conf_high", "pred_low", "pred_high"]},
        "statsmodels `get_prediction`", predict,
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
        "statsmodels `WLS`, pandas", calibration,
    ),
]  # fmt: skip


def measure(workload: Workload, frame: pd.DataFrame) -> list[float]:
    """Median milliseconds for the engine and for the peer, which take turns."""
    sides: list[Peer] = [lambda f: analyse(workload.analysis, f, **workload.fields), workload.peer]
    answer, expected = (side(frame) for side in sides)
    found = np.concatenate(
        [answer[t][c].dropna() for t, cs in workload.figures.items() for c in cs]
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9, err_msg=workload.name)
    times: list[list[float]] = [[], []]
    while len(times[0]) < FEWEST_ROUNDS or sum(map(sum, times)) < SECONDS_EACH:
        for side, own in zip(sides, times, strict=True):
            start = perf_counter()
            side(frame)
            own.append(perf_counter() - start)
    return [1e3 * median(own) for own in times]


def main(names: Sequence[str]) -> None:
    frames = [make_frame(n) for n in SIZES]
    print("| Analysis | Peer", *(f"| {n:,} rows, ms | Peer, ms | Speed-up" for n in SIZES), "|")
    print("|---|---|" + "--:|" * 3 * len(SIZES))
    for workload in WORKLOADS:
        if not names or any(name in workload.name for name in names):
            cells = [workload.name, workload.peer_name]
            for ours, theirs in (measure(workload, frame) for frame in frames):
                digits = 2 if ours < 1.5 else 1
                cells += [f"{ours:.{digits}f}", f"{theirs:.{digits}f}", f"{theirs / ours:.1f}×"]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
