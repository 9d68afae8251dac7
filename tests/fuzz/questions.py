"""A strategy of request bodies for each analysis."""

from hypothesis import strategies as st

from estimable.catalog import CATALOG
from fuzz.degenerate import one_of, tables


def fields(required=None, **optional):
    """A list stands for one of its values. Keyword fields may be absent."""

    def strategies(choices):
        return {name: one_of(c) if isinstance(c, list) else c for name, c in choices.items()}

    return st.fixed_dictionaries(strategies(required or {}), optional=strategies(optional))


def merged(*parts):
    return st.tuples(*parts).map(lambda found: {k: v for part in found for k, v in part.items()})


def seldom(*choices):
    return one_of([{}] * 3 * len(choices) + list(choices))


def data(response="real"):
    splits = seldom({"split_by": ["s"]})
    return merged(tables(response).map(lambda columns: {"data": {"columns": columns}}), splits)


FACTORIAL = ["a", "a*b", "a + b", "a + x", "a*x", "a/b", "0 + a", "a*b + x + z", "a + offset(x)"]
FIXED = [*FACTORIAL, "x", "1", "0", "poly(x, 2)", "scale(x) + I(x^2)", "0 + x"]
INTERCEPTS = ["(1|g)", "(1|g) + (1|h)", "(1|g/h)", "(1|g) + (1|g:a)"]
RANDOM = [*INTERCEPTS, "(x|g)", "(x||g)", "(a|g)"]
FAMILIES = [
    ("binary", fields({"family": ["binomial"]}, link=["probit", "cloglog", "log", "identity"])),
    ("binary", fields({"family": ["binomial"], "firth": [True]})),
    ("count", fields({"family": ["binomial", "quasibinomial"], "trials": ["n"]})),
    ("count", fields({"family": ["poisson", "quasipoisson"]}, link=["log", "sqrt", "identity"])),
    ("count", fields({"family": ["negative_binomial"]}, link=["log", "sqrt"])),
    ("positive", fields({"family": ["gamma", "inverse_gaussian"]}, link=["log", "identity"])),
    ("positive", fields({"link": ["log", "inverse"]})),
    ("not negative", fields({"family": ["tweedie"], "variance_power": [1.5, 1.01, 1.99]})),
    ("category", fields({"family": ["multinomial"]})),
]
WEIGHTS = seldom({"weights": "w"})
VCOV = one_of(
    [{}] * 8
    + [{"vcov": v} for v in ("HC0", "HC1", "HC2", "HC3", {"cluster": "g"}, {"cluster": "a"})]
)
ALTERNATIVES = ["less", "greater"]
SIZES = [1, 0.5, 0, -2, 1e-9, 1e9, 1e-90, 1e90]
SPREADS = [1, 3, 1e-9, 1e9]


def formula(response, *parts):
    terms = st.tuples(*map(one_of, parts)).map(" + ".join)
    return terms.map(lambda right: {"formula": f"{response} ~ {right}", "covariates": ["x", "z"]})


def linear(terms=FIXED):
    plain = merged(data(), formula("y", terms))
    transformed = [merged(data("positive"), formula(y, terms)) for y in ("log(y)", "sqrt(y)")]
    several = merged(data(), formula("", terms[:4]), fields({"responses": [["y", "w"]]}))
    return merged(one_of([plain] * 5 + [*transformed, several]).flatmap(lambda s: s), WEIGHTS)


def generalized(terms=FIXED):
    families = st.one_of([merged(data(kind), family) for kind, family in FAMILIES])
    return merged(families, formula("y", terms), WEIGHTS, VCOV)


def mixed(terms=FIXED, random=RANDOM):
    repeated = fields({"response": ["y"], "subject": ["g"], "within": [["a"], ["a", "b"]]})
    nested = {"a": {}, "g": {"random": True, "nested_in": ["a"]}}
    declared = repeated | fields({"response": ["y"], "factors": [nested]})
    options = fields(df_method=["kenward_roger", "asymptotic"]) | fields(estimation=["ml"])
    return merged(data(), formula("y", terms, random) | declared, options, WEIGHTS)


def summarized():
    cell = fields({"n": [3, 1, 2, 10**9], "mean": SIZES, "sd": [0, *SPREADS]})
    places = st.tuples(one_of(["a0", "a1", "a2"]), one_of(["b0", "b1"]))
    records = st.dictionaries(places, cell, min_size=3).map(
        lambda cells: {"summary": [{"a": a, "b": b} | c for (a, b), c in cells.items()]}
    )
    return merged(fields({"data": records, "formula": ["y ~ a*b", "y ~ a + b", "y ~ a"]}), VCOV)


def model(terms=FIXED):
    kinds = [merged(linear(terms), VCOV), generalized(terms), mixed(terms)]
    return one_of([*kinds, *kinds, summarized()]).flatmap(lambda kind: kind)


def without_formula(bodies):
    return bodies.map(lambda body: {k: v for k, v in body.items() if k != "formula"})


MEANS = merged(
    model(FACTORIAL),
    fields({"of": [["a"]]}, weighting=["proportional", "cells"]),
    seldom({"by": ["b"]}, {"of": ["a", "b"]}, {"at": {"x": 1e6}}),
)
METHODS = ["tukey", "lsd", "sidak", "holm", "fdr", "scheffe", "dunnett", "games_howell"]
WEIGHINGS = [{"a0": 1, "a1": -1}, {"a0": 1}, {"a1": 1e90}, [{"a0": 1}, {"a0": 2}, {"a1": 1}]]
SCHEMES = ["case", "residual", "wild", "cluster", "pigeonhole", "model", "parametric"]
ROLES = {"a": {"role": "control"}, "b": {"role": "noise"}}
NESTINGS = [
    ["y ~ 1", "y ~ a", "y ~ a*b"],
    ["y ~ a", "y ~ a"],
    ["y ~ x", "y ~ a"],
    ["y ~ a*x", "y ~ a"],
    ["y ~ a", "y ~ a + (1|g)", "y ~ a + (x|g)"],
]


def contrasts(weights):
    each = st.lists(fields({"weights": weights}, value=SIZES), min_size=1, max_size=3)
    return each.map(lambda found: [c | {"name": f"c{i}"} for i, c in enumerate(found)])


@st.composite
def matrices(draw):
    table = draw(tables())
    first = [1.0 * (level == "a0") for level in table["a"]]
    x = [[1, is_first, x or 0] for is_first, x in zip(first, table["x"], strict=True)]
    return {"x": x, "y": [list(row) for row in zip(table["y"], table["z"], strict=True)]}


@st.composite
def planned_cells(draw):
    cell = fields({"n": [4, 2, 1], "mean": [0.5, 0.01, 0.99, 0.2, *SIZES]})
    cells = [draw(cell) | {"a": f"a{i}"} for i in range(draw(st.integers(1, 3)))]
    if (family := draw(one_of(["gaussian", "binomial", "poisson"]))) == "gaussian":
        cells = [cell | {"sd": draw(one_of(SPREADS))} for cell in cells]
    return {"cells": cells, "family": family}


def powers():
    means = st.lists(one_of(SIZES), min_size=3, max_size=3)
    tests = ["z", "one_sample_t", "paired_t", "two_sample_t"]
    standardized = st.one_of(
        fields({"test": tests}, alternative=ALTERNATIVES),
        fields({"test": ["anova"], "groups": [2, 5, 1000]}, df=[1]),
        fields({"test": ["regression"], "predictors": [1, 5, 1000]}, tested=[1]),
    )
    effect = st.one_of(
        merged(standardized, fields({"effect_size": SIZES})),
        fields({"test": tests[3:], "difference": SIZES, "sd": [1, [1, 1e9]]}, ratio=[0.01, 3]),
        fields({"test": ["anova"], "means": means, "sd": SPREADS}),
        fields({"test": ["contrast"], "means": means, "sd": SPREADS, "weights": means}),
    )
    n, power = fields({"n": [10, 2, 10**9, [2, 3]]}), fields({"power": [0.8, 0.01, 1 - 1e-12]})
    options = fields(alpha=[1e-12, 0.5, 0.999], comparisons=[1000], dropout=[0.999])
    return merged(merged(effect, n | power) | merged(standardized, n, power), options)


_QUESTIONS = {
    "describe": merged(data(), fields({"columns": [["y", "x"]]}, by=[["a"], ["a", "b"]])),
    "t-test": merged(
        data(),
        fields({"response": ["y"]}, mu=SIZES, alternative=ALTERNATIVES),
        one_of([{}, {"group": "b"}, {"paired_with": "z"}, {"group": "a", "subject": "g"}]),
        seldom({"sigma": 1e-9}, {"equivalence": [-1, 1]}),
    ),
    "variance-test": merged(
        data(),
        fields({"response": ["y"]}, alternative=ALTERNATIVES),
        fields({"group": ["a", "b"]}) | fields({"variance": SPREADS}, mean=SIZES),
    ),
    "correlation": merged(
        data(),
        fields({"columns": [["y", "x", "n"]]}, method=["spearman"], given=[["z"], ["z", "w"]]),
        fields(alternative=ALTERNATIVES),
    ),
    "regression": model() | merged(generalized(), fields({"interval": ["profile"]})),
    "anova": merged(model(), fields(ss_type=[1, 2])),
    "means": MEANS,
    "posthoc": merged(
        MEANS,
        fields(methods=[[m] for m in [*METHODS, "games_howell_residual"]]),
    ),
    "contrasts": merged(
        MEANS,
        fields({"contrasts": contrasts(WEIGHINGS)}, adjust=["sidak", "holm", "scheffe"]),
        seldom({"unequal_variances": True}),
    ),
    "trend": merged(
        model(FACTORIAL),
        fields({"of": ["a"], "factors": [{"a": {"levels": ["a0", "a1", "a2", "a3"]}}]}, degree=[1]),
        seldom({"unequal_variances": True}),
    ),
    "compare": merged(without_formula(linear() | generalized()), fields({"formulas": NESTINGS})),
    "select": merged(
        linear() | generalized(), fields(direction=["forward", "both"], criterion=["aic", "bic"])
    ),
    "predict": merged(model(), fields(new_data=tables().map(lambda table: {"columns": table}))),
    "diagnostics": model(),
    "report": model(),
    "matrix": merged(
        matrices(),
        fields({"contrasts": contrasts([[0, 1, 0], [0, 0, 1e9], [[0, 1, 0], [0, 0, 1]]])}),
        fields(adjust=["holm", "fdr"]) | fields({"adjust": ["max_t"], "replicates": [99]}),
    ),
    "variance-components": merged(
        data(),
        formula("y", ["1", "1", "a", "a + x"], INTERCEPTS),
        fields(method=["ml", "anova", "moments"]),
        WEIGHTS,
    ),
    "power": powers(),
    "power-simulation": merged(
        planned_cells(),
        fields({"formula": ["y ~ a"], "replicates": [20]}),
        fields(posthoc=fields({"of": ["a"], "method": METHODS})),
        seldom({"formula": "y ~ a + (1|g)", "random": {"g": {"count": 2, "sd": 1}}}),
    ),
    "bootstrap": merged(
        model() | MEANS,
        fields({"replicates": [19]}, interval=["studentized", "percentile", "basic", "bca"]),
        seldom({"clusters": ["g"]}, {"clusters": ["g", "h"]}) | fields({"scheme": SCHEMES}),
    ),
    "permutation": merged(linear(), fields({"replicates": [99]}, within=[["g"]])),
    "nonadditivity": merged(
        data(),
        fields({"response": ["y"], "rows": ["a"], "columns": ["b", "g"], "replicates": [99]}),
    ),
    "robust-design": merged(
        model(["a*b", "a + b", "a*b + x"]),
        fields({"factors": [ROLES], "goal": ["maximize", "minimize", 0, 1e90]}),
    ),
    "calibration": merged(
        data() | data("positive"),
        fields({"response": ["y"], "concentration": ["x", "z", "w"]}, degree=[2]),
        fields(intercept=[False], weighting=["1/x", "1/x^2"]),
        fields(unknowns=[[{"name": "u", "readings": [size, 1]}] for size in SIZES]),
    ),
    "precision": merged(
        data(),
        fields({"response": ["y"], "nesting": [["g"], ["g", "a"]]}, method=["reml"]),
        fields(claim=[{"repeatability_sd": sd, "within_lab_sd": 2 * sd} for sd in SPREADS]),
    ),
}


def _common(name):
    every_table = [list(CATALOG[name].table_types)]
    extremes = seldom({"confidence": 0.5}, {"confidence": 1 - 1e-9})
    return merged(fields(plots=[True], tables=every_table), extremes)


QUESTIONS = {name: merged(own, _common(name)) for name, own in _QUESTIONS.items()}
