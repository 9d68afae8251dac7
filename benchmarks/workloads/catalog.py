"""Each analysis that everyday.py leaves out, on a small and on a large study.

A peer is R code (see catalog.R) or a function of the frame. It computes the main table; our request
also checks its input and fills the other tables.
"""

import json
from functools import partial
from random import random
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from harness import HERE
from racing import Race
from workloads import by_hand
from workloads.study import QUESTIONS, SIZES, analysis_of, coded, make_frame

SMALL = SIZES[0]
race = partial(Race, target=2, rounds=3, turn=0.05)


class Entry(NamedTuple):
    figures: dict
    """For each table, the column and the rows that the peers must match."""
    peers: dict
    tolerance: float | tuple = 1e-6
    sizes: tuple = SIZES
    whole: dict = {}


def both_fits(code, name, formula="model", data="s"):
    """The same code after each of R's two fastest linear fits."""
    fits = {"lm": "lm", "fixest": "feols"}
    return {
        f"{label}, {name}": f"fit <- {fit}({formula}, {data}); {code}"
        for label, fit in fits.items()
    }


def replicates(question):
    return QUESTIONS[question]["replicates"]


def chance(count):
    """Four standard errors of the relative gap between two bootstrap SDs, or two shares of 2/3."""
    return 4 / count**0.5


def mixedlm_components(frame):
    import mixedlm

    found = mixedlm.lmer("y ~ 1 + (1|day/run)", frame.dropna(subset="y"))
    return found.sigma**2 * np.append(found.theta, 1) ** 2


ALL, TERMS = slice(None), slice(1, -1)
WILD, CLUSTER = replicates("bootstrap, wild"), replicates("bootstrap, mixed by cluster")
ENTRIES = {
    "regression": Entry(
        {"coefficients": ("statistic", ALL)},
        {"lm": "coef(summary(lm(model, d)))[, 3]", "fixest": "fixest::tstat(feols(model, d))"},
    ),
    "anova": Entry(
        {"anova": ("statistic", TERMS)},
        {
            "lm, drop1": "drop1(lm(model, s), ~ ., test = 'F')$F[-1]",
            "lm, car": "car::Anova(lm(model, s), type = 3)$F[2:5]",
            "fixest, wald": "wald_tests(feols(model, s))",
        },
    ),
    "anova, logistic": Entry(
        {"anova": ("statistic", ALL)},
        {
            "glm, drop1": "drop1(glm(passed ~ a*b + x, binomial, s), ~ ., test = 'LRT')$LRT[-1]",
            "fixest": "ratio_tests(passed ~ a*b + x, s)",
        },
    ),
    "anova, mixed": Entry(
        {"anova": ("statistic", ALL)},
        {"lmerTest": "anova(lmerTest::lmer(y ~ a*b + x + (1|day), s, control = lean))$F"},
        tolerance=1e-4,
    ),
    "means": Entry(
        {"means": ("conf_high", ALL)},
        {"lm, emmeans": "summary(emmeans::emmeans(lm(model, s), 'a'))$upper.CL"}
        | both_fits("marginal_means(fit)", "multcomp"),
    ),
    "posthoc, Tukey": Entry(
        {"comparisons": ("conf_high", ALL)},
        {"lm, emmeans": "emmeans_upper(pairs(emmeans::emmeans(lm(model, s), 'a')))"}
        | both_fits("tukey(fit)", "ptukey"),
        tolerance=1e-5,
    ),
    "posthoc, Dunnett": Entry(
        {"comparisons": ("conf_high", ALL)},
        both_fits("dunnett(fit)", "multcomp"),
        tolerance=1e-2,  # multcomp integrates at random
    ),
    "contrasts": Entry(
        {"contrasts": ("conf_high", ALL)},
        both_fits("one_at_a_time(on_means(fit, t(c(3, -1, -1, -1))))", "multcomp"),
    ),
    "trend": Entry(
        {"trend": ("statistic", ALL)}, both_fits("trend(fit)", "multcomp", "y ~ dose + x")
    ),
    "report": Entry({"anova": ("statistic", slice(1, 5))}, {"lm, car, emmeans": "report(s)"}),
    "variance-components, REML": Entry(
        {"components": ("variance", slice(3))},
        {"lme4": "components(d)", "mixedlm": mixedlm_components},
        tolerance=1e-3,
        whole={"nlme": "with_intervals(d)"},
    ),
    "variance-components, ANOVA": Entry(
        {"components": ("raw_variance", slice(3))}, {"R by hand": "nested(d)$variance[1:3]"}
    ),
    "precision": Entry(
        {"precision": ("conf_high", ALL)}, {"R by hand": "sqrt(nested(d)$high[3:4])"}
    ),
    "bootstrap, wild": Entry(
        {"bootstrap": ("std_error", ALL)},
        {"vcovBS": f"wild(d, {WILD})", "vcovBS, 2 cores": f"wild(d, {WILD}, 2)"},
        chance(WILD),
    ),
    "bootstrap, mixed by cluster": Entry(
        {"bootstrap": ("std_error", ALL)},
        {"boot, lme4, 2 cores": f"by_cluster(d, {CLUSTER})"},
        chance(CLUSTER),
        sizes=(SMALL, 5_000),
    ),
    "permutation": Entry(
        {"permutation": ("p_value", ALL)},
        {"numpy by hand": partial(by_hand.freedman_lane, replicates=replicates("permutation"))},
        chance(replicates("permutation")),
    ),
    "nonadditivity": Entry(
        {"tukey": ("p_value", ALL), "bilinear": ("p_value", slice(1))},
        {"numpy by hand": partial(by_hand.nonadditivity, replicates=replicates("nonadditivity"))},
        (1e-6, 0.4),  # three standard errors, for a simulated p-value near 0.1
    ),
    "robust-design": Entry(
        {"settings": ("worst", ALL)},
        {
            "lm, drop1": "fit <- lm(y ~ a*b, s); drop1(fit, ~ ., test = 'F'); worst(fit)",
            "fixest, wald": "fit <- feols(y ~ a*b, s); wald_tests(fit); worst(fit)",
        },
    ),
}


def catalog(service, r):
    r.source(HERE / "catalog.R")
    for n in sorted({n for entry in ENTRIES.values() for n in entry.sizes}):
        yield from _of_data(service, r, n)
    for n in SIZES:
        yield _matrix(service, r, n)
    yield from _power(service, r)
    for n in SMALL, 10_000:
        yield _simulation(service, n)


def _of_data(service, r, n):
    frame = coded(make_frame(n))
    r.load(frame)
    r.run("s <- sum_coded(d); 0")
    data = service.store(frame)
    for name, entry in ENTRIES.items():
        if n in entry.sizes:
            ours = _request(service, name, entry.figures, QUESTIONS[name] | {"data": data})
            peers = {
                label: r.runner(peer) if isinstance(peer, str) else partial(peer, frame)
                for label, peer in entry.peers.items()
            }
            # On many rows, nlme finds no intervals.
            whole = {label: r.runner(code) for label, code in entry.whole.items() if n == SMALL}
            yield race(f"{name}, {n:,} rows", ours, peers, tolerance=entry.tolerance, whole=whole)


def _request(service, question, figures, fields):
    body = json.dumps(fields).encode()

    def read(content):
        reply = json.loads(content)
        tables = reply.get("sections", [reply])[0]["tables"]
        return [row[own] for table, (own, rows) in figures.items() for row in tables[table][rows]]

    return lambda: partial(read, service.send(f"/v1/{analysis_of(question)}", body))


def _matrix(service, r, n):
    """Unlike the workload `many`, this adjusts the p-values. The answer comes as Arrow."""
    rng = np.random.default_rng(15)
    x = np.column_stack([np.ones(24), np.arange(24) < 10, rng.normal(size=24)])
    frame = pd.DataFrame(rng.normal(size=(n, 24)) + rng.normal(size=(n, 1)) * x[:, 1])
    r.load(frame := frame.add_prefix("sample"))
    r.run(f"y <- t(as.matrix(d)); x <- matrix(c({str(x.T.ravel().tolist())[1:-1]}), 24); 0")
    fields = {"x": x.tolist(), "y": service.store(frame) | {"responses": "rows"}, "adjust": "fdr"}
    fields |= {"contrasts": [{"name": "group", "weights": [0, 1, 0]}], "tables": "contrasts"}
    body = json.dumps(fields).encode()

    def ours():
        content = service.send("/v1/matrix?format=arrow", body)
        return lambda: pa.ipc.open_stream(content).read_all()["p_adjusted"].to_numpy()

    return race(f"matrix, {n:,} responses", ours, {"lm.fit": r.runner("adjusted(x, y)")})


def _power(service, r):
    for name, count in ("one size", 1), ("a curve of 100 sizes", 100):
        powers = np.linspace(0.8, 0.99, count).tolist()
        fields = {"test": "two_sample_t", "effect_size": 0.3, "power": powers}
        exact = slice(None, None, 2)  # the other rows are the normal approximation

        def ours(fields=fields, exact=exact):
            """With an alpha of its own, so that no critical value is remembered."""
            alpha = 0.05 + 1e-9 * random()
            return service.runner("power", "result", "n", exact, alpha=alpha, **fields)()

        peer = r.runner(
            f"""sapply(seq(0.8, 0.99, length.out = {count}),
              function(p) ceiling(power.t.test(delta = 0.3, power = p, strict = TRUE)$n))"""
        )
        yield race(f"power, {name}", ours, {"power.t.test": peer})


def _simulation(service, n, count=5_000):
    cells = make_frame(n).groupby(["a", "b"]).size().reset_index(name="n")
    cells = cells.assign(mean=np.array([0, 2, 3, 4, 5, 5, 2, 12]) / n**0.5, sd=1.0)
    fields = {"formula": "y ~ a*b", "cells": cells.to_dict("records"), "replicates": count}
    ours = service.runner("power-simulation", "power", "power", **fields)
    peers = {"numpy by hand": partial(by_hand.simulated_power, cells, count)}
    return race(f"power-simulation, {n:,} rows", ours, peers, tolerance=chance(count))
