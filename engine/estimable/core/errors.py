"""Why a request cannot be answered, in words that name the cause and the fix."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import compress, islice
from typing import Literal

Code = Literal[
    "invalid_request",
    "invalid_formula",
    "unknown_column",
    "unknown_level",
    "invalid_data",
    "ambiguous_variable",
    "ambiguous_missing",
    "censored_values",
    "insufficient_data",
    "invalid_design",
    "not_converged",
    "unsupported",
    "unreadable_file",
    "too_large",
    "unauthorized",
    "not_found",
    "conflict",
    "overloaded",
]

_LONGEST_QUOTE = 120
_NAMES_SEARCHED = 2_000


class Refusal(Exception):
    """A fault in the request or its data. `pointer` is the JSON pointer of the field at fault."""

    def __init__(self, code: Code, detail: str, pointer: str | None = None) -> None:
        super().__init__(code, detail, pointer)
        self.code: Code = code
        self.detail = detail
        self.pointer = pointer

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


def quote(text: str) -> str:
    return f"'{text[:_LONGEST_QUOTE]}…'" if len(text) > _LONGEST_QUOTE else f"'{text}'"


def listing(names: Sequence[str], most: int = 10) -> str:
    """The first few names, quoted, and how many more there are."""
    shown = ", ".join(quote(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def listing_where(names: Iterable[str], chosen: Iterable[object]) -> str:
    """Of the names whose flag is set."""
    return listing(list(compress(names, chosen)))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a mistyped one."""
    names = list(islice(known, _NAMES_SEARCHED))
    folded = {other[:_LONGEST_QUOTE].casefold(): other for other in names}
    if close := get_close_matches(name[:_LONGEST_QUOTE].casefold(), folded):
        return f"Did you mean {' or '.join(quote(folded[other]) for other in close)}?"
    return f"Choose from {listing(names)}." if names else "There are none."


def unknown_column(name: str, known: Iterable[str]) -> Refusal:
    fix = suggestion(name, known)
    if "," in name:
        fix += " For several, send a list, or repeat the form field."
    return Refusal("unknown_column", f"There is no column {quote(name)}. {fix}")


def unknown_level(level: str, factor: str, known: Iterable[str]) -> Refusal:
    return Refusal(
        "unknown_level",
        f"{quote(level)} is not a level of {quote(factor)}. {suggestion(level, known)}",
    )
