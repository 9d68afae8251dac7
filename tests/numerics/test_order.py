import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from estimable.numerics.order import arranged, quantile_places, quantiles


@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("sizes", [[50_001], [30_000, 0, 1, 4_097, 12]])
def test_partial_order_gives_the_quantiles_of_a_full_sort(sizes, decimals):
    random, count, shares = np.random.default_rng(0), np.array(sizes), [0, 0.05, 0.25, 0.5, 1]
    codes = random.permutation(np.arange(len(count)).repeat(count))
    values = random.normal(size=len(codes)).round(decimals)
    ordered, new_codes = arranged(values, codes, count, quantile_places(count, shares))
    found = quantiles(ordered, count, shares)
    for group in np.flatnonzero(count):
        own = values[codes == group]
        assert_allclose(found[:, group], np.quantile(own, shares, method="weibull"), atol=1e-14)
        assert_array_equal(np.sort(ordered[new_codes == group]), np.sort(own))
