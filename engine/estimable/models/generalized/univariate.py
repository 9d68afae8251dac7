"""Generalized models with one linear predictor: every family but the multinomial."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf, isfinite, nan

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.errors import Refusal
from estimable.core.records import cached_property, record
from estimable.design.design import Term
from estimable.models.covariance import Covariance, Units, robust_covariance
from estimable.models.families import Family
from estimable.models.fit import Fit, Hypothesis, Residuals, Test
from estimable.models.generalized.exponential import ExponentialFamily, Firth, FittedRows
from estimable.models.generalized.fit import LikelihoodFit
from estimable.models.generalized.scoring import Constraint, Optimum, maximize
from estimable.models.generalized.start import subsample_guess
from estimable.models.generalized.theta import with_theta
from estimable.models.model import Model
from estimable.models.reduction import design_columns, restricted
from estimable.numerics.least_squares import solve

_PLAIN_OVERDISPERSION = (1.5, 1e-3)  # the ratio, and its p-value


@record
class GeneralizedFit(LikelihoodFit):
    likelihood: ExponentialFamily
    shape: float | None = None
    """The negative binomial's theta."""

    @property
    def theta(self) -> float | None:
        return self.shape

    @property
    def has_known_dispersion(self) -> bool:
        return self.likelihood.family.known_dispersion

    @property
    def parameters(self) -> int:
        return self.rank + self.likelihood.family.extra_parameters

    @cached_property
    def weight_unit(self) -> float:
        weights, repeats = self.model.weights, self.likelihood.family.repeats_rows
        return float(weights.mean()) if repeats and weights is not None else 1.0

    @cached_property
    def deviance(self) -> float:
        if isinstance(self.likelihood, Firth):
            return float(self._rows.deviance.sum())
        return 0.0 if np.isnan(self.covariance.dispersion) else max(self.optimum.objective, 0.0)

    @cached_property
    def log_likelihood(self) -> float:
        if not (self.deviance or self.has_known_dispersion):
            return nan
        return self.likelihood.family.log_likelihood(self.likelihood.sample(), self.deviance)

    @cached_property
    def null_deviance(self) -> float:
        model, design = self.model, self.design
        if design.has_intercept and not design.offsets:
            return self.likelihood.mean_only_deviance()
        null = replace(model, design=design.subset(design.terms[: design.has_intercept]))
        likelihood = ExponentialFamily(null, self.likelihood.family, self.link, model.weights)
        if not design.has_intercept:
            deviance = float(likelihood.rows(np.empty(0)).deviance.sum())
            return deviance if isfinite(deviance) else nan
        try:
            return maximize(likelihood, Constraint(np.zeros(1), np.eye(1))).objective
        except Refusal:
            return nan

    def overall_test(self) -> Test:
        if isinstance(self.likelihood, Firth):
            slopes = self.structure.upper[self.design.has_intercept :]
            return self.test_term(Hypothesis(self.design.terms[0], slopes, slopes[:0]))
        return super().overall_test()

    def improvement(self, smaller: Fit, larger: Fit) -> float:
        if self.shape is None:
            return super().improvement(smaller, larger)
        return 2 * (larger.log_likelihood - smaller.log_likelihood)  # each has its own theta

    def restrict(self, terms: Sequence[Term]) -> "GeneralizedFit":
        """From this optimum, if that leads to the only one. Far from it, scoring can go astray."""
        model = replace(self.model, design=self.design.subset(terms))
        if self.likelihood.has_one_peak and not self.diverges:
            with suppress(Refusal):
                fit = fit_generalized(
                    model, restricted(self.optimum.as_guess(), self.design, terms)
                )
                if not fit.diverges:
                    return fit
        return fit_generalized(model)

    def remark(self, context: Context) -> None:
        super().remark(context)
        if self.shape == inf:
            context.note(
                "poisson_limit",
                "The counts vary no more than Poisson counts do, so theta is infinite (null) and "
                "the fit is the Poisson one.",
            )
        may_lack_null = self.design.offsets or not self.design.has_intercept
        if may_lack_null and not isfinite(self.null_deviance):
            context.note(
                "no_null_model",
                "Without its terms the model has no mean in range under this link, so the null "
                "deviance and the overall test are null.",
            )
        test, (ratio, p_value) = self._overdispersion(), _PLAIN_OVERDISPERSION
        if test and test.f > ratio and test.p_value < p_value and not self._allows_overdispersion:
            is_weighted = self.model.options.weights is not None
            context.note(
                "overdispersion",
                f"The response varies {test.f:.3g} times as much as its family allows, so "
                "standard errors and p-values are too small. Use a quasi family, the negative "
                "binomial for counts, or a robust `vcov`."
                + " This does not apply if `weights` count identical rows."
                * is_weighted,
            )

    def checks(self, context: Context) -> dict[str, Test]:
        return {"overdispersion": test} if (test := self._overdispersion()) else {}

    def row_residuals(self) -> Residuals:
        rows, separated = self._rows, self._separated
        deviance = np.copysign(np.sqrt(rows.deviance.clip(min=0)), self.model.y - rows.mu)
        pearson = np.copysign(rows.residuals * np.sqrt(rows.weights), deviance)
        if np.isnan(self.covariance.dispersion):
            deviance = pearson = np.zeros(len(pearson))
        fitted = np.where(separated, self.model.y, rows.mu)
        return Residuals(fitted, deviance, deviance, pearson)

    def leverage(self) -> Floats:
        return self.row_units().leverage(self.design, self.solution)

    def row_units(self) -> Units:
        rows, weights = self._rows, self._information_weights
        scores = rows.residuals * rows.weights
        residuals = np.divide(scores, np.sqrt(weights), where=weights > 0, out=0 * scores)
        return Units(self.model.frame, weights, residuals)

    def _objective_within(self, basis: Floats) -> float:
        origin = np.zeros(len(basis))
        found = None if self.diverges else self.likelihood.shortcut(origin, basis, self._rows.eta)
        if found is None:
            return super()._objective_within(basis)
        return self.likelihood.at(found).objective

    @cached_property
    def _rows(self) -> FittedRows:
        assert isinstance(self.optimum.likelihood, ExponentialFamily)
        return self.optimum.likelihood.rows(self.solution.coefficients)

    @cached_property
    def _information_weights(self) -> Floats:
        """From before the last small step, like the solution, or a leverage of 1 would miss it."""
        likelihood, solution = self.optimum.likelihood, self.solution
        if isinstance(likelihood, Firth):
            return self._rows.weights
        assert isinstance(likelihood, ExponentialFamily)
        return likelihood.rows(solution.coefficients - solution.inverse @ solution.effects).weights

    @property
    def _separated(self) -> Bools:
        separation = self.optimum.separation
        return separation.cases if separation else np.zeros(self.model.n, dtype=bool)

    @property
    def _allows_overdispersion(self) -> bool:
        return self.covariance.robust or (self.shape or inf) < inf

    def _overdispersion(self) -> Test | None:
        """Pearson's statistic. It says nothing of single trials."""
        options, y = self.model.options, self.model.y
        df = self.model.n - self.solution.rank - int(np.count_nonzero(self._separated))
        if options.trials is None:
            binary = options.is_binomial and not ((y > 0) & (y < 1)).any()
        else:
            binary = self.model.frame.numbers(options.trials).max() <= 1
        counts_rows = self.shape is not None and options.weights is not None  # as theta's fit does
        if binary or counts_rows or df < 1 or not self.has_known_dispersion:
            return None
        return Test(self.solution.residual_sum_sq / df, df, inf)


def fit_generalized(model: Model, guess: Floats | None = None) -> GeneralizedFit:
    likelihood = _likelihood(model, family := model.options.distribution())
    if guess is None:
        guess = subsample_guess(model, likelihood, lambda part: _likelihood(part, family))
    optimum, theta = maximize(likelihood, guess=guess), None
    if model.options.family == "negative_binomial":
        likelihood, optimum, theta = with_theta(likelihood, optimum)
    elif isinstance(likelihood, Firth):
        optimum = _better_peak(likelihood, optimum)
    columns, solution = design_columns(model.design), optimum.solution
    if isinstance(likelihood, Firth):
        information = solve(likelihood.unpenalized().at(solution.coefficients).triangle(), columns)
        pearson = information.residual_sum_sq + float(information.effects @ information.effects)
        solution = replace(information, coefficients=solution.coefficients, residual_sum_sq=pearson)
    all_rows = solution if solution.is_full_rank else solve(next(likelihood.guesses()), columns)
    classical = Covariance(solution.inverse, 1.0, inf)
    if not likelihood.family.known_dispersion:
        df = model.n - all_rows.rank
        exact = not df or solution.residual_sum_sq <= (1e-12 * solution.size) ** 2
        classical = Covariance(
            solution.inverse, nan if exact else solution.residual_sum_sq / df, df
        )
    fit = GeneralizedFit(model, solution, classical, likelihood, optimum, all_rows, theta)
    if model.options.vcov == "classical" or np.isnan(classical.dispersion) or not solution.rank:
        return fit
    return replace(
        fit,
        covariance=robust_covariance(
            model, solution, fit.row_units(), classical, model.options.vcov
        ),
    )


def _better_peak(likelihood: Firth, found: Optimum) -> Optimum:
    """An outlying row gives the penalty a peak of its own, at which that row still informs."""
    with suppress(Refusal):
        other = maximize(likelihood, guess=maximize(likelihood.unpenalized()).as_guess())
        return min(found, other, key=lambda optimum: optimum.objective)
    return found


def _likelihood(model: Model, family: Family) -> ExponentialFamily:
    kind = Firth if model.options.firth else ExponentialFamily
    return kind(model, family, model.options.link_function(), model.weights)
