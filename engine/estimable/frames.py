"""The engine from Python: pandas frames in, pandas frames out."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from estimable.catalog import CATALOG
from estimable.core.analysis import NO_DATA
from estimable.core.columns import Column, Columns, NumberColumn, TextColumn, column_of
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, quote, suggestion
from estimable.core.factor import Factor, level_name
from estimable.core.request import field_errors
from estimable.core.result import Result
from estimable.core.source import Source
from estimable.core.table import Table


class Answer(Mapping[str, pd.DataFrame]):
    """The tables of a result by name, each as a frame, with the `notes`."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.notes = list(result.notes)
        self.plots = dict(result.plots)
        self.summary = list(result.summary)
        self.sections = [Answer(section.result) for section in result.sections]

    def __getitem__(self, name: str) -> pd.DataFrame:
        table = self.result.tables[name]
        if table is None:
            table = CATALOG[self.result.analysis].table_types[name].concatenate([])
        return _frame_of(table)

    def __iter__(self) -> Iterator[str]:
        return iter(self.result.tables)

    def __len__(self) -> int:
        return len(self.result.tables)

    def __repr__(self) -> str:
        filled = [name for name, table in self.result.tables.items() if table]
        tables = [f"{name}\n{self[name].dropna(axis=1, how='all')}" for name in filled]
        return "\n\n".join(
            [*self.summary, *tables, *(f"{note.code}: {note.message}" for note in self.notes)]
        )


def analyse(name: str, data: pd.DataFrame | Dataset | Source = NO_DATA, /, **fields: Any) -> Answer:
    """Run an analysis with the fields of its HTTP request. Bad input raises `Refusal`."""
    if name not in CATALOG:
        raise Refusal(
            "not_found", f"There is no analysis {quote(name)}. {suggestion(name, CATALOG)}"
        )
    fields, request_type = _with_sources(fields), CATALOG[name].request_type
    try:
        request = request_type.model_validate(fields)
    except ValidationError as error:
        faults = "; ".join(
            f"{pointer}: {detail}" for pointer, detail in field_errors(error, fields, request_type)
        )
        raise Refusal("invalid_request", faults) from None
    if isinstance(data, pd.DataFrame | Source):
        data = data.inline() if isinstance(data, Source) else dataset_of(data)
    elif not isinstance(data, Dataset) or (data is NO_DATA and CATALOG[name].takes_data):
        raise Refusal("invalid_request", "Give the data as a pandas frame, after the name.")
    return Answer(CATALOG[name].run(request, data))


def _with_sources(fields: Any) -> Any:
    """In place of frames, in a report's one section or list of them too."""
    if isinstance(fields, list | tuple):
        return list(map(_with_sources, fields))
    if not isinstance(fields, dict):
        return fields
    found = dict(fields)
    for key, value in fields.items():
        if isinstance(value, pd.DataFrame):
            found[key] = Source.holding(dataset_of(value))
        elif key == "sections":
            found[key] = _with_sources(value)
    return found


def dataset_of(frame: pd.DataFrame) -> Dataset:
    """Keep the result to code text columns once for several analyses. Numbers are not copied."""
    frame = frame.copy(deep=False)  # columns are read late, and pandas copies on a later write
    keys = frame.columns.tolist()
    named = {str(key): key for key in keys}
    columns = Columns(map(str, keys), lambda name: _column_of(name, frame[named[name]]))
    return Dataset(columns, len(frame))


def _column_of(name: str, series: "pd.Series[Any]") -> Column:
    kind = series.dtype.kind
    if kind in "mM":
        raise Refusal(
            "invalid_data",
            f"Column {quote(name)} holds dates or durations. Convert it to numbers for a slope, "
            "or to text for groups.",
        )
    if series.dtype == np.float64:
        return NumberColumn(np.ascontiguousarray(series.values))
    if kind == "f" or (kind in "iu" and not (series.abs() > 2**53).any()):
        values = np.ascontiguousarray(series.to_numpy(np.float64, na_value=np.nan))
        return NumberColumn(values, kind == "f" and getattr(series.dtype, "itemsize", 0) == 4)
    distinct: Any
    if isinstance(cells := series.array, pd.Categorical):
        codes, distinct = cells.codes, cells.categories
    else:
        try:
            codes, distinct = series.factorize()
        except (TypeError, NotImplementedError):  # lists in cells, which `column_of` refuses by row
            return column_of(name, series.tolist())
    # The appended cell is where the code -1 of a missing value lands.
    coded = column_of(name, [*map(_text_of, distinct.tolist()), ""])
    assert isinstance(coded, TextColumn)
    same = np.array_equal(coded.codes[:-1], np.arange(len(distinct)))
    codes = codes if same else coded.codes[codes]
    is_declared = series.dtype.type is pd.CategoricalDtype.type  # as is an Arrow dictionary's
    return TextColumn(codes, coded.vocabulary, categorical=is_declared)


def _text_of(value: Any) -> str:
    if value is pd.NA or (isinstance(value, float) and value != value):  # in Arrow's dictionaries
        return ""
    value = value.item() if isinstance(value, np.generic) else value
    return level_name(value) if isinstance(value, int | float) else str(value)


def _frame_of(table: Table) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name, kind in table.kinds.items():
        column = getattr(table, name)
        if name == "split" and not any(table.cells(name)):
            continue
        if isinstance(column, Factor):
            columns[name] = pd.array(column.levels, dtype="str").take(column.codes)
        elif kind.cell is float:
            columns[name] = table.numbers(name)
        else:
            dtype: Any = {str: "str", int: "Int64", bool: "boolean"}[kind.cell]
            cells = column if isinstance(column, np.ndarray) else table.cells(name)
            columns[name] = pd.array(cells, dtype=dtype)
    return pd.DataFrame(columns)
