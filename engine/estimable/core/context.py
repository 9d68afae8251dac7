"""What an analysis tells its caller besides its tables, and what it may ask of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, product
from typing import TYPE_CHECKING, TypeVar

from estimable.core.errors import Refusal, listing
from estimable.core.factor import Factor
from estimable.core.result import Note, Plot, Section

if TYPE_CHECKING:
    from estimable.core.dataset import Dataset
    from estimable.core.source import Source

_Part = TypeVar("_Part")


class Host:
    """The services of whoever runs the engine. A server overrides them."""

    def load(self, source: "Source") -> "Dataset":
        return source.inline()

    def map(self, work: Callable[[int], _Part], count: int) -> list[_Part]:
        """work(0), work(1), ...: independent parts, which a host may count, or run elsewhere.

        An analysis maps at most once. A part is an array of floats, or a split's outcome, and
        depends on the request and its own number alone.
        """
        return [work(part) for part in range(count)]


@dataclass
class Batch:
    """Some of a request's `responses`, on the same rows. They may share work."""

    responses: Sequence[str]
    shared: object = None


@dataclass
class Context:
    wanted: frozenset[str] = frozenset()
    host: Host = field(default_factory=Host)
    split: str | None = None
    batch: Batch | None = None
    notes: list[Note] = field(default_factory=list)
    levels: dict[tuple[str, str], str] = field(default_factory=dict)
    """The value of each factor in each joined label that the result holds."""
    plots: dict[str, Plot] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    fitted: object = None
    """In a report's section: the fit that all sections share."""

    def wants(self, *tables: str) -> bool:
        return not self.wanted.isdisjoint(tables)

    def note(self, code: str, message: str) -> None:
        if (note := Note(code, message, self.split)) not in self.notes:
            self.notes.append(note)

    def label_cells(self, factors: Mapping[str, Factor]) -> list[str]:
        """Name distinct cells by their levels, and record how to decode the names."""
        values = {name: factor.names() for name, factor in factors.items()}
        labels = list(map(":".join, zip(*values.values(), strict=True)))
        if len(factors) > 1:
            if len(set(labels)) < len(labels):
                raise Refusal(
                    "invalid_data",
                    f"Two cells of {listing(list(factors))} get the same label when their levels "
                    "are joined with ':'. Rename the levels that hold a colon.",
                )
            cells = chain.from_iterable(zip(*values.values(), strict=True))
            self.levels.update(zip(product(labels, values), cells, strict=True))
        return labels
