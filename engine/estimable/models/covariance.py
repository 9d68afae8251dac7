"""The covariance of the estimates: classical, robust to unequal variances, or clustered."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Floats
from estimable.core.errors import Refusal, quote
from estimable.core.frame import Frame
from estimable.core.memo import Memo
from estimable.core.records import record
from estimable.design.block import column_sums, times_matrix
from estimable.design.design import Design
from estimable.models.model import Model
from estimable.models.reduction import design_columns, triangle_for
from estimable.models.request import Clustered
from estimable.numerics.blocks import join_blocks, large_product, row_blocks
from estimable.numerics.least_squares import Solution
from estimable.numerics.triangle import TallMatrix, reduce_rows, row_norms, triangle_of, weighted

_T = TypeVar("_T")
_LEVERAGE_POWER = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}


@record
class Covariance:
    """dispersion · root · root'. The root loses half the digits that the product would."""

    root: Floats
    dispersion: float
    """NaN where the data cannot tell it."""
    df: float
    """Infinite for z and chi-square tests."""
    robust: bool = False
    blind: Floats | None = None
    """(p, b): a function with a part along these rests on a row of unknowable variance."""
    method_phrase: str = ""
    """How a sentence goes on after a test's name, where this is not the classical one."""
    independent_rows: bool = True
    memo: Memo | None = None
    """Shared by the fits of several responses that have this very root."""

    def recall(self, key: Hashable, derive: Callable[[], _T]) -> _T:
        """For what follows from the root and the design alone."""
        return derive() if self.memo is None else self.memo.recall(key, derive)


class Units(NamedTuple):
    """Rows, or cells of identical rows, with what a sandwich needs of each."""

    frame: Frame
    weights: Floats | None
    residuals: Floats
    """Times the root of the weight. For a cell, the root of its rows' sum of squares."""
    counts: Floats | None = None

    @property
    def pulls(self) -> Floats:
        """Times a row of X, its score."""
        return self.residuals if self.weights is None else self.residuals * np.sqrt(self.weights)

    def basis(self, design: Design, solution: Solution) -> TallMatrix:
        """(rank, units): the rows of Q, whose squared lengths are the leverages."""
        product = times_matrix(design, solution.inverse)
        return weighted(lambda rows: product(self.frame.block(rows)), self.weights)

    def leverage(self, design: Design, solution: Solution) -> Floats:
        basis = self.basis(design, solution)
        blocks = row_blocks(self.frame.n_rows, 2 * design.width)
        return join_blocks(lambda rows: row_norms(basis(rows).T) ** 2, blocks)


def robust_covariance(
    model: Model, solution: Solution, units: Units, classical: Covariance, kind: str | Clustered
) -> Covariance:
    """The sandwich, scaled so that its root compares with the classical one."""
    n, df_residual = model.n, model.n - solution.rank
    if isinstance(kind, Clustered):
        meat, clusters = _cluster_meat(model, solution, units, kind.cluster)
        inflation = clusters / (clusters - 1) * (n - 1) / max(df_residual, 1)
        df, blind, method = float(clusters - 1), None, f"errors clustered by {kind.cluster}"
    else:
        meat, blind = _row_meat(model, solution, units, _LEVERAGE_POWER[kind])
        inflation, df = n / max(df_residual, 1) if kind == "HC1" else 1.0, classical.df
        method = f"{kind} standard errors"
    if not df_residual:  # every row is fitted exactly, so no residual tells of its variance
        blind = solution.inverse
    root = large_product(solution.inverse, meat.T) * np.sqrt(inflation / classical.dispersion)
    return Covariance(
        root,
        classical.dispersion,
        df,
        robust=True,
        blind=blind,
        method_phrase=f" with {method}",
        independent_rows=not isinstance(kind, Clustered),
    )


def _row_meat(
    model: Model, solution: Solution, units: Units, power: float
) -> tuple[Floats, Floats | None]:
    design, n_units = model.design, units.frame.n_rows
    is_wide = bool(design.wide_parts.coded)
    if is_wide and not power:  # no leverages, so no basis
        return _through_weights(model, solution, units), None
    basis_of = units.basis(design, solution)
    fully_fitted: dict[int, Floats] = {}

    def adjusted(rows: slice, basis: Floats) -> Floats:
        if not power:
            return units.residuals[rows]
        leverage = np.einsum("ij,ij->j", basis, basis)
        full = leverage > solution.full_leverage
        fully_fitted[rows.start] = basis[:, full]
        return np.where(full, 0, units.residuals[rows] / (1 - leverage) ** power)

    def scores(rows: slice) -> Floats:
        basis = basis_of(rows)
        return basis * adjusted(rows, basis)

    if is_wide:
        blocks = row_blocks(n_units, design.width)
        residuals = join_blocks(lambda rows: adjusted(rows, basis_of(rows)), blocks)
        meat = _through_weights(model, solution, units._replace(residuals=residuals))
    else:
        meat = reduce_rows(scores, n_units, solution.rank)
    directions = [part for _, part in sorted(fully_fitted.items()) if part.size]
    return meat, solution.inverse @ np.hstack(directions) if directions else None


def _through_weights(model: Model, solution: Solution, units: Units) -> Floats:
    """The meat is the design's cross-product under other weights, which has quicker routes."""
    design, pulls = replace(model.design, offsets=()), units.pulls
    size = np.abs(pulls).max() or 1.0
    y, weights = np.zeros(len(pulls)), (pulls / size) ** 2
    triangle = triangle_for(replace(model, frame=units.frame, design=design, y=y, weights=weights))
    return triangle_of(triangle[:, design_columns(design)] @ (size * solution.inverse))


def _cluster_meat(model: Model, solution: Solution, units: Units, name: str) -> tuple[Floats, int]:
    clusters, width = model.clusters(name), model.design.width
    if (count := len(clusters.levels)) < 2:
        raise Refusal(
            "insufficient_data",
            f"{quote(name)} has a single cluster. Clustered errors need two or more, and many to "
            "be reliable.",
        )
    limits.CLUSTER_SUMS.check(width * count)
    sums = column_sums(model.design, model.frame, units.pulls, clusters)
    if count <= solution.rank:  # a triangle would be no smaller
        return large_product(sums.T, solution.inverse), count
    return reduce_rows(lambda rows: solution.inverse.T @ sums[:, rows], count, solution.rank), count
