"""A linear fit whose tests allow every group its own variance."""

from collections.abc import Collection
from dataclasses import replace
from math import isnan, nan

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Floats
from estimable.core.errors import Refusal
from estimable.core.records import cached_property, record
from estimable.design.functions import LinearFunctions
from estimable.design.predictors import Predictor
from estimable.models.covariance import Covariance, robust_covariance
from estimable.models.fit import Fit, Test
from estimable.models.linear import LinearFit, require_linear
from estimable.numerics.blocks import map_blocks, row_blocks
from estimable.numerics.triangle import TallMatrix, back_solve, triangle_of


def with_unequal_variances(fit: Fit, shown: Collection[Predictor], purpose: str) -> Fit:
    """Welch where the model is just the cells of the shown factors, else HC2."""
    fit = require_linear(fit, purpose)
    model, solution, dispersion = fit.model, fit.solution, fit.covariance.dispersion
    if not fit.has_independent_rows:
        detail = f"{purpose} takes rows as independent. Leave it out, or the clustered `vcov`."
        raise Refusal("unsupported", detail)
    if isnan(dispersion):
        return fit
    if set(fit.design.predictors) <= set(shown) and model.cells.count == solution.rank:
        groups, basis = model.groups, solution.inverse.T @ fit.design.encode(model.cell_frame)
        from_means = solution.inverse @ basis * groups.weight
        single = groups.count == 1
        root = from_means * np.sqrt(
            np.where(single, 0, groups.variance / groups.count) / dispersion
        )
        blind = from_means[:, single] / np.sqrt(groups.weight[single])
        covariance = Covariance(root, dispersion, fit.df_residual, robust=True, blind=blind)
        return _Welch(model, solution, covariance, fit.triangle)
    classical = Covariance(solution.inverse, dispersion, fit.df_residual)
    covariance = robust_covariance(model, solution, fit.units(), classical, "HC2")
    return _BellMcCaffrey(model, solution, covariance, fit.triangle)


def robust_if_unbalanced(fit: Fit) -> Fit:
    """Unequal cells make the F test sensitive to unequal variances; HC3 is not."""
    if not isinstance(fit, LinearFit) or fit.covariance.robust or not fit.deviance:
        return fit
    groups = fit.model.groups
    if len(fit.design.factors) < 2 or np.ptp(groups.count) == 0:
        return fit
    covariance = robust_covariance(fit.model, fit.solution, fit.units(), fit.covariance, "HC3")
    # A cell of one row has no variance of its own.
    return replace(fit, covariance=covariance) if covariance.blind is None else fit


@record
class _Welch(LinearFit):
    """Each column of the covariance's root is one cell's contribution."""

    def df(self, functions: LinearFunctions) -> Floats:
        parts = replace(functions, matrix=functions.matrix @ self.covariance.root)
        inverse_df = 1 / np.maximum(self.model.groups.count - 1, 1)

        def satterthwaite(rows: slice) -> Floats:
            variances = parts.take(rows).dense() ** 2
            df: Floats = variances.sum(axis=1) ** 2 / (variances**2 @ inverse_df)
            return df

        return np.concatenate(
            map_blocks(satterthwaite, row_blocks(len(parts), 4 * len(inverse_df)))
        )

    def test(self, matrix: Floats, value: Floats | float = 0.0) -> Test:
        """Johansen's test, which for all the means of one factor is Welch's."""
        wald = super().test(matrix, value)
        if isnan(wald.f):
            return wald._replace(df_error=nan)
        shares = (np.linalg.qr((matrix @ self.covariance.root).T)[0] ** 2).sum(axis=1)
        q, a = wald.df, float(shares**2 @ (1 / np.maximum(self.model.groups.count - 1, 1)))
        return Test(wald.f * q / (q + 2 * a - 6 * a / (q + 2)), q, q * (q + 2) / (3 * a))


@record
class _BellMcCaffrey(LinearFit):
    """Degrees of freedom from the variance that HC2 would have if all variances were equal."""

    def df(self, functions: LinearFunctions) -> Floats:
        whitened = replace(functions, matrix=functions.matrix @ self.solution.inverse)
        n = self.units().frame.n_rows
        limits.SANDWICH_WORK.check(min(self._work(len(functions))))
        parts = (whitened.take(rows).dense() for rows in row_blocks(len(functions), n))
        spread = np.concatenate([self._trace_of_square(part, part) for part in parts])
        return functions.inner(self.solution.inverse) ** 2 / spread

    def test(self, matrix: Floats, value: Floats | float = 0.0) -> Test:
        """Hotelling's T² with matched variance (Tipton and Pustejovsky's HTZ)."""
        wald = super().test(matrix, value)
        if isnan(wald.f):
            return wald._replace(df_error=nan)
        q, whitened = wald.df, matrix @ self.solution.inverse
        limits.SANDWICH_WORK.check(q * min(self._work(q)))
        unit = back_solve(triangle_of(whitened.T), whitened, transposed=True)
        total = sum(2 * self._trace_of_square(row[None], unit).sum() for row in unit)
        df_error = q * (q + 1) / float(total) - q + 1
        return Test(wald.f * df_error / (df_error + q - 1) if df_error > 0 else nan, q, df_error)

    @cached_property
    def _basis(self) -> TallMatrix:
        return self.units().basis(self.design, self.solution)

    def _work(self, count: int) -> tuple[int, int]:
        """The products that `count` traces take: by the hat matrix H, and by Q'DQ."""
        n, rank = self.units().frame.n_rows, self.solution.rank
        return n * n * (count + rank), count * n * rank**2

    def _trace_of_square(self, left: Floats, right: Floats) -> Floats:
        """tr((M·D)²) for each row, where D = diag(ab/Mᵢᵢ), a = Q·left and b = Q·right."""
        units, rank = self.units(), self.solution.rank
        n, count = units.frame.n_rows, len(right)

        def on_rows(rows: slice) -> tuple[Floats, Floats, Floats]:
            """Q', the diagonals of D, and these rows' part of tr(D²) - 2·tr(H·D²)."""
            basis = self._basis(rows)
            leverage = np.einsum("ij,ij->j", basis, basis)
            counts = 1.0 if units.counts is None else units.counts[rows]
            d = (left @ basis) * (right @ basis)
            d *= np.where(leverage > self.solution.full_leverage, 0, 1 / (1 - leverage))
            return basis, d * counts, d**2 @ (counts * (1 - 2 * leverage))

        by_hat, by_crossing = self._work(count)
        if by_hat < by_crossing:
            basis, d, trace = on_rows(slice(0, n))
            for rows in row_blocks(n, n):
                trace += np.einsum("ij,ij->i", d @ (basis.T @ basis[:, rows]) ** 2, d[:, rows])
            return trace
        trace, crossed = np.zeros(count), np.zeros((count, rank, rank))
        for rows in row_blocks(n, rank + count):
            basis, d, part = on_rows(rows)
            trace += part
            for total, diagonal in zip(crossed, d, strict=True):
                total += (basis * diagonal) @ basis.T
        trace += np.einsum("ijk,ijk->i", crossed, crossed)
        return trace
