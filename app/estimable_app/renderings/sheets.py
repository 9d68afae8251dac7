"""A result as an Excel workbook: a sheet for each table, then notes and provenance."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from string import ascii_uppercase
from typing import Any, NamedTuple, cast

import numpy as np
import orjson
from numpy.typing import NDArray
from xlsxturbo import dfs_to_xlsx
from xlsxturbo.types import CellValueOptions, ColumnFormat, HeaderFormat, SheetOptions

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
_MEASURED_ROWS, _NUMBER_LENGTH, _WIDEST = 200, 9, 100
_COMPRESSION = 2  # the usual 6 takes twice the time, for a file a seventh smaller
_HEADING: HeaderFormat = {
    "bold": True,
    "border_bottom": True,
    "bg_color": "#E8F1F7",
    "align_horizontal": "right",
}
_LETTERS = [first + last for first in ("", *ascii_uppercase) for last in ascii_uppercase]
_TITLE: ColumnFormat = {"bold": True, "font_size": 13}


class _Sentences(Table):
    sentence: Text


class _Notes(Table):
    section: Text
    code: Text
    message: Text


class _Provenance(Table):
    field: Key
    value: Text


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
    is_streamed = cells > _CELLS_IN_MEMORY
    blocks = [block for sheet in sheets for block in _blocks(sheet, is_streamed)]
    content = BytesIO()
    dfs_to_xlsx(blocks, content, constant_memory=is_streamed, compression_level=_COMPRESSION)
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


def _blocks(sheet: _Sheet, is_streamed: bool) -> Iterator[tuple[object, str, SheetOptions]]:
    """The title and the table are a data frame each. The first sets the sheet's layout."""
    import pandas as pd  # slow, and most requests do without

    table, name, top = sheet.table, sheet.name[:_NAME_LENGTH], int(sheet.title is not None)
    columns = {own: _column(table, own) for own in sheet.columns()}
    lengths = {own: _length(table, own, cells) for own, cells in columns.items()}
    widths = (min(max(length, len(own)) + 3, _WIDEST) for own, length in lengths.items())
    options = SheetOptions(freeze_panes=(top + 1, 0), column_widths=dict(enumerate(widths)))
    if sheet.title is not None:
        title = [_fitting(sheet.title)]
        options.update({"header": False, "column_formats": {"title": _TITLE}})
        options["rich_text"] = None if is_streamed else _unmarked("A", 1, title)
        yield pd.DataFrame({"title": title}), name, options
        options = SheetOptions()
    options.update({"startrow": top, "header_format": _HEADING})
    options["column_formats"] = {
        own: ColumnFormat(
            num_format=_number_format(table, own), wrap_text=length > _WIDEST, align_vertical="top"
        )
        for own, length in lengths.items()
        if getattr(table, own) is not None  # with a format, even empty cells are written
    }
    if not is_streamed:  # a stream cannot go back to a cell, and escapes all text itself
        options.update(_text_cells(table, columns, top + 1))
    yield pd.DataFrame(columns, copy=False), name, options


def _text_cells(table: Table, columns: Mapping[str, NDArray[Any]], row: int) -> SheetOptions:
    """The headings of text columns stand on the left, and their texts stay text."""
    headings: dict[str, CellValueOptions] = {}
    pieces: dict[str, list[str]] = {}
    style = cast(ColumnFormat, _HEADING)  # which has the same keys, and one more
    for letter, (name, cells) in zip(_LETTERS, columns.items(), strict=False):
        if table.kinds[name].cell is str:
            headings[f"{letter}{row}"] = {
                "value": name,
                "format": style,
                "align_horizontal": "left",
            }
            pieces |= _unmarked(letter, row + 1, cells)
    return {"cells": headings, "rich_text": pieces}


def _length(table: Table, name: str, cells: NDArray[Any]) -> int:
    if table.kinds[name].cell is not str:
        return _NUMBER_LENGTH
    return max((len(cell or "") for cell in cells[:_MEASURED_ROWS]), default=0)


def _column(table: Table, name: str) -> NDArray[Any]:
    kind = table.kinds[name].cell
    if kind in (float, int):
        return table.numbers(name)
    cells = table.cells(name)
    return np.array([cell and _fitting(cell) for cell in cells] if kind is str else cells, object)


def _fitting(text: str) -> str:
    return text if len(text) <= _TEXT_LENGTH else text[: _TEXT_LENGTH - 1] + "…"


def _unmarked(letter: str, first_row: int, texts: Iterable[str | None]) -> dict[str, list[str]]:
    """By cell, in pieces, the texts that the library would take for its own markup."""
    return {
        f"{letter}{row}": [text[:1], text[1:]]
        for row, text in enumerate(texts, first_row)
        if text and text.startswith("<r>")
    }


def _number_format(table: Table, name: str) -> str:
    """It rounds what is shown, not what is stored."""
    if table.kinds[name].cell is not float:
        return "@" if table.kinds[name].cell is str else "General"
    if name in P_VALUES:
        return f"[<{SMALL_P}]0.0E+00;0.0000"
    decimals = decimals_of(table, name)
    return "0.000E+00" if decimals is None else f"{0:.{decimals}f}"
