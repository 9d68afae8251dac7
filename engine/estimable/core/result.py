"""What an analysis answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from estimable.core.errors import Refusal
from estimable.core.table import Table

Plot = dict[str, Any]
"""A Vega-Lite specification."""


@dataclass(frozen=True)
class Note:
    """Something about the data or the method that the reader of a result should know."""

    code: str
    message: str
    split: str | None = None


@dataclass(frozen=True)
class Result:
    analysis: str
    tables: Mapping[str, Table | None]
    notes: Sequence[Note] = ()
    plots: Mapping[str, Plot] = field(default_factory=dict)
    sections: Sequence["Section"] = ()
    summary: Sequence[str] = ()
    """The last two are a report's."""

    def only(self, names: Collection[str]) -> "Result":
        return replace(self, tables={n: t if n in names else None for n, t in self.tables.items()})


@dataclass(frozen=True)
class Section:
    title: str
    question: Mapping[str, Any]
    """The fields that were asked, beyond the model."""
    result: Result
    """Empty if there is an `error`."""
    error: Refusal | None = None
    split: str | None = None
