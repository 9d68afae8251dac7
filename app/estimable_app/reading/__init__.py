"""Files, read into the engine's columns."""

import csv
import io

from estimable.core.columns import Columns, column_of
from estimable.core.dataset import Dataset
from estimable.core.request import Fields


class ReadOptions(Fields):
    """Overrides for what is otherwise recognised from a file's content."""

    delimiter: str | None = None


def read_file(content: bytes, options: ReadOptions) -> Dataset:
    text = io.StringIO(content.decode("utf-8-sig"), newline="")
    header, *rows = csv.reader(text, delimiter=options.delimiter or ",")

    def cells(name: str) -> list[str]:
        return [row[header.index(name)] for row in rows]

    return Dataset(Columns(header, lambda n: column_of(n, cells(n), from_file=True)), len(rows))
