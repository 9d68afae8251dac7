"""The cells of factors with too many combinations for a table, counted by sorting their keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from estimable.core.arrays import Floats, Ints, stretches
from estimable.models.components.rows import (
    BLOCK_ROWS,
    Group,
    RowSource,
    blocks_of,
    in_order,
    run_starts,
)

_RANGES = 32  # of keys, which are sorted apart and side by side
_NO_Y = np.empty(0)
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio: it spreads any regular ids


@dataclass(frozen=True)
class Share:
    """One of `parts` sets of the cells of `outer`, each cell whole, and divided by `inner`."""

    rows: RowSource
    outer: Group
    inner: Group
    part: int
    parts: int

    def chunks(self, with_y: bool) -> Iterator[tuple[Ints, Floats | None]]:
        """Its rows' keys in rising order, in pieces that split no cell of `outer`."""
        width = self.rows.size(self.inner)
        span = -(-self.rows.size(self.outer) // _RANGES) * width
        gathered = self._gather(span, with_y)

        def in_rising_order(one: slice) -> tuple[Ints, Floats | None]:
            offsets, y = map(np.concatenate, zip(*gathered.pop(one.start), strict=True))
            ordered = y[np.argsort(offsets)] if with_y else None
            offsets.sort()
            return np.add(offsets, one.start * span, dtype=np.int64), ordered

        for keys, y in in_order(in_rising_order, stretches(0, _RANGES, 1)):
            start = 0
            while start < len(keys):
                last = int(keys[min(start + BLOCK_ROWS, len(keys)) - 1])
                stop = int(np.searchsorted(keys, (last // width + 1) * width))
                yield keys[start:stop], None if y is None else y[start:stop]
                start = stop

    def _gather(self, span: int, with_y: bool) -> dict[int, list[tuple[Ints, Floats]]]:
        """For each range of keys, what each block has in it. The keys count from its start."""
        kind: DTypeLike = (
            np.int32 if span <= np.iinfo(np.int32).max else np.int64
        )  # sorts twice as fast

        def by_range(rows: slice) -> list[tuple[Ints, Floats]]:
            keys, y = self._own(rows)
            place = keys // span
            order = np.argsort(place.astype(np.uint8), kind="stable")
            offsets, y = (keys - place * span).astype(kind)[order], y[order] if with_y else _NO_Y
            ends = np.bincount(place, minlength=_RANGES).cumsum().tolist()
            return [(offsets[a:b].copy(), y[a:b].copy()) for a, b in pairwise([0, *ends])]

        blocks = in_order(by_range, blocks_of(0, self.rows.count))
        return dict(enumerate(map(list, zip(*blocks, strict=True))))

    def _own(self, rows: slice) -> tuple[Ints, Floats]:
        block = self.rows.read(rows)
        keys = self.rows.keys(block.codes, self.outer + self.inner)
        if self.parts == 1:
            return keys, block.y
        cell = keys // self.rows.size(self.inner) if self.inner else keys
        mixed = (cell.view(np.uint64) * _MIXER >> 32) * self.parts >> 32
        mine = np.flatnonzero(mixed == self.part)
        return keys[mine], block.y[mine]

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
