"""Observed groups: their table, and tests of their means that allow unequal variances."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from estimable.core.context import Context
from estimable.core.errors import listing
from estimable.core.table import Count, Key, Number, Table
from estimable.inference.estimates import Estimates
from estimable.models.fit import Test
from estimable.numerics.distributions import satterthwaite_df
from estimable.numerics.groups import Groups


class GroupMeans(Table):
    """Each observed group, with an interval from its own variance."""

    level: Key
    n: Count
    mean: Number
    sd: Number
    std_error: Number
    conf_low: Number
    conf_high: Number


def mean_estimates(groups: Groups) -> Estimates:
    return Estimates(groups.mean, np.sqrt(groups.variance / groups.count), groups.count - 1)


def group_table(
    groups: Groups, labels: Sequence[str], confidence: float, context: Context
) -> GroupMeans:
    means = mean_estimates(groups)
    low, high = means.confidence_interval(confidence)
    note_degenerate(groups, labels, context)
    return GroupMeans(
        level=labels,
        n=groups.count.astype(np.int64),
        mean=means.estimate,
        sd=np.sqrt(groups.variance),
        std_error=means.std_error,
        conf_low=low,
        conf_high=high,
    )


def note_degenerate(groups: Groups, labels: Sequence[str], context: Context) -> None:
    if groups.sum_sq.all():
        return
    if single := list(compress(labels, groups.count == 1)):
        context.note(
            "single_row",
            "A group of one row has no SD of its own, so figures that need one are null: "
            f"{listing(single)}.",
        )
    if constant := list(compress(labels, (groups.count > 1) & (groups.sum_sq == 0))):
        context.note(
            "zero_variance",
            "A group of equal values has a variance of 0, so figures that divide by it are null: "
            f"{listing(constant)}.",
        )


def note_small_groups(groups: Groups, context: Context) -> None:
    """Beyond this bound, Welch's test rejects about 10% of true nulls or more at a level of 5%."""
    k = len(groups.count)
    if k > 4 and groups.sum_sq.all() and (k - 2) * np.mean(1 / (groups.count - 1)) ** 2 > 0.75:
        context.note(
            "small_groups",
            "With so many groups of so few rows, Welch's test and Games-Howell find differences "
            "far too often. If the variances may be equal, rely on the classical F and on Tukey.",
        )


def welch_test(groups: Groups) -> Test:
    """As R's `oneway.test`."""
    k, n = len(groups.count), groups.count
    weights = n / groups.variance
    shares, means = weights / weights.sum(), groups.mean_from(groups.rough_mean[0])
    unevenness = ((1 - shares) ** 2 / (n - 1)).sum() / (k**2 - 1)
    between = weights @ (means - shares @ means) ** 2 / (k - 1)
    return Test(float(between / (1 + 2 * (k - 2) * unevenness)), k - 1, float(1 / (3 * unevenness)))


def brown_forsythe_test(groups: Groups) -> Test:
    """Their F* test of means, not that of variances."""
    n, means = groups.count, groups.mean_from(groups.rough_mean[0])
    parts = (1 - n / n.sum()) * groups.variance
    between = n @ (means - n @ means / n.sum()) ** 2
    df_error = satterthwaite_df(parts, n - 1)
    return Test(float(between / parts.sum()), len(n) - 1, float(df_error))
