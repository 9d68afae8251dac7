"""Tests that groups have equal variances."""

from collections.abc import Callable
from functools import partial
from math import inf, nan

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.models.fit import Test
from estimable.numerics.groups import Groups, standardized_moments, summarize
from estimable.numerics.order import quantile_places, values_at

_MOST_IN_PAIRS = 0.25  # of the degrees of freedom within groups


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
    """Of `grouped` values. If they are differences, `size` is that of the operands."""
    count, classical = groups.count.astype(np.intp), bartlett(groups)
    (medians,) = values_at(values, count, quantile_places(count, [0.5]))
    unit = (groups.sum_sq.sum() / len(values)) ** -0.5
    fourth = standardized_moments(values, codes, groups, np.full(len(count), unit))[1]
    excess = float(fourth.sum()) / len(values) - 1
    sizes = np.abs(groups.mean) + size
    tests = {
        "bartlett": classical,
        "box": classical._replace(f=classical.f * 2 / excess if excess > 1e-9 else nan),
    }
    centres = {
        "levene": groups.deviations,
        "brown_forsythe": lambda some, own: some - medians[own],
    }
    for name, deviations in centres.items():
        distances = partial(_distances, values, deviations)
        tests[name] = _equal_means(summarize(distances, codes, len(count), size=sizes))
    if groups.sum_sq.any() and np.isnan(tests["levene"].f):
        context.note(
            "zero_variance",
            "Within each group all values lie equally far from the centre, as in groups of two, "
            "so the tests on these distances are null.",
        )
    if groups.sum_sq.any() and np.count_nonzero(count == 2) > _MOST_IN_PAIRS * (count - 1).sum():
        context.note(
            "groups_of_two",
            "In a group of two, both values lie equally far from the centre, so tests on such "
            "distances find unequal variances far too often. Rely on bartlett alone.",
        )
    return tests


def _distances(
    values: Floats, deviations: Callable[[Floats, Ints | int], Floats], rows: slice, own: Ints | int
) -> Floats:
    return np.abs(deviations(values[rows], own))


def _equal_means(groups: Groups) -> Test:
    n, within = groups.count, groups.sum_sq.sum()
    df, df_error = len(n) - 1, n.sum() - len(n)
    between = n @ (groups.mean - n @ groups.mean / n.sum()) ** 2
    return Test(float(between / df / (within / df_error)) if within else nan, df, float(df_error))
