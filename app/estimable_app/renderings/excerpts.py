"""Some of a table's rows, for renderings that need not turn them all into objects at once."""

from dataclasses import replace
from typing import Any

import numpy as np

from estimable.core.factor import Factor
from estimable.core.table import Table


def excerpt(table: Table, rows: slice) -> Table:
    def cut(column: Any) -> Any:
        if isinstance(column, Factor):
            return column.take(rows)
        return column[rows] if isinstance(column, np.ndarray | list | tuple) else column

    return replace(table, **{name: cut(getattr(table, name)) for name in table.kinds})
