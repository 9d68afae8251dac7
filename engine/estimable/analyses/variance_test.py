from math import inf, nan
from typing import Any, Self

from pydantic import Field, model_validator

from estimable.analyses.examples import TRIAL
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable.core.request import Measurement
from estimable.core.table import Count, Key, Number, Table, Tables
from estimable.inference.groups import note_degenerate
from estimable.inference.homogeneity import bartlett, homogeneity_tests
from estimable.inference.samples import SampleRequest, read_samples, require_spread
from estimable.models.fit import Test
from estimable.numerics.distributions import f_critical, f_tail
from estimable.numerics.groups import Groups


class VarianceTestRequest(SampleRequest):
    variance: float | None = Field(None, gt=0)
    """For one sample: the variance under the null hypothesis."""
    mean: Measurement | None = None
    """For one sample: its mean, if that is known."""

    @model_validator(mode="after")
    def _one_design(self) -> Self:
        if (self.group is None) == (self.variance is None):
            raise ValueError("give `group` to compare samples, or `variance` to test one")
        if self.group is not None and self.mean is not None:
            raise ValueError("a known `mean` belongs to the test of one sample")
        return self


class VarianceTests(Table):
    """Tests of one variance, or that several are equal."""

    method: Key
    estimate: Number
    statistic: Number
    df: Count
    df_error: Number
    p_value: Number
    conf_low: Number
    conf_high: Number


class VarianceTestTables(Tables):
    test: VarianceTests


@analysis("variance-test", example={"response": "yield", "group": "variety", "data": TRIAL})
def variance_test(
    request: VarianceTestRequest, data: Dataset, context: Context
) -> VarianceTestTables:
    """Test one variance, or whether groups have equal variances."""
    labels, groups, values = read_samples(request, data, context, with_rows=True)
    if request.mean is None:
        require_spread(groups)
    if request.variance is not None:
        rows = [_one_sample(groups, request.variance, request, context)]
        return VarianceTestTables(test=VarianceTests.of_rows(rows))
    note_degenerate(groups, labels, context)
    rows = []
    if len(labels) == 2:
        ratio, df = float(groups.variance[0] / groups.variance[1]), groups.count - 1
        rows.append(("f_ratio", *_ratio(ratio, Test(ratio, int(df[0]), df[1]), request)))
    elif request.alternative != "two_sided":
        context.note("no_direction", "With more than two groups, `alternative` does not apply.")
    if values is None:
        tests = {"bartlett": bartlett(groups)}
    else:
        tests = homogeneity_tests(*values, groups, context)
    for name, test in tests.items():
        rows.append((name, None, test.statistic, test.df, test.df_error, test.p_value, None, None))
    return VarianceTestTables(test=VarianceTests.of_rows(rows))


def _one_sample(
    groups: Groups, null: float, request: VarianceTestRequest, context: Context
) -> tuple[Any, ...]:
    sum_sq, df = groups.sum_sq[0], int(groups.count[0]) - 1
    if request.mean is not None:
        sum_sq, df = sum_sq + groups.count[0] * groups.mean_from(request.mean)[0] ** 2, df + 1
    if not sum_sq:
        context.note("zero_variance", "The values do not vary, so the test and interval are null.")
    elif not 0 < sum_sq / df / null < inf:
        detail = f"`variance` is out of all scale with the data's, {sum_sq / df:g}. Check its unit."
        raise Refusal("invalid_request", detail, "/variance")
    return "chi_square", *_ratio(sum_sq / df, Test(sum_sq / df / null, df, inf), request)


def _ratio(estimate: float, test: Test, request: VarianceTestRequest) -> tuple[Any, ...]:
    """The row for an estimate that, over its true value, has the distribution of `test.f`."""
    if not 0 < test.f < inf:
        return estimate, nan, test.df, test.df_error, nan, nan, nan
    side, alpha = request.alternative, 1 - request.confidence
    upper, lower = test.p_value, float(f_tail(1 / test.f, test.df_error, test.df))
    p_value = {"greater": upper, "less": lower, "two_sided": min(2 * min(upper, lower), 1)}[side]
    alpha /= 2 if side == "two_sided" else 1
    low = nan if side == "less" else float(estimate / f_critical(alpha, test.df, test.df_error))
    high = nan if side == "greater" else float(estimate * f_critical(alpha, test.df_error, test.df))
    return estimate, test.statistic, test.df, test.df_error, p_value, low, high
