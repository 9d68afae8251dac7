"""Freedman and Lane's permutation test, for many replicates and responses in one product."""

from collections.abc import Sequence

import numpy as np

from estimable.core.arrays import Floats, Ints, stretches
from estimable.core.records import cached_property, record
from estimable.numerics.blocks import map_blocks, row_blocks
from estimable.numerics.triangle import back_solve, row_norms

_BATCH_VALUES = 2_000_000
_NULLS_AT_ONCE = 4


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
            return self.largest_of(effects.reshape(rank, count, -1), sign)

        f: Floats = np.max(
            map_blocks(of_block, row_blocks(len(self.residuals), 4 * rank * count)), axis=0
        )
        return f

    def largest_of(self, effects: Floats, sign: int = 0) -> Floats:
        """From (rank, orders, responses)."""
        (rank, n), own = self.basis.shape, np.tensordot(self.tested, effects, 1)
        left = 1 - np.einsum("ijk,ijk->jk", effects, effects)
        explained = sign * own[0] * np.abs(own[0]) if sign else np.einsum("ijk,ijk->jk", own, own)
        f: Floats = (explained / np.maximum(left, 1e-15)).max(axis=1) * (n - rank) / len(own)
        return f


@record
class TermNulls:
    """Several nulls of one response, whose residuals are less to move than the basis."""

    nulls: Sequence[FreedmanLane]

    def f_ratios(self, orders: Ints) -> Floats:
        """(orders, nulls)."""
        basis, by_row, effects = self.nulls[0].basis, np.ascontiguousarray(orders.T), []
        for residuals in self._residuals:
            moved = residuals.take(by_row, axis=0).reshape(len(by_row), -1)
            each = np.dot(basis, moved).reshape(len(basis), len(orders), -1)  # `@` keeps the GIL
            effects += np.split(each, each.shape[2], axis=2)
        return np.transpose(list(map(FreedmanLane.largest_of, self.nulls, effects)))

    @cached_property
    def _residuals(self) -> list[Floats]:
        """(rows, nulls), so that a row of several is fetched at once."""
        groups = (self.nulls[some] for some in stretches(0, len(self.nulls), _NULLS_AT_ONCE))
        return [np.column_stack([null.residuals[0] for null in own]) for own in groups]


def shuffles(
    generator: np.random.Generator, count: int, n: int, strata: Ints | None = None
) -> Ints:
    """(count, n): random orders of the rows, each row staying in its stratum."""
    if strata is None:
        orders = np.tile(np.arange(n), (count, 1))
        return generator.permuted(orders, axis=1, out=orders)
    orders = np.empty((count, n), dtype=np.intp)
    orders[:, np.argsort(strata, kind="stable")] = np.argsort(strata + generator.random((count, n)))
    return orders
