"""diagnostics: influence against refits, and rounding noise that must not be tested."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from estimable import Refusal, analyse
from estimable.core.source import Source
from estimable.numerics.normality import normality_tests

ALL = ["tests", "residual_summary", "collinearity", "observations"]


def sample(n=30):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({name: rng.integers(1, 99, n).astype(float) for name in "xyzw"})
    return data.assign(a=[f"a{i % 3}" for i in range(n)], dose=np.arange(n) % 5)


def diagnose(data, formula, **fields):
    return analyse("diagnostics", data, formula=formula, tables=ALL, **fields)


def by_method(answer):
    return answer["tests"].set_index("method")


def codes(answer):
    return {note.code for note in answer.notes}


def test_influence_is_what_leaving_the_row_out_shows():
    data, model = sample(), {"formula": "y ~ a*x", "weights": "w"}
    found = diagnose(data, **model)["observations"]
    assert found.leverage.sum() == pytest.approx(6)
    for row in 0, 13:
        others = data.drop(row)
        new = analyse("predict", others, new_data=data.loc[[row]], **model)["predictions"].loc[0]
        sigma = analyse("regression", others, **model)["fit"].sigma[0]
        error = np.hypot(new.std_error, sigma / data.w[row] ** 0.5)
        assert found.studentized[row] == pytest.approx((data.y[row] - new.estimate) / error)


@pytest.mark.parametrize(("unit", "origin"), [(1, 1e7), (1e-90, 0), (1e90, 0)])
def test_the_unit_and_origin_do_not_matter(unit, origin):
    data = sample()
    moved, plain = (
        diagnose(data.assign(y=y), "y ~ a + dose") for y in (data.y * unit + origin, data.y)
    )
    assert_allclose(moved["tests"].statistic, plain["tests"].statistic, rtol=1e-7)
    assert_allclose(moved["observations"].dffits, plain["observations"].dffits, rtol=1e-7)


def test_the_scale_of_the_weights_does_not_matter():
    data = sample()
    first, second = (
        diagnose(data.assign(w=data.w * k), "y ~ a + dose", weights="w") for k in (1, 1e6)
    )
    assert_allclose(first["tests"].statistic, second["tests"].statistic)


@pytest.mark.parametrize("n", [3, 4, 7, 11, 12, 500, 5_000])
def test_shapiro_wilk_agrees_with_scipy(n):
    values = np.random.default_rng(n).gamma(30, size=n)
    assert_allclose(normality_tests(values)["shapiro_wilk"], stats.shapiro(values), rtol=1e-4)


@pytest.mark.parametrize("origin", [0, 1e9])
def test_a_perfect_fit_has_no_tests(origin):
    answer = diagnose(sample().assign(y=lambda d: origin + d.dose / 3), "y ~ a + dose")
    assert answer["tests"].statistic.isna().all()
    assert answer["observations"].standardized.isna().all()
    assert "perfect_fit" in codes(answer)


def test_constant_residuals_have_no_shape():
    data = pd.DataFrame({"x": np.arange(-10, 11) / 7}).assign(y=lambda d: 5 + d.x * 3.1)
    answer = diagnose(data, "y ~ 0 + x")
    assert answer["tests"].p_value.isna().all()
    assert answer["residual_summary"].skewness.isna().all()
    assert "zero_variance" in codes(answer)


@pytest.mark.parametrize("origin", [0, 1e9])
def test_residuals_of_one_size_show_no_unequal_variance(origin):
    group = np.arange(40) // 2
    data = pd.DataFrame({"g": group, "y": origin + group * 0.37 + np.resize([0.1, -0.1], 40)})
    answer = diagnose(data, "y ~ factor(g)")
    assert by_method(answer).p_value[["levene", "brown_forsythe", "breusch_pagan"]].isna().all()
    assert "zero_variance" in codes(answer)


def test_replicates_that_agree_but_for_an_offset_leave_no_pure_error():
    data = sample().assign(z=lambda d: d.z * 1e3 / 7, y=lambda d: d.z + d.dose**2 / 3)
    answer = diagnose(data, "y ~ dose + offset(z)")
    assert np.isnan(by_method(answer).p_value["lack_of_fit"])
    assert "zero_variance" in codes(answer)


def test_a_row_of_full_leverage_has_no_influence_figures():
    data = sample()
    data.loc[4, "a"] = "alone"
    answer = diagnose(data, "y ~ a + x")
    rows = answer["observations"]
    assert rows.leverage[4] == 1
    assert rows.row[rows.cooks_distance.isna()].tolist() == [5]
    assert "full_leverage" in codes(answer)


def test_only_aliased_terms_lack_an_inflation_factor():
    answer = diagnose(sample().assign(total=lambda d: d.x + d.z), "y ~ x + z + total + w")
    assert answer["collinearity"].gvif.isna().tolist() == [True, True, True, False]
    assert "aliased" in codes(answer)


@pytest.mark.parametrize(("n", "count"), [(1, 0), (2, 0), (3, 1), (5, 2), (8, 3), (5_001, 2)])
def test_normality_tests_appear_at_the_sizes_where_they_apply(n, count):
    assert diagnose(sample(n), "y ~ 1")["tests"].p_value.count() == count


def test_summary_data_have_no_residuals():
    cells = Source(summary=[{"a": a, "n": 5, "mean": 1, "sd": 1} for a in "pq"])
    with pytest.raises(Refusal, match="needs single rows"):
        diagnose(cells, "y ~ a")
