"""The basis of a fit in blocks of rows, and the inverses of its reweighted cross-products."""

from collections.abc import Callable, Iterator

import numpy as np

from estimable.core.arrays import Floats, stretches
from estimable.core.records import cached_property
from estimable.numerics.row_products import NARROW, RowProducts

_HELD_ROWS, _PASSING_ROWS = 2_048, 16_384  # in a block
_HELD_VALUES = 30_000_000
_RIDGE, _NULL, _SUSPECT = 1e-13, 1e-12, 1e5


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
        values = n_rows * (rank + 1) * (1 + rank / 2 * (rank <= NARROW))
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
