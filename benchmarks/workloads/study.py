"""One unbalanced study with missing values, and the question that each analysis puts to it."""

import numpy as np
import pandas as pd

SIZES = (200, 100_000)
MODEL = {"formula": "y ~ a*b + x"}
MEANS = MODEL | {"of": "a"}
NESTED = {"formula": "y ~ (1|day/run)"}
ROLES = {"a": {"role": "control"}, "b": {"role": "noise"}}
QUESTIONS = {
    "describe": {"columns": ["y", "x"], "by": "a"},
    "t-test": {"response": "y", "group": "b"},
    "variance-test": {"response": "y", "group": "a"},
    "correlation": {"columns": ["y", "x", "dose"]},
    "regression": MODEL,
    "anova": MODEL,
    "anova, logistic": {"formula": "passed ~ a*b + x", "family": "binomial"},
    "anova, mixed": {"formula": "y ~ a*b + x + (1|day)"},
    "means": MEANS,
    "posthoc, Tukey": MEANS,
    "posthoc, Dunnett": MEANS | {"methods": "dunnett"},
    "contrasts": MEANS | {"contrasts": [{"name": "first", "weights": [3, -1, -1, -1]}]},
    "trend": {"formula": "y ~ dose + x", "of": "dose"},
    "compare": {"formulas": ["y ~ a + x", "y ~ a*b + x"]},
    "select": MODEL,
    "predict": MODEL,
    "diagnostics": MODEL,
    "report": MODEL,
    "variance-components, REML": NESTED,
    "variance-components, ANOVA": NESTED | {"method": "anova"},
    "bootstrap, wild": MODEL | {"interval": "percentile", "replicates": 499},
    "bootstrap, mixed by cluster": {"formula": "y ~ x + (1|day)", "replicates": 99},
    "permutation": MODEL | {"replicates": 499},
    "nonadditivity": {"response": "y", "rows": "a", "columns": "dose", "replicates": 999},
    "robust-design": {"formula": "y ~ a*b", "factors": ROLES, "goal": "maximize"},
    "calibration": {"response": "signal", "concentration": "dose", "weighting": "1/x"},
    "precision": {"response": "y", "nesting": ["day", "run"]},
}


def analysis_of(question):
    return question.partition(",")[0]


def make_frame(n):
    rng = np.random.default_rng(14)
    day, run, dose = rng.integers(20, size=n), rng.integers(2, size=n), rng.choice([1.0, 2, 5], n)
    a = rng.choice(4, n, p=[0.4, 0.25, 0.2, 0.15])
    x = rng.normal(size=n).round(4)
    drift = rng.normal(size=20)[day] + rng.normal(0, 0.7, (20, 2))[day, run]
    y = (a / 2 + x + drift + rng.normal(size=n)).round(4)
    missing = rng.random(n) < 0.02
    return pd.DataFrame(
        {
            "y": np.where(missing, np.nan, y),
            "passed": np.where(missing, np.nan, y > 0.5),
            "x": x,
            "a": [f"variety {i}" for i in a],
            "b": rng.choice(["wet", "dry"], n),
            "day": [f"d{i}" for i in day],
            "run": np.array(["early", "late"])[run],
            "dose": dose,
            "signal": (dose * rng.normal(1, 0.05, n)).round(4),
        }
    )


def coded(frame):
    """As a peer holds it in memory: a stored data set has its text coded too."""
    return frame.astype(dict.fromkeys(["a", "b", "day", "run"], "category"))
