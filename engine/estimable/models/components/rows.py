"""Rows that are read a block at a time, and the ways to pass over them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from operator import iadd
from typing import NamedTuple, TypeVar

import numpy as np

from estimable.core.arrays import Floats, Ints, stretches
from estimable.core.records import record
from estimable.numerics.blocks import map_blocks, reduce_blocks

_T = TypeVar("_T")

BLOCK_ROWS = 2**17
_LANES = 4
_READ_AHEAD = 8  # blocks
_TABLED_CELLS = 2**20

Group = tuple[int, ...]
"""Some factors, by number. Its cells have keys, which run with the first factor slowest."""


class CodedBlock(NamedTuple):
    """Complete rows."""

    y: Floats
    codes: Sequence[Ints]


@record
class RowSource:
    count: int
    """With the incomplete ones."""
    sizes: Sequence[int]
    """The number of levels of each factor, used or not."""
    read: Callable[[slice], CodedBlock]

    def size(self, group: Group) -> int:
        return prod(self.sizes[factor] for factor in group)

    def is_tabled(self, group: Group) -> bool:
        """Whether an array with a place for each of its possible cells is small enough."""
        return len(group) == 1 or self.size(group) <= min(_TABLED_CELLS, self.count)

    def keys(self, codes: Sequence[Ints] | Mapping[int, Ints], group: Group) -> Ints:
        keys = codes[group[0]].astype(np.int64, copy=len(group) > 1)
        for factor in group[1:]:
            keys *= self.sizes[factor]
            keys += codes[factor]
        return keys

    def codes(self, keys: Ints, group: Group) -> dict[int, Ints]:
        """The inverse of `keys`."""
        codes = {}
        for factor in group[:0:-1]:
            rest = keys // self.sizes[factor]
            codes[factor], keys = keys - rest * self.sizes[factor], rest
        return codes | {group[0]: keys}


def blocks_of(start: int, stop: int) -> list[slice]:
    return stretches(start, stop, BLOCK_ROWS)


def in_order(work: Callable[[slice], _T], blocks: list[slice]) -> Iterator[_T]:
    """Each block's result, from all cores, with only a few held at a time."""
    for first in range(0, len(blocks), _READ_AHEAD):
        yield from map_blocks(work, blocks[first : first + _READ_AHEAD])


def accumulate(add: Callable[[slice, Floats], None], size: int, blocks: list[slice]) -> Floats:
    """What `add` puts into zeros for all blocks. The order of summation is fixed."""

    def lane(own: slice) -> Floats:
        total = np.zeros(size)
        for rows in blocks[own]:
            add(rows, total)
        return total

    return reduce_blocks(lane, iadd, stretches(0, len(blocks), -(-len(blocks) // _LANES)))


def split(values: Floats, sizes: Sequence[int]) -> list[Floats]:
    """Consecutive views of these sizes."""
    return np.split(values, np.cumsum(sizes))[:-1]


def run_starts(ordered: Ints) -> Ints:
    """Where each run of equal keys begins."""
    begins = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=begins[1:])
    return np.flatnonzero(begins)
