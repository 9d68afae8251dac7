import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.special import ndtr, stdtr

from estimable.numerics import dunnett
from estimable.numerics.dunnett import dunnett_quantile, dunnett_tail, product_loadings
from estimable.numerics.studentized_range import range_tail

REFERENCE = Path(__file__).parents[1] / "reference"
MPMATH = json.loads((REFERENCE / "dunnett.json").read_text())
MVTNORM = json.loads((REFERENCE / "dunnett.mvtnorm.json").read_text())
both_sides = pytest.mark.parametrize("two_sided", [True, False])


def product(loadings):
    correlation = np.outer(loadings, loadings).astype(float)
    np.fill_diagonal(correlation, 1)
    return correlation


def tail(t, correlation, df, two_sided):
    t = np.atleast_1d(t).astype(float)
    return dunnett_tail(t, np.array(correlation), np.full(t.shape, float(df)), two_sided)


@pytest.mark.parametrize("case", MPMATH)
def test_product_form_matches_mpmath(case):
    correlation = product(np.repeat(case["loadings"], case["repeats"]))
    p = tail(case["t"], correlation, case["df"], case["two_sided"])
    assert_allclose(p, case["p"], rtol=1e-9)


@pytest.mark.parametrize("name", MVTNORM)
def test_correlated_means_match_mvtnorm(name):
    correlation = np.array(MVTNORM[name]["correlation"])
    assert product_loadings(correlation) is None
    for case in MVTNORM[name]["tails"]:
        p = tail(case["t"], correlation, case["df"], case["two_sided"])
        assert_allclose(p, case["p"], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "loadings", [[0.4], [0.9, -0.3], [0, 0, 0], [0, 0.5, 0.7], [1, 0.2, -0.6, 0], [1e-5, 0.9, 0.99]]
)
def test_product_form_is_recognised(loadings):
    assert_allclose(product(product_loadings(product(loadings))), product(loadings), atol=1e-12)


@both_sides
def test_limits_of_the_loadings(two_sided):
    t, sides = np.linspace(0.01 if two_sided else -5, 30, 60), 1 + two_sided
    independent = -np.expm1(6 * np.log1p(-sides * ndtr(-t)))
    assert_allclose(tail(t, np.eye(6), np.inf, two_sided), independent, rtol=1e-9)
    for identical in (np.ones((1, 1)), np.ones((4, 4))):
        assert_allclose(tail(t, identical, 5, two_sided), sides * stdtr(5, -t), rtol=1e-9)


@pytest.mark.parametrize("rho", [-1, -0.9999, -0.3, 0.8, 0.999999])
def test_orthant_probability(rho):
    expected = 0.75 - np.arcsin(rho) / (2 * np.pi)
    assert_allclose(tail([-1e-12, 0, 1e-12], [[1, rho], [rho, 1]], 3, False), expected, rtol=1e-9)


@pytest.mark.parametrize("k", [3, 5, 8])
def test_all_pairs_give_the_studentized_range(k):
    first, second = np.triu_indices(k, 1)
    pairs = (np.eye(k)[first] - np.eye(k)[second]) / np.sqrt(2)
    t = np.r_[np.linspace(0, 5, 101), 8, 20]
    for df in (3, np.inf):
        p, expected = tail(t, pairs @ pairs.T, df, True), range_tail(t * np.sqrt(2), k, df)
        assert_allclose(p, expected, rtol=0, atol=1e-4)
        assert_allclose(p, expected, rtol=0.01)


@both_sides
@pytest.mark.parametrize("size", [2, 50])
def test_independent_blocks_multiply(size, two_sided):
    blocks = [product(row) for row in np.random.default_rng(2).uniform(0.5, 0.9, (2, size))]
    t = np.r_[np.linspace(-3, 5, 161), 8, 20]
    a, b = (tail(t, block, np.inf, two_sided) for block in blocks)
    p = tail(t, block_diag(*blocks), np.inf, two_sided)
    assert_allclose(p, a + b - a * b, rtol=0, atol=1e-4)
    assert_allclose(p, a + b - a * b, rtol=0.02)


@both_sides
@pytest.mark.parametrize("name", MVTNORM)
def test_tail_lies_between_unadjusted_and_bonferroni(name, two_sided):
    t = np.geomspace(0.01, 60, 200)
    unadjusted = (1 + two_sided) * stdtr(200, -t)
    p = tail(t, MVTNORM[name]["correlation"], 200, two_sided)
    assert (unadjusted <= p).all()
    assert (p <= np.minimum(6 * unadjusted, 1)).all()


@both_sides
@pytest.mark.parametrize("alpha", [0.99, 0.5, 0.05, 1e-12])
@pytest.mark.parametrize(
    "correlation", [[[1.0]], product([0.3, 0.7, 0.9]), MVTNORM["robust"]["correlation"]]
)
def test_quantile_inverts_the_tail(correlation, alpha, two_sided):
    correlation, df = np.array(correlation), np.array([30, 1, 4.5, np.inf, 30])
    t = dunnett_quantile(alpha, correlation, df, two_sided)
    assert_allclose(dunnett_tail(t, correlation, df, two_sided), alpha, rtol=1e-9)


def test_sampling_gives_the_same_digits_each_time():
    correlation = MVTNORM["blocks"]["correlation"]
    first = tail([1, 2, 5], correlation, 12, True)
    dunnett._sampled_distribution.cache_clear()
    assert_array_equal(tail([1, 2, 5], correlation, 12, True), first)


@both_sides
def test_infinite_and_missing_values(two_sided):
    correlation = product([0.5, 0.6, 0.7])
    assert_array_equal(tail([-np.inf, np.inf, np.nan], correlation, 8, two_sided), [1, 0, np.nan])
    assert np.isnan(tail(2, correlation, np.nan, two_sided)).all()
    assert np.isnan(dunnett_quantile(0.05, correlation, np.array([np.nan]), two_sided)).all()
