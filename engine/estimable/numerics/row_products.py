"""Cross-products of one tall matrix under many sets of row weights."""

from functools import cache

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.records import cached_property

NARROW = 32


class RowProducts:
    """With few columns, their products in pairs make all replicates one matrix product."""

    def __init__(self, basis: Floats) -> None:
        """(rank, rows)."""
        self.basis = basis

    def gram(self, weights: Floats) -> Floats:
        """(replicates, rank, rank) from (replicates, rows)."""
        if len(self.basis) > NARROW:
            return np.array([(self.basis * own) @ self.basis.T for own in weights])
        return (weights @ self._pairs.T)[:, _pair_indices(len(self.basis))[2]]

    def forms(self, matrices: Floats) -> Floats:
        """(replicates, rows): q'Mq for each symmetric M and each row q."""
        if len(self.basis) > NARROW:
            return np.array([np.einsum("ij,ij->j", m @ self.basis, self.basis) for m in matrices])
        first, second, _ = _pair_indices(len(self.basis))
        forms: Floats = (matrices[:, first, second] * (1 + (first != second))) @ self._pairs
        return forms

    @cached_property
    def _pairs(self) -> Floats:
        first, second, _ = _pair_indices(len(self.basis))
        return self.basis[first] * self.basis[second]


@cache
def _pair_indices(rank: int) -> tuple[Ints, Ints, Ints]:
    first, second = np.triu_indices(rank)
    place = np.empty((rank, rank), dtype=np.intp)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, place
