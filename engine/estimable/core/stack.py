"""Wide data made long."""

from dataclasses import replace

import numpy as np

from estimable.core import limits
from estimable.core.columns import Column, Columns, TextColumn, Vocabulary, concatenate
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, quote
from estimable.core.request import Stack


def stacked(wide: Dataset, stack: Stack) -> Dataset:
    """Each wide row becomes consecutive long rows, one for each stacked column."""
    if wide.is_summary:
        raise Refusal("invalid_request", "`stack` needs rows, not `summary` data.", "/stack")
    taken = set(stack.columns)
    kept = [name for name in wide.columns if name not in taken]
    added = [name for name in (stack.names_to, stack.values_to, stack.id_to) if name is not None]
    for name in added:
        if name in kept or added.count(name) > 1:
            raise Refusal(
                "invalid_request",
                f"`stack` would make a second column {quote(name)}. Choose another name.",
                "/stack",
            )
    limits.STACKED_ROWS.check(wide.n_rows * len(stack.columns))
    values = concatenate([wide.without_marks(name) for name in stack.columns])
    row, place = np.divmod(np.arange(wide.n_rows * len(stack.columns)), len(stack.columns))
    repeated = wide.take(row)

    def load(name: str) -> Column:
        if name == stack.values_to:
            return values.take(place * wide.n_rows + row)
        if name == stack.names_to:
            return TextColumn(place, Vocabulary(stack.columns), categorical=True)
        if name == stack.id_to:
            ids = [str(number + 1) for number in range(wide.n_rows)]
            return TextColumn(row, Vocabulary(ids), categorical=True)
        return repeated.columns[name]

    columns = Columns([*kept, *added], load)
    return replace(repeated, columns=columns, stacked={stack.values_to: stack.names_to})
