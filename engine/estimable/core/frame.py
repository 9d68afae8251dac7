"""The complete rows of the columns that an analysis uses."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, islice
from unicodedata import normalize

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints
from estimable.core.context import Context
from estimable.core.dataset import Dataset, Measured
from estimable.core.errors import Refusal, listing, quote
from estimable.core.factor import Cells, Factor, Level, cross, joined_names, occurring
from estimable.core.memo import Memo
from estimable.core.records import cached_property, record

_GROUPS_LISTED = 20
_LEVELS_COMPARED = 2_000


@record
class Frame:
    """Numbers and factors with nothing missing.

    Numbers stay where they are and are gathered on demand, so that dropping a few rows of a large
    data set never copies it whole.
    """

    n_rows: int
    values: Mapping[str, Floats]
    factors: Mapping[str, Factor]
    rows: Ints | range
    """The places of the rows in `values` and in `source`."""
    source: Dataset | None = None

    @classmethod
    def of(
        cls, n_rows: int, values: Mapping[str, Floats], factors: Mapping[str, Factor]
    ) -> "Frame":
        """Made-up rows, such as a grid of levels."""
        return cls(n_rows, values, factors, range(n_rows))

    @classmethod
    def of_cells(cls, cells: Cells) -> "Frame":
        """A row for each."""
        return cls.of(cells.count, {}, cells.factors)

    @property
    def is_summary(self) -> bool:
        return self.source is not None and self.source.is_summary

    def numbers(self, name: str) -> Floats:
        values, rows = self.values[name], self.rows
        return values[rows.start : rows.stop] if isinstance(rows, range) else values.take(rows)

    def block(self, rows: slice) -> "Frame":
        if rows == slice(0, self.n_rows):
            return self  # with all that it has derived
        part = self.rows[rows]
        factors = {name: factor.take(rows) for name, factor in self.factors.items()}
        return Frame(len(part), self.values, factors, part, self.source)

    def keep(self, wanted: Bools) -> "Frame":
        return self.take(np.flatnonzero(wanted))

    def take(self, places: Ints) -> "Frame":
        factors = {name: factor.take(places) for name, factor in self.factors.items()}
        rows = self.rows
        kept = places + rows.start if isinstance(rows, range) else rows[places]
        return Frame(len(places), self.values, factors, kept, self.source)

    def cells(self, names: Iterable[str]) -> Cells:
        if (key := tuple(names)) not in self._cells:
            self._cells[key] = cross({name: self.factors[name] for name in key}, self.n_rows)
        return self._cells[key]

    @cached_property
    def derived(self) -> Memo:
        """For what others work out from a few rows, again and again."""
        return Memo(4)

    @cached_property
    def _cells(self) -> dict[tuple[str, ...], Cells]:
        return {}

    def row_numbers(self) -> Ints:
        """Each row's number in the input, from 1."""
        moved = None if self.source is None else self.source.input_rows
        return (self.places() if moved is None else moved[self.places()]) + 1

    def cite(self, name: str, row: int) -> str:
        """A number and its place, for an error message."""
        place = int(self.rows[row])
        where = self.source.cite(name, place) if self.source else quote(name)
        return f"{self.values[name][place]:.15g} in {where}"

    def as_dataset(self) -> Dataset:
        """These rows of the source, with all its columns."""
        assert self.source is not None
        whole = self.n_rows == self.source.n_rows
        return self.source if whole else self.source.take(self.places())

    def places(self) -> Ints:
        """`rows`, as an array."""
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def complete_rows(
    data: Dataset,
    numbers: Iterable[str],
    factors: Mapping[str, Sequence[Level] | None],
    context: Context,
) -> Frame:
    """Read the named numbers and factors (with their declared levels), and drop incomplete rows."""
    measured = {name: data.numbers(name) for name in numbers}
    coded = {name: data.factor(name, levels) for name, levels in factors.items()}
    require_any_rows(data)
    gaps = {name: column.missing for name, column in measured.items() if column.missing is not None}
    gaps |= {name: factor.codes < 0 for name, factor in coded.items() if factor.codes.min() < 0}
    values = {name: column.values for name, column in measured.items()}
    frame = Frame(data.n_rows, values, coded, range(data.n_rows), data)
    note_censored(data, measured, coded, context)
    for name, levels in factors.items():
        note_merged(name, data.merged_texts(name, levels), context)
    if not gaps:
        return frame
    complete = np.ones(data.n_rows, dtype=bool)
    for gap in gaps.values():
        complete &= ~gap
    frame = frame.keep(complete)
    note_dropped(data, frame.n_rows, list(gaps), context)
    return frame


def require_any_rows(data: Dataset) -> None:
    if data.n_rows == 0:
        raise Refusal("insufficient_data", "The data have no rows. Send at least one.")


def note_dropped(data: Dataset, kept: int, gaps: Sequence[str], context: Context) -> None:
    if not kept:
        raise Refusal(
            "insufficient_data",
            f"Every row has a missing {'or censored ' * (data.censored == 'drop')}value in "
            f"{listing(gaps)}. Fill in the values, or leave out the columns that lack most.",
        )
    context.note(
        "rows_dropped",
        f"{data.n_rows - kept:,} of {data.n_rows:,} rows have a missing value in "
        f"{listing(gaps)} and are left out.",
    )


def drop_unused_levels(frame: Frame, context: Context) -> Frame:
    for name, factor in frame.factors.items():
        occurs = occurring(factor.codes, len(factor.levels))
        if not occurs.all():
            note_unused(name, factor.levels, occurs, context)
            used = list(compress(factor.levels, occurs.tolist()))
            factor = factor.recode(np.cumsum(occurs) - 1, used)
            frame = replace(frame, factors={**frame.factors, name: factor})
        note_similar(name, factor.levels, context)
    return frame


def note_similar(name: str, levels: Iterable[str], context: Context) -> None:
    """They may be typing slips, or genotypes such as AA and Aa, so they are kept apart."""
    keys = {
        level: normalize("NFKC", level).strip().removesuffix(".").casefold()
        for level in islice(levels, _LEVELS_COMPARED)
    }
    if len(set(keys.values())) < len(keys):
        counts = Counter(keys.values())
        similar = sorted((level for level in keys if counts[keys[level]] > 1), key=keys.__getitem__)
        context.note(
            "similar_levels",
            f"Levels of {quote(name)} that differ only in case, spaces or a full stop count as "
            f"different groups: {listing(similar)}. If they are one, correct the data.",
        )


def note_merged(name: str, texts: Sequence[str], context: Context) -> None:
    if texts:
        context.note(
            "merged_levels",
            f"Levels of {quote(name)} that spell the same number count as one group: "
            f"{listing(texts)}. To keep them apart, list them all in its `levels`.",
        )


def note_unused(name: str, levels: Sequence[str], occurs: Bools, context: Context) -> None:
    if unused := [levels[code] for code in np.flatnonzero(~occurs).tolist()]:
        context.note(
            "unused_level",
            f"Levels of {quote(name)} without a complete row are left out: {listing(unused)}.",
        )


def note_censored(
    data: Dataset, measured: Mapping[str, Measured], factors: Mapping[str, Factor], context: Context
) -> None:
    for name, column in measured.items():
        if column.censored is None:
            continue
        what = f"{np.count_nonzero(column.censored):,} censored values of {quote(name)} are"
        if data.censored == "drop":
            by_group = _count_by_group(column.censored, factors)
            context.note("censored_dropped", f"{what} left out, which biases means{by_group}.")
        else:
            context.note("censored_replaced", f"{what} replaced by the rule {data.censored}.")


def _count_by_group(counted: Bools, factors: Mapping[str, Factor]) -> str:
    for factor in factors.values():
        counted = counted & (factor.codes >= 0)
    if not factors or not counted.any():
        return ""
    rows = np.flatnonzero(counted)
    cells = cross({name: factor.take(rows) for name, factor in factors.items()}, len(rows))
    groups = zip(np.bincount(cells.codes), joined_names(cells.factors.values()), strict=True)
    counts = [f"{n} in {group}" for n, group in groups]
    return ": " + ", ".join(counts[:_GROUPS_LISTED]) + ", …" * (len(counts) > _GROUPS_LISTED)
