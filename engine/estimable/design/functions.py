"""Linear functions Lβ + c of a model's coefficients: means, contrasts and predictions alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.numerics.blocks import map_blocks, row_blocks


@dataclass(frozen=True, eq=False)
class LinearFunctions:
    matrix: Floats
    constant: float | Floats = 0.0
    """The model's offset, where it applies."""
    labels: Sequence[str] = ()
    pairs: tuple[Ints, Ints] | None = None
    """If given, L is these rows of `matrix` minus those. All pairs of 1,000 means would be 4 GB."""

    def __len__(self) -> int:
        return len(self.matrix if self.pairs is None else self.pairs[0])

    def take(self, rows: slice) -> "LinearFunctions":
        constant = np.broadcast_to(self.constant, len(self))[rows]
        return LinearFunctions(self.matrix[rows], constant, self.labels[rows])

    def combine(self, weights: Floats, labels: Sequence[str] = ()) -> "LinearFunctions":
        """One new function for each row of weights."""
        constant = weights @ np.broadcast_to(self.constant, len(self))
        return LinearFunctions(weights @ self.matrix, constant, labels)

    def differences(self, first: Ints, second: Ints) -> "LinearFunctions":
        """Of functions that share one offset."""
        # Taking out what all rows share keeps a large common part from costing digits.
        return LinearFunctions(self.matrix - self.matrix[0], 0.0, self.labels, (first, second))

    def label(self, row: int) -> str:
        if self.pairs is None:
            return self.labels[row]
        return " - ".join(self.labels[side[row]] for side in self.pairs)

    def times(self, right: Floats) -> Floats:
        product = self.matrix @ right
        return product if self.pairs is None else product[self.pairs[0]] - product[self.pairs[1]]

    def inner(self, left: Floats, right: Floats | None = None) -> Floats:
        """The diagonal of (L·left)(L·right)'. By default `right` is `left`."""
        a = self.matrix @ left
        b = a if right is None else self.matrix @ right
        if self.pairs is None:
            return _row_products(a, b)
        first, second = self.pairs

        def of_block(rows: slice) -> Floats:
            difference = a[first[rows]] - a[second[rows]]
            other = difference if right is None else b[first[rows]] - b[second[rows]]
            return _row_products(difference, other)

        return np.concatenate(map_blocks(of_block, row_blocks(len(first), a.shape[1] // 2)))


def _row_products(a: Floats, b: Floats) -> Floats:
    products: Floats = np.einsum("ij,ij->i", a, b)
    return products
