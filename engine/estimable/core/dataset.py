"""A table of data, and the rules by which its cells become numbers or levels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from itertools import compress
from math import isfinite, isinf
from typing import Literal, NamedTuple

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints
from estimable.core.columns import (
    AMBIGUOUS_MARKS,
    FILE_MARKS,
    SHORTENED_BELOW,
    Column,
    Columns,
    NumberColumn,
    TextColumn,
    Vocabulary,
)
from estimable.core.errors import Refusal, listing, quote, suggestion
from estimable.core.factor import MISSING, Factor, Level, level_name, natural_order
from estimable.core.limits import LARGEST_MAGNITUDE
from estimable.core.records import record

Censored = Literal["drop", "limit", "half_limit", "zero"]

SUMMARY_COLUMNS = ("n", "mean", "sd")

_NO_TIE = ("", "")  # a number in its shortest form is the only level of its value
_UNROUNDED = range(16, 25)  # characters
_ROUNDING, _ROUNDING_AT_ZERO, _FINEST_ID = 1e-12, 1e-14, 1e-9
_SHARE_OF_LIMIT = {"limit": 1.0, "half_limit": 0.5, "zero": 0.0}


class Measured(NamedTuple):
    """A column read as numbers, with the rows that are missing or censored, if any are."""

    values: Floats
    missing: Bools | None
    censored: Bools | None


@record
class Dataset:
    columns: Mapping[str, Column]
    n_rows: int
    is_summary: bool = False
    """A row is a cell: its levels, and the columns `n`, `mean` and `sd`."""
    missing: Sequence[Level] = ()
    censored: Censored | None = None
    input_rows: Ints | None = None
    """Where each row stood in the input, from 0, if not in its own place."""
    stacked: Mapping[str, str] = field(default_factory=dict)
    """For a stacked column, the factor that tells which input column each value came from."""
    release: Callable[[Floats | Ints], None] | None = None
    """Told of a stretch of a column that has been read, so that a store may unload it."""

    def take(self, rows: Ints | slice) -> "Dataset":
        places = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
        return replace(
            self,
            columns=Columns(self.columns, lambda name: self.columns[name].take(rows)),
            n_rows=len(places),
            input_rows=places if self.input_rows is None else self.input_rows[rows],
        )

    def require_rows(self, purpose: str) -> None:
        if self.is_summary:
            detail = f"{purpose} needs single rows. Send them in place of `summary` data."
            raise Refusal("unsupported", detail)

    def cite(self, name: str, row: int) -> str:
        """A cell's place as the user would look for it."""
        if name in self.stacked:
            name = self.factor(self.stacked[name]).take(slice(row, row + 1)).names()[0]
        number = row if self.input_rows is None else int(self.input_rows[row])
        return f"column {quote(name)}, row {number + 1}"

    def is_text(self, name: str) -> bool:
        """Whether a column is a factor without being declared one."""
        column = self.columns[name]
        return isinstance(column, TextColumn) and not self._mostly_numeric(column)

    def numbers(self, name: str) -> Measured:
        column = self.columns[name]
        censored = None
        if isinstance(column, TextColumn):
            values, censored = self._parse(name, column)
            column = NumberColumn(values)
        elif self.missing and not (self.is_summary and name in SUMMARY_COLUMNS):
            column = self._without_marks(column)
        missing = None if column.is_plain else self._check_range(name, column.values)
        return Measured(column.values, missing, censored)

    def factor(self, name: str, levels: Sequence[Level] | None = None, sort: bool = True) -> Factor:
        """A column's levels: in the declared order, the source's own, or else sorted.

        Without `sort`, texts may stay as they came, which spares seconds for a million ids.
        """
        factor = self.as_found(name, levels, sort)
        if levels is not None:
            return self._declare(name, factor, levels)
        if sort:
            refuse_rounding(name, factor.levels)
        return factor

    def as_found(self, name: str, levels: Sequence[Level] | None, sort: bool = True) -> Factor:
        """The cells are read as the declared levels say, but need not be among them."""
        column = self.columns[name]
        if isinstance(column, NumberColumn):
            factor = Factor.of_numbers(self.numbers(name).values)
            if levels:
                _refuse_lost_spellings(name, factor, levels)
            return factor
        return self._text_factor(name, column, levels or (), sort)

    def merged_texts(self, name: str, levels: Sequence[Level] | None) -> list[str]:
        """Those that `factor` takes for one level with another."""
        column = self.columns[name]
        if isinstance(column, NumberColumn) or not self._mostly_numeric(column):
            return []
        return [] if respellings_of(levels or ()) else column.vocabulary.respellings

    def labels(self, name: str) -> list[str | None]:
        """Each row's text, without the cost of ordering levels."""
        column = self.columns[name]
        if isinstance(column, NumberColumn):
            factor = Factor.of_numbers(column.values)
            column = TextColumn(factor.codes, Vocabulary(factor.levels))
        texts = [*column.vocabulary.texts, None]
        return [texts[code] for code in column.codes.tolist()]

    def without_marks(self, name: str) -> Column:
        """Before it joins other columns, whose precision or labels' codes may be others."""
        column = self.columns[name]
        if isinstance(column, NumberColumn):
            return self._without_marks(column) if column.was_single else column
        if not column.vocabulary.value_labels:
            return column
        is_marked = np.append(self._marked(column, as_numbers=False), False)[column.codes]
        return replace(column, codes=np.where(is_marked, MISSING, column.codes))

    def _mark_values(self) -> Floats:
        values, sides = Vocabulary([level_name(mark) for mark in self.missing]).measurements
        return np.compress(sides == 0, values)

    def _without_marks(self, column: NumberColumn) -> NumberColumn:
        marks = self._mark_values()
        marked = np.isin(column.values, marks.astype(np.float32) if column.was_single else marks)
        return NumberColumn(np.where(marked, np.nan, column.values)) if marked.any() else column

    def _marked(self, column: TextColumn, as_numbers: bool) -> Bools:
        """Which texts stand for a missing value."""
        marks = [level_name(mark) for mark in self.missing]
        if marks and (labels := column.vocabulary.value_labels):
            codes = {*marks, *map(level_name, self._mark_values().tolist())}
            marks += [label for label, code in labels if code in codes]
        if as_numbers and column.from_file:
            marks += FILE_MARKS
        marked = column.vocabulary.among(marks)
        if self.missing:
            values, sides = column.vocabulary.measurements
            marked |= np.isin(values, self._mark_values()) & (sides == 0)
        return marked

    def _is_declared(self, column: TextColumn) -> bool:
        """As a factor, by its source. Labels on missing codes alone do not make it one."""
        if not (column.categorical and self.missing and column.vocabulary.value_labels):
            return column.categorical
        labelled = column.vocabulary.among([label for label, _ in column.vocabulary.value_labels])
        return bool((labelled & ~self._marked(column, as_numbers=False)).any())

    def _mostly_numeric(self, column: TextColumn) -> bool:
        if self._is_declared(column) or not column.vocabulary.has_numbers:
            return False  # bands such as <18 and >65 are levels
        numeric = ~np.isnan(column.vocabulary.measurements[0])
        counts = (column.whole or column).counts * ~self._marked(column, as_numbers=True)
        return bool(2 * counts[numeric].sum() > counts.sum())

    def _first_cell(self, name: str, column: TextColumn, texts: Bools) -> str:
        row = int(np.argmax(np.append(texts, False)[column.codes]))
        return f"{quote(column.vocabulary.texts[column.codes[row]])} in {self.cite(name, row)}"

    def _parse(self, name: str, column: TextColumn) -> tuple[Floats, Bools | None]:
        values, sides = column.vocabulary.measurements
        used = (column.counts > 0) & ~self._marked(column, as_numbers=True)
        if (text := used & np.isnan(values)).any():
            texts = list(compress(column.vocabulary.texts, text.tolist()))
            raise Refusal(
                "invalid_data",
                f"{self._first_cell(name, column, text)} is not a number. Correct it, or list it "
                "in `missing`; if the column holds groups, name it in `factors`."
                + f" The column's texts are {listing(texts)}."
                * (len(texts) > 1),
            )
        values, bounds = np.where(used, values, np.nan), used & (sides != 0)
        if not bounds.any():
            return np.append(values, np.nan)[column.codes], None
        if self.censored is None:
            raise Refusal(
                "censored_values",
                f"{self._first_cell(name, column, bounds)} is a limit, not a measurement. Set "
                "`censored` to drop, limit, half_limit or zero.",
            )
        if self.censored == "drop":
            values[bounds] = np.nan
        elif self.censored != "limit" and (negative := bounds & (sides < 0) & (values < 0)).any():
            raise Refusal(
                "censored_values",
                f"{self._first_cell(name, column, negative)} is a limit below 0, so "
                f"{self.censored} would put its value above it. Set `censored` to limit or drop.",
            )
        else:
            values[sides < 0] *= _SHARE_OF_LIMIT[self.censored]
        return np.append(values, np.nan)[column.codes], np.append(bounds, False)[column.codes]

    def _check_range(self, name: str, values: Floats) -> Bools | None:
        """Refuse what float64 cannot square, and find the missing rows."""
        missing = np.isnan(values)
        if (count := np.count_nonzero(missing)) < len(values):
            largest = max(np.fmax.reduce(values), -np.fmin.reduce(values))
            if largest and not 1 / LARGEST_MAGNITUDE <= largest <= LARGEST_MAGNITUDE:
                row = int(np.nanargmax(np.abs(values)))
                raise Refusal(
                    "invalid_data",
                    f"The value {values[row]:g} in {self.cite(name, row)} is out of range: a "
                    f"column's largest value must lie between {1 / LARGEST_MAGNITUDE:g} and "
                    f"{LARGEST_MAGNITUDE:g} in size. Correct it, or change the column's unit.",
                )
        return missing if count else None

    def _text_factor(
        self, name: str, column: TextColumn, declared: Sequence[Level], sort: bool
    ) -> Factor:
        is_plain = sort and not (self.missing or column.categorical)
        plain = column.vocabulary.as_plain_levels if is_plain else None
        if plain and (column.whole is None or column.counts.all()):
            return plain.take(column.codes)
        texts, (values, sides) = column.vocabulary.texts, column.vocabulary.measurements
        numeric = self._mostly_numeric(column)
        used = ~self._marked(column, as_numbers=numeric)
        kept_apart: list[str] = []
        if numeric and declared:
            kept_apart = respellings_of(declared)
            spelled = set(kept_apart).difference(map(level_name, self.missing))
            used |= column.vocabulary.among(set(FILE_MARKS).intersection(declared) | spelled)
        if not column.categorical:
            used &= column.counts > 0
        if column.from_file and not column.categorical:
            for mark in sorted(AMBIGUOUS_MARKS.intersection(texts).difference(declared)):
                self._refuse_ambiguous_mark(name, column, used, mark)
        if not numeric and (column.categorical or not sort):
            kept = np.where(used, used.cumsum() - 1, MISSING)
            return Factor(column.codes, ()).recode(kept, list(compress(texts, used.tolist())))
        by_value = numeric and not kept_apart
        if by_value and all(isinstance(level, str) for level in declared):
            _refuse_counted_ids(name, column.vocabulary)
        names: dict[int, str] = {}
        order: dict[str, tuple[int, float, object]] = {}
        for i in np.flatnonzero(used).tolist():
            is_number = not sides[i] and (isfinite(values[i]) or (numeric and isinf(values[i])))
            shorten = is_number and by_value and abs(values[i]) < SHORTENED_BELOW
            names[i] = level_name(float(values[i])) if shorten else texts[i]
            order[names[i]] = (
                0 if is_number else 1,
                values[i] if is_number else 0,
                (_NO_TIE if shorten else natural_order(names[i])) if sort else i,
            )
        levels = sorted(order, key=order.__getitem__)
        code = {level: i for i, level in enumerate(levels)}
        new_codes = [code[names[i]] if i in names else MISSING for i in range(len(texts))]
        return Factor(column.codes, ()).recode(new_codes, levels)

    def _refuse_ambiguous_mark(self, name: str, column: TextColumn, used: Bools, mark: str) -> None:
        if (ambiguous := used & column.vocabulary.among([mark])).any():
            raise Refusal(
                "ambiguous_missing",
                f"{self._first_cell(name, column, ambiguous)} may be a level or a missing value. "
                f'Send `"missing": ["{mark}"]`, or list {mark} in the factor\'s `levels`.',
            )

    def _declare(self, name: str, factor: Factor, levels: Sequence[Level]) -> Factor:
        # Texts are as they were written: where 1.10 does not occur, it is still not 1.1.
        spelled = set(levels) if isinstance(self.columns[name], TextColumn) else ()
        found = [find_level(level, factor.levels) for level in levels]
        names = [
            own if own and not (own in spelled and isinstance(level, str)) else level_name(level)
            for level, own in zip(levels, found, strict=True)
        ]
        code = {level: i for i, level in enumerate(names)}
        if len(code) < len(names):
            raise Refusal("invalid_request", f"The `levels` of {quote(name)} repeat a level.")
        declared = factor.recode([code.get(level, MISSING) for level in factor.levels], names)
        if (stray := (declared.codes < 0) & (factor.codes >= 0)).any():
            row = int(np.argmax(stray))
            level = factor.levels[factor.codes[row]]
            raise Refusal(
                "unknown_level",
                f"{quote(level)} in {self.cite(name, row)} is not among the known levels. "
                f"{suggestion(level, names)}",
            )
        return declared


def respellings_of(declared: Sequence[Level]) -> list[str]:
    """10.0 and 10 are one dose, unless both are declared, as the ids 1.1 and 1.10 may be."""
    texts = dict.fromkeys(level for level in declared if isinstance(level, str))
    return Vocabulary(list(texts)).respellings


def _refuse_counted_ids(name: str, vocabulary: Vocabulary) -> None:
    if padded := vocabulary.counted_id:
        raise Refusal(
            "ambiguous_variable",
            f"In column {quote(name)}, {quote(padded)} and {quote(padded[:-1])} may be two ids "
            "or one number. Put a letter before each id, or write the number in one way. Beside a "
            "`formula`, the column's `levels` in `factors` can say it too: as text, with both, to "
            "keep them apart, or as numbers to pool them.",
        )


def refuse_rounding(name: str, levels: Sequence[str]) -> None:
    """A spreadsheet shows a formula's 0.1 * 6 as 0.6, but it would be a dose of its own."""
    if not any(len(level) in _UNROUNDED and "." in level[:7] for level in levels):
        return
    values = Vocabulary(levels).measurements[0]
    places = np.flatnonzero(np.isfinite(values))
    order = places[values[places].argsort()]
    gaps, sizes = np.diff(values[order]), np.abs(values[order])
    smaller = np.minimum(sizes[1:], sizes[:-1])
    # What should have been 0 is as large as the rounding of the other levels.
    noise = np.where(smaller > 0, _ROUNDING * smaller, _ROUNDING_AT_ZERO * sizes.max(initial=0))
    for i in np.flatnonzero((gaps > 0) & (gaps < np.minimum(noise, _FINEST_ID))).tolist():
        twins = [levels[order[i]], levels[order[i + 1]]]
        if any(len(level) in _UNROUNDED for level in twins):
            raise Refusal(
                "ambiguous_variable",
                f"The levels {listing(twins)} of {quote(name)} differ only by rounding. Round "
                "the values, or list all of a column's `levels` in `factors` to keep them apart.",
            )


def _refuse_lost_spellings(name: str, numbers: Factor, declared: Sequence[Level]) -> None:
    if alike := [text for text in respellings_of(declared) if find_level(text, numbers.levels)]:
        raise Refusal(
            "invalid_request",
            f"Column {quote(name)} was read as numbers, so it cannot tell apart the `levels` "
            f"{listing(alike)}. Send the ids as text in `columns` or `records`, or in a file put "
            "a letter before each.",
        )


def find_level(level: Level, levels: Sequence[str]) -> str | None:
    """The level that a user means: by its text, or a number by its value."""
    name = level_name(level)
    if name in levels:
        return name
    if isinstance(level, bool):  # files spell them TRUE or True
        return next((own for own in levels if own.lower() == name), None)
    values, sides = Vocabulary([name]).measurements
    number = level_name(float(values[0]))
    return number if not (sides[0] or np.isnan(values[0])) and number in levels else None
