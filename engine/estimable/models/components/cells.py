"""The cells of factors with too many combinations for a table, counted by sorting their keys."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.models.components.rows import (
    BLOCK_ROWS,
    Group,
    Rows,
    blocks_of,
    in_order,
    run_starts,
)

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio: it spreads any regular ids


@dataclass(frozen=True)
class Share:
    """One of `parts` sets of the cells of `outer`, each cell whole, and divided by `inner`."""

    rows: Rows
    outer: Group
    inner: Group
    part: int
    parts: int

    def chunks(self, with_y: bool) -> Iterator[tuple[Ints, Floats | None]]:
        """Its rows' keys in rising order, in pieces that split no cell of `outer`."""
        keys, y = self._gather(with_y)
        order = np.argsort(keys) if with_y else None
        keys.sort()
        width, start = self.rows.size(self.inner), 0
        while start < len(keys):
            last = int(keys[min(start + BLOCK_ROWS, len(keys)) - 1])
            stop = int(np.searchsorted(keys, (last // width + 1) * width))
            yield keys[start:stop], None if order is None else y[order[start:stop]]
            start = stop

    def _gather(self, with_y: bool) -> tuple[Ints, Floats]:
        def own(rows: slice) -> tuple[Ints, Floats]:
            block = self.rows.read(rows)
            keys = self.rows.keys(block.codes, self.outer + self.inner)
            y = block.y if with_y else block.y[:0]
            if self.parts == 1:
                return keys, y
            cell = keys // self.rows.size(self.inner) if self.inner else keys
            mixed = (cell.view(np.uint64) * _MIXER >> 32) * self.parts >> 32
            mine = np.flatnonzero(mixed == self.part)
            return keys[mine], y[mine] if with_y else y

        # Pages that are never written take no memory, so there can be room for every row.
        keys, y, end = np.empty(self.rows.count, np.int64), np.empty(self.rows.count * with_y), 0
        for some_keys, some_y in in_order(own, blocks_of(0, self.rows.count)):
            keys[end : end + len(some_keys)], y[end : end + len(some_y)] = some_keys, some_y
            end += len(some_keys)
        return keys[:end], y[:end]

    def repeats(self, keys: Ints) -> tuple[dict[int, Ints], Floats]:
        """The cells of more than one row, and their ordered pairs of different rows: n² - n."""
        again = np.compress(keys[1:] == keys[:-1], keys[1:])
        starts = run_starts(again)
        others = _lengths(starts, len(again))
        return self.rows.codes(again[starts], self.outer + self.inner), others * (others + 1)

    def overlap(self, keys: Ints) -> float:
        """Σn²/m over the cells, where m counts the rows in their cell of `outer`."""
        starts = run_starts(keys)
        counts = _lengths(starts, len(keys))
        families = run_starts(keys[starts] // self.rows.size(self.inner))
        return float(
            (np.add.reduceat(counts**2, families) / np.add.reduceat(counts, families)).sum()
        )


def cell_totals(keys: Ints, y: Floats) -> tuple[Floats, Floats]:
    """The count and the sum of each cell of sorted rows."""
    starts = run_starts(keys)
    return _lengths(starts, len(keys)), np.add.reduceat(y, starts)


def _lengths(starts: Ints, end: int) -> Floats:
    return np.diff(starts, append=end).astype(np.float64)
