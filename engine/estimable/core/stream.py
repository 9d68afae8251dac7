"""`complete_rows` for a table too long to hold: the same rules, applied a block at a time.

A column's rules depend on its distinct cells alone. They are applied to those once, by `Dataset`,
and each block then only looks up what its cells mean.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import TypeVar

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Bools, Floats, Ints, stretches
from estimable.core.columns import Column, TextColumn
from estimable.core.context import Context
from estimable.core.dataset import Dataset, Measured
from estimable.core.errors import Refusal, quote
from estimable.core.factor import MISSING, Factor, Level, places_among
from estimable.core.frame import (
    Frame,
    note_censored,
    note_dropped,
    note_similar,
    note_unused,
    require_any_rows,
)

_T = TypeVar("_T")

_SCAN_ROWS = 2**18
_TABLED_IDS = 2**24
_SORTED_LEVELS = 20_000


class Stream:
    def __init__(
        self,
        data: Dataset,
        numbers: Iterable[str],
        factors: Mapping[str, Sequence[Level] | None],
        sort: bool,
    ) -> None:
        """Without `sort`, a factor of very many levels leaves them in any order."""
        self.data = data
        self.gaps: list[str] = []
        self.levels: dict[str, tuple[str, ...]] = {}
        self._numbers: dict[str, Callable[[slice], Floats]] = {}
        self._censored: dict[str, Callable[[slice], Bools]] = {}
        self._codes: dict[str, Callable[[slice], Ints]] = {}
        self._occurs: dict[str, Bools] = {}
        for name in numbers:
            self._add_numbers(name)
        for name, declared in factors.items():
            self._add_factor(name, declared, sort)
        require_any_rows(data)

    def block(self, rows: slice) -> Frame:
        """The complete ones among these rows."""
        values = {name: read(rows) for name, read in self._numbers.items()}
        factors, source = self._factors(rows), self.data.take(rows)
        frame = Frame(source.n_rows, values, factors, range(source.n_rows), source)
        if not self.gaps:
            return frame
        incomplete = np.zeros(frame.n_rows, bool)
        for name in self.gaps:
            incomplete |= np.isnan(values[name]) if name in values else factors[name].codes < 0
        return frame.keep(~incomplete) if incomplete.any() else frame

    def remark(self, context: Context) -> None:
        """The notes of `complete_rows` and `drop_unused_levels`. Gaps make it cost a pass."""
        for name in self._censored:
            self._note_censored(name, context)
        occurs = self._occurs
        if self.gaps:
            occurs, kept = {name: np.zeros_like(seen) for name, seen in occurs.items()}, 0
            for frame in map(self.block, _scan(self.data)):
                kept += frame.n_rows
                for name, factor in frame.factors.items():
                    occurs[name][factor.codes] = True
            note_dropped(self.data, kept, self.gaps, context)
        for name, levels in self.levels.items():
            note_unused(name, levels, occurs[name], context)
            note_similar(name, compress(levels, occurs[name]), context)

    def _factors(self, rows: slice) -> dict[str, Factor]:
        return {name: Factor(read(rows), self.levels[name]) for name, read in self._codes.items()}

    def _add_numbers(self, name: str) -> None:
        data, column = self.data, self.data.columns[name]
        if isinstance(column, TextColumn):
            distinct = _Distinct(data, name)
            values, missing, censored = distinct.apply(lambda cells: cells.numbers(name))
            self._numbers[name] = distinct.reader(values, np.nan)
            if censored is not None:
                self._censored[name] = distinct.reader(censored, False)
            if missing is not None or distinct.has_empty:
                self.gaps.append(name)
            return

        def read(rows: slice) -> Measured:
            measured = data.take(rows).numbers(name)
            own = measured._replace(values=measured.values.copy()) if data.release else measured
            _release(data, column.values[rows])
            return own

        self._numbers[name] = lambda rows: read(rows).values
        if sum(read(rows).missing is not None for rows in _scan(data)):
            self.gaps.append(name)

    def _add_factor(self, name: str, declared: Sequence[Level] | None, sort: bool) -> None:
        distinct = _Distinct(self.data, name)
        factor = distinct.apply(
            lambda cells: cells.factor(name, declared, sort or cells.n_rows <= _SORTED_LEVELS)
        )
        self.levels[name] = factor.levels
        self._codes[name] = distinct.reader(factor.codes.astype(np.int32), MISSING)
        counts = np.bincount(factor.codes + 1, minlength=len(factor.levels) + 1)
        self._occurs[name] = counts[1:] > 0
        if (counts[0] or distinct.has_empty) and name not in self.gaps:
            self.gaps.append(name)

    def _note_censored(self, name: str, context: Context) -> None:
        found: list[list[Ints]] = []
        count = 0
        for rows in _scan(self.data):
            places = np.flatnonzero(self._censored[name](rows))
            found.append([factor.codes[places] for factor in self._factors(rows).values()])
            count += len(places)
        codes = map(np.concatenate, zip(*found, strict=True))
        factors = {n: Factor(c, self.levels[n]) for n, c in zip(self.levels, codes, strict=True)}
        measured = Measured(np.empty(0), None, np.ones(count, bool))
        note_censored(self.data, {name: measured}, factors, context)


class _Distinct:
    """A column's distinct cells, and for each row a slot that tells which it holds."""

    def __init__(self, data: Dataset, name: str) -> None:
        self.data, self.name = data, name
        self.column = column = data.columns[name]
        self.cells: Column
        self.slots: Ints
        self._numbers: Floats | None = None
        """Those to search, where they are not their own slots."""
        if isinstance(column, TextColumn):
            seen = np.zeros(len(column.vocabulary.texts) + 1, bool)
            for rows in _scan(data):
                seen[column.codes[rows].astype(np.intp)] = True
                _release(data, column.codes[rows])
            self.slots, self.has_empty = np.flatnonzero(seen[:-1]), bool(seen[MISSING])
            self.cells = replace(column, codes=self.slots, whole=column.whole or column)
            return
        ids, others = _distinct_numbers(data, name, column.values)
        self.has_empty = bool(np.isnan(others).any())
        if np.isnan(others).all():
            self.slots, self.cells = ids, replace(column, values=ids.astype(np.float64))
        else:
            self._numbers = np.union1d(ids, others[~np.isnan(others)])
            self.slots = np.arange(len(self._numbers))
            self.cells = replace(column, values=self._numbers)

    def apply(self, rule: Callable[[Dataset], _T]) -> _T:
        """A row for each distinct cell. A refusal cites the first row at fault, as on all rows."""
        own, data = {self.name: self.cells}, self.data
        try:
            return rule(Dataset(own, len(self.slots), missing=data.missing, censored=data.censored))
        except Refusal:
            first = np.full(self.slots.max(initial=0) + 2, self.data.n_rows)
            for rows in _scan(self.data):
                np.minimum.at(first, self._slots_of(rows), np.arange(rows.start, rows.stop))
            rule(self.data.take(np.sort(first[self.slots])))
            raise
        finally:
            if isinstance(self.column, TextColumn):  # a rule may have counted all its rows
                _release(self.data, self.column.codes)

    def reader(self, meanings: np.ndarray, empty: float) -> Callable[[slice], np.ndarray]:
        """For some rows, the meaning of each one's cell."""
        table = np.full(self.slots.max(initial=0) + 2, empty, meanings.dtype)
        table[self.slots] = meanings
        return lambda rows: table.take(self._slots_of(rows))

    def _slots_of(self, rows: slice) -> Ints:
        """MISSING for an empty cell."""
        column = self.column
        cells = column.codes[rows] if isinstance(column, TextColumn) else column.values[rows]
        if isinstance(column, TextColumn) or self._numbers is None:
            slots = (np.fmax(cells, MISSING) if self.has_empty else cells).astype(np.intp)
        else:
            slots = places_among(self._numbers, column.values[rows])
            slots[np.isnan(cells)] = MISSING
        _release(self.data, cells)
        return slots


def _distinct_numbers(data: Dataset, name: str, values: Floats) -> tuple[Ints, Floats]:
    """The small whole numbers, which a table finds without sorting; and the others."""
    seen = np.zeros(min(_TABLED_IDS, 1_024 + data.n_rows), bool)
    others: list[Floats] = [np.empty(0)]
    for rows in _scan(data):
        cells = values[rows]
        slots = cells.astype(np.intp).clip(0, len(seen) - 1)
        if not (fits := slots == cells).all():
            others.append(np.unique(cells[~fits]))
            slots = slots[fits]
        seen[slots] = True
        _release(data, cells)
        if sum(map(len, others[1:])) > 4 * len(others[0]) or rows.stop == data.n_rows:
            others = [np.unique(np.concatenate(others))]
            limits.STREAMED_LEVELS.check(len(others[0]) + int(np.count_nonzero(seen)), quote(name))
    return np.flatnonzero(seen), others[0]


def _scan(data: Dataset) -> list[slice]:
    return stretches(0, data.n_rows, _SCAN_ROWS)


def _release(data: Dataset, cells: Floats | Ints) -> None:
    if data.release:
        data.release(cells)
