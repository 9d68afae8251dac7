"""Variance components of rows that are never held whole, with no fixed term but the mean."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, quote, unknown_column
from estimable.core.factor import Factor
from estimable.core.frame import note_merged
from estimable.core.stream import Stream
from estimable.design.expressions import columns_in
from estimable.design.formula import Formula, term_label
from estimable.design.predictors import Covariate
from estimable.models.assembly import has_own_variance
from estimable.models.components.decomposition import Decomposition, PredictedLevels
from estimable.models.components.mean_squares import MeanSquares
from estimable.models.components.moments import mean_weights, require_terms, solve_moments
from estimable.models.components.prediction import predict_effects
from estimable.models.components.rows import (
    BLOCK_ROWS,
    CodedBlock,
    Group,
    RowSource,
    accumulate,
    blocks_of,
    in_order,
    run_starts,
    split,
)
from estimable.models.components.sums import Sums, sums_of
from estimable.models.request import ModelOptions

HELD_BYTES = 600_000_000
"""How much of the rows' level codes is kept between the passes for BLUPs."""


def by_sums(
    options: ModelOptions, formula: Formula, data: Dataset, context: Context, nested: bool
) -> Decomposition:
    """Henderson I. Where each term is `nested` in the one before, it is also Henderson III."""
    stream, rows = _open(options, formula, data, sort=context.wants("effects"))
    names = list(stream.levels)
    terms = [tuple(names.index(str(v.column)) for v in term.group) for term in formula.random]
    labels = [term_label(term.group) for term in formula.random]
    sums = sums_of(rows, terms, context.host) if all(rows.sizes) else None
    for name in names:
        note_merged(name, data.merged_texts(name, options.declared_levels(name)), context)
    stream.remark(context)
    assert sums is not None, "a factor without levels leaves no complete row"
    counted = zip(labels, sums.levels[1:].astype(int), strict=True)
    kept = [t for t, term in enumerate(counted) if has_own_variance(formula, *term, sums.n)]
    require_terms(len(kept))
    sums, labels, terms = sums.of_terms(kept), [labels[t] for t in kept], [terms[t] for t in kept]
    squares = _mean_squares(sums, labels) if nested else None
    return Decomposition(
        labels,
        squares.variances() if squares else solve_moments(sums, labels),
        sums.mean,
        mean_weights(sums.squares, sums.n),
        partial(_effects, stream, rows, terms, sums),
        squares.error_root() if squares else None,
        squares,
    )


def _open(
    options: ModelOptions, formula: Formula, data: Dataset, sort: bool
) -> tuple[Stream, RowSource]:
    for name in (*options.named_factors(), *options.named_covariates()):
        if name not in data.columns:
            raise unknown_column(name, data.columns)
    data.require_rows("A random term")
    response = formula.response
    assert response is not None
    names = [str(variable.column) for term in formula.random for variable in term.group]
    levels = {name: options.declared_levels(name) for name in names}
    stream = Stream(data, dict.fromkeys(columns_in(response.expression)), levels, sort)

    def read(some: slice) -> CodedBlock:
        frame = stream.block(some)
        codes = [factor.codes for factor in frame.factors.values()]
        if not frame.n_rows:
            return CodedBlock(np.empty(0), codes)
        measured = Covariate(response)
        y = measured.values(frame)
        if measured.scalings and data.n_rows > BLOCK_ROWS:
            detail = f"{quote(response.label)} needs all rows at once. Leave out scale()"
            raise Refusal("unsupported", f"{detail}: it changes no `percent`.")
        return CodedBlock(y, codes)

    return stream, RowSource(data.n_rows, [len(own) for own in stream.levels.values()], read)


def _mean_squares(sums: Sums, labels: Sequence[str]) -> MeanSquares:
    sum_sq, df = -np.diff(sums.within, append=0), np.diff(sums.levels, append=sums.n)
    return MeanSquares.of(labels, sum_sq.clip(min=0), df, -np.diff(sums.spread, axis=0))


def _effects(
    stream: Stream, rows: RowSource, terms: Sequence[Group], sums: Sums, variances: Floats
) -> list[PredictedLevels]:
    limits.PREDICTED_LEVELS.check(sums.levels[1:].sum(), "The model")
    levels = _TermLevels(rows, terms)
    counts, totals = levels.tally(sums.mean)
    every_count, every_total = np.concatenate(counts), np.concatenate(totals)
    every_total -= every_count * (totals[0].sum() / sums.n)  # the mean's own rounding
    on_mean = every_count[:, None] / np.sqrt(sums.n)
    predicted = predict_effects(
        variances, counts, levels.gram_times, on_mean, every_total, has_mean=True
    )
    names, found = list(stream.levels), []
    for term, keys, n, total, own in zip(
        terms, levels.keys, counts, totals, predicted, strict=True
    ):
        used = n > 0
        codes = rows.codes(keys[used], term)
        factors = {names[f]: Factor(codes[f], stream.levels[names[f]]) for f in term}
        found.append(
            PredictedLevels(factors, n[used].astype(int), total[used] / n[used], own[used])
        )
    return found


class _TermLevels:
    """The rows by the level of each term."""

    def __init__(self, rows: RowSource, terms: Sequence[Group]) -> None:
        self.rows, self.terms, self.blocks = rows, terms, blocks_of(0, rows.count)
        self.keys = [self._keys_of(term) for term in terms]
        self.sizes = [len(keys) for keys in self.keys]
        self._types = [np.min_scalar_type(size) for size in self.sizes]
        self._held_rows = HELD_BYTES // sum(kind.itemsize for kind in self._types)
        self._held: dict[int, list[Ints]] = {}

    def tally(self, mean: float) -> tuple[list[Floats], list[Floats]]:
        """For each term, its levels' counts and their sums about the mean."""

        def add(some: slice, total: Floats) -> None:
            block, tables = self.rows.read(some), split(total, 2 * self.sizes)
            codes, centred = self._codes(block), block.y - mean
            for t, own in enumerate(codes):
                np.add.at(tables[t], own, 1.0)
                np.add.at(tables[len(codes) + t], own, centred)
            if some.stop <= self._held_rows:
                self._held[some.start] = list(map(np.ndarray.astype, codes, self._types))

        tables = split(accumulate(add, 2 * sum(self.sizes), self.blocks), 2 * self.sizes)
        return tables[: len(self.terms)], tables[len(self.terms) :]

    def gram_times(self, effects: Floats) -> Floats:
        """Z'Z·effects, in one pass."""
        by_term = split(effects, self.sizes)

        def add(some: slice, total: Floats) -> None:
            held = self._held.get(some.start) or self._codes(self.rows.read(some))
            codes = [own.astype(np.intp, copy=False) for own in held]
            fitted = by_term[0].take(codes[0])
            for own, more in zip(codes[1:], by_term[1:], strict=True):
                fitted += more.take(own)
            for own, table in zip(codes, split(total, self.sizes), strict=True):
                np.add.at(table, own, fitted)

        return accumulate(add, len(effects), self.blocks)

    def _codes(self, block: CodedBlock) -> list[Ints]:
        keys = [self.rows.keys(block.codes, term) for term in self.terms]
        return [
            own if self.rows.is_tabled(term) else np.searchsorted(known, own)
            for term, known, own in zip(self.terms, self.keys, keys, strict=True)
        ]

    def _keys_of(self, term: Group) -> Ints:
        """All possible cells of a tabled term; else those that occur."""
        if self.rows.is_tabled(term):
            return np.arange(self.rows.size(term))
        found = [np.empty(0, np.int64)]
        for keys in in_order(lambda b: self.rows.keys(self.rows.read(b).codes, term), self.blocks):
            found.append(keys)
            if sum(map(len, found[1:])) > len(found[0]):
                found = [_distinct(found)]
        return _distinct(found)


def _distinct(keys: Sequence[Ints]) -> Ints:
    ordered = np.sort(np.concatenate(keys))
    return ordered[run_starts(ordered)]
