"""A result as aligned tables for a terminal."""

from math import isfinite
from typing import Any

import numpy as np

from estimable.core.result import Result
from estimable.core.table import Table
from estimable_app.submissions import Answer

_SIX_DIGITS = ".6g"
_WHOLE_FROM = 1e6


def as_text(answer: Answer) -> bytes:
    # People can read a joined label; `levels` is for programs, unless they ask for it.
    result, with_levels = answer.result, "levels" in (answer.provenance.request["tables"] or ())
    parts = _parts(result, with_levels)
    if result.summary:
        parts.append("\n".join(["summary", *map(printable, result.summary)]))
    for section in result.sections:
        title = section.title if section.split is None else f"{section.split}: {section.title}"
        parts += [f"== {printable(title)} ==", *_parts(section.result, with_levels)]
    return ("\n\n".join(parts) + "\n").encode()


def _parts(result: Result, with_levels: bool) -> list[str]:
    parts = [
        f"{name}\n{_aligned(table)}"
        for name, table in result.tables.items()
        if table and (with_levels or name != "levels")
    ]
    if result.notes:
        lines = (
            f"{f'[{note.split}] ' if note.split else ''}{note.code}: {note.message}"
            for note in result.notes
        )
        parts.append("\n".join(["notes", *map(printable, lines)]))
    return parts


def format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        if not isfinite(value):
            return ""
        return format(value + 0.0, ".0f" if _WHOLE_FROM <= abs(value) < 1e15 else _SIX_DIGITS)
    return "" if value is None else printable(str(value))


def _aligned(table: Table) -> str:
    columns, places = [], []
    for name, kind in table.kinds.items():
        if any(cells := _formatted(table, name)):
            width = max(len(name), max(map(len, cells)))
            columns.append([name, "-" * width, *cells])
            places.append(f"%{-width if kind.cell is str else width}s")
    lines = map("  ".join(places).__mod__, zip(*columns, strict=True))
    return "\n".join(map(str.rstrip, lines))


def _formatted(table: Table, name: str) -> list[str]:
    """As by `format_cell`, but without a call for each of a long column's ordinary cells."""
    column = getattr(table, name)
    if column is None or isinstance(column, str | int | float):
        return [format_cell(column)] * len(table)
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "if":
        return list(map(format_cell, table.cells(name)))
    if column.dtype.kind == "i":
        return list(map(str, column.tolist()))
    values = (column + 0.0).tolist()
    cells = (f"%{_SIX_DIGITS} " * len(values) % tuple(values)).split()
    for row in np.flatnonzero(~(np.abs(column) < _WHOLE_FROM)).tolist():
        cells[row] = format_cell(values[row])
    return cells


def printable(text: str) -> str:
    """A level's name must not move the cursor or recolour the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
