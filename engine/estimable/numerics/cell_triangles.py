"""A small triangle for each of many cells, all at once."""

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.factor import Cells
from estimable.numerics.blocks import reduce_blocks, row_blocks
from estimable.numerics.triangle import TallMatrix


def cell_triangles(columns: TallMatrix, width: int, cells: Cells) -> tuple[Floats, Ints]:
    """`width` rows for each cell, with the cross-product of its own; and each one's cell."""
    count = cells.count
    owners = np.tile(np.arange(count), width)

    def of_block(rows: slice) -> Floats:
        return _gram_schmidt(columns(rows), cells.codes[rows], count)

    def joined(one: Floats, other: Floats) -> Floats:
        return _gram_schmidt(np.hstack([one, other]), np.tile(owners, 2), count)

    blocks = row_blocks(len(cells.codes), width, fewest=4 * len(owners))
    return reduce_blocks(of_block, joined, blocks), owners


def _gram_schmidt(block: Floats, codes: Ints, count: int) -> Floats:
    """The first row of every cell's triangle, then the second, and so on. It spoils `block`."""
    width = len(block)
    triangles = np.zeros((width, width, count))
    for i, column in enumerate(block):
        triangles[i, i] = norms = np.sqrt(np.bincount(codes, column * column, count))
        column /= np.where(norms > 0, norms, 1).take(codes)
        for j in range(i + 1, width):
            for _ in range(2):  # or a long sum's rounding could pass for variation in the cell
                shares = np.bincount(codes, column * block[j], count)
                block[j] -= shares.take(codes) * column
                triangles[j, i] += shares
    return triangles.reshape(width, -1)
