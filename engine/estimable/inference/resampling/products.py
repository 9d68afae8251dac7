"""Cross-products of one tall matrix under many sets of row weights."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from estimable.core.arrays import Floats, Ints, stretches
from estimable.core.records import cached_property

_HELD_ROWS, _PASSING_ROWS = 2_048, 16_384  # in a block
_NARROW = 32
_HELD_VALUES = 30_000_000
_RIDGE, _NULL, _SUSPECT = 1e-13, 1e-12, 1e5


class RowProducts:
    """With few columns, their products in pairs make all replicates one matrix product."""

    def __init__(self, basis: Floats) -> None:
        """(rank, rows)."""
        self.basis = basis

    def gram(self, weights: Floats) -> Floats:
        """(replicates, rank, rank) from (replicates, rows)."""
        if len(self.basis) > _NARROW:
            return np.array([(self.basis * own) @ self.basis.T for own in weights])
        return (weights @ self._pairs.T)[:, _pair_indices(len(self.basis))[2]]

    def forms(self, matrices: Floats) -> Floats:
        """(replicates, rows): q'Mq for each symmetric M and each row q."""
        if len(self.basis) > _NARROW:
            return np.array([np.einsum("ij,ij->j", m @ self.basis, self.basis) for m in matrices])
        first, second, _ = _pair_indices(len(self.basis))
        forms: Floats = (matrices[:, first, second] * (1 + (first != second))) @ self._pairs
        return forms

    @cached_property
    def _pairs(self) -> Floats:
        first, second, _ = _pair_indices(len(self.basis))
        return self.basis[first] * self.basis[second]


class BasisBlock(RowProducts):
    """Some rows of the basis, with the caller's extra column."""

    def __init__(self, rows: slice, basis: Floats, extra: Floats) -> None:
        super().__init__(basis)
        self.rows, self.extra = rows, extra


class BasisBlocks:
    """All the rows. They are held if that is cheap, and else made anew on every pass."""

    def __init__(self, columns: Callable[[slice], Floats], n_rows: int, rank: int) -> None:
        """`columns` gives (rank + 1, rows): the basis, and one more column for the caller."""
        self.columns, self.n_rows, self.rank = columns, n_rows, rank
        values = n_rows * (rank + 1) * (1 + rank / 2 * (rank <= _NARROW))
        self.is_held = values <= _HELD_VALUES

    def __iter__(self) -> Iterator[BasisBlock]:
        return iter(self._held) if self.is_held else self._made()

    @cached_property
    def _held(self) -> list[BasisBlock]:
        return list(self._made())

    def _made(self) -> Iterator[BasisBlock]:
        for rows in stretches(0, self.n_rows, _HELD_ROWS if self.is_held else _PASSING_ROWS):
            columns = self.columns(rows)
            yield BasisBlock(rows, columns[:-1], columns[-1])


def pseudo_inverses(grams: Floats) -> tuple[Floats, dict[int, Floats]]:
    """For matrices that scatter about the identity; and the null space of each singular one."""
    size = np.maximum(np.einsum("bii->bi", grams).max(axis=1), 1)[:, None, None]
    inverses = np.linalg.inv(grams + _RIDGE * size * np.eye(grams.shape[1])).astype(np.float64)
    suspect = np.flatnonzero(~(np.abs(inverses * size).max(axis=(1, 2)) < _SUSPECT))
    values, vectors = np.linalg.eigh(grams[suspect])
    null = values <= _NULL * size[suspect, 0]
    inverses[suspect] = (vectors / np.where(null, np.inf, values)[:, None]) @ vectors.mT
    spaces = zip(suspect.tolist(), vectors, null, strict=True)
    return inverses, {i: own[:, lost] for i, own, lost in spaces if lost.any()}


def errors_from(matrix: Floats, covariances: Floats) -> Floats:
    """(replicates, functions): the standard errors of the rows of `matrix`."""
    errors: Floats = np.sqrt(np.einsum("bij,ij->bi", matrix @ covariances, matrix).clip(min=0))
    return errors


@cache
def _pair_indices(rank: int) -> tuple[Ints, Ints, Ints]:
    first, second = np.triu_indices(rank)
    place = np.empty((rank, rank), dtype=np.intp)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, place
