"""Freedman and Lane's permutation test, for many replicates and responses in one product."""

from dataclasses import dataclass

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.numerics.blocks import map_blocks, row_blocks
from estimable.numerics.triangle import back_solve, row_norms

_BATCH_VALUES = 2_000_000


@dataclass(frozen=True, eq=False)
class FreedmanLane:
    """Permuting the null model's residuals is permuting the rows of the basis the other way."""

    basis: Floats
    """(rank, n), orthonormal, with the tested directions first."""
    tested: int
    residuals: Floats
    """(responses, n): those of the null model, of unit length."""

    @classmethod
    def of(cls, basis: Floats, hypothesis: Floats, value: Floats, y: Floats) -> "FreedmanLane":
        """For the null `hypothesis`·(`basis`·y) = `value`, with a row of y for each response."""
        rotation, triangle = np.linalg.qr(hypothesis.T, mode="complete")
        count = len(hypothesis)
        signs = np.ones(len(basis))
        signs[:count] = np.sign(triangle.diagonal())
        basis = (rotation * signs).T @ basis
        offset = back_solve(triangle[:count] * signs[:count, None], value, transposed=True)
        residuals = y - (y @ basis[count:].T) @ basis[count:] - offset @ basis[:count]
        return cls(basis, count, residuals / row_norms(residuals)[:, None])

    def largest(self, orders: Ints, sign: int = 0, flips: Ints | None = None) -> Floats:
        """For each order of the rows, the largest F over the responses; with a sign, ±t·|t|.

        `flips`, in the shape of `orders`, also multiplies each row by 1 or -1.
        """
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
            effects = (stacked @ self.residuals[responses].T).reshape(rank, count, -1)
            left = 1 - np.einsum("ijk,ijk->jk", effects, effects)
            own = effects[: self.tested]
            explained = (
                sign * own[0] * np.abs(own[0]) if sign else np.einsum("ijk,ijk->jk", own, own)
            )
            largest: Floats = (explained / np.maximum(left, 1e-15)).max(axis=1)
            return largest

        ratios = map_blocks(of_block, row_blocks(len(self.residuals), 4 * rank * count))
        f: Floats = np.max(ratios, axis=0) * (n - rank) / self.tested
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
