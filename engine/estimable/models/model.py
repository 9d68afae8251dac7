"""A model before it is fitted: its rows, response, weights and design."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints
from estimable.core.errors import Refusal, quote, suggestion
from estimable.core.factor import Cells, Factor, joined_names
from estimable.core.frame import Frame
from estimable.core.records import cached_property, record
from estimable.design.block import times_matrix
from estimable.design.design import Design, RandomTerm
from estimable.design.predictors import Covariate
from estimable.models.request import ModelOptions
from estimable.numerics.blocks import join_blocks, row_blocks
from estimable.numerics.groups import Groups, pool, summarize


@record
class Model:
    options: ModelOptions
    frame: Frame
    design: Design
    response: Covariate
    y: Floats
    weights: Floats | None
    computed: Mapping[str, Covariate]
    """The arithmetic behind each factor that is no column."""
    outcomes: tuple[str, ...] = ()
    """Of a multinomial response; of a binomial one with labels, the event."""
    random: tuple[RandomTerm, ...] = ()

    @cached_property
    def n(self) -> int:
        return int(self.frame.numbers("n").sum()) if self.frame.is_summary else self.frame.n_rows

    @property
    def is_multinomial(self) -> bool:
        return len(self.outcomes) > 1

    @property
    def outcome_factors(self) -> list[str]:
        """The response's name, if its outcomes divide the means as a `by` factor does."""
        return [self.response.label] * self.is_multinomial

    @cached_property
    def target(self) -> Floats:
        """The response less the offset."""
        return self.y - self.design.offset(self.frame) if self.design.offsets else self.y

    @cached_property
    def cells(self) -> Cells:
        """The observed cells of all fixed factors."""
        return self.frame.cells(self.design.factors)

    @cached_property
    def cell_frame(self) -> Frame:
        return Frame.of_cells(self.cells)

    @cached_property
    def groups(self) -> Groups:
        """The statistics of `target` in each cell."""
        return summarize_cells(self.frame, self.target, self.cells, self.weights)

    @cached_property
    def rough_leverage(self) -> Floats:
        """By the sizes of a row's levels alone, as if each term were fitted by itself."""
        fixed = (self.frame.cells(f.name for f in term.factors) for term in self.design.terms)
        leverage = np.zeros(self.n)
        for cells in dict.fromkeys([*fixed, *(term.cells for term in self.random)]):
            leverage += (1 / np.bincount(cells.codes))[cells.codes]
        return leverage

    @cached_property
    def log_weights(self) -> float:
        return 0.0 if self.weights is None else float(np.log(self.weights).sum())

    def clusters(self, name: str) -> Factor:
        """The labels of a nested factor may restart in each parent."""
        if len(names := self.options.with_parents([name])) == 1:
            return self.frame.factors[name]
        cells = self.frame.cells(names)
        return Factor(cells.codes, tuple(joined_names(cells.factors.values())))

    def keep(self, rows: Bools) -> "Model":
        return self.take(np.flatnonzero(rows))

    def take(self, rows: Ints) -> "Model":
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, frame=self.frame.take(rows), y=self.y[rows], weights=weights)

    def times(self, directions: Floats, rows: Bools) -> Floats:
        """X·directions on some rows."""
        frame, product = self.frame.keep(rows), times_matrix(self.design, directions)
        blocks = row_blocks(frame.n_rows, self.design.width)
        return join_blocks(lambda block: product(frame.block(block)).T, blocks)

    def typical_row(self, at: Mapping[str, float], columns: Iterable[str]) -> Frame:
        """One row with each column where `at` says, or else at its mean."""
        known = self.design.numeric_columns
        for name in at:
            if name not in known:
                in_data = self.frame.source is not None and name in self.frame.source.columns
                raise Refusal(
                    "invalid_request" if in_data else "unknown_column",
                    f"`at` sets {quote(name)}, which is not a covariate of the model. "
                    f"{suggestion(name, known)}",
                    "/at",
                )
        values = {n: at[n] if n in at else self.frame.numbers(n).mean() for n in columns}
        return Frame.of(1, {name: np.array([value]) for name, value in values.items()}, {})


def summarize_cells(frame: Frame, y: Floats, cells: Cells, weights: Floats | None = None) -> Groups:
    if frame.is_summary:
        return pool(frame.numbers("n"), y, frame.numbers("sd"), cells.codes, cells.count)
    return summarize(y, cells.codes, cells.count, weights)
