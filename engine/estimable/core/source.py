"""The forms in which a request carries data, and the reading of those that need no file."""

from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import multimode
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, GetPydanticSchema, PrivateAttr, model_validator

from estimable.core.columns import Column, Columns, column_of
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, quote
from estimable.core.request import Fields

# Cells are checked per column, on first use: far faster than a union per cell.
Cell = Annotated[
    Any,
    GetPydanticSchema(
        get_pydantic_json_schema=lambda *_: {"type": ["number", "string", "boolean", "null"]}
    ),
]


class SummaryCell(Fields):
    """One cell's statistics. Every other key is a factor, with this cell's level."""

    model_config = ConfigDict(extra="allow")

    n: int = Field(ge=1, le=10**12)
    mean: float
    sd: float | None = Field(None, ge=0)
    """May be left out where `n` is 1."""

    @model_validator(mode="after")
    def _has_sd(self) -> Self:
        if self.sd is None and self.n > 1:
            raise ValueError("a cell of two or more rows needs its `sd`")
        return self


class Source(Fields):
    """Exactly one of these."""

    columns: dict[str, list[Cell]] | None = None
    """A list of cells for each column name."""
    records: list[dict[str, Cell]] | None = None
    """An object for each row. An absent key is missing."""
    csv: str | None = None
    """The text of a delimited file."""
    summary: list[SummaryCell] | None = None
    """A record for each cell of a design."""
    dataset: str | None = None
    """The id of a stored data set."""

    @classmethod
    def holding(cls, data: Dataset) -> "Source":
        """A source for data that are already in memory."""
        source = _InMemory(columns={})
        source._loaded = data
        return source

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(form is not None for form in vars(self).values()) != 1:
            raise ValueError(
                "give exactly one of `columns`, `records`, `csv`, `summary`, `dataset`"
            )
        return self

    def inline(self) -> Dataset:
        if self.columns is not None:
            return from_columns(self.columns)
        if self.records is not None:
            return from_records(self.records)
        if self.summary is not None:
            cells = [cell.model_dump() | {"sd": cell.sd or 0.0} for cell in self.summary]
            return Dataset(from_records(cells).columns, len(cells), is_summary=True)
        raise Refusal("unsupported", "Files and stored data sets are read by the service only.")


class _InMemory(Source):
    _loaded: Dataset = PrivateAttr()

    def inline(self) -> Dataset:
        return self._loaded


def from_columns(columns: Mapping[str, Sequence[Any]], from_file: bool = False) -> Dataset:
    lengths = set(map(len, columns.values())) or {0}
    n_rows = max(lengths if len(lengths) == 1 else multimode(map(len, columns.values())))

    def load(name: str) -> Column:
        if len(columns[name]) != n_rows:
            full = next(other for other in columns if len(columns[other]) == n_rows)
            raise Refusal(
                "invalid_data",
                f"Column {quote(name)} has {len(columns[name]):,} values, but {quote(full)} has "
                f"{n_rows:,}. Give each column a value for every row, with null for a missing one.",
            )
        return column_of(name, columns[name], from_file)

    return Dataset(Columns(columns, load), n_rows)


def from_records(records: Sequence[Mapping[str, Any]], from_file: bool = False) -> Dataset:
    if not records:
        raise Refusal("insufficient_data", "The data have no rows. Send at least one.")

    def load(name: str) -> Column:
        return column_of(name, [record.get(name) for record in records], from_file)

    return Dataset(Columns(dict.fromkeys(chain.from_iterable(records)), load), len(records))
