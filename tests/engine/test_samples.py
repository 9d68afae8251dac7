"""describe, t-test, variance-test and correlation: identities, degenerate data and refusals."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from estimable import Refusal, analyse
from estimable.core.factor import Factor, cross
from estimable.numerics.groups import summarize

MANY_ROWS = 40_000  # several blocks


def sample(n=60, groups=3):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({name: rng.integers(-99, 99, n).astype(float) for name in "xyz"})
    return data.assign(g=rng.integers(groups, size=n), arm=np.arange(n) % 2, id=np.arange(n) // 2)


def codes(answer):
    return {note.code for note in answer.notes}


def numbers(table):
    return table.select_dtypes("number").astype(float)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("groups", [1, 2, 7, 3_000])
def test_every_route_to_group_statistics_is_exact_beside_a_huge_mean(groups, in_order, weighted):
    data = sample(MANY_ROWS, groups).assign(w=lambda d: 1 + weighted * d.x.abs())
    data.loc[1, "g"] = groups - (groups == 1)  # a group that no sample of the rows finds
    data.loc[3, "g"] = data.g[1]
    data = data.sort_values("g") if in_order else data
    group, y, w = (data[name].to_numpy() for name in "gyw")
    found = summarize(y + 2.0**44, group, group.max() + 1, w if weighted else None)
    mean = np.bincount(group, w * y) / np.bincount(group, w)
    assert_array_equal(found.count, np.bincount(group))
    assert_allclose(found.mean_from(2.0**44), mean, atol=1e-11)
    assert_allclose(found.sum_sq, np.bincount(group, w * (y - mean[group]) ** 2), rtol=1e-12)


@pytest.mark.parametrize("distinct", [1, 5, 200, 5_000])
def test_numbers_become_levels_in_rising_order(distinct):
    values = np.random.default_rng(0).integers(distinct, size=MANY_ROWS) / 2 - 1
    values[7] = np.nan
    factor, (places, levels) = Factor.of_numbers(values), pd.factorize(values, sort=True)
    assert_array_equal(factor.codes, places)
    assert factor.levels == tuple(f"{level:g}" for level in levels)


@pytest.mark.parametrize("levels", [3, 300, 30_000])
def test_cells_are_those_that_occur_however_rare(levels):
    rows = np.random.default_rng(0).integers(levels - 1, size=(2, MANY_ROWS))
    rows[:, 1] = levels - 1
    factors = {name: Factor(own, ("",) * levels) for name, own in zip("ab", rows, strict=True)}
    cells, (keys, places) = cross(factors, MANY_ROWS), np.unique([levels, 1] @ rows, False, True)
    assert_array_equal(cells.codes, places)
    assert_array_equal(cells.factors["a"].codes * levels + cells.factors["b"].codes, keys)


@pytest.mark.parametrize(
    ("name", "fields", "table", "columns"),
    [
        ("describe", {"columns": "y", "by": "g"}, "descriptives", ["skewness", "kurtosis"]),
        ("t-test", {"response": "y", "group": "arm"}, "test", ["statistic", "df", "hedges_g"]),
        ("variance-test", {"response": "y", "group": "g"}, "test", ["statistic", "p_value"]),
        ("correlation", {"columns": ["x", "y"], "given": "z"}, "pairs", ["estimate", "p_value"]),
    ],
)
@pytest.mark.parametrize(("unit", "origin"), [(1, 1e13), (1e-90, 0), (1e90, 0)])
def test_the_unit_and_origin_do_not_matter(name, fields, table, columns, unit, origin):
    data = sample()
    moved = analyse(name, data.assign(y=data.y * unit + origin), **fields)[table]
    assert_allclose(moved[columns], analyse(name, data, **fields)[table][columns], rtol=1e-10)


def test_large_samples_agree_with_scipy():
    data = sample(MANY_ROWS).assign(y=lambda d: np.exp(d.y / 50))
    samples = [group.to_numpy() for _, group in data.groupby("g").y]
    found = analyse("describe", data, columns="y", by="g")["descriptives"]
    assert_allclose(found["skewness"], [stats.skew(s, bias=False) for s in samples])
    assert_allclose(found["kurtosis"], [stats.kurtosis(s, bias=False) for s in samples])
    tests = analyse("variance-test", data, response="y", group="g")["test"].statistic
    assert_allclose(tests[2:], [stats.levene(*samples, center=c)[0] for c in ("mean", "median")])


def test_an_outlier_costs_the_trimmed_mean_no_digits():
    values = [i / 10 for i in range(19)] + [1e18]
    found = analyse("describe", pd.DataFrame({"y": values}), columns="y")["descriptives"]
    assert found.trimmed_mean[0] == pytest.approx(sum(map(Fraction, values[1:-1])) / 18, rel=1e-14)


def test_empty_small_and_constant_groups_are_described_as_far_as_they_go():
    y = [None, 4.0, None, 1, 3, 0.3, 0.1 + 0.2, 0.3, 0.3, None]
    answer = analyse("describe", pd.DataFrame({"y": y, "g": [*"abcddeeeef"]}), columns="y", by="g")
    table = answer["descriptives"]
    assert table.n.tolist() == [0, 1, 0, 2, 4, 0]
    for centre in "mean", "median", "trimmed_mean":
        assert_allclose(table[centre], [np.nan, 4, np.nan, 2, 0.3, np.nan])
    assert_array_equal(table.sd, [np.nan, np.nan, np.nan, 2**0.5, 0, np.nan])
    assert table.skewness.isna().all()
    assert codes(answer) == {"too_few_values", "zero_variance"}


def test_pairs_are_matched_by_id_in_any_order():
    data = sample()
    wide = data.pivot(index="id", columns="arm", values="y")
    expected = analyse("t-test", wide, response="0", paired_with="1")["test"]
    shuffled = data.sample(frac=1, random_state=0)
    found = analyse("t-test", shuffled, response="y", group="arm", subject="id")["test"]
    assert_allclose(numbers(found), numbers(expected))


@pytest.mark.parametrize("origin", [0, 1e9])
def test_a_constant_difference_is_not_significant(origin):
    data = pd.DataFrame({"x": origin + np.arange(30) * 0.7}).assign(y=lambda d: d.x + 0.1)
    answer = analyse("t-test", data, response="y", paired_with="x")
    assert answer["test"].p_value.isna().all()
    assert "zero_variance" in codes(answer)


def test_a_group_of_one_has_a_student_test_only():
    data = pd.DataFrame({"y": [5.0, 1, 2], "g": [*"abb"]})
    answer = analyse("t-test", data, response="y", group="g")
    assert_allclose(answer["test"].statistic, [np.nan, 3.5 / 0.75**0.5])
    assert answer["test"].hedges_g.isna().all()
    assert codes(answer) == {"single_row", "too_few_values"}


@pytest.mark.parametrize("origin", [0, 1e9])
def test_groups_of_two_have_no_levene_test(origin):
    data = sample(12).assign(y=lambda d: origin + d.y / 7)
    answer = analyse("variance-test", data, response="y", group="id")
    assert answer["test"].p_value.isna().tolist() == [False, False, True, True]
    assert "zero_variance" in codes(answer)


def test_many_groups_have_no_one_sided_test():
    answer = analyse("variance-test", sample(), response="y", group="g", alternative="less")
    assert codes(answer) == {"no_direction"}


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_each_pair_uses_its_own_complete_rows(method):
    data = sample(3_000)[[*"xyz", "g", "id"]].astype(float)
    gaps = np.random.default_rng(0).random(data.shape) < [0.2, 0.2, 0.2, 0, 0]
    data = data.mask(gaps).assign(y=lambda d: d.y.where(d.x.notna(), 1e9))  # far from the rest
    found = analyse("correlation", data, columns=list(data), method=method)["pairs"]
    assert_allclose(found.estimate, data.corr(method).to_numpy()[np.triu_indices(5, 1)])


def test_constant_and_perfect_pairs_have_no_test():
    data = sample().assign(y=lambda d: 0.7 - d.x / 3, z=0.1)
    answer = analyse("correlation", data, columns=[*"xyz"])
    assert_array_equal(answer["pairs"].estimate, [-1, np.nan, np.nan])
    assert answer["pairs"].p_value.isna().all()
    assert codes(answer) == {"perfect_fit", "zero_variance"}


def test_nothing_is_left_of_a_column_that_given_explains():
    data = sample().assign(y=lambda d: d.z / 3 + 1e6, x=lambda d: d.z / 7)
    answer = analyse("correlation", data, columns=["x", "y"], given="z")
    assert answer["pairs"].estimate.isna().all()
    assert codes(answer) == {"zero_variance"}


@pytest.mark.parametrize(
    ("name", "fields", "code"),
    [
        ("describe", {"columns": "empty"}, "insufficient_data"),
        ("t-test", {"response": "y", "group": "g"}, "invalid_design"),
        ("t-test", {"response": "y", "group": "arm", "subject": "g"}, "invalid_data"),
        ("t-test", {"response": "y", "mu": 1e308}, "invalid_request"),
        ("t-test", {"response": "y", "sigma": [1, 2]}, "invalid_request"),
        ("t-test", {"response": "y", "equivalence": [1, -1]}, "invalid_request"),
        ("variance-test", {"response": "y"}, "invalid_request"),
        ("variance-test", {"response": "y", "variance": 1e-307}, "invalid_request"),
        ("correlation", {"columns": ["x", "y"], "given": "g", "factors": "g"}, "invalid_request"),
        ("correlation", {"columns": ["x", "empty"]}, "insufficient_data"),
    ],
)
def test_refusals(name, fields, code):
    with pytest.raises(Refusal) as refusal:
        analyse(name, sample().assign(empty=np.nan), **fields)
    assert refusal.value.code == code


@pytest.mark.parametrize("n", [400, 5_000, 300_000])
def test_a_weightless_group_leaves_the_others_their_means(n):
    random = np.random.default_rng(8)
    group, y = random.integers(2, size=n), random.normal(size=n)
    group[[1, 2]], y[[1, 2]] = 2, [50, 51]  # which a sample misses, so the sums are formed twice
    with np.errstate(invalid="ignore"):
        found = summarize(y, group, 3, np.where(group == 0, 0.0, 1.0))
    np.testing.assert_allclose(found.mean, [np.nan, y[group == 1].mean(), 50.5])


@pytest.mark.parametrize("n", [600, 200_000])
@pytest.mark.parametrize("seed", range(4))
def test_pairs_that_differ_by_the_rounding_of_rare_large_values_have_no_test(n, seed):
    y = np.exp(3 * np.random.default_rng(seed).normal(size=n))
    y[::2] = 0
    frame = pd.DataFrame({"y": y, "z": y * 0.1 * 10})
    answer = analyse("t-test", frame, response="y", paired_with="z")
    assert answer["test"].p_value.isna().all()
    assert "zero_variance" in [note.code for note in answer.notes]
