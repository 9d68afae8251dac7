"""Raw design matrices: agreement with single fits, and max-T against a plain loop."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import Refusal, analyse
from estimable.analyses.matrix import problem

TWO_GROUPS = np.c_[np.ones(6), [0, 0, 0, 1, 1, 1]]


def run(x, y, weights, adjust="none", tables=None, **fields):
    contrasts = [{"name": "asked", "weights": weights, **fields}]
    return analyse("matrix", x=x, y=y, contrasts=contrasts, adjust=adjust, tables=tables)


def codes(answer):
    return {note.code for note in answer.notes}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("origin", [0, 1e12])
@pytest.mark.parametrize("n", [12, 20_000])
def test_each_response_gets_its_own_regression_however_far_from_zero(n, origin):
    time, y = 1.7e9 + 60.0 * np.arange(n), origin + noise(n, 3).round(1)
    y[2, 1] = np.nan
    found = run(np.c_[time, np.ones(n)], y, [1, 0])["contrasts"]
    for response, row in zip(y.T, found.itertuples(), strict=True):
        alone = analyse("regression", pd.DataFrame({"t": time, "y": response}), formula="y ~ t")
        expected = alone["coefficients"].loc[1, ["statistic", "df"]].astype(float)
        assert_allclose([row.statistic, row.df], expected, rtol=1e-8)


@pytest.mark.parametrize("n", [12, 100_000])
def test_rounding_noise_is_not_tested(n):
    steps = 60.0 * np.arange(n)
    answer = run(np.c_[np.ones(n), 1.7e9 + steps], np.c_[np.full(n, 0.1), 0.1 * steps], [0, 1])
    assert_allclose(answer["contrasts"].estimate, [0, 0.1], rtol=1e-12)
    assert answer["contrasts"].p_value.isna().all()
    assert codes(answer) == {"perfect_fit"}


@pytest.mark.parametrize("origin", [0, 1e4])
@pytest.mark.parametrize("seed", range(12))
def test_any_rank_gives_the_pseudoinverse(seed, origin):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 3, (rng.integers(3, 9), 3)).astype(float)
    x, y = np.c_[x, (seed % 2) - x[:, 0], np.zeros(len(x))], origin + noise(len(x), 2)
    tables = ["coefficients", "null_space", "projection", "fitted", "columns"]
    answer, inverse = analyse("matrix", x=x, y=y, tables=tables), np.linalg.pinv(x, 1e-10)
    null_space = answer["null_space"].weight.to_numpy().reshape(-1, 5)
    assert_allclose(answer["coefficients"].estimate, (inverse @ y).T.ravel(), atol=1e-8)
    assert_allclose(answer["fitted"].estimate, (x @ inverse @ y).T.ravel(), atol=1e-8)
    assert_allclose(answer["projection"].weight, (x @ inverse).ravel(), atol=1e-12)
    assert_allclose(null_space.T @ null_space, np.eye(5) - inverse @ x, atol=1e-12)
    assert answer["columns"].estimable.tolist() == np.isclose(np.diag(inverse @ x), 1).tolist()


def test_a_response_that_lacks_a_group_is_null_and_leaves_the_family():
    y = noise(6, 4)
    y[3:, 1] = y[:, 2] = np.nan
    answer = run(TWO_GROUPS, y, [0, 1], "holm")
    complete = run(TWO_GROUPS, y[:, [0, 3]], [0, 1], "holm")["contrasts"].p_adjusted
    assert_allclose(answer["contrasts"].p_adjusted, [complete[0], np.nan, np.nan, complete[1]])
    assert {"not_estimable", "rows_dropped"} <= codes(answer)


def t_of_last(x, y):
    inverse = np.linalg.pinv(x)
    sigma = np.linalg.norm(y - x @ inverse @ y, axis=0) / np.sqrt(len(x) - x.shape[1])
    return inverse[-1] @ y / (np.linalg.norm(inverse[-1]) * sigma)


@pytest.mark.parametrize(
    ("alternative", "sided"), [("two_sided", abs), ("greater", np.positive), ("less", np.negative)]
)
def test_max_t_approaches_the_count_over_all_permutations(alternative, sided):
    x = np.c_[np.ones(6), noise(6, 2, seed=1)]
    y = noise(6, 4) + np.outer(x[:, 2], [0, 3, -3, 6]) + 5 * x[:, 1:2]
    null = y - 0.5 * x[:, 2:]
    residuals = null - x[:, :2] @ np.linalg.lstsq(x[:, :2], null)[0]
    largest = [sided(t_of_last(x, residuals[[*order]])).max() for order in permutations(range(6))]
    exact = [np.mean(largest >= t - 1e-9) for t in sided(t_of_last(x, null))]
    found = run(x, y, [0, 0, 1], "max_t", value=0.5, alternative=alternative)
    assert_allclose(found["contrasts"].p_adjusted, exact, atol=0.015)


def test_max_t_of_one_joint_row_is_that_of_the_single_contrast():
    y = noise(6, 5)
    single, joint = (run(TWO_GROUPS, y, weights, "max_t") for weights in ([0, 1], [[0, 1]]))
    assert_allclose(joint["joint"].p_adjusted, single["contrasts"].p_adjusted)


@pytest.mark.parametrize("sd", [1, 1e-4, 1e-8])
def test_max_t_counts_ties_however_large_the_effect(sd):
    found = run(TWO_GROUPS, 20 * TWO_GROUPS[:, 1] + sd * noise(6), [0, 1], "max_t")
    assert_allclose(found["contrasts"].p_adjusted, 2 / 20, atol=0.01)


def test_max_t_of_one_sample_flips_signs():
    x, y = np.ones((8, 1)), noise(8, 3) + np.array([0, 1, 4])
    flips = product([-1, 1], repeat=8)
    largest = [abs(t_of_last(x, y * np.c_[list(signs)])).max() for signs in flips]
    answer = run(x, y, [1], "max_t")
    exact = [np.mean(largest >= t - 1e-9) for t in abs(t_of_last(x, y))]
    assert_allclose(answer["contrasts"].p_adjusted, exact, atol=0.015)
    assert codes(answer) == {"signs_flipped"}


@pytest.mark.parametrize("weights", [[1, 0], [[1, 0], [0, 1]]])
def test_max_t_flips_signs_whenever_the_mean_is_involved(weights):
    x, y = np.c_[np.ones(20), noise(20, seed=1) / 10], noise(20, 4) + np.array([3, 0, 0, 0])
    answer = run(x, y, weights, "max_t")
    table = answer["joint" if np.ndim(weights) > 1 else "contrasts"]
    assert_allclose(table.p_adjusted, 1 - (1 - table.p_value) ** 4, atol=0.1)
    assert codes(answer) == {"signs_flipped"}
    assert not codes(run(x, y, [0, 1], "max_t"))


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"y": [1, 2]}, "invalid_data", "6 rows"),
        ({"y": [1, 2, 3, 4, 5, np.inf]}, "invalid_data", "row 6"),
        ({"y": [10**400] * 6}, "invalid_request", "Give numbers"),
        ({"x": [[1, 0], [1]]}, "invalid_request", "equal length"),
        ({"x": 0 * TWO_GROUPS}, "insufficient_data", "not all 0"),
        ({"x": 1e-200 * TWO_GROUPS}, "invalid_data", "unit"),
        ({"weights": [1, 0, 0]}, "invalid_request", "needs 2"),
        ({"y": np.where(np.eye(6, 2), np.nan, 1), "adjust": "max_t"}, "unsupported", "same rows"),
        (
            {"x": np.ones((1001, 2)), "y": noise(1001), "tables": ["projection"]},
            "too_large",
            "rows",
        ),
    ],
)
def test_a_refusal_names_its_cause(fields, code, words):
    with pytest.raises(Refusal, match=words) as refusal:
        run(**{"x": TWO_GROUPS, "y": noise(6), "weights": [0, 1]} | fields)
    assert refusal.value.code == code


def test_a_large_design_allows_fewer_patterns_of_gaps(monkeypatch):
    monkeypatch.setattr(problem, "_BASIS_VALUES", 5 * TWO_GROUPS.size)
    with pytest.raises(Refusal, match="more than 5 patterns"):
        run(TWO_GROUPS, np.where(np.eye(6), np.nan, noise(6, 6)), [0, 1])
