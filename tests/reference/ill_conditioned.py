"""Cases that cost R's lm most of its digits, solved exactly for the float64 values that ship.

Run from the root: python tests/reference/ill_conditioned.py
"""

import json
import random
from pathlib import Path

import mpmath as mp

mp.mp.dps = 400
OUTPUT = Path("engine/estimable/validation/cases/ill_conditioned.json")
rng = random.Random(7)
data, cases = {}, []


def least_squares(columns, y):
    """Coefficients, the diagonal of (X'X)⁻¹ and the residual sum of squares."""
    x, y = mp.matrix(columns).T, mp.matrix(y)
    inverse = (x.T * x) ** -1
    b = inverse * (x.T * y)
    return list(b), [inverse[i, i] for i in range(len(b))], mp.norm(y - x * b) ** 2


def f_tail(f, df, df_error):
    return mp.betainc(df_error / 2, df / 2, 0, df_error / (df_error + df * f), regularized=True)


def add_case(name, analysis, request, columns, tables, relative):
    data[name] = {"columns": columns}
    case = {"name": name, "analysis": analysis, "source": "mpmath, 400 digits", "request": request}
    cases.append(case | {"data": name, "tolerance": {"relative": relative}, "tables": tables})


def regression(name, columns, design=None, relative=1e-11):
    """`design` maps each term to its exact column; by default the terms are the data's columns."""
    y = columns["y"]
    design = design or {term: column for term, column in columns.items() if term != "y"}
    ones, df = [1] * len(y), len(y) - len(design) - 1
    b, inflation, residual = least_squares([ones, *design.values()], y)
    errors = [mp.sqrt(v * residual / df) for v in inflation]
    total = least_squares([ones], y)[2]
    tables = {
        "coefficients": {"term": ["(Intercept)", *design], "estimate": b, "std_error": errors},
        "fit": {
            "sigma": [mp.sqrt(residual / df)],
            "r_squared": [1 - residual / total],
            "statistic": [(total - residual) / len(design) / (residual / df)],
        },
    }
    request = {"formula": "y ~ " + " + ".join(design)}
    add_case(name, "regression", request, columns, tables, relative)


def sequential_anova(name, formula, columns, terms, relative=1e-11):
    y = columns["y"]
    design, left = [[1] * len(y)], []
    for added in [[], *terms.values()]:
        design += added
        left.append(least_squares(design, y)[2])
    df_error, dfs = len(y) - len(design), [len(added) for added in terms.values()]
    sums = [left[i] - left[i + 1] for i in range(len(terms))]
    fs = [s / df / (left[-1] / df_error) for s, df in zip(sums, dfs, strict=True)]
    table = {
        "term": [*terms, "Residuals"],
        "sum_sq": [*sums, left[-1]],
        "statistic": [*fs, None],
        "p_value": [*(f_tail(f, df, df_error) for f, df in zip(fs, dfs, strict=True)), None],
    }
    add_case(name, "anova", {"formula": formula, "ss_type": 1}, columns, {"anova": table}, relative)


def noisy(values, sd, digits=3):
    return [round(rng.gauss(value, sd), digits) for value in values]


def powers(x, degree):
    return {"x": x} | {f"I(x^{d})": [v**d for v in x] for d in range(2, degree + 1)}


seconds = sorted(rng.sample(range(600), 40))
stamps = [1_800_000_000 + s for s in seconds]
regression("timestamps", {"t": stamps, "y": noisy([3 + s / 100 for s in seconds], 0.5)})

x = list(range(2000, 2030))
y = noisy([(v - 2010) ** 3 / 50 for v in x], 2)
regression("a cubic in calendar years", {"x": x, "y": y}, powers(x, 3), 1e-9)

x = list(range(10, 36))
y = noisy([sum((v / 20) ** d for d in range(11)) for v in x], 0.01, 5)
regression("a polynomial of degree 10", {"x": x, "y": y}, powers(x, 10), 1e-7)

x = list(range(25))
y = noisy([sum(v**d for d in range(6)) for v in x], 2e7, 0)
regression("a quintic with large residuals", {"x": x, "y": y}, powers(x, 5))

u = noisy([0] * 30, 1)
twin = noisy(u, 1e-7, 10)
regression("nearly equal columns", {"u": u, "v": twin, "y": noisy(u, 0.1)}, relative=1e-8)

small, large = [v * 1e-60 for v in noisy([0] * 30, 1)], [v * 1e60 for v in noisy([0] * 30, 1)]
y = noisy([s * 1e60 + v / 1e60 for s, v in zip(small, large, strict=True)], 1)
regression("units far apart", {"small": small, "large": large, "y": y})
regression("a response far from zero", {"u": u, "y": noisy([1e12 + v for v in u], 0.1)})

g = [i % 4 for i in range(40)]
indicators = [[int(v == level) for v in g] for level in (1, 2, 3)]
labels = [f"g{v}" for v in g]
y = noisy([1e13 + v / 5 for v in g], 0.1, 2)
sequential_anova("groups far from zero", "y ~ g", {"g": labels, "y": y}, {"g": indicators})
y = noisy(g, 1e-6, 9)
sequential_anova(
    "a p-value in the far tail", "y ~ g", {"g": labels, "y": y}, {"g": indicators}, 1e-8
)

y = noisy([v + s * (1 + v) / 300 for v, s in zip(g, seconds, strict=True)], 0.5)
slopes = [[i * t for i, t in zip(column, stamps, strict=True)] for column in indicators]
sequential_anova(
    "a slope on timestamps in each group",
    "y ~ g*t",
    {"g": labels, "t": stamps, "y": y},
    {"g": indicators, "t": [stamps], "g:t": slopes},
    1e-7,
)

u = noisy([1e5] * 60, 1)
columns = {"u": u, "square": [v * v for v in u], "y": noisy([1e12] * 60, 1)}
regression("a far response on far and nearly dependent columns", columns, relative=1e-10)


def compact(value):
    return json.dumps(value, separators=(",", ":"), default=float)


sets = ",\n".join(f"{compact(name)}:{compact(source)}" for name, source in data.items())
lines = ",\n".join(map(compact, cases))
OUTPUT.write_text(
    f'{{"made_with":"mpmath {mp.__version__}",\n"data":{{\n{sets}\n}},\n"cases":[\n{lines}\n]}}\n'
)
