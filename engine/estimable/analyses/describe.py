import numpy as np
from pydantic import Field

from estimable.analyses.examples import TRIAL
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing
from estimable.core.frame import complete_rows, drop_unused_levels, note_censored
from estimable.core.request import Names
from estimable.core.table import Tables
from estimable.design.options import FactorRequest
from estimable.inference.descriptives import Descriptives, descriptives
from estimable.plots.distributions import sample_plots

_PLOTTED_COLUMNS = 20


class DescribeRequest(FactorRequest):
    columns: Names = Field(min_length=1)
    """The numeric columns. Each leaves out its own missing values."""
    by: Names = []
    """Describe each cell of these factors."""

    def cost(self, data: Dataset) -> float:
        return (super().cost(data) + 2e-4) * len(self.columns)


class DescribeTables(Tables):
    descriptives: Descriptives


@analysis("describe", example={"columns": ["yield", "nitrogen"], "by": "variety", "data": TRIAL})
def describe(request: DescribeRequest, data: Dataset, context: Context) -> DescribeTables:
    """Describe the location, spread and shape of columns, by group."""
    data.require_rows("describe")
    request.require_factors(data)
    request.refuse_nested(request.by, kept_apart_by=request.by)
    declared = {name: request.declared_levels(name) for name in request.by}
    frame = drop_unused_levels(complete_rows(data, [], declared, context), context)
    cells = frame.cells(request.by)
    limits.TABLE_ROWS.check(cells.count * len(request.columns), "The table `descriptives`")
    levels = context.label_cells(cells.factors) or None
    grouped = frame.as_dataset()

    def of_column(name: str) -> Descriptives:
        column, codes = grouped.numbers(name), cells.codes
        note_censored(data, {name: column}, frame.factors, context)
        values, missing = column.values, np.zeros(cells.count, dtype=np.int64)
        if column.missing is not None:
            missing = np.bincount(codes[column.missing], minlength=cells.count)
            values, codes = values[~column.missing], codes[~column.missing]
        table = descriptives(name, values, codes, levels, missing, request.confidence, context)
        if request.plots and name in request.columns[:_PLOTTED_COLUMNS]:
            context.plots |= sample_plots(table, values, name, request.by)
        return table

    table = Descriptives.concatenate(map(of_column, request.columns))
    if not any(table.cells("n")):
        detail = f"Every value of {listing(request.columns)} is missing. Name other columns."
        raise Refusal("insufficient_data", detail)
    return DescribeTables(descriptives=table)
