"""The first singular value's share of the sum of squares, in tables of standard normal noise."""

import numpy as np

from estimable.core.arrays import Floats


def reaches_shares(
    generator: np.random.Generator, count: int, shape: tuple[int, int], shares: Floats
) -> Floats:
    """(count, shares): 1 where a table with k fewer rows and columns reaches `shares[k]`.

    No table is formed. Householder reflections take one to a bidiagonal B of independent χ
    entries, whose trailing blocks stand for the smaller tables. All eigenvalues of the tridiagonal
    B'B lie below x exactly when all pivots of x - B'B are positive.
    """
    short, long = shape
    diagonal = generator.chisquare(long - np.arange(short)[:, None], (short, count))
    below = np.zeros((short, count))
    below[:-1] = generator.chisquare(short - np.arange(1, short)[:, None], (short - 1, count))
    entries = diagonal + below
    x = shares[:, None] * entries[::-1].cumsum(axis=0)[::-1][: len(shares)]
    pivots = x - entries[-1]
    reached = pivots <= 0
    for i in range(short - 2, -1, -1):
        own = slice(i + 1)
        pivots[own] = x[own] - entries[i] - below[i] * diagonal[i + 1] / pivots[own]
        reached[own] |= pivots[own] <= 0
    return np.asarray(reached.T, dtype=np.float64)
