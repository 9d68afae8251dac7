"""A fitted linear mixed model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from math import inf, isnan, log, nan, sqrt

import numpy as np

from estimable.core import limits
from estimable.core.arrays import EPSILON, Floats, Ints
from estimable.core.context import Context
from estimable.core.errors import Refusal, listing
from estimable.core.factor import Factor, cross
from estimable.core.frame import Frame
from estimable.core.records import cached_property, record
from estimable.design.block import linear_predictor
from estimable.design.design import RandomTerm, Term
from estimable.design.functions import LinearFunctions
from estimable.models.covariance import Covariance
from estimable.models.fit import Fit, Residuals, Test
from estimable.models.linear import LinearFit, fit_linear
from estimable.models.mixed import effects
from estimable.models.mixed.criterion import Point, Problem, entries
from estimable.models.mixed.crossproducts import CrossProducts
from estimable.models.mixed.layout import lay_out
from estimable.models.mixed.optimizer import minimize
from estimable.models.mixed.small_sample import Uncertainty
from estimable.models.model import Model
from estimable.models.summaries import (
    FitSummary,
    PredictedEffects,
    RandomCorrelations,
    RandomEffects,
)
from estimable.numerics.least_squares import Solution
from estimable.numerics.triangle import back_solve, invert

_NO_ERROR_DF = 1e-3
_PHRASES = {
    "satterthwaite": " with Satterthwaite's df",
    "kenward_roger": " by Kenward-Roger",
    "asymptotic": "",
}


@record
class MixedFit(Fit):
    ordinary: LinearFit
    """Without the random terms. Its residuals, at unit length, are the response of `point`."""
    point: Point

    @cached_property
    def deviance(self) -> float:
        """-2·log-likelihood, in the response's and the columns' own units."""
        solution, problem = self.ordinary.solution, self.point.problem
        deviance = self.point.deviance + problem.df * log(solution.residual_sum_sq)
        if problem.restricted:
            deviance += solution.log_determinant
        return deviance - self.model.log_weights

    @property
    def log_likelihood(self) -> float:
        return -self.deviance / 2

    @property
    def df_of_random_effects(self) -> float:
        return self.point.problem.df - self.point.error_df

    @property
    def residuals_give_dispersion(self) -> bool:
        return False

    @property
    def df_depend_on_rows(self) -> bool:
        return self.model.options.df_method != "asymptotic"

    @property
    def has_independent_rows(self) -> bool:
        return False

    @property
    def method_phrase(self) -> str:
        return _PHRASES[self.model.options.df_method]

    @property
    def term_test_name(self) -> str:
        return "Wald test" if self.model.options.df_method == "asymptotic" else "F test"

    @property
    def parameters(self) -> int:
        return self.rank + 1 + sum(len(entries(term.effects.width)) for term in self.model.random)

    @cached_property
    def covariances(self) -> dict[RandomTerm, Floats]:
        """Of each term's effects as written."""
        found = {
            placed.term: self.covariance.dispersion
            * placed.whitening
            @ relative
            @ placed.whitening.T
            for placed, relative in zip(
                self.point.problem.terms, self.point.covariances, strict=True
            )
        }
        return {term: found[term] for term in self.model.random}

    @cached_property
    def effects(self) -> dict[RandomTerm, Floats]:
        """(levels, width) for each term."""
        found, unit = effects.predicted_effects(self.point), sqrt(self.ordinary.deviance)
        terms = [placed.term for placed in self.point.problem.terms]
        return {
            t: unit * e * self.covariances[t].any() + 0.0 for t, e in zip(terms, found, strict=True)
        }

    def summary(self) -> FitSummary:
        overall = self.test(self.sequence()[self.design.has_intercept :])
        return FitSummary(
            n=self.model.n,
            rank=self.rank,
            df_residual=self.df_residual,
            sigma=sqrt(self.covariance.dispersion),
            statistic=overall.statistic,
            df=overall.df or None,
            p_value=overall.p_value,
            **self.criteria(),
            deviance=self.deviance,
            dispersion=self.covariance.dispersion,
        )

    def remark(self, context: Context) -> None:
        terms = zip(self.point.problem.terms, self.point.spectra, strict=True)
        if singular := [t.term.label for t, spectrum in terms if not spectrum.values[0]]:
            context.note(
                "singular_fit",
                f"The best fit for {listing(singular)} lies on the boundary: a variance is 0 (and "
                "its correlations null), or a correlation ±1. Tests may then be too liberal.",
            )
        if self.lacks_error:
            context.note(
                "singular_fit",
                "The best fit lies on the boundary where the residual variance is 0: the random "
                "effects absorb every row, and tests that rest on that variance alone are null. "
                "Leave out the finest random term, or add replicates.",
            )

    def random_effects(self) -> RandomEffects:
        rows: list[tuple[str, str | None, float]] = [
            (term.label, label, float(variance))
            for term, covariance in self.covariances.items()
            for label, variance in zip(
                term.effects.column_labels(), covariance.diagonal(), strict=True
            )
        ]
        rows.append(("Residual", None, self.covariance.dispersion))
        return RandomEffects.of_rows((*row, sqrt(max(row[2], 0))) for row in rows)

    def random_correlations(self) -> RandomCorrelations:
        def pairs(term: RandomTerm, covariance: Floats) -> Iterator[tuple[object, ...]]:
            labels, sd = term.effects.column_labels(), np.sqrt(covariance.diagonal())
            for i, j in combinations(range(len(labels)), 2):
                yield (
                    term.label,
                    labels[i],
                    labels[j],
                    float(np.clip(covariance[i, j] / sd[i] / sd[j], -1, 1)),
                )

        return RandomCorrelations.of_rows(
            row for item in self.covariances.items() for row in pairs(*item)
        )

    def predicted_effects(self, context: Context) -> PredictedEffects:
        terms = [placed.term for placed in self.point.problem.terms]
        variances = dict(zip(terms, effects.conditional_variances(self.point), strict=True))
        return PredictedEffects.concatenate(
            PredictedEffects(
                group=term.label,
                level=context.label_cells(term.cells.factors),
                term=label,
                estimate=self.effects[term][:, i],
                std_error=np.sqrt(variances[term][:, i] * self.covariance.dispersion),
            )
            for term in self.model.random
            for i, label in enumerate(term.effects.column_labels())
        )

    def random_part(self, frame: Frame) -> Floats:
        """A level that the model has not seen, or that is not given, adds nothing."""
        total = np.zeros(frame.n_rows)
        for term, predicted in self.effects.items():
            if term.cells.factors.keys() <= frame.factors.keys():
                padded = np.vstack([predicted, np.zeros(predicted.shape[1])])
                level = term.cells.codes if frame is self.model.frame else _levels_in(term, frame)
                total += np.einsum("ij,ji->i", padded[level], term.effects.encode(frame))
        return total

    def std_errors(self, functions: LinearFunctions) -> Floats:
        errors = super().std_errors(functions)
        if self.lacks_error:
            errors[errors < self._vanishing * self.ordinary.std_errors(functions)] = 0
        return errors

    def df(self, functions: LinearFunctions) -> Floats | float:
        if self.model.options.df_method == "asymptotic":
            return inf
        whitened = replace(functions, matrix=functions.matrix @ self.solution.inverse)
        df = self._uncertainty.df(whitened)
        return np.where(self.std_errors(functions) > 0, df, nan) if self.lacks_error else df

    def test(self, matrix: Floats, value: Floats | float = 0.0) -> Test:
        wald, method = super().test(matrix, value), self.model.options.df_method
        if self.lacks_error and len(matrix) and self._least_error(matrix) < self._vanishing:
            return Test(nan, wald.df, nan)
        if method == "asymptotic" or isnan(wald.f):
            return wald
        whitened, scale = matrix @ self.solution.inverse, 1.0
        if method == "kenward_roger":
            df_error, scale = self._uncertainty.kenward_roger(whitened)
        else:
            df_error = self._uncertainty.satterthwaite(whitened)
        return Test(wald.f * scale, wald.df, df_error, wald.sum_sq * scale)

    def sequence(self) -> Floats:
        """As in lmerTest, what Types I and II test depends on the design alone."""
        return self.ordinary.sequence()

    def conditioning_root(self) -> Floats:
        return self.ordinary.conditioning_root()

    def deviance_of(self, other: Fit) -> float:
        return -2 * other.log_likelihood

    def test_change(self, change: float, df: int) -> Test:
        return Test(max(change, 0.0) / df if df > 0 else nan, df, inf)

    def profile_intervals(self, columns: Sequence[int], confidence: float) -> Floats:
        detail = "Profile intervals are for generalized models. Use `df_method` kenward_roger."
        raise Refusal("unsupported", detail, "/interval")

    def restrict(self, terms: Sequence[Term]) -> "MixedFit":
        return fit_mixed(replace(self.model, design=self.design.subset(terms)))

    def row_residuals(self) -> Residuals:
        """Given the predicted random effects."""
        model, shift = self.model, self.solution.coefficients - self.ordinary.solution.coefficients
        left = (
            self.ordinary.residuals
            - linear_predictor(self.design, model.frame, shift)
            - self.random_part(model.frame)
        )
        scaled = left if model.weights is None else left * np.sqrt(model.weights)
        return Residuals(model.y - left, left, scaled, scaled)

    def leverage(self) -> Floats:
        return effects.leverages(self.point)

    @cached_property
    def lacks_error(self) -> bool:
        """Whether the search stopped on its way to σ² = 0."""
        return self.point.error_df < _NO_ERROR_DF

    @property
    def _vanishing(self) -> float:
        """As a share of the ordinary one, an error that σ takes to 0 is far below this."""
        return float(max(self.point.error_df, EPSILON) ** 0.25)

    def _least_error(self, matrix: Floats) -> float:
        """Among all combinations of these functions, as a share of its ordinary error."""
        ordinary = self.ordinary.solution
        unit = np.linalg.qr((matrix @ ordinary.inverse).T)[0].T @ ordinary.upper
        least = np.linalg.svd(unit @ self.solution.inverse, compute_uv=False)[-1]
        return float(least * sqrt(self.covariance.dispersion / self.ordinary.covariance.dispersion))

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty.of(self.point, self.model.options.df_method == "kenward_roger")


def check_size(n_rows: int, width: int, random_terms: int) -> None:
    limits.MIXED_VALUES.check(n_rows * (width + 4 * random_terms), "The model")


def fit_mixed(model: Model, ordinary: LinearFit | None = None) -> MixedFit:
    check_size(model.n, model.design.width, len(model.random))
    limits.VARIANCE_PARAMETERS.check(
        sum(len(entries(min(t.effects.width, 20))) for t in model.random), "The model"
    )
    nested, crossed = lay_out(model)
    ordinary = ordinary or fit_linear(model)
    if not (ordinary.deviance and ordinary.rank):
        detail = "The fixed terms leave no variation for the random ones. Remove the random terms."
        raise Refusal("invalid_design", detail)
    dense = np.empty((model.n, ordinary.rank + 1))
    dense[:, :-1] = ordinary.row_basis().T
    dense[:, -1] = ordinary.scaled_residuals / sqrt(ordinary.deviance)
    products = CrossProducts.of(nested, crossed, nested.matrix(model), crossed.matrix(model), dense)
    point = minimize(Problem(products, model.options.estimation == "reml"))
    solution, df = generalized_solution(ordinary.solution, point), point.problem.df
    covariance = Covariance(solution.inverse, solution.residual_sum_sq / df, inf)
    fit = MixedFit(model, solution, covariance, ordinary, point)
    if model.options.df_method != "kenward_roger":
        return fit
    values, vectors = np.linalg.eigh(fit._uncertainty.inflation)
    root = solution.inverse @ (vectors * np.sqrt(1 + values.clip(min=0)))
    return replace(fit, covariance=replace(covariance, root=root))


def generalized_solution(ordinary: Solution, point: Point) -> Solution:
    """The ordinary solution, moved to where V⁻¹ weighs the rows."""
    m, unit = point.m, sqrt(ordinary.residual_sum_sq)
    root, effects = point.factor[m:-1, m:-1], point.factor[m:-1, -1] * unit
    coefficients = ordinary.coefficients + ordinary.inverse @ back_solve(root, effects)
    upper = root @ ordinary.upper
    return replace(
        ordinary,
        coefficients=coefficients,
        upper=upper,
        inverse=ordinary.inverse @ invert(root),
        effects=upper @ coefficients,
        residual_sum_sq=point.sum_sq * unit**2,
    )


def _levels_in(term: RandomTerm, frame: Frame) -> Ints:
    """Each new row's level of the term, or -1."""
    both, count = {}, term.cells.count
    for name, known in term.cells.factors.items():
        code, new = {level: i for i, level in enumerate(known.levels)}, frame.factors[name]
        codes = np.array([code.get(level, len(code)) for level in (*new.levels, "")])[new.codes]
        both[name] = Factor(np.concatenate([known.codes, codes]), (*known.levels, ""))
    cells = cross(both, count + frame.n_rows)
    level = np.full(cells.count, -1)
    level[cells.codes[:count]] = np.arange(count)
    return level[cells.codes[count:]]
