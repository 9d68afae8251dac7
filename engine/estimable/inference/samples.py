"""One measured column in groups, from rows or from summary data."""

from collections.abc import Sequence
from typing import NamedTuple

from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.core.dataset import SUMMARY_COLUMNS, Dataset
from estimable.core.errors import Refusal, quote
from estimable.core.frame import Frame, complete_rows, drop_unused_levels
from estimable.core.request import Alternative, ResponseRequest
from estimable.design.options import FactorRequest
from estimable.models.model import summarize_cells
from estimable.numerics.groups import Groups, summarize
from estimable.numerics.order import grouped


class CellsRequest(ResponseRequest, FactorRequest):
    """An analysis of one column, in the cells of some factors."""


class SampleRequest(CellsRequest):
    group: str | None = None
    """The column whose levels are the samples."""
    alternative: Alternative = "two_sided"


class Samples(NamedTuple):
    labels: list[str]
    groups: Groups
    rows: tuple[Floats, Ints] | None
    """If asked for: the values, `grouped`, and their codes. Summary data have none."""


def read_cells(
    request: CellsRequest, factors: Sequence[str], data: Dataset, context: Context
) -> tuple[Frame, Floats]:
    """The complete rows, and the response: from summary data, each cell's mean."""
    request.require_factors(data)
    request.refuse_nested(factors)
    columns = SUMMARY_COLUMNS if data.is_summary else [request.measured]
    levels = {name: request.declared_levels(name) for name in factors}
    frame = drop_unused_levels(complete_rows(data, columns, levels, context), context)
    return frame, frame.numbers("mean" if data.is_summary else request.measured)


def read_samples(
    request: SampleRequest, data: Dataset, context: Context, with_rows: bool = False
) -> Samples:
    factors = [] if request.group is None else [request.group]
    frame, values = read_cells(request, factors, data, context)
    cells = frame.cells(factors)
    labels = context.label_cells(cells.factors) or [request.measured]
    if request.group is not None:
        require_two_levels(request.group, labels)
    if data.is_summary or not with_rows:
        return Samples(labels, summarize_cells(frame, values, cells), None)
    rows = grouped(values, cells.codes, cells.count)
    return Samples(labels, summarize(*rows, cells.count), rows)


def require_two_levels(group: str, levels: list[str]) -> None:
    if len(levels) < 2:
        raise Refusal(
            "insufficient_data",
            f"{quote(group)} has only the level {quote(levels[0])} in the complete rows. Add rows "
            "of another level, or leave out `group` to test one sample.",
        )


def require_spread(groups: Groups) -> None:
    if groups.count.max() < 2:
        raise Refusal("insufficient_data", "A variance needs two rows of one sample. Add rows.")
