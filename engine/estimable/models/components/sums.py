"""All that Henderson's method I needs of the rows, in independent parts of bounded memory.

For each term t: its levels' counts n and sums S. For each other term s: the overlap Σnₜₛ²/nₜ over
their common cells. A part tallies the tabled terms on a stretch of the rows, and sorts its share of
the cells of the others and of all pairs.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import permutations
from operator import iadd

import numpy as np

from estimable.core import limits
from estimable.core.arrays import EPSILON, Floats
from estimable.core.context import Host
from estimable.core.records import cached_property, record
from estimable.models.components.cells import Share, cell_totals
from estimable.models.components.rows import Group, RowSource, accumulate, blocks_of, split

PART_ROWS = 25_000_000
_ORIGIN_SAMPLE = 1_024

_Pair = tuple[int, int]


@record
class Sums:
    """Arrays run over the mean, as a term of one level, and then the terms."""

    n: int
    mean: float
    levels: Floats
    within: Floats
    """The sum of squares within the levels. Exactly 0 where it is only rounding noise."""
    spread: Floats
    """(1 + terms, terms): what each term's variance adds to the expectation of `within`."""
    squares: Floats
    """(terms,): Σn²."""

    def of_terms(self, kept: Sequence[int]) -> "Sums":
        rows = [0, *(term + 1 for term in kept)]
        own = self.levels[rows], self.within[rows], self.spread[rows][:, kept]
        return Sums(self.n, self.mean, *own, self.squares[list(kept)])


def sums_of(rows: RowSource, terms: Sequence[Group], host: Host) -> Sums:
    plan = _PassPlan(rows, terms)
    return plan.sums(reduce(iadd, host.map(plan.part, plan.parts)))


def count_parts(n_rows: int) -> int:
    return -(-n_rows // PART_ROWS)


class _PassPlan:
    def __init__(self, rows: RowSource, terms: Sequence[Group]) -> None:
        self.rows, self.terms, self.parts = rows, terms, count_parts(rows.count)
        self.tabled = [t for t, term in enumerate(terms) if rows.is_tabled(term)]
        self.sorts: dict[tuple[Group, Group], list[_Pair]] = {}
        """The outer and inner factors of each sort, and the pairs whose overlap it gives."""
        for t, term in enumerate(terms):
            if t not in self.tabled:
                self.sorts[tuple(sorted(term)), ()] = []
        for t, s in permutations(range(len(terms)), 2):
            if inner := set(terms[s]) - set(terms[t]):
                parts = ({*terms[t], *inner}, ()) if t in self.tabled else (terms[t], inner)
                key = tuple(sorted(parts[0])), tuple(sorted(parts[1]))
                self.sorts.setdefault(key, []).append((t, s))
        for outer, rest in self.sorts:
            limits.CELL_KEYS.check(rows.size(outer + rest), "The model")
        self.pairs = [pair for pairs in self.sorts.values() for pair in pairs]

    @cached_property
    def origin(self) -> float:
        """A typical value. Sums are taken about it, so that a large mean costs no digits."""
        for rows in blocks_of(0, self.rows.count):
            if len(y := self.rows.read(rows).y):
                sample = np.sort(y[:: 1 + len(y) // _ORIGIN_SAMPLE])
                return float(sample[len(sample) // 2])
        return 0.0

    def part(self, part: int) -> Floats:
        """The parts' results add up."""
        start, stop = (self.rows.count * p // self.parts for p in (part, part + 1))
        result = np.zeros(sum(self._sizes))
        tallied, of_terms, *of_pairs = split(result, self._sizes)
        tallied[:] = self._tally(blocks_of(start, stop))
        overlaps = dict(zip(self.pairs, of_pairs, strict=True))
        for (outer, inner), pairs in self.sorts.items():
            share = Share(self.rows, outer, inner, part, self.parts)
            own = [
                t
                for t, term in enumerate(self.terms)
                if t not in self.tabled and not inner and set(term) == set(outer)
            ]
            for keys, y in share.chunks(with_y=bool(own)):
                if y is not None:
                    of_terms.reshape(-1, 3)[own] += _summary(*cell_totals(keys, y - self.origin))
                if inner:
                    overlap = share.overlap(keys)
                    for pair in pairs:
                        overlaps[pair] += overlap
                elif pairs:
                    cells, repeats = share.repeats(keys)
                    for t, s in pairs:
                        np.add.at(overlaps[t, s], self.rows.keys(cells, self.terms[t]), repeats)
        return result

    def sums(self, total: Floats) -> Sums:
        tallied, of_terms, *of_pairs = split(total, self._sizes)
        (n, first, second), *tables = split(tallied, self._table_sizes)
        of_terms, counts = of_terms.reshape(-1, 3), {}
        for t, table in zip(self.tabled, tables, strict=True):
            counts[t], totals = table.reshape(2, -1)
            of_terms[t] = _summary(counts[t][counts[t] > 0], totals[counts[t] > 0])
        levels, explained, squares = of_terms.T
        spread = np.zeros((len(self.terms),) * 2)
        for (t, s), overlap in zip(self.pairs, of_pairs, strict=True):
            if t in counts:  # of n² - n, so each level lacks n/n
                overlap = levels[t] + (overlap / np.maximum(counts[t], 1)).sum()
            spread[t, s] = n - overlap.sum()
        within = second - np.append(first**2 / n, explained)
        mean = float(self.origin + first / n)
        noise = 4 * EPSILON * np.sqrt(n) * second + n * (2 * EPSILON * mean) ** 2
        within[within <= noise] = 0
        spread = np.vstack([n - squares / n, spread])
        return Sums(int(n), mean, np.append(1, levels), within, spread, squares)

    def _tally(self, blocks: list[slice]) -> Floats:
        origin = self.origin

        def add(rows: slice, total: Floats) -> None:
            block, (overall, *tables) = self.rows.read(rows), split(total, self._table_sizes)
            y = block.y - origin
            overall += np.array([len(y), y.sum(), y @ y])
            for t, table in zip(self.tabled, tables, strict=True):
                keys = self.rows.keys(block.codes, self.terms[t])
                counts, totals = table.reshape(2, -1)
                np.add.at(counts, keys, 1.0)
                np.add.at(totals, keys, y)

        return accumulate(add, sum(self._table_sizes), blocks)

    @cached_property
    def _table_sizes(self) -> list[int]:
        return [3, *(2 * self.rows.size(self.terms[t]) for t in self.tabled)]

    @cached_property
    def _sizes(self) -> list[int]:
        of_pairs = (self.rows.size(self.terms[t]) if t in self.tabled else 1 for t, _ in self.pairs)
        return [sum(self._table_sizes), 3 * len(self.terms), *of_pairs]


def _summary(counts: Floats, totals: Floats) -> Floats:
    return np.array([len(counts), (totals**2 / counts).sum(), counts @ counts])
