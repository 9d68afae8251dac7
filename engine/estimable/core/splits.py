"""One request as many: its cells and responses, each with its own answer, and those joined."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

from estimable.core import limits
from estimable.core.arrays import Ints
from estimable.core.context import Batch, Context, Host
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.core.factor import rows_by_code
from estimable.core.frame import complete_rows
from estimable.core.request import DataRequest
from estimable.core.result import Note, Plot, Result, Section
from estimable.core.source import Source
from estimable.core.table import Table, Text

_Request = TypeVar("_Request", bound=DataRequest)
Outcomes = dict[str, Result | Refusal]

_BATCH_SIZE = 64


class Splits(Table):
    """How each split ended."""

    status: Text
    code: Text


class Split(NamedTuple):
    """One independent part of a request."""

    label: str
    cell: int
    response: int


class _WithinSplit(Host):
    """The splits are the parts, so each does its own work in one piece."""

    def __init__(self, outer: Host) -> None:
        self.outer = outer

    def load(self, source: Source) -> Dataset:
        return self.outer.load(source)


def answer_splits(
    answer: Callable[[_Request, Dataset, Context], Result],
    request: _Request,
    data: Dataset,
    context: Context,
) -> Outcomes:
    cells, splits = _splits(request, data, context)
    host, responses = _WithinSplit(context.host), request.responses

    @lru_cache(maxsize=1)
    def part(cell: int, batch: int) -> tuple[Dataset, Batch | None]:
        some = responses[batch * _BATCH_SIZE : (batch + 1) * _BATCH_SIZE]
        return data.take(cells[cell]) if cells else data, Batch(some) if len(some) > 1 else None

    def outcome(number: int) -> Result | Refusal:
        label, cell, response = splits[number]
        try:
            rows, batch = part(cell, response // _BATCH_SIZE)
            asked = request.for_split(label, responses[response] if responses else None)
            if number >= limits.PLOTTED_SPLITS and asked.plots:
                asked = asked.model_copy(update={"plots": False})
            return answer(asked, rows, Context(context.wanted, host, label, batch))
        except Refusal as refusal:
            return refusal.with_traceback(None)

    labels = Counter(split.label for split in splits)
    if repeated := [label for label, count in labels.items() if count > 1]:
        detail = f"Two splits get the label {listing(repeated)}. Rename what holds a colon."
        raise Refusal("invalid_data", detail)
    if request.plots and len(splits) > limits.PLOTTED_SPLITS:
        context.note("plots_limited", f"Only the first {limits.PLOTTED_SPLITS} splits have plots.")
    request.check_splits(labels)
    return dict(zip(labels, context.host.map(outcome, len(splits)), strict=True))


def joined(
    outcomes: Outcomes,
    analysis: str,
    table_types: Mapping[str, type[Table]],
    shared: Mapping[str, Table | None],
    context: Context,
) -> Result:
    """`shared` are the rows that belong to no split."""
    results = {label: own for label, own in outcomes.items() if isinstance(own, Result)}
    codes = [own.code if isinstance(own, Refusal) else None for own in outcomes.values()]
    if not results:
        raise next(own for own in outcomes.values() if isinstance(own, Refusal))
    notes = list(context.notes)
    for label, outcome in outcomes.items():
        if isinstance(outcome, Refusal):
            notes.append(Note("split_failed", f"{quote(label)}: {outcome.detail}", label))
        else:
            notes += outcome.notes
    tables: dict[str, Table | None] = {}
    for name, table_type in table_types.items():
        parts: dict[str | None, Table | None] = {None: shared.get(name)}
        parts |= {label: result.tables[name] for label, result in results.items()}
        found = {label: part for label, part in parts.items() if part is not None}
        is_shown = found and context.wants(name)
        tables[name] = table_type.concatenate(found.values(), list(found)) if is_shown else None
    # A failed split is never hidden, whichever tables were asked for.
    status = ["failed" if code else "ok" for code in codes]
    tables["splits"] = Splits(split=list(outcomes), status=status, code=codes)
    plots: dict[str, Plot] = {}
    sections: list[Section] = []
    summary: list[str] = []
    for label, result in results.items():
        if result.plots or result.sections:
            plots |= {f"{label}: {name}": plot for name, plot in result.plots.items()}
            sections += [replace(section, split=label) for section in result.sections]
            summary += [f"{label}: {sentence}" for sentence in result.summary]
    return Result(analysis, tables, notes, plots, sections, summary)


def _splits(
    request: DataRequest, data: Dataset, context: Context
) -> tuple[list[Ints], list[Split]]:
    """With the rows of each cell of `split_by`."""
    if request.responses and data.is_summary:
        raise Refusal("invalid_request", "`summary` data have one response only.", "/responses")
    if not request.split_by:
        limits.SPLITS.check(len(request.responses))
        request.remark_on_splits({}, context)
        return [], [Split(name, 0, number) for number, name in enumerate(request.responses)]
    declared = {name: request.declared_levels(name) for name in request.split_by}
    frame = complete_rows(data, [], declared, context)
    cells = frame.cells(request.split_by)
    limits.SPLITS.check(cells.count * max(len(request.responses), 1))
    request.remark_on_splits(cells.factors, context)
    places, endings = frame.places(), [f":{name}" for name in request.responses] or [""]
    return [places[own] for own in rows_by_code(cells.codes)], [
        Split(label + ending, cell, number)
        for cell, label in enumerate(context.label_cells(cells.factors))
        for number, ending in enumerate(endings)
    ]
