"""What a request may say about how to read a file."""

import codecs
from typing import Literal

from pydantic import Field, field_validator

from estimable.core.errors import quote
from estimable.core.request import Fields

# Python counts these among its text encodings, but no table is saved in one.
_NOT_CHARACTER_SETS = {"unicode-escape", "raw-unicode-escape", "punycode", "idna"}


class ReadOptions(Fields):
    """Overrides for what is otherwise recognised from a file's content."""

    delimiter: str | None = Field(None, pattern=r"^[\t !#-/:-@\[-`{-~]$")
    """One character of punctuation, a space or a tab."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other one then groups thousands."""
    encoding: str | None = None
    """Such as utf-8, cp1250 or shift_jis."""
    sheet: str | int | None = None
    """A sheet's name, or its number from 1."""
    header_row: int | None = Field(None, ge=1, le=10**9)
    """The row of column names, from 1, as a spreadsheet or an editor numbers it."""
    rows: int | None = Field(None, ge=1, le=10**15)
    """Read only so many data rows of a text or a sheet, as to leave out totals below them."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            if codecs.lookup(encoding or "utf_8").name in _NOT_CHARACTER_SETS:
                raise LookupError
            b"text".decode(encoding or "utf_8", errors="replace")
        except (LookupError, ValueError):
            raise ValueError(f"{quote(encoding or '')} is not a known text encoding") from None
        return encoding

    def but(self, **options: object) -> "ReadOptions":
        return self.model_copy(update=options)
