"""Linear models."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa

import estimable
from racing import Race

ROWS = 1_000_000


def predictors(rng, count, n=ROWS):
    """Correlated, and away from zero, as measurements are."""
    shared = rng.normal(size=n)
    return pd.DataFrame({f"x{i}": 1 + 0.5 * shared + rng.normal(size=n) for i in range(count)})


def ols(service, r):
    import pyfixest

    rng = np.random.default_rng(3)
    frame = predictors(rng, 50)
    formula = "y ~ " + " + ".join(frame)
    frame["y"] = frame.to_numpy() @ rng.normal(0, 0.2, 50) + rng.normal(size=ROWS)
    r.load(frame)
    peers = {
        "pyfixest": lambda: pyfixest.feols(
            formula, frame, vcov="iid", lean=True, copy_data=False
        ).tstat(),
        "fixest": r.runner(f"fixest::tstat(fixest::feols({formula}, d, nthreads = 2))"),
    }
    ours = service.runner(
        "regression", "coefficients", "statistic", formula=formula, data=service.store(frame)
    )
    yield Race("ols", ours, peers, target=3)


def factorial(service, r):
    rng, sizes = np.random.default_rng(4), {"a": 4, "b": 5, "c": 6}
    codes = {name: rng.choice(k, ROWS, p=rng.dirichlet([8] * k)) for name, k in sizes.items()}
    frame = pd.DataFrame({name: pd.Series(code).map("l{}".format) for name, code in codes.items()})
    frame["y"] = 0.01 * codes["a"] + 0.002 * codes["b"] * codes["c"] + rng.normal(size=ROWS)
    r.load(frame)
    r.run("for (f in c('a', 'b', 'c')) contrasts(d[[f]]) <- contr.sum(nlevels(d[[f]])); 0")
    peer = r.runner(
        """fit <- fixest::feols(y ~ a*b*c, d, nthreads = 2);
        sapply(c('a', 'b', 'c', 'a.:b', 'a.:c', 'b.:c', 'a.:b.:c'),
          function(term) fixest::wald(fit, paste0('^', term, '.$'), print = FALSE)$stat)"""
    )
    ours = service.runner(
        "anova", "anova", "statistic", slice(1, -1), formula="y ~ a*b*c", data=service.store(frame)
    )
    yield Race("factorial", ours, {"fixest + wald": peer}, target=50, rounds=3)


def tukey(service, r):
    rng, group = np.random.default_rng(5), np.repeat(np.arange(100), 20)
    frame = pd.DataFrame(
        {"g": [f"g{i:03}" for i in group], "y": rng.normal(rng.normal(size=100)[group])}
    )
    r.load(frame)
    fields = {"formula": "y ~ g", "of": "g", "data": service.store(frame)}
    pairs = "TukeyHSD(aov(y ~ g, d))$g"
    ours = service.runner("posthoc", "comparisons", "conf_high", **fields)
    yield Race(
        "tukey",
        ours,
        {"TukeyHSD": r.runner(f"-{pairs}[, 'lwr']")},
        target=10,
        rounds=9,
        tolerance=1e-5,
    )
    ours = service.runner("posthoc", "comparisons", "estimate", methods="games_howell", **fields)
    yield Race(
        "tukey, Games-Howell",
        ours,
        {"TukeyHSD": r.runner(f"-{pairs}[, 'diff']")},
        target=5,
        rounds=9,
    )


def many(service, r):
    from nilearn.glm import compute_contrast
    from nilearn.glm.first_level import run_glm

    rng = np.random.default_rng(6)
    x = np.column_stack([np.ones(100), np.arange(100) % 2, rng.normal(size=100)])
    y = rng.normal(size=(100, 100_000))
    fields = {"contrasts": [{"name": "group", "weights": [0, 1, 0], "alternative": "greater"}]}

    def nilearn():
        return compute_contrast(
            *run_glm(y, x, noise_model="ols"), np.array([0, 1, 0]), "t"
        ).p_value()

    def engine():
        return estimable.analyse("matrix", x=x, y=y, **fields).result.tables["contrasts"].p_value

    yield Race("many, engine call", engine, {"nilearn": nilearn}, target=2, rounds=9)
    stored = service.store(pd.DataFrame(y.T).rename(columns=str)) | {"responses": "rows"}
    body = json.dumps(fields | {"x": x.tolist(), "y": stored}).encode()

    def arrow():
        content = service.send("/v1/matrix?format=arrow", body)
        return lambda: pa.ipc.open_stream(content).read_all()["p_value"].to_numpy()

    yield Race("many, HTTP as Arrow", arrow, {"nilearn": nilearn}, target=1, rounds=9)
