"""What a fitted mixed model says of single levels and rows."""

import numpy as np

from estimable.core.arrays import Floats
from estimable.models.mixed.criterion import Point
from estimable.models.mixed.crossproducts import block_diagonal, product
from estimable.numerics.blocks import join_blocks, row_blocks
from estimable.numerics.triangle import back_solve, row_norms


def predicted_effects(point: Point) -> list[Floats]:
    """For each term, (levels, width), in units of the fitted response."""
    products, combination = point.problem.products, point.residualized(point.columns)
    totals = product(
        products.roots.mT,
        product(point.shrinkage, products.coupling.times(combination)),
    )
    nested = zip(products.nested.terms, point.covariances, strict=False)
    found = [
        totals.ravel()[t.places(products.nested.size)] @ covariance for t, covariance in nested
    ]
    found += [-combination[t.places(point.m), 0] for t in products.crossed.terms]
    return [effects @ t.whitening.T for effects, t in zip(found, point.problem.terms, strict=True)]


def conditional_variances(point: Point) -> list[Floats]:
    """Of the same, over σ², given the data and the fixed effects, as lme4's `condVar`."""
    products, m = point.problem.products, point.m
    precision, inverse = point.shrinkage, point.inverse(m)
    if m:
        root = point.scale(back_solve(point.factor[:m, :m], np.eye(m)))
        links, size = products.coupling.crossed, products.nested.size

        def explained(blocks: slice) -> Floats:
            flat: Floats = links[blocks.start * size : blocks.stop * size] @ root
            rows = flat.reshape(-1, size, m)
            return rows @ rows.mT

        shared = join_blocks(explained, row_blocks(len(precision), size * m))
        precision = precision - precision @ shared @ precision
    precision = products.roots.mT @ precision @ products.roots
    found = [
        covariance - covariance @ t.diagonal_blocks(precision)[t.block, t.slot] @ covariance
        for t, covariance in zip(products.nested.terms, point.covariances, strict=False)
    ]
    found += [root @ t.diagonal_blocks(inverse) @ root.T for t, root in point.roots.items()]
    return [
        np.einsum("ij,ljk,ik->li", t.whitening, variance, t.whitening).clip(min=0)
        * covariance.any()
        for variance, t, covariance in zip(
            found, point.problem.terms, point.covariances, strict=True
        )
    ]


def leverages(point: Point) -> Floats:
    """1 - diag(P): each row's weight in its own fitted value, random effects included."""
    products, size = point.problem.products, point.columns
    absorbed = products.basis @ block_diagonal(np.eye(products.nested.size) - point.shrinkage)
    root = np.zeros((size + 1, size))
    root[:size] = back_solve(point.factor[:size, :size], np.eye(size))
    root = point.scale(root)
    between = products.coupling.times(root).reshape(-1, size)

    def of_block(rows: slice) -> Floats:
        own = (
            products.crossed_rows[rows] @ root[: point.m]
            + products.dense_rows[rows] @ root[point.m :]
        )
        return row_norms(own - absorbed[rows] @ between) ** 2

    shared = join_blocks(of_block, row_blocks(len(products.dense_rows), size))
    leverage: Floats = shared + absorbed.multiply(products.basis).sum(axis=1)
    return leverage
