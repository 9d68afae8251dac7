"""The formula language: R's algebra of terms, arithmetic, refusals and limits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from estimable import Refusal, analyse
from estimable.design.formula import read_formula, term_label

R_TERMS = json.loads((Path(__file__).parents[1] / "reference/terms.json").read_text())
X = np.array([0.5, 1.25, 2, 3.5, 4, 6, 7.5])
DATA = pd.DataFrame({"x": X, "y": [3.0, 1, 4, 1, 5, 9, 2], "a": list("pqpqpqp")})


def labels(formula):
    return [term_label(term) for term in read_formula(formula).terms]


def refusal_of(formula):
    with pytest.raises(Refusal) as caught:
        analyse("regression", DATA, formula=formula)
    return caught.value


@pytest.mark.parametrize("formula", R_TERMS)
def test_terms_are_those_of_r(formula):
    assert labels(formula) == R_TERMS[formula]


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(-x^2)", -(X**2)),
        ("I(2^-x)", 2**-X),
        ("I(x^2^0.5)", X ** (2**0.5)),
        ("I(1 - x - 2)", -1 - X),
        ("I(12/x/2)", 6 / X),
        ("I(1 + 2*x^2)", 1 + 2 * X**2),
        ("I((1 + x)*.5e1)", 5 + 5 * X),
        ("log2(x)", np.log2(X)),
        ("log10(abs(x - 3))", np.log10(abs(X - 3))),
        ("exp(sqrt(x))", np.exp(np.sqrt(X))),
        ("scale(log(x))", (np.log(X) - np.log(X).mean()) / np.log(X).std(ddof=1)),
    ],
)
def test_arithmetic_has_the_precedence_of_r(term, values):
    table = analyse("regression", DATA, formula=f"y ~ 0 + {term}")["coefficients"]
    assert table.term.tolist() == [term]
    assert table.estimate[0] == pytest.approx(values @ DATA.y / (values @ values), rel=1e-12)


def test_a_call_is_one_variable_however_it_is_spaced():
    assert labels("y ~ log(x+1) + a:log( x + 1 )") == ["(Intercept)", "log(x+1)", "log(x+1):a"]


@pytest.mark.parametrize("name", ["dose (mg/l)", "a:b", "1", "y ~ x", "größe", "log", "+"])
def test_backticks_hold_any_name(name):
    answer = analyse("regression", DATA.rename(columns={"x": name}), formula=f"y ~ `{name}`")
    assert answer["coefficients"].term.tolist() == ["(Intercept)", name]


@pytest.mark.parametrize(
    ("written", "groups"),
    [
        ("(1|g)", [(["(Intercept)"], "g")]),
        ("(x|g)", [(["(Intercept)", "x"], "g")]),
        ("(0 + x|g)", [(["x"], "g")]),
        ("(x||g)", [(["(Intercept)"], "g"), (["x"], "g")]),
        ("(1|a/b)", [(["(Intercept)"], "a"), (["(Intercept)"], "a:b")]),
    ],
)
def test_random_terms_are_those_of_lme4(written, groups):
    random = read_formula(f"y ~ x + {written}").random
    assert [([*map(term_label, r.effects)], term_label(r.group)) for r in random] == groups


@pytest.mark.parametrize(
    ("formula", "position", "named"),
    [
        ("", 1, "~"),
        ("y + x", 6, "~"),
        ("y ~", 4, "term"),
        ("y ~ (x + a", 11, ")"),
        ("y ~ x a", 7, "'a'"),
        ("y ~ x ~ a", 7, "'~'"),
        ("y ~ x; a", 6, "';'"),
        ("y ~ `x", 5, "'`'"),
        ("y ~ 2*x", 5, "I("),
        ("y ~ x + sin(x)", 9, "sin"),
        ("y ~ eval(x)", 5, "unknown function"),
        ("y ~ __import__('os')", 16, "not allowed"),
        ("y ~ log(x, 2)", 5, "one argument"),
        ("y ~ log(2)", 5, "no column"),
        ("y ~ poly(x)", 5, "degree"),
        ("y ~ poly(x, 1.5)", 13, "whole number"),
        ("y ~ (x + a)^0", 13, "whole number"),
        ("y ~ log(poly(x, 2))", 9, "term of its own"),
        ("y ~ a:offset(x)", 7, "added"),
        ("y ~ x + y", 9, "response"),
        ("y ~ .", 5, "Name them"),
    ],
)
def test_a_refusal_gives_the_position_and_the_cause(formula, position, named):
    refusal = refusal_of(formula)
    assert refusal.code == "invalid_formula"
    assert f"position {position}:" in refusal.detail
    assert named in refusal.detail


def test_an_undefined_transformation_names_column_row_and_value():
    refusal = refusal_of("y ~ log(abs(x - 3.5))")
    assert refusal.code == "invalid_data"
    assert "3.5 in column 'x', row 4" in refusal.detail


@pytest.mark.parametrize(
    ("right", "limit"),
    [
        pytest.param("x + " * 20_000 + "x", "characters", id="length"),
        pytest.param("(" * 2_000 + "x" + ")" * 2_000, "nesting", id="parentheses"),
        pytest.param("-" * 2_000 + "x", "nesting", id="signs"),
        pytest.param("*".join(f"v{i}" for i in range(60)), "terms", id="crossing"),
        pytest.param(f"({'+'.join(f'v{i}' for i in range(60))})^60", "terms", id="power"),
        pytest.param("poly(x, 1e9)", "degrees", id="degree"),
    ],
)
def test_a_formula_past_a_limit_is_refused(right, limit):
    refusal = refusal_of(f"y ~ {right}")
    assert refusal.code == "too_large"
    assert limit in refusal.detail


PIECES = st.sampled_from(["x", "a", "y", "0", "1", "2", "1e999", "factor(x)", "poly(x, 2)"])
RIGHT_SIDES = st.recursive(
    PIECES,
    lambda inner: (
        st.builds("{}{}{}".format, inner, st.sampled_from("+-*/:^|,"), inner)
        | st.builds("{}({})".format, st.sampled_from(["", "I", "log", "scale", "offset"]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=200)
@given(RIGHT_SIDES)
def test_any_formula_is_answered_or_refused(right):
    try:
        assert analyse("anova", DATA, formula=f"y ~ {right}")["fit"].n[0] == len(DATA)
    except Refusal as refusal:
        assert refusal.detail.endswith(".")


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ x + (a - x - 1)", ["x", "a"]),
        ("y ~ 0 + x + (a - x + 1)", ["(Intercept)", "x", "a"]),
        ("y ~ 0 + (x + a)", ["x", "a"]),
        ("y ~ (x + ((1|a)))", ["(Intercept)", "x"]),
    ],
)
def test_parentheses_let_out_no_removal_but_the_intercepts(formula, expected):
    assert labels(formula) == expected
