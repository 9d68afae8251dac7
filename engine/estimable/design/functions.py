"""Linear functions Lβ + c of a model's coefficients: means, contrasts and predictions alike."""

from collections.abc import Sequence

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.records import record
from estimable.numerics.blocks import join_blocks, large_product, row_blocks
from estimable.numerics.triangle import row_products

_CANCELLED = 1e-13


@record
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
        if self.pairs is not None:
            pairs = self.pairs[0][rows], self.pairs[1][rows]
            return LinearFunctions(self.matrix, constant, self.labels, pairs)
        return LinearFunctions(self.matrix[rows], constant, self.labels[rows])

    def combine(self, weights: Floats, labels: Sequence[str] = ()) -> "LinearFunctions":
        """One new function for each row of weights. It is NaN if it weighs one that is."""
        known = np.nan_to_num(self.matrix)
        matrix = weights @ known
        # What the model holds at zero must be exactly that, or noise is tested against noise.
        matrix[np.abs(matrix) <= _CANCELLED * (np.abs(weights) @ np.abs(known))] = 0
        matrix[weights[:, np.isnan(self.matrix).any(axis=1)].any(axis=1)] = np.nan
        return LinearFunctions(matrix, weights @ np.broadcast_to(self.constant, len(self)), labels)

    def differences(self, first: Ints, second: Ints) -> "LinearFunctions":
        # Taking out what all rows share keeps a large common part from costing digits.
        own = self.constant
        constant = own[first] - own[second] if isinstance(own, np.ndarray) else 0.0
        shared = np.where(np.isnan(self.matrix[0]), 0, self.matrix[0])
        return LinearFunctions(self.matrix - shared, constant, self.labels, (first, second))

    def label(self, row: int) -> str:
        if self.pairs is None:
            return self.labels[row]
        return " - ".join(self.labels[side[row]] for side in self.pairs)

    def dense(self) -> Floats:
        return self._paired(self.matrix)

    def times(self, right: Floats) -> Floats:
        return self._paired(self.matrix @ right)

    def inner(self, left: Floats, right: Floats | None = None) -> Floats:
        """The diagonal of (L·left)(L·right)'. By default `right` is `left`."""
        a = large_product(self.matrix, left)
        b = a if right is None else large_product(self.matrix, right)
        if self.pairs is None:
            return row_products(a, b)
        first, second = self.pairs

        def of_block(rows: slice) -> Floats:
            difference = a[first[rows]] - a[second[rows]]
            other = difference if right is None else b[first[rows]] - b[second[rows]]
            return row_products(difference, other)

        return join_blocks(of_block, row_blocks(len(first), a.shape[1] // 2))

    def _paired(self, rows: Floats) -> Floats:
        return rows if self.pairs is None else rows[self.pairs[0]] - rows[self.pairs[1]]
