"""Mixed models on lme4's own data sets, and variance components by moments."""

import json

import numpy as np
import pandas as pd

from racing import Race


def _from_lme4(r, name):
    path = r.folder / f"{name}.csv"
    r.run(f"d <- lme4::{name}; write.csv(d, {json.dumps(str(path))}, row.names = FALSE); 0")
    return pd.read_csv(path)


def _mixed(service, r, frame, formula):
    ours = service.runner(
        "regression", "coefficients", "estimate", formula=formula, data=service.store(frame)
    )
    lean = "control = lme4::lmerControl(calc.derivs = FALSE)"
    return ours, r.runner(f"coef(summary(lmerTest::lmer({formula}, d, {lean})))[, 1]")


def crossed(service, r):
    import mixedlm

    formula = "y ~ service + (1|s) + (1|d) + (1|dept)"
    frame = _from_lme4(r, "InstEval").astype(dict.fromkeys(["s", "d", "dept"], str))
    ours, lmer_test = _mixed(service, r, frame, formula)
    coded = frame.astype(dict.fromkeys(["s", "d", "dept"], "category"))
    peers = {"mixedlm": lambda: mixedlm.lmer(formula, coded).beta, "lmerTest": lmer_test}
    yield Race("crossed", ours, peers, 5, rounds=3, tolerance=1e-4, also={"lmerTest": 15}, turn=2)


def slopes(service, r):
    frame = _from_lme4(r, "sleepstudy").astype({"Subject": str})
    ours, lmer_test = _mixed(service, r, frame, "Reaction ~ Days + (Days|Subject)")
    yield Race("slopes", ours, {"lmerTest": lmer_test}, target=5, rounds=21)


def moments(service, r):
    rng, n = np.random.default_rng(10), 20_000_000
    frame = pd.DataFrame({"y": rng.normal(3.5, 0.8, n)})
    for name, levels, sd in ("customer", 480_000, 0.4), ("film", 18_000, 0.5):
        shares = 1 / (np.arange(levels) + 10.0)
        frame[name] = rng.choice(rng.permutation(levels), n, p=shares / shares.sum()).astype(
            np.int32
        )
        frame["y"] += rng.normal(0, sd, levels)[frame[name]]

    def with_pandas():
        """Henderson's first method."""
        y = frame.y - frame.y.mean()
        a, b = (
            y.groupby(frame[name], sort=False).agg(["size", "sum"]) for name in ("customer", "film")
        )
        cells = frame.groupby(["customer", "film"], sort=False).size() ** 2
        own = [(g["size"] ** 2).sum() / n for g in (a, b)]
        shared = [
            (cells.groupby(level=i, sort=False).sum() / g["size"]).sum()
            for i, g in enumerate((a, b))
        ]
        expectations = [
            [n - own[0], shared[0] - own[1], len(a) - 1],
            [shared[1] - own[0], n - own[1], len(b) - 1],
            [n - own[0], n - own[1], n - 1],
        ]
        return np.linalg.solve(
            expectations, [*((g["sum"] ** 2 / g["size"]).sum() for g in (a, b)), y @ y]
        )

    ours = service.runner(
        "variance-components",
        "components",
        "variance",
        slice(3),
        formula="y ~ 1 + (1|customer) + (1|film)",
        method="moments",
        data=service.store(frame),
    )
    yield Race("moments", ours, {"pandas": with_pandas}, target=3, rounds=3)
