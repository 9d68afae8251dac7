"""The tables in which a fitted model describes itself."""

from math import log
from typing import NamedTuple, TypedDict

from estimable.core.table import Count, Key, Number, Table


class FitSummary(Table):
    """The model as a whole, with its test against the intercept alone."""

    n: Count
    rank: Count
    df_residual: Count
    sigma: Number = None
    r_squared: Number = None
    adj_r_squared: Number = None
    statistic: Number = None
    df: Count = None
    p_value: Number = None
    log_likelihood: Number = None
    aic: Number = None
    bic: Number = None
    deviance: Number = None
    null_deviance: Number = None
    dispersion: Number = None
    theta: Number = None


class Totals(Table):
    """How the response's sum of squares divides, in a linear model."""

    source: Key
    sum_sq: Number
    df: Count
    mean_sq: Number


class RandomEffects(Table):
    """The variance of each random term, and last that of the residuals."""

    group: Key
    term: Key
    variance: Number
    sd: Number


class RandomCorrelations(Table):
    """Correlations between the random terms of one group."""

    group: Key
    term_1: Key
    term_2: Key
    correlation: Number


class PredictedEffects(Table):
    """The predicted random effect of each level."""

    group: Key
    level: Key
    term: Key
    estimate: Number
    std_error: Number


class SumsOfSquares(NamedTuple):
    model: float
    residual: float
    corrected: float
    total: float
    df_model: int
    df_residual: int

    @property
    def mean_sq_error(self) -> float:
        return self.residual / self.df_residual if self.df_residual else float("nan")

    def table(self, n: int) -> Totals:
        sums = [self.model, self.residual, self.corrected, self.total]
        dfs = [self.df_model, self.df_residual, n - 1, n]
        return Totals(
            source=["Model", "Residuals", "Corrected total", "Total"],
            sum_sq=sums,
            df=dfs,
            mean_sq=[total / df if df else None for total, df in zip(sums, dfs, strict=True)],
        )


class Criteria(TypedDict):
    log_likelihood: float
    aic: float
    bic: float


def information_criteria(log_likelihood: float, parameters: int, n: float) -> Criteria:
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * parameters - 2 * log_likelihood,
        "bic": log(n) * parameters - 2 * log_likelihood,
    }
