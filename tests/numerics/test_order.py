import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from estimable.numerics.order import grouped, quantile_places, values_at

SHARES = [0, 0.05, 0.25, 0.5, 1]
SHAPES = {
    "distinct": lambda values: values,
    "tied": np.round,
    "skewed": lambda values: np.exp(9 * values),
    "sorted": np.sort,
    "constant": np.ones_like,
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sizes", [[50_001], [30_000, 0, 1, 8_193, 12]])
def test_selection_gives_the_quantiles_of_a_full_sort(sizes, shape):
    random, count = np.random.default_rng(0), np.array(sizes)
    codes = random.permutation(np.arange(len(count)).repeat(count))
    values = SHAPES[shape](random.normal(size=len(codes)))
    untouched = values.copy()
    found = values_at(grouped(values, codes, len(count))[0], count, quantile_places(count, SHARES))
    assert_array_equal(values, untouched)
    for group in np.flatnonzero(count):
        expected = np.quantile(values[codes == group], SHARES, method="weibull")
        assert_allclose(found[:, group], expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("period", range(3, 60, 2))
def test_data_in_step_with_the_sample_do_not_mislead_it(period):
    values, count = np.random.default_rng(1).normal(size=20_000), np.array([20_000])
    values[::period] += 100
    found = values_at(values, count, quantile_places(count, SHARES))
    assert_allclose(found[:, 0], np.quantile(values, SHARES, method="weibull"), rtol=1e-12)
