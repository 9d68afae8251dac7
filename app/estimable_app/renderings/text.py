"""A result as aligned tables for a terminal."""

from math import isfinite
from typing import Any

from estimable.core.result import Result
from estimable.core.table import Table
from estimable_app.submissions import Answer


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
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value + 0.0:.6g}"
    return "" if value is None else printable(str(value))


def _aligned(table: Table) -> str:
    columns = []
    for name, kind in table.kinds.items():
        if any(cells := [format_cell(value) for value in table.cells(name)]):
            width = max(len(name), *map(len, cells))
            pad = str.ljust if kind.cell is str else str.rjust
            columns.append([pad(cell, width) for cell in (name, "-" * width, *cells)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def printable(text: str) -> str:
    """A level's name must not move the cursor or recolour the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
