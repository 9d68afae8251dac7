import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import stdtr

from estimable.numerics.studentized_range import range_quantile, range_tail

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/studentized_range.json").read_text())


@pytest.mark.parametrize("k", [3, 10, 100, 1000])
def test_tail_matches_mpmath(k):
    q, df, p = np.array([[r["q"], float(r["df"]), r["p"]] for r in REFERENCE if r["k"] == k]).T
    assert_allclose(range_tail(q, k, df), p, rtol=1e-10)
    singly = [range_tail(q[[i]], k, df[i])[0] for i in range(len(q))]
    assert_allclose(singly, p, rtol=1e-10)


@pytest.mark.parametrize("df", [0.01, 0.5, 1, 2.5, 17, 400, 1e7, 9e12, 2e13, np.inf])
def test_two_means_give_the_t_distribution(df):
    q = np.geomspace(1e-6, 1e20, 3000)
    expected = 2 * stdtr(df, -q / np.sqrt(2))
    p = range_tail(q, 2, df)
    assert_allclose(p[expected > 1e-15], expected[expected > 1e-15], rtol=1e-9)
    assert_allclose(p[expected > 1e-290], expected[expected > 1e-290], rtol=1e-7)


def test_a_tail_does_not_depend_on_its_batch():
    random = np.random.default_rng(1)
    q, df = random.uniform(0, 15, 20_000), random.uniform(8, 64, 20_000)
    singly = [range_tail(q[[i]], 100, df[i])[0] for i in range(0, len(q), 100)]
    assert_allclose(range_tail(q, 100, df)[::100], singly, rtol=1e-10)


@pytest.mark.parametrize("k", [2, 7, 1000])
@pytest.mark.parametrize("alpha", [0.999, 0.5, 0.05, 1e-15])
def test_quantile_inverts_the_tail(k, alpha):
    df = np.r_[np.geomspace(0.3, 1e6, 49), np.inf].reshape(5, 10)
    q = range_quantile(alpha, k, df)
    assert_allclose(range_tail(q, k, df), alpha, rtol=1e-9)
    assert range_quantile(alpha, k, df[1, 2]).shape == ()
    assert_allclose(range_quantile(alpha, k, df[1, 2]), q[1, 2], rtol=1e-9)


@pytest.mark.parametrize("k", [2, 5, 1000])
@pytest.mark.parametrize("df", [1.0, 30.0, np.inf])
def test_ends_of_the_range(k, df):
    assert_array_equal(range_tail(np.array([0, np.inf, np.nan]), k, df), [1, 0, np.nan])
    assert range_tail(np.array([]), k, df).shape == (0,)


def test_missing_df_gives_nan():
    df = np.array([np.nan, 0.0])
    assert np.isnan(range_tail(np.array([0.0, 3.0]), 4, df)).all()
    assert np.isnan(range_quantile(0.05, 4, df)).all()
    assert np.isnan(range_quantile(0.05, 4, np.nan))


def test_the_smallest_tails_do_not_vanish():
    assert range_tail(np.array([1e305]), 5, 1.0)[0] > 0
    assert range_tail(np.array([54.0]), 5, np.inf)[0] > 0


def test_a_quantile_beyond_the_largest_float_is_infinite():
    assert range_quantile(0.05, 5, 0.001) == np.inf
