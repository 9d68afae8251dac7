from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from estimable.analyses.examples import TRIAL
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.arrays import Bools
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing
from estimable.core.factor import Factor
from estimable.core.frame import complete_rows, note_censored
from estimable.core.request import Alternative, Names, require_apart
from estimable.core.table import Count, Key, Number, Table, Tables
from estimable.design.options import FactorRequest
from estimable.inference.estimates import Estimates
from estimable.numerics.distributions import t_critical, t_p_value
from estimable.numerics.scatter import pairwise_scatter
from estimable.plots.scatter import correlation_plots

_PERFECT = 1 - 1e-14


class CorrelationRequest(FactorRequest):
    columns: Names = Field(min_length=2)
    method: Literal["pearson", "spearman"] = "pearson"
    given: Names = []
    """Columns to partial out."""
    alternative: Alternative = "two_sided"

    def cost(self, data: Dataset) -> float:
        return (super().cost(data) + 1e-4) * len(self.columns) ** 2 / 2

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        limits.CORRELATED_COLUMNS.check(len(self.columns) + len(self.given))
        require_apart(self.columns, self.given, "`columns` and `given`")
        if named := sorted(set(self.factors).intersection([*self.columns, *self.given])):
            raise ValueError(f"{listing(named)} is a factor, and only numbers can be correlated")
        return self


class Correlations(Table):
    """Each pair of columns, on the rows that are complete for it."""

    x: Key
    y: Key
    n: Count
    covariance: Number
    estimate: Number
    statistic: Number
    df: Number
    p_value: Number
    conf_low: Number
    conf_high: Number


class CorrelationTables(Tables):
    pairs: Correlations


@analysis("correlation", example={"columns": ["yield", "nitrogen"], "data": TRIAL})
def correlation(request: CorrelationRequest, data: Dataset, context: Context) -> CorrelationTables:
    """Correlate each pair of columns: Pearson or Spearman, plain or partial."""
    data.require_rows("correlation")
    request.require_factors(data)
    frame = complete_rows(data, request.given, {}, context)
    usable = frame.as_dataset()
    columns = {name: usable.numbers(name) for name in request.columns}
    note_censored(data, columns, {}, context)
    if gappy := [name for name, column in columns.items() if column.missing is not None]:
        context.note("rows_dropped", f"Each pair leaves out its rows that lack {listing(gappy)}.")
    scatter = pairwise_scatter(
        [column.values for column in columns.values()],
        [column.missing for column in columns.values()],
        [frame.numbers(name) for name in request.given],
        ranked=request.method == "spearman",
    )
    places = np.arange(len(columns))
    x, y = np.nonzero(places[:, None] < places)
    n, df, products = scatter.n[x, y], scatter.df[x, y] - 1, scatter.products[x, y]
    if df.max() < 1:
        detail = f"A correlation's test needs {3 + len(request.given)} complete rows. Add rows."
        raise Refusal("insufficient_data", detail)
    spreads = np.sqrt(scatter.squares)
    r = products / (spreads * spreads.T)[x, y]
    perfect = np.abs(r) > _PERFECT
    r[perfect] = np.sign(r[perfect])
    testable = np.where(perfect | (df < 1), np.nan, r)
    statistic = testable * np.sqrt(df / (1 - testable**2))
    fisher = Estimates(np.arctanh(testable), np.where(df > 1, (df - 1) ** -0.5, np.nan), np.inf)
    critical = t_critical(1 - request.confidence, np.inf, request.alternative)
    low, high = (
        np.where(np.isinf(z), np.nan, np.tanh(z))
        for z in fisher.interval(critical, request.alternative)
    )

    def note(code: str, pairs: Bools, reason: str) -> None:
        if not np.count_nonzero(pairs):
            return
        names = [
            f"{request.columns[x[i]]} and {request.columns[y[i]]}" for i in np.flatnonzero(pairs)
        ]
        context.note(code, f"{reason}: {listing(names)}.")

    note("too_few_values", df < 2, "Too few rows are complete for a test or an interval")
    note("zero_variance", np.isnan(r) & (df > 0), "A column without variance has no correlation")
    note("perfect_fit", perfect & (df > 0), "A perfect correlation has no test or interval")
    plain = request.method == "pearson" and not request.given
    if request.plots:
        values = {name: column.values for name, column in columns.items()}
        kind = f"{'Partial ' * bool(request.given)}{request.method.title()} correlation"
        context.plots |= correlation_plots(values, x, y, r, kind)
    return CorrelationTables(
        pairs=Correlations(
            x=Factor(x, tuple(columns)),
            y=Factor(y, tuple(columns)),
            n=n.astype(np.int64),
            covariance=products / np.where(n > 1, n - 1, np.nan) if plain else None,
            estimate=r,
            statistic=statistic,
            df=np.where(df > 0, df, np.nan),
            p_value=t_p_value(statistic, df, request.alternative),
            conf_low=low,
            conf_high=high,
        )
    )
