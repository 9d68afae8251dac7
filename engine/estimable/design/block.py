"""Products with the design matrix, in which a term of one factor may stay as codes."""

from collections.abc import Callable

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.factor import Factor
from estimable.core.frame import Frame
from estimable.core.records import cached_property
from estimable.design.design import Design
from estimable.numerics.blocks import join_blocks, large_product, row_blocks
from estimable.numerics.compensated import CodedMatrix, PreciseMatrix, SideBySide, SlicedMatrix


class DesignBlock:
    """Some rows of X, for products with a vector."""

    def __init__(self, design: Design, frame: Frame) -> None:
        self._width, (coded, rest, self._places) = design.width, design.parts
        self._columns = rest.encode(frame)
        self._coded = [(columns, matrix, factor.read(frame)) for columns, factor, matrix in coded]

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


def times_matrix(design: Design, right: Floats) -> Callable[[Frame], Floats]:
    """X·right on some rows, transposed."""
    coded, rest, places = design.wide_parts
    if not coded:
        return lambda frame: right.T @ design.encode(frame)
    by_level = {factor: matrix.T @ right[columns] for columns, factor, matrix in coded}

    def product(frame: Frame) -> Floats:
        total = rest.encode(frame).T @ right[places]
        for factor, rows in by_level.items():
            total += rows[factor.read(frame)]
        return total.T

    return product


def column_sums(design: Design, frame: Frame, values: Floats, groups: Factor) -> Floats:
    """(columns, groups): X'·values within each group of rows."""
    (coded, rest, places), count = design.parts, len(groups.levels)
    sums, codes = np.zeros((design.width, count)), groups.codes.astype(np.intp)
    for rows in design_blocks(design, frame.n_rows):
        scores = rest.encode(frame.block(rows)) * values[rows]
        for place, column in zip(places, scores, strict=True):
            np.add.at(sums[place], codes[rows], column)
    for columns, factor, matrix in coded:
        cells = np.bincount(codes * factor.size + factor.read(frame), values, count * factor.size)
        sums[columns] = large_product(matrix, np.asarray(cells, np.float64).reshape(count, -1).T)
    return sums


class PreciseRows:
    """X for compensated products, a block at a time."""

    def __init__(self, design: Design, frame: Frame) -> None:
        self._design, self._frame = design, frame
        coded, rest, _ = design.wide_parts
        # Each block passes over a coding's whole matrix, so those blocks are longer.
        self.blocks = row_blocks(frame.n_rows, rest.width * (1 if coded else 4))

    def of(self, rows: slice) -> PreciseMatrix:
        (coded, rest, places), frame = self._design.wide_parts, self._frame.block(rows)
        if not coded:
            return SlicedMatrix(self._design.encode(frame))
        factors = (
            (columns, CodedMatrix(sliced, factor.size, factor.read(frame)))
            for (columns, factor, _), sliced in zip(coded, self._codings, strict=True)
        )
        dense = SlicedMatrix(rest.encode(frame))
        return SideBySide(self._design.width, [(places, dense), *factors])

    @cached_property
    def _codings(self) -> list[SlicedMatrix]:
        return [SlicedMatrix(own.matrix) for own in self._design.wide_parts.coded]
