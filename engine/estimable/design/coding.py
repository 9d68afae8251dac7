"""How a factor's levels become columns, as R's `contr.*`."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Floats
from estimable.design.options import Coding
from estimable.numerics.polynomials import Polynomials

_LARGEST_CACHED = 128


class Basis(NamedTuple):
    """A recipe for the columns of one factor in one term. No `coding` means an indicator each."""

    size: int
    coding: Coding | None = None
    reference: int = 0
    scores: tuple[float, ...] = ()

    @property
    def width(self) -> int:
        return self.size - (self.coding is not None)

    def named_levels(self) -> list[int] | None:
        """The level that each column is named after; None where columns are just numbered."""
        if self.coding in ("helmert", "polynomial"):
            return None
        left_out = {None: None, "treatment": self.reference, "sum": self.size - 1}[self.coding]
        return [level for level in range(self.size) if level != left_out]

    def matrix(self) -> Floats:
        """(columns, levels)."""
        return _cached(self) if self.size <= _LARGEST_CACHED else _build(self)


def _build(basis: Basis) -> Floats:
    size = basis.size
    if basis.coding == "polynomial":
        scores = np.array(basis.scores or range(size), dtype=np.float64)
        return Polynomials.on(scores, size - 1).at(scores)
    if basis.coding == "helmert":
        return np.diag(np.arange(size))[1:] - np.tri(size - 1, size)
    matrix = np.eye(size)[basis.named_levels()]
    if basis.coding == "sum":
        matrix[:, -1] = -1
    return matrix


_cached = lru_cache(maxsize=256)(_build)
