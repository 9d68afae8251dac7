"""Factors of many levels are worked on by their codes, with the results of their columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from estimable import analyse
from estimable.design import design
from estimable.models import reduction
from estimable.models.reduction import cells
from estimable.numerics import indicators
from estimable.numerics.indicators import Indicators

ROBUST = ["HC0", "HC3", {"cluster": "firm"}]


def panel(n=4_000):
    """Unbalanced, with a rare reference level, and columns that the factors determine."""
    rng = np.random.default_rng(3)
    firm, week, shift = (
        1 + rng.integers(69, size=n),
        rng.integers(30, size=n),
        rng.integers(3, size=n),
    )
    firm[:2] = 0
    x, effect = rng.normal(size=n), rng.normal(size=70)[firm] + rng.normal(size=30)[week]
    factors = {"firm": firm, "week": week, "shift": shift, "sector": firm // 10}
    factors["season"] = week // 2 + 15 * (firm >= 35)  # no season links the two halves
    return pd.DataFrame(
        {name: [f"{name}{c}" for c in own] for name, own in factors.items()}
    ).assign(
        x=x,
        age=1990 + firm**2 / 70,
        w=rng.uniform(0.1, 9, n),
        y=effect + x + rng.normal(size=n) * (1 + shift),
        count=rng.poisson(np.exp(effect / 2)) * (firm != 5),
    )


def trending():
    """The year follows the week, so the firms' trends add up to effects of the weeks."""
    data = panel()
    data["year"] = 1990.0 + data.week.str[4:].astype(int)
    data["dose"] = np.select([data.firm == "firm1", data.firm == "firm2"], [0, 0.1], data.w)
    return data.assign(day=data.year + 1e-3 * data.x)


@pytest.fixture
def projections(monkeypatch):
    """Whether each attempt through the margins came to an end."""
    found, root = [], Indicators.root

    def watched(*arguments):
        found.append((own := root(*arguments)) is not None)
        return own

    monkeypatch.setattr(Indicators, "root", watched)
    return found


@pytest.fixture
def agrees(monkeypatch):
    def check(analysis, data, **fields):
        by_codes = analyse(analysis, data, **fields)
        monkeypatch.setattr(design, "_WIDE_FACTOR", 10**6)
        monkeypatch.setattr(design, "_WIDE_INTERACTION", 10**6)
        monkeypatch.setattr(reduction, "SPARED_BY_MARGINS", 10**6)
        monkeypatch.setattr(reduction, "few_covariates", lambda _: None)
        by_columns = analyse(analysis, data, **fields)
        assert by_codes.notes == by_columns.notes
        for name, table in by_columns.items():
            assert_frame_equal(by_codes[name], table, rtol=1e-8, atol=1e-10)

    return check


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ firm + week",
        "y ~ firm + week + x",
        "y ~ 0 + x + week + firm",
        "y ~ firm + week*shift + shift:x + offset(w)",
        "y ~ firm + week + sector + x",
        "y ~ firm + season + x",
        "y ~ firm + week + age + x",
        "y ~ age + firm + week",
        "y ~ sector/firm + week + x",
        "y ~ firm*x + week",
        "y ~ x + firm*year + week",
        "y ~ week + firm/I(year - 2000) + age",
        "y ~ firm*day + week",  # near such a sum, yet not aliased
        "y ~ firm*dose + week",  # constant in two firms
        "y ~ 0 + firm:x + week:w",
        "y ~ firm*(x + year) + week*shift",
        "y ~ firm + firm:x:w + week",
        "y ~ firm*year + poly(x, 8)",
    ],
)
def test_crossed_factors_and_their_slopes(agrees, projections, formula, weights):
    agrees("regression", trending(), formula=formula, weights=weights)
    assert projections[0]


@pytest.fixture
def reductions(monkeypatch):
    calls, reduce = [], cells.cell_triangles
    monkeypatch.setattr(cells, "cell_triangles", lambda *a: calls.append(a) or reduce(*a))
    return calls


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ firm*x",
        "y ~ 0 + firm:x + offset(w)",
        "y ~ x:firm + shift + age",
        "y ~ firm/poly(x, 2) + w",  # the rare firm has too few rows for its curve
        "y ~ firm*(x + age)",
        "y ~ shift*firm*x",
        "y ~ sector/firm*x",
    ],
)
def test_a_slope_for_each_level(agrees, reductions, formula, weights):
    agrees("regression", panel(), formula=formula, weights=weights)
    assert reductions


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": "y ~ week*x", "vcov": "HC3"},
        {"formula": "y ~ firm*x", "vcov": "HC1"},
        {"formula": "y ~ x*shift*week", "vcov": "HC2"},
        {"formula": "y ~ week*x*w"},
        {"formula": "y ~ x*week*poly(w, 2)"},
        {"formula": "count ~ week*x", "family": "poisson"},
        {"formula": "y ~ week*x", "factors": {"week": {"coding": "helmert"}}},
    ],
    ids=str,
)
def test_terms_with_a_slope_for_each_level(agrees, reductions, fields):
    agrees("anova", panel(), **fields)
    assert reductions


@pytest.mark.parametrize("fields", [{}, {"weights": "w"}, {"family": "poisson"}], ids=str)
@pytest.mark.parametrize("formula", ["count ~ week*dose", "count ~ week/dose + x"])
@pytest.mark.parametrize(("control", "dose"), [("week0", 0), ("week7", 0), ("week7", 0.1)])
def test_a_control_at_one_dose_has_no_slope(agrees, reductions, control, dose, formula, fields):
    data = panel().assign(dose=lambda d: np.where(d.week == control, dose, 3000 + 900 * d.x.abs()))
    data["x"] = data.w**2
    agrees("anova", data, formula=formula, **fields)
    assert reductions


@pytest.mark.parametrize("vcov", ["classical", "HC3"])
@pytest.mark.parametrize(
    "formulas", [["y ~ week + w", "y ~ week*w"], ["y ~ week*w", "y ~ week*poly(w, 2)"]]
)
def test_comparing_slopes(agrees, formulas, vcov):
    agrees("compare", panel(), formulas=formulas, vcov=vcov)


@pytest.mark.parametrize("weights", [None, "w"])
def test_long_data_have_each_level_s_own_line(reductions, weights):
    """Sorted, far from zero, and with one dominant level in which the covariate is constant."""
    rng = np.random.default_rng(2)
    level = np.sort(rng.choice(30, 150_000, p=[0.02 / 29] * 29 + [0.98]))
    x = 1.7e9 + np.where(level == 29, 0.3, rng.uniform(0, 1e4, len(level)))
    y = level * (x - 1.7e9) / 1e4 + rng.normal(size=len(x))
    data = pd.DataFrame({"a": level, "x": x, "y": y, "w": 0.1})
    found = analyse("regression", data, formula="y ~ 0 + a + a:x", factors="a", weights=weights)
    lines = [np.polyfit(x[level == own] - 1.7e9, y[level == own], 1)[0] for own in range(29)]
    assert_allclose(found["coefficients"].estimate[30:], [*lines, np.nan], rtol=1e-9)
    assert reductions


@pytest.mark.parametrize(
    "fields",
    [{"vcov": "HC1"}, {"vcov": {"cluster": "season"}}, {"family": "poisson"}],
    ids=str,
)
def test_trends_of_levels_in_other_fits(agrees, projections, fields):
    agrees("regression", trending(), formula="count ~ x + firm/I(year - 2000) + week", **fields)
    assert projections[0]


def test_slopes_that_are_nearly_alike_go_by_their_columns(agrees, projections):
    agrees("anova", trending(), formula="y ~ firm*(x + I(x + w/100)) + week", ss_type=1)
    assert not any(projections)


@pytest.mark.parametrize("larger", ["y ~ week + firm*x", "y ~ week + firm + poly(x, 2)"])
def test_nesting_is_seen_through_the_margins(projections, larger):
    formulas = ["y ~ firm + week + x", larger]
    found = analyse("compare", panel(), formulas=formulas, vcov="HC1")
    assert found["comparison"].p_value[1] > 0
    assert all(projections)


@pytest.mark.parametrize("coding", ["sum", "helmert"])
def test_any_coding(agrees, projections, coding):
    factors = {"firm": {"coding": coding}, "week": {"reference": "week7"}}
    agrees("regression", panel(), formula="y ~ firm + week + x", factors=factors, vcov="HC2")
    assert projections[0]


@pytest.mark.parametrize("vcov", ["classical", *ROBUST], ids=str)
@pytest.mark.parametrize(
    "fields",
    [
        {"formula": "y ~ week*shift + x", "weights": "w"},
        {"formula": "y ~ shift/week/x + poly(age, 2)"},
        {"formula": "y ~ week*shift + age + I(age^2)"},  # which needs refining
        {"formula": "count ~ shift*week + x:week", "family": "poisson"},
    ],
    ids=str,
)
def test_wide_interactions(agrees, fields, vcov):
    agrees("regression", panel(), vcov=vcov, **fields)


@pytest.mark.parametrize("vcov", ROBUST, ids=str)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ firm", "y ~ firm + x", "y ~ firm + week + sector + x"])
def test_robust_errors(agrees, formula, weights, vcov):
    data = panel()
    data.loc[0, "firm"] = "alone"
    data.loc[data.firm == "firm9", "y"] = 0.1
    agrees("regression", data, formula=formula, weights=weights, vcov=vcov)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("factors", ["firm", "firm + week"])
@pytest.mark.parametrize(
    ("model", "is_spared"),
    [
        ("y ~ x", True),
        ("y ~ x + age", False),  # nothing of `age` is left within a firm
        ("I(y + 1e4*age) ~ x", False),  # and here next to nothing of the response
    ],
)
def test_long_data_take_one_pass_if_enough_is_left(monkeypatch, model, is_spared, factors, weights):
    fields = {"formula": f"{model} + {factors}", "weights": weights}
    data, passes, by_rows = panel(70_000), [], indicators.reduce_rows
    monkeypatch.setattr(indicators, "reduce_rows", lambda *a: passes.append(1) or by_rows(*a))
    found = analyse("regression", data, **fields)
    assert len(passes) == (not is_spared)
    monkeypatch.setattr(indicators, "_ROUGH_TOTALS", 1e9)
    for name, table in analyse("regression", data, **fields).items():
        assert_frame_equal(found[name], table, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_covariate_of_the_levels_is_aliased_beside_a_dominant_level(weights, seed):
    rng = np.random.default_rng(seed)
    level = np.sort(rng.choice(30, 70_000, p=[0.01 / 29] * 29 + [0.99]))
    data = pd.DataFrame({"a": level, "x": rng.normal(size=30)[level], "w": 0.1})
    data["y"] = rng.normal(size=len(data))
    fit = analyse("regression", data, formula="y ~ factor(a) + x", weights=weights)["fit"]
    assert fit["rank"].item() == 30


def test_equal_weights_change_nothing_where_crossed_effects_cancel():
    rng = np.random.default_rng(1)
    cohort, age = rng.integers(200, size=70_000), rng.integers(6, size=70_000)
    x, y = age + rng.normal(size=(2, 70_000))
    data = pd.DataFrame({"cohort": cohort, "period": cohort // 3 + age, "x": x, "y": y, "w": 0.1})
    fields = {"formula": "y ~ x + cohort + period", "factors": ["cohort", "period"]}
    plain, weighted = (
        analyse("regression", data, weights=weights, **fields)["coefficients"].statistic[1]
        for weights in (None, "w")
    )
    assert plain == pytest.approx(weighted, abs=1e-10)


def test_leverage(agrees):
    agrees("diagnostics", panel(), formula="y ~ firm + week + x", tables=["observations"])


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_a_level_of_only_zeros(agrees, projections, vcov):
    agrees("regression", panel(), formula="count ~ firm + week + x", family="poisson", vcov=vcov)
    assert all(projections[:3])


def test_a_link_of_no_weight_is_still_a_link(agrees, projections):
    data = panel()
    data.loc[:1, ["season", "w"]] = [["season20", 1e-12], ["season3", 1.0]]
    agrees("anova", data, formula="y ~ firm + season", weights="w", ss_type=1, tables=["anova"])
    assert projections == [False]


def test_refinement_finds_the_coefficients_of_exact_data():
    """Whole numbers throughout, and residuals that cancel in pairs."""
    data = panel().assign(year=lambda d: 2000 + (3 * d.x).round())
    data["y"] = data.firm.str.len() * 7 + 5 - 3 * data.year + 2 * data.year**2
    data = pd.concat([data.assign(y=data.y + side) for side in (-1e4, 1e4)])
    table = analyse("regression", data, formula="y ~ firm + week + year + I(year^2)")[
        "coefficients"
    ]
    assert_allclose(table.estimate.iloc[[0, -2, -1]], [40, -3, 2], rtol=1e-9)


def test_refinement_finds_each_level_s_slope():
    data = panel().assign(day=lambda d: 2_460_000 + (9 * d.x).round())
    data["y"] = data.firm.str.len() * (data.day - 2_460_000) + data.week.str.len()
    data = pd.concat([data.assign(y=data.y + side) for side in (-1e4, 1e4)])
    table = analyse("regression", data, formula="y ~ firm/day + week")["coefficients"]
    assert_allclose(table.estimate.iloc[-70:], [5] * 10 + [6] * 60, rtol=1e-12)


def test_an_exact_fit_is_noticed(projections):
    data = panel()
    data["y"] = 1e6 + data.age / 3 + data.week.str.len() * 0.1 + data.x
    found = analyse("regression", data, formula="y ~ firm + week + x")
    assert projections[0]
    assert [note.code for note in found.notes] == ["perfect_fit"]
