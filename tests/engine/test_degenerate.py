"""Designs in which a term, a test or a variance is only partly there."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import Refusal, analyse
from estimable.analyses.report.figures import number

THREE = pd.DataFrame({"a": list("AAABBBCCC"), "y": [3, 4, 6, 8, 9, 7, 5, 6, 8.0]})


def codes(answer):
    return {note.code for note in answer.notes}


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_robust_comparison_needs_no_intercept(family):
    usual, without = (
        analyse("compare", THREE, formulas=["y ~ 1", larger], vcov="HC3", family=family)
        for larger in ("y ~ a", "y ~ 0 + a")
    )
    assert_allclose(without["comparison"].p_value[1], usual["comparison"].p_value[1], rtol=1e-7)


def test_a_factor_that_holds_the_mean_is_said_to():
    data = THREE.assign(b=list("uvw") * 3)
    sentence = analyse("report", data, formula="y ~ 0 + a + b").summary[0]
    assert "all its means are 0" in sentence and "η²" not in sentence
    assert "η²" not in analyse("report", data, formula="y ~ 0 + a").summary[0]
    assert "no_intercept" in codes(analyse("anova", data, formula="y ~ 0 + a"))
    assert "not_permuted" in codes(analyse("permutation", data, formula="y ~ 0 + a", replicates=9))


@pytest.mark.parametrize("formula", ["y ~ a + c", "y ~ c + a"])
def test_a_partly_aliased_term(formula):
    data = THREE.assign(c=list("uuuuuuvvv"))
    summary = analyse("report", data, formula=formula).summary
    assert any("effect of a" in own and "only 1 of its 2 df" in own for own in summary)
    assert analyse("diagnostics", data, formula=formula)["collinearity"].gvif.isna().all()


def test_a_nested_factor_of_one_level_in_each_parent():
    data = THREE.assign(b=THREE.a.str.lower(), x=np.arange(9.0) ** 2)
    table = analyse("diagnostics", data, formula="y ~ a/b + x")["collinearity"]
    assert table.gvif.isna().tolist() == [False, False, True]


def test_a_figure_far_below_its_interval():
    assert number(1e-200, 1e200) == "1.000e-200"


@pytest.mark.parametrize("extra", [0, 1])
def test_cells_of_two_rows_do_not_look_unequal(extra):
    cells = [(a, b) for a in "ABCD" for b in "uvw"]
    data, alarms = pd.DataFrame(cells * 2 + cells[:extra], columns=["a", "b"]), 0
    for seed in range(40):
        data["y"] = np.random.default_rng(seed).normal(size=len(data))
        answer = analyse("report", data, formula="y ~ a*b", sections=[{"analysis": "diagnostics"}])
        (sentence,) = (own for own in answer.summary if "varian" in own)
        alarms += "points to" in sentence
    assert alarms <= 6 and "groups_of_two" in codes(answer.sections[0])


@pytest.mark.parametrize(
    ("cells", "test"),
    [
        ([(a, b, "c") for a in "ABCDEFGH" for b in "uv"], "Breusch-Pagan"),
        ([("ABC"[i], "uvw"[j], "pqr"[(i + j) % 3]) for i in range(3) for j in range(3)], "Shapiro"),
    ],
)
def test_a_test_that_the_design_decides_is_not_cited(cells, test):
    data = pd.DataFrame(cells, columns=["a", "b", "c"])
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    formula = "y ~ a + b" + " + c" * (data.c.nunique() > 1)
    answer = analyse("report", data, formula=formula, sections=[{"analysis": "diagnostics"}])
    assert (answer.sections[0]["tests"].p_value < 0.05).any()
    assert "few_residual_df" in codes(answer.sections[0])
    assert not any(test in sentence for sentence in answer.summary)


def test_uneven_clusters_are_no_unequal_variances_in_a_large_study_either():
    rng, rows = np.random.default_rng(0), np.arange(24_000)
    cluster = np.where(rows < 2_000, rows // 2, 1_000 + rows // 100)
    y = rng.normal(0, 3, 1_300)[cluster] + rng.normal(size=len(rows))
    data = pd.DataFrame({"a": rows < 2_000, "g": cluster, "y": y})
    answer = analyse("report", data, formula="y ~ a + (1|g)", sections={"analysis": "diagnostics"})
    assert answer.sections[0]["tests"].set_index("method").p_value["brown_forsythe"] < 1e-6
    assert not any("unequal variances" in sentence for sentence in answer.summary)


def test_many_slopes_leave_breusch_pagan_its_say():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(100, 20))).add_prefix("x")
    fields = {"response": "y", "covariates": list(data), "sections": [{"analysis": "diagnostics"}]}
    summary = analyse("report", data.assign(y=rng.normal(size=100)), **fields).summary
    assert any("Breusch-Pagan" in sentence for sentence in summary)


def test_a_term_without_margins_is_tested_whole():
    data = pd.concat([THREE.assign(b="u"), THREE.assign(b="v", y=THREE.y**2)])
    assert "only" not in analyse("report", data, formula="y ~ a:b").summary[0]


@pytest.mark.parametrize(("size", "is_liberal"), [(3, True), (8, False)])
def test_welch_on_many_small_groups(size, is_liberal):
    y = np.random.default_rng(0).normal(size=12 * size)
    answer = analyse(
        "report", pd.DataFrame({"a": list("ABCDEFGHIJKL") * size, "y": y}), formula="y ~ a"
    )
    assert ("too often" in answer.summary[0]) == is_liberal


@pytest.mark.parametrize("unit", [1, 1e6])
def test_an_interval_on_almost_no_df_is_noted(unit):
    y = np.array([0, 2, 1.02, 3.02, 2.04, 4.04]) * unit  # the two mean squares are nearly equal
    data = pd.DataFrame({"g": list("aabbcc"), "y": y})
    answer = analyse("variance-components", data, formula="y ~ (1|g)", method="anova")
    assert answer["components"].df[0] < 0.01 and "not_estimable" in codes(answer)


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ b + a"])
def test_unknown_probabilities_have_no_test(formula):
    counts = {"Au": (5, 3, 2), "Bu": (2, 3, 5), "Cv": (8, 1, 1), "Dv": (1, 2, 7)}
    rows = [(*cell, y) for cell, own in counts.items() for y in np.repeat(list("pqr"), own)]
    fields = {"formula": formula, "family": "multinomial", "of": "a"}
    data = pd.DataFrame(rows, columns=["a", "b", "y"])
    answer = analyse("means", data, **fields)
    assert answer["tests"].statistic.isna().all() and "not_estimable" in codes(answer)
    within = analyse("posthoc", data, by="b", **fields)["comparisons"]
    assert within.p_value.notna().sum() == 6  # A - B in u and C - D in v, for each outcome


@pytest.mark.parametrize("df_method", ["satterthwaite", "kenward_roger", "asymptotic"])
def test_a_residual_variance_of_zero_tests_nothing(df_method):
    """One group has two rows, which `x` fits exactly. `z` varies between the groups."""
    data = pd.DataFrame(
        {
            "g": list("aabcdefg"),
            "x": [0, 1, 0.2, 0.9, 0.4, 0.7, 0.1, 0.5],
            "z": [1, 1, 2, 3, 4, 5, 6, 7.0],
            "y": [1, 1.8, 3.4, 3.8, 3.8, 7.4, 7.2, 7.0],
        }
    )
    fields = {"formula": "y ~ x + z + (1|g)", "df_method": df_method}
    answer = analyse("regression", data, **fields)
    assert answer["coefficients"].p_value.isna().tolist() == [False, True, False]
    assert "singular_fit" in codes(answer)
    assert analyse("anova", data, **fields)["anova"].p_value.isna().tolist() == [True, False]


def with_a_level_of(rows, seed, draw):
    """The last of six levels has so few rows."""
    generator, a = np.random.default_rng(seed), np.arange(75 + rows) // 15
    x, y = draw(generator, len(a)), generator.normal(size=len(a))
    return pd.DataFrame({"a": np.array(list("abcdef"))[a], "x": x, "y": y})


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_are_fitted_exactly_blind_only_their_own_level(seed):
    data = with_a_level_of(3, seed, lambda g, _: [*g.integers(2010, 2024, 75), 2015, 2016, 2018])
    table = analyse("regression", data, formula="y ~ a*(x + I(x^2))", vcov="HC3")["coefficients"]
    assert table.term[table.std_error.isna()].tolist() == ["a[f]", "a[f]:x", "a[f]:I(x^2)"]


def test_a_singular_sandwich_is_seen_beside_timestamps():
    for seed in range(60):
        data = with_a_level_of(2, seed, lambda g, n: 1.7e9 + g.integers(3e7, size=n))
        fields = {"formula": "y ~ a/x", "vcov": "HC1"}
        assert analyse("regression", data, **fields)["fit"].p_value.isna().all()
        assert analyse("anova", data, **fields)["anova"].set_index("term").p_value.isna()["a:x"]


def test_polynomials_of_many_levels_are_refused_before_they_lose_the_rank():
    a, (x, y) = np.arange(600) % 60, np.random.default_rng(0).normal(size=(2, 600))
    fields = {"formula": "y ~ a*x", "factors": {"a": {"coding": "polynomial"}}}
    data = pd.DataFrame({"a": a, "x": x, "y": y})
    assert analyse("regression", data, **fields)["fit"]["rank"].item() == 120
    with pytest.raises(Refusal, match="another `coding`"):
        analyse("regression", data.assign(x=np.where(a < 3, 0.7, x)), **fields)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("seed", range(10))
def test_a_curve_for_each_group_over_a_month_of_julian_days(seed, family):
    generator = np.random.default_rng(seed)
    day = generator.integers(30, size=60)
    y = generator.poisson(np.exp(2 + day / 15 - day**2 / 450))
    data, fields = pd.DataFrame({"g": ["a", "b"] * 30, "y": y}), {"family": family}
    for name, table, column, rows in [
        ("regression", "coefficients", "statistic", slice(-1, None)),
        ("predict", "predictions", "std_error", slice(None)),
    ]:
        plain, dated = (
            analyse(name, data.assign(x=day + origin), formula="y ~ g*(x + I(x^2))", **fields)
            for origin in (0.0, 2_460_000.0)
        )
        assert_allclose(dated[table][column][rows], plain[table][column][rows], 1e-3, 1e-3)


@pytest.mark.parametrize("fields", [{"family": "poisson"}, {"family": "gamma", "link": "log"}])
def test_a_generalized_group_of_one_has_no_robust_error(fields):
    for seed in range(40):
        y = 1 + np.random.default_rng(seed).poisson(8, 41)
        data = pd.DataFrame({"g": ["a", "b"] * 20 + ["c"], "y": y})
        table = analyse("regression", data, formula="y ~ g", vcov="HC3", **fields)["coefficients"]
        assert table.std_error.isna().tolist() == [False, False, True]


WARDS = pd.DataFrame({"site": list("AB") * 12, "ward": list("uuvv") * 6, "y": np.arange(24.0) ** 2})
IN_SITES = {"response": "y", "factors": {"site": {}, "ward": {"nested_in": "site"}}}


def test_the_variances_of_nested_groups_are_compared_in_each_parent():
    tests = analyse("diagnostics", WARDS, of="ward", **IN_SITES)["tests"].set_index("method")
    assert tests.df["brown_forsythe"] == 3


def test_an_analysis_without_a_model_does_not_ignore_nesting():
    with pytest.raises(Refusal, match="cannot nest"):
        analyse("variance-test", WARDS, group="ward", **IN_SITES)
    fields = {"columns": "y", "factors": IN_SITES["factors"]}
    with pytest.raises(Refusal, match="cannot nest"):
        analyse("describe", WARDS, by="ward", **fields)
    assert len(analyse("describe", WARDS, by=["site", "ward"], **fields)["descriptives"]) == 4


def test_an_empty_stacked_column_keeps_its_place_in_a_trend():
    noise = np.array([-0.1, 0, 0.1])
    wide = pd.DataFrame({"t1": noise, "t2": np.nan, "t3": 2 + noise, "t4": 3 + noise})
    stack = {"columns": list(wide), "names_to": "t", "values_to": "y"}
    trend = analyse("trend", wide, formula="y ~ t", of="t", stack=stack)["trend"]
    assert trend.query("kind == 'unweighted'").p_value.iloc[1] == pytest.approx(1)


def test_a_report_does_not_round_a_date_away():
    data = WARDS.assign(year=2023 + np.arange(24) % 5 / 5)
    section = {"analysis": "posthoc", "of": "site", "at": {"year": 2023.45}}
    answer = analyse("report", data, formula="y ~ site*year", sections=[section])
    assert any("year = 2,023.45" in sentence for sentence in answer.summary)
