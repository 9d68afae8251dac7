"""Products with the design matrix, a block of rows at a time."""

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.frame import Frame
from estimable.design.design import Design
from estimable.numerics.blocks import join_blocks, row_blocks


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
