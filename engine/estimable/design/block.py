"""Products with the design matrix, a block of rows at a time."""

from collections.abc import Callable

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.factor import Factor
from estimable.core.frame import Frame
from estimable.core.records import cached_property
from estimable.design.design import Design
from estimable.design.predictors import Categorical
from estimable.numerics.blocks import join_blocks, row_blocks
from estimable.numerics.compensated import CodedMatrix, PreciseMatrix, SideBySide, SlicedMatrix

WIDE = 64
"""With more columns of factors than this, working on their codes is quicker than BLAS on all."""


class DesignBlock:
    """Some rows of X. A factor that is a term by itself stays as codes, not as its many columns."""

    def __init__(self, design: Design, frame: Frame) -> None:
        self._width, (lone, rest, self._places) = design.width, design.parts
        self._columns = rest.encode(frame)
        self._coded = [
            (term.columns, matrix, factor.read(frame))
            for term in lone
            for factor, matrix in term.matrices.items()
        ]

    def times(self, coefficients: Floats) -> Floats:
        total: Floats = coefficients[self._places] @ self._columns
        for columns, matrix, slots in self._coded:
            total += (coefficients[columns] @ matrix)[slots]
        return total

    def transposed_times(self, values: Floats) -> Floats:
        products = np.empty(self._width)
        products[self._places] = np.dot(self._columns, values)
        for columns, matrix, slots in self._coded:
            products[columns] = matrix @ np.bincount(slots, values, matrix.shape[1])
        return products


def design_blocks(design: Design, n_rows: int) -> list[slice]:
    return row_blocks(n_rows, design.parts.rest.width)


def linear_predictor(design: Design, frame: Frame, coefficients: Floats) -> Floats:
    """Xβ, without the offset."""

    def of_block(rows: slice) -> Floats:
        return DesignBlock(design, frame.block(rows)).times(coefficients)

    return join_blocks(of_block, design_blocks(design, frame.n_rows))


def has_wide_factors(design: Design) -> bool:
    return design.width > WIDE and design.width - design.parts.rest.width > WIDE


def times_matrix(design: Design, right: Floats) -> Callable[[Frame], Floats]:
    """X·right on some rows, transposed."""
    if not has_wide_factors(design):
        return lambda frame: right.T @ design.encode(frame)
    lone, rest, places = design.parts
    by_level = {f: m.T @ right[term.columns] for term in lone for f, m in term.matrices.items()}

    def product(frame: Frame) -> Floats:
        total = rest.encode(frame).T @ right[places]
        for factor, rows in by_level.items():
            total += rows[factor.read(frame)]
        return total.T

    return product


class PreciseRows:
    """X for compensated products, a block at a time."""

    def __init__(self, design: Design, frame: Frame) -> None:
        self._design, self._frame, self._is_coded = design, frame, has_wide_factors(design)
        held = design.parts.rest.width if self._is_coded else 4 * design.width
        self.blocks = row_blocks(frame.n_rows, held)

    def of(self, rows: slice) -> PreciseMatrix:
        design, frame = self._design, self._frame.block(rows)
        if not self._is_coded:
            return SlicedMatrix(design.encode(frame))
        coded = (
            (columns, CodedMatrix(of_levels, factor.size, factor.read(frame)))
            for columns, factor, of_levels in self._codings
        )
        _, rest, places = design.parts
        return SideBySide(design.width, [(places, SlicedMatrix(rest.encode(frame))), *coded])

    @cached_property
    def _codings(self) -> list[tuple[slice, Categorical, SlicedMatrix]]:
        lone = self._design.parts.lone
        return [(t.columns, f, SlicedMatrix(m)) for t in lone for f, m in t.matrices.items()]


def column_sums(design: Design, frame: Frame, values: Floats, groups: Factor) -> Floats:
    """(columns, groups): X'·values within each group of rows."""
    (lone, rest, places), count = design.parts, len(groups.levels)
    sums, codes = np.zeros((design.width, count)), groups.codes.astype(np.intp)
    for rows in design_blocks(design, frame.n_rows):
        scores = rest.encode(frame.block(rows)) * values[rows]
        for place, column in zip(places, scores, strict=True):
            np.add.at(sums[place], codes[rows], column)
    for term in lone:
        for factor, matrix in term.matrices.items():
            cells = np.bincount(
                codes * factor.size + factor.read(frame), values, count * factor.size
            )
            np.matmul(matrix, cells.reshape(count, -1).T, out=sums[term.columns])
    return sums
