"""Shapes of data that the other workloads avoid."""

import numpy as np
import pandas as pd

from harness import HERE
from racing import Race
from workloads.linear import ROWS, predictors

SPLITS = 500


def _regression(name, service, r, frame, formula=None, peers=("fixest",), rows=slice(None)):
    import pyfixest

    own = formula or "y ~ " + " + ".join(frame.columns.drop("y"))
    theirs = own.replace("+ g", "| g")  # they absorb the factor, and give no figure for its levels
    r.load(frame)
    known = {
        "pyfixest": lambda: pyfixest.feols(
            theirs, frame, vcov="iid", lean=True, copy_data=False
        ).tstat(),
        "fixest": r.runner(
            f"fixest::tstat(fixest::feols({theirs}, d, nthreads = 2, vcov = 'iid'))"
        ),
        "glum": lambda: _with_every_level(frame),
        "lm": r.runner(f"coef(summary(lm({own}, d, tol = 1e-12)))[, 3]"),
    }
    data = service.store(frame)
    ours = service.runner("regression", "coefficients", "statistic", rows, formula=own, data=data)
    return Race(name, ours, {peer: known[peer] for peer in peers}, target=2, rounds=3)


def _with_every_level(frame):
    """glum keeps a factor as codes. It corrects its variance twice for the degrees of freedom."""
    from glum import GeneralizedLinearRegressor

    x = frame.drop(columns="y")
    fit = GeneralizedLinearRegressor(alpha=0, drop_first=True, robust=False, solver="irls-ls")
    t = fit.fit(x, frame.y).coef_table(x, frame.y).t_value
    return t / np.sqrt(1 - len(t) / len(x))


def _with_response(rng, frame):
    slopes = rng.normal(0, 0.2, frame.shape[1])
    return frame.assign(y=frame.to_numpy() @ slopes + rng.normal(size=len(frame)))


def _with_factors(frame, **factors):
    for name, codes in factors.items():
        levels = [f"{name}{i}" for i in range(codes.max() + 1)]
        frame[name] = pd.Categorical.from_codes(codes, levels)
    return frame


def shapes(service, r):
    rng, both = np.random.default_rng(12), ("fixest", "pyfixest")
    frame = _with_response(rng, predictors(rng, 5, 10 * ROWS))
    yield _regression("10M rows, 5 predictors", service, r, frame, peers=both)
    frame = _with_response(rng, predictors(rng, 500, 20_000))
    yield _regression("20,000 rows, 500 predictors", service, r, frame, peers=both)
    frame = _with_response(rng, predictors(rng, 20))
    gappy = frame.mask(rng.random(frame.shape) < 0.01)
    yield _regression("1% of cells missing", service, r, gappy, peers=both)
    frame["x1"] = frame.x0 + 1e-6 * frame.x1  # too near for the peers that use normal equations
    yield _regression("condition number 1e6", service, r, frame, peers=["lm"])
    frame = _with_response(rng, predictors(rng, 3))
    names = [f"{'a long description of site ' * 7}{i}" for i in range(1_000)]
    frame["g"] = pd.Categorical.from_codes(rng.integers(1_000, size=ROWS), names)
    formula = "y ~ x0 + x1 + x2 + g"
    yield _regression("1,000 long levels, absorbed", service, r, frame, formula, both, slice(1, 4))
    yield _regression("1,000 long levels, each tested", service, r, frame, formula, ["glum"])
    yield from _crossed(service, r, rng)
    yield _separate_slopes(service, r)
    yield _trends_in_a_panel(service, r)
    yield _counts_in_cells(service, r)
    yield _selection(service, r, rng)


def _crossed(service, r, rng):
    """An unbalanced panel, in which the first level of `g` is rare."""
    frame, shares = _with_response(rng, predictors(rng, 3)), np.linspace(0.02, 1, 500)
    g = rng.choice(500, ROWS, p=shares / shares.sum())
    h = (g // 5 + rng.integers(100, size=ROWS)) % 200
    frame["y"] += rng.normal(size=500)[g] + rng.normal(size=200)[h]
    frame = _with_factors(frame, g=g, h=h)
    name, formula, slopes = "500 × 200 levels", "y ~ x0 + x1 + x2 + g + h", slice(1, 4)
    absorbing = ("fixest", "pyfixest")
    yield _regression(f"{name}, absorbed", service, r, frame, formula, absorbing, slopes)
    yield _regression(f"{name}, each tested", service, r, frame, formula, ["glum"])
    fields = {"formula": formula, "vcov": {"cluster": "g"}, "data": service.store(frame)}
    ours = service.runner("regression", "coefficients", "statistic", slopes, **fields)
    peer = r.runner(
        """fixest::tstat(fixest::feols(y ~ x0 + x1 + x2 | g + h, d, nthreads = 2, vcov = ~g,
          ssc = fixest::ssc(K.fixef = 'full')))"""
    )
    yield Race(f"{name}, absorbed and clustered", ours, {"fixest": peer}, target=2, rounds=3)


def _separate_slopes(service, r):
    """The peer absorbs each level's line, and tests only the slope that they share."""
    rng = np.random.default_rng(15)
    frame, g = _with_response(rng, predictors(rng, 2)), rng.integers(300, size=ROWS)
    frame["y"] += rng.normal(size=300)[g] + rng.normal(size=300)[g] * frame.x1
    r.load(frame := _with_factors(frame, g=g))
    fields = {"formula": "y ~ x0 + g*x1", "data": service.store(frame)}
    ours = service.runner("regression", "coefficients", "statistic", slice(1, 2), **fields)
    peer = r.runner("fixest::tstat(fixest::feols(y ~ x0 | g[x1], d, nthreads = 2, vcov = 'iid'))")
    return Race("300 separate slopes, absorbed", ours, {"fixest": peer}, target=2, rounds=3)


def _trends_in_a_panel(service, r):
    """Effects of units and years, and a trend for each unit, all of which the peer absorbs."""
    rng = np.random.default_rng(17)
    frame = _with_response(rng, predictors(rng, 1))
    g, h = rng.integers(300, size=ROWS), rng.integers(100, size=ROWS)
    frame["y"] += rng.normal(size=100)[h] + rng.normal(size=300)[g] * (1 + h / 100)
    r.load(frame := _with_factors(frame.assign(year=1920.0 + h), g=g, h=h))
    fields = {"formula": "y ~ x0 + g*year + h", "data": service.store(frame)}
    ours = service.runner("regression", "coefficients", "estimate", slice(1, 2), **fields)
    peer = r.runner("coef(fixest::feols(y ~ x0 | g[year] + h, d, nthreads = 2, vcov = 'iid'))")
    return Race("300 trends and 100 years, absorbed", ours, {"fixest": peer}, target=2, rounds=3)


def _counts_in_cells(service, r):
    rng = np.random.default_rng(16)
    frame, g, h = predictors(rng, 1), rng.integers(100, size=ROWS), rng.integers(3, size=ROWS)
    frame["y"] = rng.poisson(np.exp(frame.x0 / 5 + rng.normal(0, 0.3, (100, 3))[g, h])) * 1.0
    r.load(frame := _with_factors(frame, g=g, h=h))
    fields = {"formula": "y ~ x0 + g*h", "family": "poisson", "data": service.store(frame)}
    ours = service.runner("regression", "coefficients", "estimate", slice(1, 2), **fields)
    peer = r.runner("coef(fixest::fepois(y ~ x0 | g^h, d, nthreads = 2, vcov = 'iid'))")
    return Race("Poisson, 100 × 3 cells, absorbed", ours, {"fixest": peer}, target=2, rounds=3)


def _selection(service, r, rng):
    frame = predictors(rng, 20, 5_000)
    formula = "y ~ " + " + ".join(frame.columns)
    frame["y"] = (frame.x0 + frame.x1 / 2 > rng.logistic(size=len(frame))) * 1
    r.load(frame)
    fields = {"formula": formula, "family": "binomial", "criterion": "aic"}
    ours = service.runner("select", "steps", "aic", data=service.store(frame), **fields)
    peer = r.runner(f"step(glm({formula}, binomial, d), trace = 0)$anova$AIC")
    return Race("logistic selection of 20 terms", ours, {"step": peer}, target=2, rounds=3)


def splits(service, r):
    r.source(HERE / "catalog.R")
    rng = np.random.default_rng(13)
    wide = pd.DataFrame({"a": ["low", "mid", "top"] * 16, "b": ["f"] * 24 + ["m"] * 24})
    names = [f"y{i:03}" for i in range(SPLITS)]
    wide = wide.join(pd.DataFrame(rng.normal(size=(48, SPLITS)), columns=names))
    long = wide.melt(["a", "b"], var_name="analyte", value_name="y")
    first = slice(None, None, 4)
    for name, frame, fields, tables in [
        (
            "500 splits",
            long,
            {"formula": "y ~ a*b", "split_by": "analyte"},
            "lapply(split(d, d$analyte), function(e) summary(aov(y ~ a*b, e))[[1]])",
        ),
        (
            "500 responses",
            wide,
            {"formula": "~ a*b", "responses": names},
            "summary(aov(as.matrix(d[-(1:2)]) ~ a*b, d))",
        ),
    ]:
        r.load(frame)
        fields |= {"ss_type": 1, "tables": "anova", "data": service.store(frame)}
        ours = service.runner("anova", "anova", "statistic", first, **fields)
        peers = {"aov": r.runner(f"unname(sapply({tables}, function(s) s[1, 4]))")}
        whole = {"aov, effect sizes": r.runner(f"with_effect_sizes({tables})")}
        yield Race(name, ours, peers, target=2, whole=whole)
