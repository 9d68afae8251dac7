"""Generalized fits reach the optimum where a gross outlier or a bad offset leads scoring astray."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from estimable import analyse
from estimable.models.families import negative_binomial


@pytest.mark.parametrize("far", [100, 1_000])
def test_firth_takes_the_higher_peak(far):
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    data = pd.DataFrame({"x": x, "y": 1.0 * (rng.random(100) < special.expit(x))})
    data.loc[0] = far, 1
    found, without = (
        analyse("regression", rows, formula="y ~ x", family="binomial", firth=True)["coefficients"]
        for rows in (data, data[1:])
    )
    assert_allclose(found.estimate, without.estimate, atol=1e-6)  # that row is fitted exactly


@pytest.mark.parametrize("seed", range(6))
def test_the_null_gamma_model_with_a_wrong_offset(seed):
    rng = np.random.default_rng(seed)
    x, offset = rng.normal(size=60), rng.normal(0, 4, 60)
    data = pd.DataFrame({"x": x, "o": offset, "y": rng.gamma(2, np.exp(x))})
    fit = analyse("regression", data, formula="y ~ x + offset(o)", family="gamma", link="log")[
        "fit"
    ]
    ratio = data.y / np.exp(offset)
    assert_allclose(fit.null_deviance, -2 * np.log(ratio / ratio.mean()).sum(), rtol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_one_huge_count_leaves_no_score(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(20), rng.normal(size=(20, 2))])
    y = np.append(1e8, rng.poisson(np.exp(x[1:, 1])))
    data = pd.DataFrame({"x": x[:, 1], "z": x[:, 2], "y": y})
    found = analyse("regression", data, formula="y ~ x + z", family="poisson")["coefficients"]
    assert_allclose((y - np.exp(x @ found.estimate)) @ x, 0, atol=1e-3)


def test_rows_of_a_vanishing_mean_count_in_the_dispersion():
    t = np.arange(60.0)
    data = pd.DataFrame({"t": t, "y": 100 * np.exp(-t) + np.random.default_rng(0).normal(size=60)})
    fit = analyse("regression", data, formula="y ~ t", link="log")["fit"]
    assert_allclose(fit.dispersion, fit.deviance / 58, rtol=1e-9)


def test_the_negative_binomial_deviance_of_a_mean_far_too_high():
    y, mu, theta = np.array([0.0, 3, 50]), np.array([1e17, 1e15, 2]), 1.5
    saturated, fitted = (stats.nbinom.logpmf(y, theta, theta / (theta + own)) for own in (y, mu))
    assert_allclose(negative_binomial(theta).deviance(y, mu), 2 * (saturated - fitted), rtol=1e-10)
