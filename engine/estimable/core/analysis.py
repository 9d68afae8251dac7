"""An analysis, declared once; and its run over the splits of a request."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar, get_type_hints

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Ints
from estimable.core.context import Context, Host
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, quote, suggestion
from estimable.core.factor import rows_by_code
from estimable.core.frame import complete_rows
from estimable.core.request import DataRequest, Request
from estimable.core.result import Note, Plot, Result, Section
from estimable.core.source import Source
from estimable.core.stack import stacked
from estimable.core.table import Key, Table, Tables, Text

NO_DATA = Dataset({}, 0)
"""For the analyses whose request holds all that they need."""

_Request = TypeVar("_Request", bound=Request)


class Levels(Table):
    """The level of each factor in a label that joins several, since a level may hold ':'."""

    level: Key
    factor: Key
    value: Text


class Splits(Table):
    """How each split ended."""

    status: Text
    code: Text


class Split(NamedTuple):
    """One independent part of a request."""

    label: str
    rows: Ints | None
    response: str | None


class _WithinSplit(Host):
    """The splits are the parts, so each does its own work in one piece."""

    def __init__(self, outer: Host) -> None:
        self.outer = outer

    def load(self, source: Source) -> Dataset:
        return self.outer.load(source)


@dataclass(frozen=True, eq=False)
class Analysis(Generic[_Request]):
    name: str
    function: Callable[[_Request, Dataset, Context], Tables]
    example: Mapping[str, Any]
    """A complete request body that works."""
    sections: Mapping[str, "Analysis[Any]"] = field(default_factory=dict)
    """For a report: the analyses that its sections can be."""

    @cached_property
    def request_type(self) -> type[_Request]:
        hint: type[_Request] = get_type_hints(self.function)["request"]
        return hint

    @cached_property
    def tables_type(self) -> type[Tables]:
        hint: type[Tables] = get_type_hints(self.function)["return"]
        return hint

    @cached_property
    def table_types(self) -> dict[str, type[Table]]:
        shared = {"levels": Levels, "splits": Splits} if self.takes_data else {}
        return self.tables_type.types | shared

    @cached_property
    def takes_data(self) -> bool:
        return issubclass(self.request_type, DataRequest)

    def run(self, request: _Request, data: Dataset = NO_DATA, host: Host | None = None) -> Result:
        context = Context(self.wanted(request), host or Host())
        if not isinstance(request, DataRequest):
            return self.answer(request, data, context)
        if request.missing or request.censored:
            data = replace(data, missing=request.missing, censored=request.censored)
        if request.stack:
            data = stacked(data, request.stack)
        if not (request.split_by or request.responses):
            return self.answer(request, data, context)
        with np.errstate(all="ignore"):
            splits = _splits(request, data, context)

        def outcome(number: int) -> Result | Refusal:
            label, rows, response = splits[number]
            own = Context(context.wanted, _WithinSplit(context.host), label)
            try:
                part = data if rows is None else data.take(rows)
                asked = request.for_split(label, response)
                if number >= limits.PLOTTED_SPLITS and asked.plots:
                    asked = asked.model_copy(update={"plots": False})
                return self.answer(asked, part, own)
            except Refusal as refusal:
                return refusal.with_traceback(None)

        labels = [split.label for split in splits]
        if request.plots and len(splits) > limits.PLOTTED_SPLITS:
            context.note(
                "plots_limited", f"Only the first {limits.PLOTTED_SPLITS} splits have plots."
            )
        request.check_splits(dict.fromkeys(labels))
        return self._combine(labels, context.host.map(outcome, len(splits)), context)

    def _combine(
        self, labels: list[str], outcomes: Sequence[Result | Refusal], context: Context
    ) -> Result:
        results = {s: r for s, r in zip(labels, outcomes, strict=True) if isinstance(r, Result)}
        codes = [outcome.code if isinstance(outcome, Refusal) else None for outcome in outcomes]
        if not results:
            raise next(outcome for outcome in outcomes if isinstance(outcome, Refusal))
        notes = list(context.notes)
        for label, outcome in zip(labels, outcomes, strict=True):
            if isinstance(outcome, Refusal):
                notes.append(Note("split_failed", f"{quote(label)}: {outcome.detail}", label))
            else:
                notes += outcome.notes
        own: dict[str, Table | None] = {
            "levels": _levels(context),
            "splits": Splits(
                split=labels, status=["failed" if c else "ok" for c in codes], code=codes
            ),
        }
        tables: dict[str, Table | None] = {}
        for name, table_type in self.table_types.items():
            # A failed split is never hidden, whichever tables were asked for.
            parts = [own.get(name)] if name == "splits" or context.wants(name) else []
            for label, result in results.items():
                if (table := result.tables[name]) is not None:
                    parts.append(replace(table, split=label))
            found = [part for part in parts if part is not None]
            tables[name] = table_type.concatenate(found) if found else None
        plots: dict[str, Plot] = {}
        sections: list[Section] = []
        summary: list[str] = []
        for label, result in results.items():
            plots |= {f"{label}: {name}": plot for name, plot in result.plots.items()}
            sections += [replace(section, split=label) for section in result.sections]
            summary += [f"{label}: {sentence}" for sentence in result.summary]
        return Result(self.name, tables, notes, plots, sections, summary)

    def check_table(self, name: str) -> None:
        if name not in self.table_types:
            detail = f"{self.name} has no table {quote(name)}. {suggestion(name, self.table_types)}"
            raise Refusal("invalid_request", detail, "/tables")

    def answer(self, request: _Request, data: Dataset, context: Context) -> Result:
        with np.errstate(all="ignore"):  # what is undefined is NaN, and leaves as null
            found = vars(self.function(request, data, context)) | {"levels": _levels(context)}
        tables = {
            name: found.get(name) if context.wants(name) else None for name in self.table_types
        }
        return Result(
            self.name, tables, context.notes, context.plots, context.sections, context.summary
        )

    def nothing(self) -> Result:
        return Result(self.name, dict.fromkeys(self.table_types))

    def wanted(self, request: Request) -> frozenset[str]:
        if request.tables is None:
            return frozenset(self.table_types) - self.tables_type.on_request
        for name in request.tables:
            self.check_table(name)
        return frozenset(request.tables)


def analysis(
    name: str, example: Mapping[str, Any], sections: Mapping[str, Analysis[Any]] | None = None
) -> Callable[[Callable[[_Request, Dataset, Context], Tables]], Analysis[_Request]]:
    """Declare a function as an analysis. Its annotations and docstring describe it."""
    return lambda function: Analysis(name, function, example, sections or {})


def _levels(context: Context) -> Levels | None:
    if not context.levels:
        return None
    labels, factors = zip(*context.levels, strict=True)
    return Levels(level=labels, factor=factors, value=list(context.levels.values()))


def _splits(request: DataRequest, data: Dataset, context: Context) -> list[Split]:
    if request.responses and data.is_summary:
        raise Refusal("invalid_request", "`summary` data have one response only.", "/responses")
    if not request.split_by:
        limits.SPLITS.check(len(request.responses))
        return [Split(name, None, name) for name in request.responses]
    declared = {name: request.declared_levels(name) for name in request.split_by}
    frame = complete_rows(data, [], declared, context)
    cells = frame.cells(request.split_by)
    limits.SPLITS.check(cells.count * max(len(request.responses), 1))
    places = frame.places()
    groups = [places[own] for own in rows_by_code(cells.codes)]
    responses: Sequence[str | None] = [*request.responses] or [None]
    return [
        Split(label if response is None else f"{label}:{response}", rows, response)
        for label, rows in zip(context.label_cells(cells.factors), groups, strict=True)
        for response in responses
    ]
