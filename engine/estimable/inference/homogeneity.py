"""Tests that groups have equal variances."""

from math import inf, nan

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.models.fit import Test
from estimable.numerics.groups import Groups, summarize
from estimable.numerics.order import arranged, quantile_places, quantiles


def bartlett(groups: Groups) -> Test:
    df, k = groups.count - 1, len(groups.count)
    if not groups.sum_sq.all():
        return Test(nan, k - 1, inf)
    pooled = groups.sum_sq.sum() / df.sum()
    correction = 1 + ((1 / df).sum() - 1 / df.sum()) / (3 * (k - 1))
    statistic = max(float(df @ np.log(pooled / groups.variance) / correction), 0.0)
    return Test(statistic / (k - 1), k - 1, inf)


def homogeneity_tests(
    values: Floats, codes: Ints, groups: Groups, context: Context, size: float = 0.0
) -> dict[str, Test]:
    """`size` is that of the numbers whose differences the values are, if they are."""
    count, classical = groups.count.astype(np.intp), bartlett(groups)
    ordered, codes = arranged(values, codes, count, quantile_places(count, [0.5]))
    (medians,) = quantiles(ordered, count, [0.5])
    from_mean, from_median = ordered - groups.rough_mean.repeat(count), ordered
    from_mean -= groups.correction.repeat(count)
    from_median -= medians.repeat(count)
    squares = from_mean * from_mean
    squares /= groups.sum_sq.sum() / len(values)
    excess = float(np.einsum("i,i", squares, squares)) / len(values) - 1
    sizes = np.abs(groups.mean) + size
    tests = {
        "bartlett": classical,
        "box": classical._replace(f=classical.f * 2 / excess if excess > 1e-9 else nan),
    }
    for name, deviations in ("levene", from_mean), ("brown_forsythe", from_median):
        distances = np.abs(deviations, out=deviations)
        tests[name] = _equal_means(summarize(distances, codes, len(count), size=sizes))
    if groups.sum_sq.any() and np.isnan(tests["levene"].f):
        context.note(
            "zero_variance",
            "Within each group all values lie equally far from the centre, as in groups of two, "
            "so the tests on these distances are null.",
        )
    return tests


def _equal_means(groups: Groups) -> Test:
    n, within = groups.count, groups.sum_sq.sum()
    df, df_error = len(n) - 1, n.sum() - len(n)
    between = n @ (groups.mean - n @ groups.mean / n.sum()) ** 2
    return Test(float(between / df / (within / df_error)) if within else nan, df, float(df_error))
