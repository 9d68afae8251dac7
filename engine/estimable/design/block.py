"""Products with the design matrix, in which the factors of a term may stay as codes."""

from collections.abc import Callable

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.factor import Factor
from estimable.core.frame import Frame
from estimable.core.records import cached_property
from estimable.design.design import Design
from estimable.numerics.blocks import join_blocks, large_product, row_blocks
from estimable.numerics.compensated import (
    CodedMatrix,
    PreciseMatrix,
    ScaledMatrix,
    SideBySide,
    SlicedMatrix,
)


class DesignBlock:
    """Some rows of X, for products with a vector."""

    def __init__(self, design: Design, frame: Frame) -> None:
        self._width, (coded, rest, self._places) = design.width, design.parts
        self._frame, self._columns = frame, rest.encode(frame)
        self._coded = [(part, part.cells(frame)) for part in coded]

    def times(self, coefficients: Floats) -> Floats:
        total: Floats = coefficients[self._places] @ self._columns
        for part, cells in self._coded:
            total += part.scaled((coefficients[part.columns] @ part.matrix)[cells], self._frame)
        return total

    def transposed_times(self, values: Floats) -> Floats:
        products = np.empty(self._width)
        products[self._places] = np.dot(self._columns, values)
        for part, cells in self._coded:
            totals = np.bincount(cells, part.scaled(values, self._frame), part.widest.n_cells)
            products[part.columns] = part.matrix @ totals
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
    by_cell = {part: part.matrix.T @ right[part.columns] for part in coded}

    def product(frame: Frame) -> Floats:
        total = (rest.encode(frame).T @ right[places]).T
        for part, rows in by_cell.items():
            total += part.scaled(rows[part.cells(frame)].T, frame)
        return total

    return product


def column_sums(design: Design, frame: Frame, values: Floats, groups: Factor) -> Floats:
    """(columns, groups): X'·values within each group of rows."""
    (coded, rest, places), count = design.parts, len(groups.levels)
    sums, codes = np.zeros((design.width, count)), groups.codes.astype(np.intp)
    for rows in design_blocks(design, frame.n_rows):
        scores = rest.encode(frame.block(rows)) * values[rows]
        for place, column in zip(places, scores, strict=True):
            np.add.at(sums[place], codes[rows], column)
    for part in coded:
        cells = codes * part.widest.n_cells + part.cells(frame)
        totals = np.bincount(cells, part.scaled(values, frame), count * part.widest.n_cells)
        by_group = np.asarray(totals, np.float64).reshape(count, -1)
        sums[part.columns] = large_product(part.matrix, by_group.T)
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
        parts: list[tuple[Ints, PreciseMatrix]] = []
        if rest.width:
            parts.append((places, SlicedMatrix(rest.encode(frame))))
        for part, sliced in zip(coded, self._codings, strict=True):
            matrix: PreciseMatrix = CodedMatrix(sliced, part.widest.n_cells, part.cells(frame))
            for covariate in part.widest.covariates:
                matrix = ScaledMatrix(matrix, covariate.read(frame)[0])
            parts.append((part.columns, matrix))
        return SideBySide(self._design.width, parts)

    @cached_property
    def _codings(self) -> list[SlicedMatrix]:
        return [SlicedMatrix(part.matrix) for part in self._design.wide_parts.coded]
