"""Requests with answers from R and mpmath, to check the engine wherever it is installed.

Each file in `cases/` holds named `data` sources and the `cases` that use them. An expected table is
an object of columns: its key columns name every row in order, and the others are compared. A table
of a report's section is named by the section's number: `2.means`.
"""

from collections.abc import Iterator, Mapping
from importlib.resources import files
from math import isfinite
from typing import Any, NamedTuple

from estimable.catalog import CATALOG
from estimable.core.analysis import NO_DATA
from estimable.core.errors import Refusal
from estimable.core.request import Fields
from estimable.core.source import Source
from estimable.core.table import Table

Value = str | bool | float | None


class Tolerance(Fields):
    """A number agrees within `absolute` + `relative`·|expected|."""

    relative: float
    absolute: float = 0.0

    def allows(self, expected: Value, found: Value) -> bool:
        if isinstance(expected, float) and isinstance(found, int | float):
            return abs(found - expected) <= self.absolute + self.relative * abs(expected)
        return found == expected


class Case(Fields):
    name: str
    analysis: str
    source: str
    """Where the expected values come from."""
    request: dict[str, Any]
    data: str | None = None
    """The name of one of the topic's data sets."""
    tolerance: Tolerance
    tables: dict[str, dict[str, list[Value]]]


class Topic(Fields):
    made_with: str
    """The programs behind the expected values, with their versions."""
    data: dict[str, Source]
    cases: list[Case]


class Comparison(NamedTuple):
    place: str
    expected: Any
    found: Any

    def __str__(self) -> str:
        return f"{self.place}: expected {self.expected}, found {self.found}"


def load_topics() -> dict[str, Topic]:
    paths = {path.name: path for path in (files(__name__) / "cases").iterdir()}
    return {
        name.removesuffix(".json"): Topic.model_validate_json(paths[name].read_bytes())
        for name in sorted(paths)
        if name.endswith(".json")
    }


def faults(topic: Topic, case: Case) -> list[Comparison]:
    """Where the engine's answer departs from the expected one. Empty if the case passes."""
    return [c for c in compare(topic, case) if not case.tolerance.allows(c.expected, c.found)]


def compare(topic: Topic, case: Case) -> Iterator[Comparison]:
    """Run a case, and set each expected value beside the engine's."""
    analysis = CATALOG[case.analysis]
    own = [name for name in case.tables if "." not in name]
    request = analysis.request_type.model_validate(case.request | {"tables": own})
    try:
        result = analysis.run(request, topic.data[case.data].inline() if case.data else NO_DATA)
    except Refusal as refusal:
        yield Comparison("request", "an answer", str(refusal))
        return
    for name, expected in case.tables.items():
        section, _, table_name = name.rpartition(".")
        holder = result.sections[int(section) - 1].result if section else result
        empty = CATALOG[holder.analysis].table_types[table_name].concatenate([])
        table = holder.tables[table_name] or empty
        yield from _compare_table(name, expected, table)


def _compare_table(
    name: str, expected: Mapping[str, list[Value]], table: Table
) -> Iterator[Comparison]:
    keys = [column for column in expected if table.kinds[column].is_key]
    wanted = [dict(zip(expected, row, strict=True)) for row in zip(*expected.values(), strict=True)]
    found = table.rows()
    wanted_keys, found_keys = ([[row[k] for k in keys] for row in rows] for rows in (wanted, found))
    if wanted_keys != found_keys:
        yield Comparison(f"rows of {name}", wanted_keys, found_keys)
        return
    for key, wanted_row, found_row in zip(found_keys, wanted, found, strict=True):
        for column, value in wanted_row.items():
            if column not in keys:
                yield Comparison(f"{name}{key}.{column}", value, _as_sent(found_row[column]))


def _as_sent(value: Value) -> Value:
    return None if isinstance(value, float) and not isfinite(value) else value
