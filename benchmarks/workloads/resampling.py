"""Bootstraps and simulated power. Results agree within their Monte Carlo error."""

import numpy as np

from racing import Race
from workloads.linear import predictors


def bootstrap(service, r):
    rng, n = np.random.default_rng(11), 10_000
    frame = predictors(rng, 9, n)
    formula = "y ~ " + " + ".join(frame)
    frame["y"] = frame.to_numpy().sum(axis=1) + rng.normal(size=n) * np.exp(frame.x0 / 4)
    r.load(frame)
    fields = {"formula": formula, "replicates": 9999, "data": service.store(frame)}
    for scheme, kind, target in ("wild", "wild", 20), ("case", "xy", 12):
        percentile, studentized = (
            service.runner(
                "bootstrap", "bootstrap", "std_error", scheme=scheme, interval=interval, **fields
            )
            for interval in ("percentile", "studentized")
        )
        call = f"sandwich::vcovBS(lm({formula}, d), R = 9999, type = '{kind}', cores = 2"
        options = (
            {"vcovBS": "", "vcovBS, qrjoint": ", qrjoint = TRUE"}
            if kind == "wild"
            else {"vcovBS": ""}
        )
        peers = {name: r.runner(f"sqrt(diag({call}{more})))") for name, more in options.items()}
        yield Race(scheme, percentile, peers, target, rounds=3, tolerance=0.05)
        yield Race(
            f"{scheme}, studentized",
            studentized,
            {"our percentile": percentile},
            1 / 5,
            rounds=3,
            tolerance=0.05,
        )


def simulation(service, r):
    means = iter([10, 10.5, 11, 10.6, 11.2, 12.4])
    cells = [{"a": a, "b": b, "n": 8, "mean": next(means), "sd": 2} for a in "xy" for b in "pqr"]
    ours = service.runner(
        "power-simulation", "power", "power", formula="y ~ a*b", cells=cells, replicates=10_000
    )
    peer = r.runner(
        """d <- expand.grid(i = 1:8, b = c('p', 'q', 'r'), a = c('x', 'y'));
        mu <- rep(c(10, 10.5, 11, 10.6, 11.2, 12.4), each = 8);
        rowMeans(replicate(10000, {
          d$y <- rnorm(48, mu, 2); summary(aov(y ~ a*b, d))[[1]][1:3, 5] < 0.05 }))"""
    )
    yield Race("power simulation", ours, {"a loop over aov": peer}, 20, rounds=3, tolerance=0.08)
