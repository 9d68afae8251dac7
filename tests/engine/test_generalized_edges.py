"""Generalized models where cells are separated, links fall or end, and rows are counts."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import analyse

COUNTS = pd.DataFrame(
    {
        "a": np.repeat(list("ABC"), 6),
        "b": ["u", "v"] * 9,
        "y": [0] * 6 + [3, 19, 5, 22, 4, 17] + [8, 35, 6, 41, 9, 38],
    }
)


def codes(answer):
    return {note.code for note in answer.notes}


def test_a_group_of_zeros_hides_no_other_effect():
    model = {"formula": "y ~ a*b", "family": "poisson"}
    answer = analyse("anova", COUNTS, **model)
    assert answer["anova"].p_value.isna().tolist() == [False, True, False]
    assert "not_estimable" in codes(answer)
    assert "b on y is significant (Type II " in analyse("report", COUNTS, **model).summary[1]


def test_one_cell_of_zeros_leaves_type_three_its_tests():
    data = COUNTS.assign(y=COUNTS.y + (COUNTS.b == "v"))
    assert (
        analyse("anova", data, formula="y ~ a*b", family="poisson")["anova"].p_value.notna().all()
    )


def test_cooks_distance_counts_a_coefficient_that_diverges():
    every, rest = (
        analyse("diagnostics", rows, formula="y ~ a", family="poisson", tables="observations")
        for rows in (COUNTS, COUNTS[6:])
    )
    assert_allclose(
        3 * every["observations"].cooks_distance[6:], 2 * rest["observations"].cooks_distance
    )


@pytest.mark.parametrize(("link", "side"), [("inverse", "below"), ("log", "above")])
def test_a_one_sided_test_names_its_side(link, side):
    question = {"analysis": "posthoc", "of": "a", "methods": "dunnett", "alternative": "greater"}
    model = {"formula": "y ~ a + b", "family": "gamma", "link": link}
    answer = analyse("report", COUNTS[6:], **model, sections=[question])
    assert f"means {side} the control's" in answer.summary[0]
    assert ("a significant" in answer.summary[0]) == (side == "above")
    assert ("falling_link" in codes(answer.sections[0])) == (side == "below")


@pytest.mark.parametrize(
    ("family", "link", "far"), [("poisson", "sqrt", 30), ("gamma", "inverse", -30)]
)
def test_there_is_no_mean_beyond_the_end_of_a_link(family, link, far):
    data, new = (
        pd.DataFrame({"x": range(5), "y": [30, 21, 12, 7, 4]}),
        pd.DataFrame({"x": [2, far]}),
    )
    answer = analyse("predict", data, formula="y ~ x", family=family, link=link, new_data=new)
    means = answer["predictions"][["mean", "mean_low", "mean_high"]]
    assert means.isna().to_numpy().tolist() == [[False] * 3, [True] * 3]
    assert "out_of_range" in codes(answer)


def test_a_table_of_counts_is_not_taken_for_its_trials():
    table = pd.DataFrame({"a": list("AABB"), "y": [0, 1] * 2, "n": [60, 40, 30, 70]})
    model = {"formula": "y ~ a", "family": "binomial", "weights": "n", "replicates": 99}
    assert "counted_rows" in codes(analyse("bootstrap", table, **model))
    assert not codes(analyse("bootstrap", table, **model, scheme="parametric")) - {"overdispersion"}


@pytest.mark.parametrize(("goal", "best"), [("minimize", "A"), ("maximize", "C")])
def test_a_setting_of_only_zeros_competes(goal, best):
    roles = {"a": {"role": "control"}, "b": {"role": "noise"}}
    model = {"formula": "y ~ a*b", "factors": roles, "goal": goal}
    counted, plain = (
        analyse("robust-design", COUNTS, **model, family=family)
        for family in ("poisson", "gaussian")
    )
    assert_allclose(counted["settings"].worst, plain["settings"].worst, atol=1e-9)
    assert counted["best_by_noise"].level.tolist() == [best] * 2


def test_a_block_of_only_zeros_makes_no_setting_zero():
    data = COUNTS[6:].assign(k=list("ppqqrr") * 2)
    data["y"] *= data.k != "p"
    roles = {"a": {"role": "control"}, "b": {"role": "noise"}}
    model = {"formula": "y ~ a*b + k", "family": "poisson", "factors": roles}
    answer = analyse("robust-design", data, **model, goal="maximize")
    assert answer["settings"]["mean"].isna().all() and "not_estimable" in codes(answer)


def settings_of(data, formula, goal, **fields):
    roles = {"a": {"role": "control"}, "b": {"role": "noise"}}
    fields = {"family": "poisson", "factors": roles} | fields
    answer = analyse("robust-design", data, formula=formula, goal=goal, **fields)
    return answer["settings"].worst.tolist(), answer["best_by_noise"].level.fillna("").tolist()


def blocks():
    """Block p has only zeros."""
    data = pd.DataFrame(product("ABC", ["dry", "wet"], "pqr"), columns=["a", "b", "k"])
    return data.assign(y=(data.index % 4 + 3) * (data.k != "p"))


@pytest.mark.parametrize(("goal", "best"), [("maximize", ""), ("minimize", "C"), (0, "C")])
def test_zeros_beat_hidden_rivals_only_if_nothing_could_be_better(goal, best):
    data = blocks().assign(y=lambda d: d.y * (d.a != "C"))
    assert settings_of(data, "y ~ a*b + k", goal)[1] == [best] * 2


def test_zeros_still_compete_with_the_means_that_are_left():
    data = blocks().assign(y=lambda d: 9 * (d.a != "C") * (d.index > 0))
    assert settings_of(data, "y ~ a*b*k", 1)[1] == ["C", "C"]


def test_a_setting_that_was_run_only_in_a_block_of_zeros_has_no_mean():
    data = blocks().query("a != 'A' or k == 'p'")
    assert settings_of(data, "y ~ a*b + k", "minimize")[1] == ["", ""]


def test_zeros_reach_a_cell_that_was_not_run():
    data = blocks().assign(y=lambda d: d.y * (d.a != "C")).query("a != 'C' or b == 'dry'")
    worst, best = settings_of(data, "y ~ a + b", "minimize")
    assert (worst[2], best) == (0, ["C", "C"])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_limit_is_taken_where_at_says(link):
    data = pd.DataFrame(product("ABC", ["dry", "wet"], range(1, 7)), columns=["a", "b", "x"])
    data = data.assign(y=(data.x > 3) * 1).query("a != 'A' or x < 3")
    model = {"formula": "y ~ a*b + x", "goal": "minimize", "family": "binomial", "link": link}
    assert_allclose(settings_of(data, **model, at={"x": 6})[0], [np.nan, 1, 1])
    assert_allclose(settings_of(data, **model, at={"x": 1})[0], [0, 0, 0])


def test_a_multinomial_replicate_without_a_column_has_failed():
    data = pd.DataFrame({"g": np.arange(18) % 3, "y": list("klmlkmmklkklmmlklm")})
    data["z"] = np.random.default_rng(0).normal(size=18) * (data.g == 0)
    model = {"formula": "y ~ 0 + z", "family": "multinomial", "clusters": "g"}
    assert "single_cluster" in codes(analyse("bootstrap", data, **model, replicates=39))


@pytest.mark.parametrize(("family", "levels"), [("multinomial", "lkm"), ("binomial", "lk")])
def test_the_reference_of_a_response_is_its_baseline(family, levels):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=40), "y": rng.choice(list(levels), 40)})
    named, ordered = (
        analyse("regression", data, formula="y ~ x", family=family, factors={"y": options})
        for options in ({"reference": "l"}, {"levels": list(levels)})
    )
    assert named["coefficients"].equals(ordered["coefficients"])
