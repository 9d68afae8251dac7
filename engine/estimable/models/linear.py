"""The linear model, by least squares."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import log, nan, pi, sqrt

import numpy as np

from estimable.core.arrays import EPSILON, Floats, dot
from estimable.core.context import Context
from estimable.core.errors import Refusal
from estimable.core.memo import Memo
from estimable.core.records import cached_property, record
from estimable.design.block import PreciseRows, linear_predictor
from estimable.design.design import Term, columns_of
from estimable.models.checks import breusch_pagan, lack_of_fit
from estimable.models.covariance import Covariance, Units, robust_covariance
from estimable.models.fit import Fit, Move, Residuals, Test
from estimable.models.model import Model
from estimable.models.reduction import design_columns, restricted, triangle_for
from estimable.models.summaries import FitSummary, SumsOfSquares
from estimable.numerics.compensated import PreciseMatrix
from estimable.numerics.least_squares import Solution, refine, solve
from estimable.numerics.triangle import row_norms, triangle_of


@record
class LinearFit(Fit):
    triangle: Floats
    """Of [1, X, y]: it holds every model that is made of some of these columns."""

    @property
    def deviance(self) -> float:
        return self.solution.residual_sum_sq

    @property
    def log_likelihood(self) -> float:
        return self._log_likelihood(self.deviance)

    def sums_of_squares(self) -> SumsOfSquares:
        return self._sums

    @cached_property
    def _sums(self) -> SumsOfSquares:
        solution, first = self.solution, int(self.design.has_intercept)
        explained, response = solution.effects[first:], self.triangle[:, -1]
        corrected = float(response[1:].dot(response[1:]))
        return SumsOfSquares(
            model=float(explained.dot(explained)),
            residual=solution.residual_sum_sq,
            corrected=corrected,
            total=corrected + float(response[0]) ** 2,
            df_model=solution.rank - first,
            df_residual=self.df_residual,
        )

    def summary(self) -> FitSummary:
        sums, n = self.sums_of_squares(), self.model.n
        null_deviance, error = sums.model + sums.residual, sums.mean_sq_error
        if self.covariance.robust:
            overall = self.test(self.solution.upper[self.design.has_intercept :])
        else:
            f = sums.model / sums.df_model / self.covariance.dispersion if sums.df_model else nan
            overall = Test(f, sums.df_model, self.df_residual)
        df_null = sums.df_model + sums.df_residual
        return FitSummary(
            n=n,
            rank=self.solution.rank,
            df_residual=self.df_residual,
            sigma=sqrt(error),
            r_squared=sums.model / null_deviance if null_deviance else None,
            adj_r_squared=1 - error / (null_deviance / df_null) if null_deviance else None,
            statistic=overall.statistic,
            df=overall.df or None,
            p_value=overall.p_value,
            **self.criteria(),
            deviance=sums.residual,
            null_deviance=null_deviance,
            dispersion=error,
        )

    def standardized(self) -> Floats:
        spreads = row_norms(self.triangle[1:].T)
        own = spreads[design_columns(self.design).start : -1]
        return np.where(own > 0, self.solution.coefficients * own / spreads[-1], nan)

    @cached_property
    def residuals(self) -> Floats:
        model = self.model
        if not self.solution.residual_sum_sq:
            return np.zeros(model.frame.n_rows)
        if not self.design.covariates:
            residuals = model.target - model.groups.rough_mean[model.cells.codes]
            return residuals + (self._lack_of_fit - model.groups.correction)[model.cells.codes]

        # The intercept may be huge, so it goes first, and its own rounding is taken out last.
        origin, slopes = self._split_intercept()
        residuals = model.target - origin
        residuals -= linear_predictor(self.design, model.frame, slopes)
        if self.design.has_intercept:
            weights = model.weights
            residuals -= (
                residuals.mean() if weights is None else dot(residuals, weights) / weights.sum()
            )
        return residuals

    @cached_property
    def scaled_residuals(self) -> Floats:
        """Times the root of the weights, so that all have one variance."""
        weights = self.model.weights
        return self.residuals if weights is None else self.residuals * np.sqrt(weights)

    def row_basis(self) -> Floats:
        """(rank, rows): the weighted design's columns, orthonormal, and held whole."""
        return self.row_units().basis(self.design, self.solution)(slice(0, self.model.n))

    def _split_intercept(self) -> tuple[float, Floats]:
        slopes = self.solution.coefficients.copy()
        origin = float(slopes[0]) * self.design.has_intercept
        slopes[0] -= origin
        return origin, slopes

    def row_residuals(self) -> Residuals:
        scaled = self.scaled_residuals
        return Residuals(self.model.y - self.residuals, self.residuals, scaled, scaled)

    def leverage(self) -> Floats:
        units = self.units()
        leverage = units.leverage(self.design, self.solution)
        return leverage if units.counts is None else leverage[self.model.cells.codes]

    def checks(self, context: Context) -> dict[str, Test]:
        found = {
            "breusch_pagan": breusch_pagan(self.model, self.scaled_residuals),
            "lack_of_fit": lack_of_fit(self.model, self.solution, self.residuals, context),
        }
        return {name: test for name, test in found.items() if test}

    def observation_variance(self, weights: Floats | float) -> Floats:
        return np.divide(self.covariance.dispersion, weights)

    def restrict(self, terms: Sequence[Term]) -> "LinearFit":
        design, triangle = self.design.subset(terms), restricted(self.triangle, self.design, terms)
        solution = solve(triangle, design_columns(design))
        return _with_covariance(replace(self.model, design=design), triangle, solution)

    def moves(self, kept: Sequence[Term], current: Fit, terms: Sequence[Term]) -> Iterator[Move]:
        """All from the triangle, without solving again, unless columns are aliased."""
        if self.covariance.robust or not (self.solution.is_full_rank and self.deviance):
            yield from super().moves(kept, current, terms)
            return
        left = self.triangle
        if not set(terms) <= set(kept):
            basis = np.linalg.qr(left[:, columns_of(kept)])[0]
            left = left - basis @ (basis.T @ left)
        places = dict(zip(kept, current.design.terms, strict=True))
        for term in terms:
            if term in places:
                test, sign = current.test_coefficients(places[term]), -1
            else:
                effects = triangle_of(left[:, [*columns_of([term]), -1]])[:, -1]
                gain, df = float(effects[:-1] @ effects[:-1]), current.df_residual - term.width
                f = gain / term.width / (effects[-1] ** 2 / df)
                test, sign = Test(f, term.width, df, gain), 1
            log_likelihood = self._log_likelihood(current.deviance - sign * test.sum_sq)
            yield Move(test, log_likelihood, current.parameters + sign * term.width)

    def row_units(self) -> Units:
        return Units(self.model.frame, self.model.weights, self.scaled_residuals)

    def units(self) -> Units:
        """Cells where their rows are alike, and else the rows."""
        model = self.model
        if self.design.covariates or model.weights is not None:
            return self.row_units()
        sum_sq = model.groups.sum_sq + model.groups.count * self._lack_of_fit**2
        return Units(model.cell_frame, None, np.sqrt(sum_sq), model.groups.count)

    @cached_property
    def _lack_of_fit(self) -> Floats:
        """Each cell's mean less its fitted value, in a model of factors."""
        model, design = self.model, self.design
        if model.cells.count == self.solution.rank:
            return np.zeros(model.cells.count)
        origin, slopes = self._split_intercept()
        left = model.groups.mean_from(origin) - linear_predictor(design, model.cell_frame, slopes)
        return left - design.has_intercept * float(np.average(left, weights=model.groups.weight))

    def _log_likelihood(self, sum_sq: float) -> float:
        if not sum_sq > 0:
            return nan
        n = self.model.n
        return (self.model.log_weights - n * (log(2 * pi) + 1 + log(sum_sq) - log(n))) / 2


def require_linear(fit: Fit, purpose: str) -> LinearFit:
    if not isinstance(fit, LinearFit):
        detail = f"{purpose} is for linear models: leave out `family`, `link` and random terms."
        raise Refusal("unsupported", detail)
    return fit


def fit_linear(model: Model) -> LinearFit:
    triangle = triangle_for(model)
    response = triangle[:, -1]
    if sqrt(response[1:] @ response[1:]) <= EPSILON * abs(response[0]):
        response[1:] = 0  # constant but for rounding, as 0.3 and 0.1 + 0.2
    return fit_solved(model, triangle, solve(triangle, design_columns(model.design)))


def fit_solved(
    model: Model, triangle: Floats, solution: Solution, memo: Memo | None = None
) -> LinearFit:
    if model.design.covariates:
        x = PreciseRows(model.design, model.frame)

        def rows(block: slice) -> tuple[PreciseMatrix, Floats, Floats | None]:
            weights = None if model.weights is None else model.weights[block]
            return x.of(block), model.target[block], weights

        solution = refine(solution, rows, x.blocks)
    return _with_covariance(model, triangle, solution, memo)


def _with_covariance(
    model: Model, triangle: Floats, solution: Solution, memo: Memo | None = None
) -> LinearFit:
    df, centred = model.n - solution.rank, triangle[1:, -1]
    if not df or solution.fits_exactly(sqrt(centred.dot(centred))):
        solution = replace(solution, residual_sum_sq=0.0)
    dispersion = solution.residual_sum_sq / df if solution.residual_sum_sq else nan
    classical = Covariance(solution.inverse, dispersion, df, memo=memo)
    fit = LinearFit(model, solution, classical, triangle)
    kind = model.options.vcov
    if kind == "classical" or not (solution.residual_sum_sq and solution.rank):
        return fit
    units = fit.units() if model.options.cluster is None else fit.row_units()
    return replace(fit, covariance=robust_covariance(model, solution, units, fit.covariance, kind))
