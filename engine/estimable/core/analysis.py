"""An analysis, declared once; and its run over the splits of a request."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar, get_type_hints

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Ints
from estimable.core.context import Context, Host, Note
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, quote, suggestion
from estimable.core.frame import complete_rows
from estimable.core.request import DataRequest, Request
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


@dataclass(frozen=True)
class Result:
    analysis: str
    tables: Mapping[str, Table | None]
    notes: Sequence[Note]
    plots: Mapping[str, Any] = field(default_factory=dict)


class Split(NamedTuple):
    """One independent part of a request."""

    label: str
    rows: Ints | None
    response: str | None


class Plan(NamedTuple):
    """A request ready to run: its data as the request reads them, and its splits, if any."""

    data: Dataset
    splits: list[Split]
    context: Context


@dataclass(frozen=True, eq=False)
class Analysis(Generic[_Request]):
    name: str
    function: Callable[[_Request, Dataset, Context], Tables]
    example: Mapping[str, Any]
    """A complete request body that works."""

    @cached_property
    def request_type(self) -> type[_Request]:
        return get_type_hints(self.function)["request"]  # type: ignore[no-any-return]

    @cached_property
    def tables_type(self) -> type[Tables]:
        return get_type_hints(self.function)["return"]  # type: ignore[no-any-return]

    @cached_property
    def table_types(self) -> dict[str, type[Table]]:
        shared = {"levels": Levels, "splits": Splits} if self.takes_data else {}
        return self.tables_type.types | shared

    @cached_property
    def takes_data(self) -> bool:
        return issubclass(self.request_type, DataRequest)

    def run(self, request: _Request, data: Dataset = NO_DATA, host: Host | None = None) -> Result:
        plan = self.plan(request, data, host or Host())
        if not plan.splits:
            return self._answer(request, plan.data, plan.context)
        outcomes = []
        for done, split in enumerate(plan.splits, 1):
            outcomes.append(self.run_split(request, plan, split))
            plan.context.host.progress(done / len(plan.splits))
        return self.combine(plan, outcomes)

    def plan(self, request: _Request, data: Dataset, host: Host) -> Plan:
        context = Context(self._wanted(request), host)
        if not isinstance(request, DataRequest):
            return Plan(data, [], context)
        if request.missing or request.censored:
            data = replace(data, missing=request.missing, censored=request.censored)
        if request.stack:
            data = stacked(data, request.stack)
        with np.errstate(all="ignore"):
            return Plan(data, _splits(request, data, context), context)

    def run_split(self, request: _Request, plan: Plan, split: Split) -> Result | Refusal:
        assert isinstance(request, DataRequest)
        host = replace(plan.context.host, progress=Host.progress)
        context = Context(plan.context.wanted, host, split.label)
        data = plan.data if split.rows is None else plan.data.take(split.rows)
        try:
            return self._answer(request.for_split(split.label, split.response), data, context)
        except Refusal as refusal:
            return refusal

    def combine(self, plan: Plan, outcomes: Sequence[Result | Refusal]) -> Result:
        labels = [split.label for split in plan.splits]
        results = {s: r for s, r in zip(labels, outcomes, strict=True) if isinstance(r, Result)}
        codes = [outcome.code if isinstance(outcome, Refusal) else None for outcome in outcomes]
        if not results:
            raise next(outcome for outcome in outcomes if isinstance(outcome, Refusal))
        notes = list(plan.context.notes)
        for label, outcome in zip(labels, outcomes, strict=True):
            if isinstance(outcome, Refusal):
                notes.append(Note("split_failed", f"{quote(label)}: {outcome.detail}", label))
            else:
                notes += outcome.notes
        own: dict[str, Table | None] = {
            "levels": _levels(plan.context),
            "splits": Splits(
                split=labels, status=["failed" if c else "ok" for c in codes], code=codes
            ),
        }
        tables: dict[str, Table | None] = {}
        for name, table_type in self.table_types.items():
            # A failed split is never hidden, whichever tables were asked for.
            parts = [own.get(name)] if name == "splits" or plan.context.wants(name) else []
            for label, result in results.items():
                if (table := result.tables[name]) is not None:
                    parts.append(replace(table, split=label))
            found = [part for part in parts if part is not None]
            tables[name] = table_type.concatenate(found) if found else None
        return Result(self.name, tables, notes)

    def check_table(self, name: str) -> None:
        if name not in self.table_types:
            detail = f"{self.name} has no table {quote(name)}. {suggestion(name, self.table_types)}"
            raise Refusal("invalid_request", detail, "/tables")

    def _answer(self, request: _Request, data: Dataset, context: Context) -> Result:
        with np.errstate(all="ignore"):  # what is undefined is NaN, and leaves as null
            found = vars(self.function(request, data, context)) | {"levels": _levels(context)}
        tables = {
            name: found.get(name) if context.wants(name) else None for name in self.table_types
        }
        return Result(self.name, tables, context.notes)

    def _wanted(self, request: Request) -> frozenset[str]:
        if request.tables is None:
            return frozenset(self.table_types) - self.tables_type.on_request
        for name in request.tables:
            self.check_table(name)
        return frozenset(request.tables)


def analysis(
    name: str, example: Mapping[str, Any]
) -> Callable[[Callable[[_Request, Dataset, Context], Tables]], Analysis[_Request]]:
    """Declare a function as an analysis. Its annotations and docstring describe it."""
    return lambda function: Analysis(name, function, example)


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
    order = np.asarray(frame.rows)[np.argsort(cells.codes, kind="stable")]
    groups = np.split(order, np.cumsum(np.bincount(cells.codes))[:-1])
    responses: Sequence[str | None] = [*request.responses] or [None]
    return [
        Split(label if response is None else f"{label}:{response}", rows, response)
        for label, rows in zip(context.label_cells(cells.factors), groups, strict=True)
        for response in responses
    ]
