"""An analysis, declared once, and its run on a request."""

from collections.abc import Callable, Mapping
from dataclasses import field, replace
from typing import Any, Generic, TypeVar, get_type_hints

import numpy as np

from estimable.core.context import Context, Host
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, quote, suggestion
from estimable.core.records import cached_property, record
from estimable.core.request import DataRequest, Request
from estimable.core.result import Result
from estimable.core.splits import Splits, answer_splits, joined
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


@record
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
    def usual_tables(self) -> frozenset[str]:
        return frozenset(self.table_types) - self.tables_type.on_request

    @cached_property
    def takes_data(self) -> bool:
        return issubclass(self.request_type, DataRequest)

    @np.errstate(all="ignore")  # what is undefined is NaN, and leaves as null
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
        outcomes = answer_splits(self.answer, request, data, context)
        return joined(outcomes, self.name, self.table_types, {"levels": _levels(context)}, context)

    def check_table(self, name: str) -> None:
        if name not in self.table_types:
            detail = f"{self.name} has no table {quote(name)}. {suggestion(name, self.table_types)}"
            raise Refusal("invalid_request", detail, "/tables")

    def answer(self, request: _Request, data: Dataset, context: Context) -> Result:
        found = vars(self.function(request, data, context)) | {"levels": _levels(context)}
        wanted = context.wanted
        tables = {name: found.get(name) if name in wanted else None for name in self.table_types}
        return Result(
            self.name, tables, context.notes, context.plots, context.sections, context.summary
        )

    def nothing(self) -> Result:
        return Result(self.name, dict.fromkeys(self.table_types))

    def wanted(self, request: Request) -> frozenset[str]:
        if request.tables is None:
            return self.usual_tables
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
    labels = [label for label, _ in context.levels]  # `zip(*...)` is slow for very many
    factors = [factor for _, factor in context.levels]
    return Levels(level=labels, factor=factors, value=list(context.levels.values()))
