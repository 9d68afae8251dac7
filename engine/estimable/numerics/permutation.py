"""Freedman and Lane's permutation test, for many replicates and responses in one product."""

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.records import record
from estimable.numerics.blocks import map_blocks, row_blocks
from estimable.numerics.triangle import back_solve, row_norms

_BATCH_VALUES = 2_000_000


@record
class FreedmanLane:
    """Permuting the null model's residuals is permuting the rows of the basis the other way."""

    basis: Floats
    """(rank, n), orthonormal."""
    tested: Floats
    """(df, rank), orthonormal: the directions in it that the null model lacks."""
    residuals: Floats
    """(responses, n): those of the null model, of unit length."""

    @classmethod
    def of(cls, basis: Floats, hypothesis: Floats, value: Floats, y: Floats) -> "FreedmanLane":
        """For the null `hypothesis`·(`basis`·y) = `value`, with a row of y for each response."""
        directions, triangle = np.linalg.qr(hypothesis.T)
        signs, effects = np.sign(triangle.diagonal()), y @ basis.T
        tested = (directions * signs).T
        offset = back_solve(triangle * signs[:, None], value, transposed=True)
        residuals = y - (effects - (effects @ tested.T - offset) @ tested) @ basis
        return cls(basis, tested, residuals / row_norms(residuals)[:, None])

    def largest(self, orders: Ints, sign: int = 0, flips: Ints | None = None) -> Floats:
        """For each order of the rows, the largest F over the responses; with a sign, ±t·|t|.

        `flips`, in the shape of `orders`, also multiplies each row by 1 or -1.
        """
        if len(self.residuals) == 1 and flips is None:  # less to move than the basis
            moved = self.residuals[0].take(orders)
            return self._largest_of((self.basis @ moved.T)[:, :, None], sign)
        step = max(_BATCH_VALUES // self.basis.size, 1)
        step = step if len(self.residuals) < 64 else min(step, 64)
        parts = []
        for start in range(0, len(orders), step):
            batch = slice(start, start + step)
            bases = self.basis[:, orders[batch]]
            parts.append(self._largest(bases if flips is None else bases * flips[batch], sign))
        return np.concatenate(parts)

    def _largest(self, bases: Floats, sign: int) -> Floats:
        rank, count, n = bases.shape
        stacked = bases.reshape(rank * count, n)

        def of_block(responses: slice) -> Floats:
            effects = stacked @ self.residuals[responses].T
            return self._largest_of(effects.reshape(rank, count, -1), sign)

        f: Floats = np.max(
            map_blocks(of_block, row_blocks(len(self.residuals), 4 * rank * count)), axis=0
        )
        return f

    def _largest_of(self, effects: Floats, sign: int) -> Floats:
        """From (rank, orders, responses)."""
        (rank, n), own = self.basis.shape, np.tensordot(self.tested, effects, 1)
        left = 1 - np.einsum("ijk,ijk->jk", effects, effects)
        explained = sign * own[0] * np.abs(own[0]) if sign else np.einsum("ijk,ijk->jk", own, own)
        f: Floats = (explained / np.maximum(left, 1e-15)).max(axis=1) * (n - rank) / len(own)
        return f


def shuffles(
    generator: np.random.Generator, count: int, n: int, strata: Ints | None = None
) -> Ints:
    """(count, n): random orders of the rows, each row staying in its stratum."""
    if strata is None:
        return generator.permuted(np.broadcast_to(np.arange(n), (count, n)), axis=1)
    orders = np.empty((count, n), dtype=np.intp)
    orders[:, np.argsort(strata, kind="stable")] = np.argsort(strata + generator.random((count, n)))
    return orders
