"""The rows of delimited text, by Python's reader."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import IO

from estimable.core.errors import Refusal
from estimable_app.reading.grid import Row

_LONGEST_LINE = 2**24


def lines_of(text: IO[str]) -> Iterator[str]:
    while line := text.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            detail = (
                f"A line has more than {_LONGEST_LINE:,} characters. Send the table as Parquet."
            )
            raise Refusal("too_large", detail)
        yield line


def rows_of(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    # Blanks after a closing mark. An even run of marks closes only a cell that it also opens.
    edge = re.escape(delimiter)
    padding = re.compile(f'((?<!")"(?:"")*|(?<![^{edge}]) *(?:"")+) +(?={edge}|$)')
    if delimiter != " ":
        lines = (padding.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise Refusal(
            "unreadable_file",
            f"A cell that starts on line {number:,} does not end properly ({error}). The file may "
            "be cut short, or need `read.delimiter`. Otherwise close the quotation mark, and "
            'write one inside a cell as "".',
        ) from None
