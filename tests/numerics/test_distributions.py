import numpy as np
import pytest
from scipy import special

from estimable.numerics.distributions import t_p_value


@pytest.mark.parametrize("df", [1, 2.5, 97, np.inf])
def test_many_statistics_get_the_p_values_that_each_would_alone(df):
    t = np.append(np.random.default_rng(0).normal(0, 4, 30_000), [0, 8, -8, 30, np.nan, 8 - 1e-15])
    # scipy's Cauchy tail is itself 2e-13 off near 0.
    exact = np.arctan2(1, t) / np.pi if df == 1 else special.stdtr(df, -t)
    np.testing.assert_allclose(t_p_value(t, df, "greater"), exact, rtol=2e-13)
