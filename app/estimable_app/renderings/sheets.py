"""A result as an Excel workbook: a sheet for each table, then notes and provenance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from math import isfinite
from typing import Any, NamedTuple

import orjson
from xlsxwriter import Workbook

from estimable.core.limits import Limit
from estimable.core.result import Result, Section
from estimable.core.table import Key, Table, Text
from estimable_app.renderings.figures import P_VALUES, SMALL_P, decimals_of
from estimable_app.submissions import Answer

_OTHER_FORMS = "Ask for one table at a time as csv, arrow or parquet."
_ROWS = Limit(1_048_575, "rows, the most that an Excel sheet holds", _OTHER_FORMS)
_CELLS = Limit(20_000_000, "cells", _OTHER_FORMS)
_CELLS_IN_MEMORY = 1_000_000
_NAME_LENGTH, _TEXT_LENGTH = 31, 32_767
_MEASURED_ROWS, _WIDEST = 200, 100


class _Sentences(Table):
    sentence: Text


class _Notes(Table):
    section: Text
    code: Text
    message: Text


class _Provenance(Table):
    field: Key
    value: Text


class _Exact(float):
    """XlsxWriter formats 16 digits, and a double needs up to 17."""

    def __format__(self, specification: str) -> str:
        return repr(self)


class _Sheet(NamedTuple):
    name: str
    table: Table
    title: str | None = None

    def columns(self) -> list[str]:
        is_split = any(self.table.cells("split"))
        return [name for name in self.table.kinds if is_split or name != "split"]


def as_xlsx(answer: Answer) -> bytes:
    sheets = list(_sheets(answer))
    for sheet in sheets:
        _ROWS.check(len(sheet.table) + bool(sheet.title), f"The table `{sheet.name}`")
    cells = sum(len(sheet.table) * len(sheet.table.kinds) for sheet in sheets)
    _CELLS.check(cells, "This workbook")
    content = BytesIO()
    storage = "in_memory" if cells <= _CELLS_IN_MEMORY else "constant_memory"
    with Workbook(content, {storage: True}) as book:
        for sheet in sheets:
            _write(book, sheet)
    return content.getvalue()


def _sheets(answer: Answer) -> Iterator[_Sheet]:
    result, provenance = answer.result, answer.provenance
    if result.summary:
        yield _Sheet("summary", _Sentences(sentence=list(result.summary)))
    yield from (_Sheet(name, table) for name, table in result.tables.items() if table)
    yield from _section_sheets(result.sections)
    notes = [(note, None) for note in result.notes] + [
        (note, section.title) for section in result.sections for note in section.result.notes
    ]
    table = _Notes(
        split=[note.split for note, _ in notes],
        section=[title for _, title in notes],
        code=[note.code for note, _ in notes],
        message=[note.message for note, _ in notes],
    )
    yield _Sheet("notes", table)
    facts = {"analysis": result.analysis} | provenance.model_dump(exclude={"request"})
    facts |= {
        f"request.{name}": value if isinstance(value, str) else orjson.dumps(value).decode()
        for name, value in provenance.request.items()
    }
    yield _Sheet("provenance", _Provenance.of_rows(facts.items()))


def _section_sheets(sections: Sequence[Section]) -> Iterator[_Sheet]:
    """The splits of one question share its sheets."""
    questions: dict[str, list[Section]] = {}
    for section in sections:
        questions.setdefault(repr(section.question), []).append(section)
    for number, same in enumerate(questions.values(), 1):
        for name in same[0].result.tables:
            parts = {section.split: _table(section.result, name, section.split) for section in same}
            if found := [part for part in parts.values() if part]:
                yield _Sheet(f"{number} {name}", type(found[0]).concatenate(found), same[0].title)


def _table(result: Result, name: str, split: str | None) -> Table | None:
    return (table := result.tables[name]) and replace(table, split=split)


def _write(book: Workbook, sheet: _Sheet) -> None:
    page, table, names = book.add_worksheet(sheet.name[:_NAME_LENGTH]), sheet.table, sheet.columns()
    top = int(sheet.title is not None)
    if sheet.title:
        _write_text(page, 0, 0, sheet.title, book.add_format({"bold": True, "font_size": 13}))
    columns, styles = [table.cells(name) for name in names], []
    for place, (name, cells) in enumerate(zip(names, columns, strict=True)):
        is_text = table.kinds[name].cell is str
        heading = {"bold": True, "bottom": 1, "bg_color": "#E8F1F7"}
        page.write_string(
            top, place, name, book.add_format(heading | {"align": "left" if is_text else "right"})
        )
        longest = max((len(cell or "") for cell in cells[:_MEASURED_ROWS] if is_text), default=9)
        page.set_column(place, place, min(max(longest, len(name)) + 3, _WIDEST))
        style = {"text_wrap": longest > _WIDEST, "num_format": _number_format(table, name)}
        styles.append(book.add_format(style | {"valign": "top"}))
    page.freeze_panes(top + 1, 0)
    for row, values in enumerate(zip(*columns, strict=True), top + 1):
        for place, value in enumerate(values):
            if isinstance(value, str):
                _write_text(page, row, place, value, styles[place])
            elif isinstance(value, bool):
                page.write_boolean(row, place, value)
            elif value is not None and isfinite(value):
                page.write_number(row, place, _Exact(value), styles[place])


def _write_text(page: Any, row: int, place: int, text: str, style: Any) -> None:
    text = text if len(text) <= _TEXT_LENGTH else text[: _TEXT_LENGTH - 1] + "…"
    if text.startswith("<r>"):  # XlsxWriter would take it for its own markup, and not escape it
        page.write_rich_string(row, place, "<", "r", text[2:], style)
    else:
        page.write_string(row, place, text, style)


def _number_format(table: Table, name: str) -> str:
    """It rounds what is shown, not what is stored."""
    if table.kinds[name].cell is not float:
        return "@" if table.kinds[name].cell is str else "General"
    if name in P_VALUES:
        return f"[<{SMALL_P}]0.0E+00;0.0000"
    decimals = decimals_of(table, name)
    return "0.000E+00" if decimals is None else f"{0:.{decimals}f}"
