"""Means, post-hoc tests, contrasts and trends: identities, degenerate data and refusals."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import Refusal, analyse
from estimable.inference.letters import compact_letters
from estimable.numerics import dunnett

every_weighting = pytest.mark.parametrize("weighting", ["equal", "proportional", "cells"])


def sample(n=120, seed=1, **sizes):
    rng = np.random.default_rng(seed)
    sizes = {"a": 4, "b": 3, "c": 2} | sizes
    data = pd.DataFrame({f: [f"{f}{i}" for i in rng.integers(k, size=n)] for f, k in sizes.items()})
    return data.assign(
        x=rng.normal(size=n), y=rng.normal(2 * (data.a == "a1"), 1 + (data.a > "a1"))
    )


def without(data, first, second):
    return data[~((data[first[0]] == first) & (data[second[0]] == second))]


def codes(answer):
    return {note.code for note in answer.notes}


def contrast(weights, **fields):
    return [{"name": "asked", "weights": weights, **fields}]


@every_weighting
@pytest.mark.parametrize("formula", ["y ~ a*b + c*x", "y ~ a/b*c", "y ~ a/b + c"])
@pytest.mark.parametrize("options", [{"coding": "helmert"}, {"reference": "b2"}])
def test_coding_changes_no_mean(formula, weighting, options):
    request = {"formula": formula, "of": "a", "weighting": weighting}
    plain = analyse("means", sample(), **request)["means"]
    coded = analyse("means", sample(), **request, factors={"b": options})["means"]
    assert plain.estimate.notna().all()
    assert_allclose(coded[["estimate", "std_error"]], plain[["estimate", "std_error"]], rtol=1e-9)


def test_a_reference_does_not_reorder_nested_levels():
    factors = {"a": {}, "b": {"nested_in": "a", "reference": "b2"}}
    means = analyse("means", sample(), response="y", factors=factors, of="b")["means"]
    observed = sample().groupby(["a", "b"]).y.mean()
    assert means.level.tolist() == [":".join(cell) for cell in observed.index]
    assert_allclose(means.estimate, observed)


def test_simple_effects_do_not_depend_on_how_the_interaction_is_written():
    crossed, nested = (
        analyse("means", sample(), formula=formula, of="a", by="b")["tests"].statistic
        for formula in ("y ~ a*b", "y ~ a/b")
    )
    assert_allclose(nested, crossed)


def test_an_empty_cell_has_no_mean_by_cell_weights_and_leaves_the_test():
    data = without(sample(), "a1", "c0")
    answer = analyse("means", data, formula="y ~ a*b + c", of="a", by="c", weighting="cells")
    assert np.flatnonzero(answer["means"].estimate.isna()).tolist() == [1]
    assert answer["tests"].df.tolist() == [2, 3]
    assert "not_estimable" in codes(answer)


def test_effects_sum_to_zero_along_each_factor():
    effects = analyse("means", sample(), formula="y ~ a*b", of=["a", "b"], tables=["effects"])
    means = sample().groupby(["a", "b"]).y.mean().unstack().to_numpy()
    rows, columns = means.mean(axis=1) - means.mean(), means.mean(axis=0) - means.mean()
    both = means - means.mean() - rows[:, None] - columns
    assert_allclose(effects["effects"].estimate, np.r_[rows, columns, both.ravel()])


@pytest.mark.parametrize("seed", range(20))
def test_letters_mark_the_largest_sets_of_alike_levels(seed):
    rng, size = np.random.default_rng(seed), 7
    alike = np.triu(rng.random((size, size)) < rng.random(), 1)
    alike = alike | alike.T | np.eye(size, dtype=bool)
    subsets = (s for count in range(size) for s in combinations(range(size), count + 1))
    sets = [set(subset) for subset in subsets if alike[np.ix_(subset, subset)].all()]
    largest = sorted(sorted(one) for one in sets if not any(one < other for other in sets))
    expected = [
        "".join(chr(ord("a") + i) for i, members in enumerate(largest) if level in members)
        for level in range(size)
    ]
    assert compact_letters(alike) == expected


def test_letters_agree_with_the_comparisons():
    answer = analyse("posthoc", sample(a=8), formula="y ~ a", of="a", methods=["lsd"])
    letters = answer["letters"].set_index("level").letters.map(set)
    pairs = answer["comparisons"]
    shared = [bool(letters[p.level_1] & letters[p.level_2]) for p in pairs.itertuples()]
    assert shared == (pairs.p_value >= 0.05).tolist()
    assert 0 < sum(shared) < len(shared)


@pytest.mark.parametrize(
    "method", ["tukey", "bonferroni", "sidak", "scheffe", "games_howell", "dunnett"]
)
def test_an_interval_ends_at_zero_where_its_level_is_the_p_value(method):
    request = {"formula": "y ~ a + b + x", "of": "a", "methods": method}
    first = analyse("posthoc", sample(n=40), **request)["comparisons"].iloc[0]
    again = analyse("posthoc", sample(n=40), **request, confidence=1 - first.p_value)
    assert again["comparisons"].loc[0, ["conf_low", "conf_high"]].abs().min() < 1e-7


@pytest.mark.parametrize(("n", "groups"), [(1100, 3), (1100, 40), (60, 4)])
def test_bell_mccaffrey_df_follow_their_definition(n, groups):
    data = sample(n, a=groups)
    pairs = analyse("posthoc", data, formula="y ~ a + x", of="a", methods="games_howell")
    x = np.c_[data.a.to_numpy()[:, None] == [f"a{i}" for i in range(groups)], data.x]
    pulls = np.linalg.pinv(x)
    m = np.eye(n) - x @ pulls
    g = m * (pulls[0] - pulls[1]) ** 2 / np.diag(m)
    assert_allclose(pairs["comparisons"].df[0], np.trace(g) ** 2 / (g * g.T).sum(), rtol=1e-9)


def test_a_joint_test_with_unequal_variances_follows_its_definition():
    data, rows = sample(40), np.array([[1, -1, 0, 0], [0, 1, 0, -1]])
    request = {"formula": "y ~ a + x", "of": "a", "unequal_variances": True}
    joint = analyse("contrasts", data, **request, contrasts=contrast(rows.tolist()))["joint"]
    x = np.c_[pd.get_dummies(data.a), data.x].astype(float)
    m = np.eye(len(x)) - x @ np.linalg.pinv(x)
    pulls = np.linalg.qr((rows @ np.linalg.pinv(x)[:4]).T)[0].T
    forms = [m * (a * b / np.diag(m)) @ m for a in pulls for b in pulls]
    df = 2 * 3 / sum(2 * (form**2).sum() for form in forms)
    distance = pulls @ data.y
    wald = distance @ np.linalg.solve(pulls * (m @ data.y) ** 2 / np.diag(m) @ pulls.T, distance)
    assert_allclose([joint.statistic[0], joint.df_error[0]], [wald / 2 * (df - 1) / df, df - 1])


@pytest.mark.parametrize("unit", [1e-90, 1e90])
@pytest.mark.parametrize("method", ["games_howell", "games_howell_residual"])
def test_the_unit_changes_no_p_value(method, unit):
    request = {"formula": "y ~ a + b", "of": "a", "methods": method}
    plain, scaled = (
        analyse("posthoc", sample().assign(y=sample().y * u), **request)["comparisons"].p_value
        for u in (1, unit)
    )
    assert_allclose(scaled, plain, rtol=1e-9)


def test_games_howell_answers_beside_constant_groups_and_a_group_of_one():
    data = pd.DataFrame({"a": list("aaabbbcccd"), "y": [1, 1, 1, 2, 2, 2, 3, 5, 4, 9]})
    answer = analyse("posthoc", data, formula="y ~ a", of="a", methods="games_howell")
    assert answer["comparisons"].p_value.notna().tolist() == [0, 1, 0, 1, 0, 0]
    assert codes(answer) == {"zero_variance", "no_residual_df"}


def test_scheffe_keeps_its_dimension_where_only_differences_are_estimable():
    data, model = without(sample(), "b0", "c0"), {"formula": "y ~ a + b*c", "of": "a"}
    assert analyse("means", data, **model)["means"].estimate.isna().all()
    pairs = analyse("posthoc", data, **model, methods="scheffe")["comparisons"]
    asked = analyse("contrasts", data, **model, adjust="scheffe", contrasts=contrast([1, -1, 0, 0]))
    assert_allclose(asked["contrasts"].p_value[0], pairs.p_value[0])


def test_redundant_rows_change_no_joint_test():
    rows = [[1, -1, 0, 0], [0, 1, -1, 0], [1, 0, -1, 0], [0, 0, 1, -1]]
    joint = analyse("contrasts", sample(), formula="y ~ a*b", of="a", contrasts=contrast(rows))
    term = analyse("anova", sample(), formula="y ~ a*b")["anova"].set_index("term").loc["a"]
    figures = ["df", "sum_sq", "p_value"]
    assert_allclose(joint["joint"].loc[0, figures].astype(float), term[figures].astype(float))


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_a_trend_splits_the_sum_of_squares_even_without_residual_df(unit):
    data = pd.DataFrame({"dose": list("abcd"), "y": [2.0, 3.5, 3.0, 7.0]})
    factors = {"dose": {"scores": [0, unit, 3 * unit, 10 * unit]}}
    answer = analyse("trend", data, formula="y ~ dose", of="dose", factors=factors)
    sums = answer["trend"].groupby("kind").sum_sq.sum()
    assert_allclose(sums[["unweighted", "weighted"]], 3 * data.y.var())
    assert answer["trend"].p_value.isna().all()
    assert codes(answer) == {"no_residual_df", "scores_by_order"}


@pytest.mark.parametrize(
    ("name", "fields", "code", "words"),
    [
        ("means", {"of": "c"}, "invalid_request", "not a fixed factor"),
        ("means", {"by": "a"}, "invalid_request", "both"),
        ("posthoc", {"methods": "dunnett", "control": "a9"}, "unknown_level", "a9"),
        ("posthoc", {"control": "a1"}, "invalid_request", "dunnett"),
        ("posthoc", {"methods": "games_howell", "vcov": {"cluster": "c"}}, "unsupported", "vcov"),
        ("contrasts", {"contrasts": contrast([1, -1])}, "invalid_request", "needs 4"),
        ("contrasts", {"contrasts": contrast({"a9": 1})}, "unknown_level", "a9"),
        ("contrasts", {"contrasts": contrast({"a1": 0})}, "invalid_request", "not 0"),
        ("contrasts", {"contrasts": contrast({"a1": 1e-200})}, "invalid_request", "1e-30"),
        (
            "contrasts",
            {"contrasts": contrast([{"a1": 1}, {"a1": 2}], value=1)},
            "invalid_request",
            "follow from",
        ),
        ("trend", {}, "ambiguous_variable", "scores"),
        (
            "trend",
            {"degree": 4, "factors": {"a": {"scores": [1, 2, 3, 4]}}},
            "invalid_request",
            "at most 3",
        ),
    ],
)
def test_a_refusal_names_its_cause(name, fields, code, words):
    with pytest.raises(Refusal, match=words) as refusal:
        analyse(name, sample(), **{"formula": "y ~ a + b", "of": "a"} | fields)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("means", {"of": ["a", "b", "c"]}, "100,000 means"),
        ("posthoc", {"of": ["a", "b"]}, "1,000 means"),
        ("posthoc", {"of": "a", "by": ["b", "c"]}, "100,000 means"),
    ],
)
def test_too_many_means_are_refused(name, fields, words):
    with pytest.raises(Refusal, match=words) as refusal:
        analyse(name, sample(600, a=50, b=50, c=50), formula="y ~ a + b + c", **fields)
    assert refusal.value.code == "too_large"


@pytest.mark.parametrize("levels", [8, 11])
def test_dunnett_refuses_what_it_cannot_answer_within_its_accuracy(levels, monkeypatch):
    monkeypatch.setattr(dunnett, "_BUDGET", 1)
    data = sample(a=levels, b=levels)
    with pytest.raises(Refusal, match="within 1e-4"):
        analyse("posthoc", data, formula="y ~ a + b", of=["a", "b"], methods="dunnett")
