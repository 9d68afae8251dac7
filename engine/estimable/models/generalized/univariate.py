"""Generalized models with one linear predictor: every family but the multinomial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, inf, log, nan

import numpy as np
from scipy import special

from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.design.design import Term
from estimable.models.covariance import Covariance, Units, robust_covariance
from estimable.models.families import Family, Sample, negative_binomial, tally
from estimable.models.fit import Fit, Hypothesis, Residuals, Test
from estimable.models.generalized.exponential import ExponentialFamily, Firth, Rows
from estimable.models.generalized.fit import LikelihoodFit
from estimable.models.generalized.scoring import Optimum, maximize, not_converged
from estimable.models.generalized.start import subsample_guess
from estimable.models.model import Model
from estimable.models.reduction import design_columns
from estimable.numerics.least_squares import solve

_THETA_RANGE = (1e-8, 1e7)
_THETA_ROUNDS = 50
_PLAIN_OVERDISPERSION = (1.5, 1e-3)  # the ratio, and its p-value


@dataclass(frozen=True, eq=False)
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
    def deviance(self) -> float:
        if isinstance(self.likelihood, Firth):
            return float(self._rows.deviance.sum())
        return 0.0 if np.isnan(self.covariance.dispersion) else max(self.optimum.objective, 0.0)

    @cached_property
    def log_likelihood(self) -> float:
        if not (self.deviance or self.has_known_dispersion):
            return nan
        return self.likelihood.family.log_likelihood(_sample(self.model), self.deviance)

    def null_deviance(self) -> float:
        model, design = self.model, self.design
        if design.has_intercept and not design.offsets:
            return self.likelihood.mean_only_deviance()
        null = replace(model, design=design.subset(design.terms[: design.has_intercept]))
        likelihood = ExponentialFamily(null, self.likelihood.family, self.link, model.weights)
        if design.has_intercept:
            return maximize(likelihood, 1).objective
        return likelihood.at(np.empty(0)).objective

    def overall_test(self, null_deviance: float) -> Test:
        if isinstance(self.likelihood, Firth):
            slopes = self.structure.upper[self.design.has_intercept :]
            return self.test_term(Hypothesis(self.design.terms[0], slopes, slopes[:0]))
        return super().overall_test(null_deviance)

    def improvement(self, smaller: Fit, larger: Fit) -> float:
        if self.shape is None:
            return super().improvement(smaller, larger)
        return 2 * (larger.log_likelihood - smaller.log_likelihood)  # each has its own theta

    def restrict(self, terms: Sequence[Term]) -> "GeneralizedFit":
        return fit_generalized(replace(self.model, design=self.design.subset(terms)))

    def remark(self, context: Context) -> None:
        super().remark(context)
        if self.shape == inf:
            context.note(
                "poisson_limit",
                "The counts vary no more than Poisson counts do, so theta is infinite (null) and "
                "the fit is the Poisson one.",
            )
        test, (ratio, p_value) = self._overdispersion(), _PLAIN_OVERDISPERSION
        if test and test.f > ratio and test.p_value < p_value and not self.covariance.robust:
            context.note(
                "overdispersion",
                f"The response varies {test.f:.3g} times as much as its family allows, so "
                "standard errors and p-values are too small. Use a quasi family, the negative "
                "binomial for counts, or a robust `vcov`.",
            )

    def checks(self, context: Context) -> dict[str, Test]:
        return {"overdispersion": test} if (test := self._overdispersion()) else {}

    def row_residuals(self) -> Residuals:
        rows, separated = self._rows, self.optimum.separated
        deviance = np.copysign(np.sqrt(rows.deviance.clip(min=0)), self.model.y - rows.mu)
        pearson = np.copysign(rows.residuals * np.sqrt(rows.weights), deviance)
        if np.isnan(self.covariance.dispersion):
            deviance = pearson = np.zeros(len(pearson))
        fitted = rows.mu if separated is None else np.where(separated, self.model.y, rows.mu)
        return Residuals(fitted, deviance, deviance, pearson)

    def leverage(self) -> Floats:
        return self.units().leverage(self.design, self.solution)

    def units(self) -> Units:
        rows = self._rows
        return Units(self.model.frame, rows.weights, rows.residuals * np.sqrt(rows.weights))

    @cached_property
    def _rows(self) -> Rows:
        assert isinstance(self.optimum.likelihood, ExponentialFamily)
        return self.optimum.likelihood.rows(self.solution.coefficients)

    def _overdispersion(self) -> Test | None:
        """Pearson's statistic. It says nothing of responses that are all 0 or 1."""
        separated, y = self.optimum.separated, self.model.y
        df = self.model.n - self.solution.rank - (0 if separated is None else int(separated.sum()))
        binary = self.model.options.is_binomial and not ((y > 0) & (y < 1)).any()
        if binary or df < 1 or not self.has_known_dispersion:
            return None
        return Test(self.solution.residual_sum_sq / df, df, inf)


def fit_generalized(model: Model) -> GeneralizedFit:
    likelihood = _likelihood(model, model.options.distribution())
    guess = subsample_guess(
        model, lambda part: _likelihood(part, likelihood.family), model.design.width
    )
    optimum, theta = maximize(likelihood, model.design.width, guess=guess), None
    if model.options.family == "negative_binomial":
        likelihood, optimum, theta = _with_theta(likelihood, optimum)
    columns, solution = design_columns(model.design), optimum.solution
    if isinstance(likelihood, Firth):
        information = solve(likelihood.unpenalized().at(solution.coefficients).triangle(), columns)
        pearson = information.residual_sum_sq + float(information.effects @ information.effects)
        solution = replace(information, coefficients=solution.coefficients, residual_sum_sq=pearson)
    all_rows = solution if optimum.separated is None else solve(next(likelihood.guesses()), columns)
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
        covariance=robust_covariance(model, solution, fit.units(), classical, model.options.vcov),
    )


def _likelihood(model: Model, family: Family) -> ExponentialFamily:
    kind = Firth if model.options.firth else ExponentialFamily
    return kind(model, family, model.options.link_function(), model.weights)


def _sample(model: Model) -> Sample:
    trials = model.options.trials
    weights = np.ones(len(model.y)) if model.weights is None else model.weights
    return Sample(model.y, weights, None if trials is None else model.frame.numbers(trials))


def _with_theta(
    poisson: ExponentialFamily, optimum: Optimum
) -> tuple[ExponentialFamily, Optimum, float]:
    """Theta and the coefficients in turn. They are nearly orthogonal, so few rounds do."""
    likelihood, first, theta = poisson, optimum, inf
    for _ in range(_THETA_ROUNDS):
        assert isinstance(optimum.likelihood, ExponentialFamily)
        sample, prior = _sample(poisson.model), optimum.likelihood.prior
        mu = optimum.likelihood.rows(optimum.solution.coefficients).mu
        better = _best_theta(sample if prior is None else sample._replace(weights=prior), mu, theta)
        if better == inf:
            return poisson, first, inf
        # The likelihood is flat in a large theta, so its change is judged by that of the variance.
        if abs(1 / better - 1 / theta) < 1e-9 * (1 / better + 1 / mu.mean()):
            return likelihood, optimum, theta
        likelihood, theta = replace(poisson, family=negative_binomial(better)), better
        guess = optimum.as_guess() if optimum.separated is None else None
        optimum = maximize(likelihood, poisson.model.design.width, guess=guess)
    raise not_converged()


def _best_theta(sample: Sample, mu: Floats, near: float) -> float:
    from scipy.optimize import brentq  # slow to import

    counts, totals = tally(sample)

    def score(log_theta: float) -> float:
        theta = exp(log_theta)
        of_counts = totals @ (special.digamma(counts + theta) - special.digamma(theta))
        of_means = sample.weights @ (np.log1p(mu / theta) + (sample.y - mu) / (mu + theta))
        return float(of_counts - of_means)

    if sample.weights @ ((sample.y - mu) ** 2 - sample.y) <= 0:
        return inf
    low = high = log(near) if near < inf else 0.0
    step = 0.01 if near < inf else 1.0
    while score(high) > 0:
        low, high, step = high, high + step, 2 * step
        if high > log(_THETA_RANGE[1] * max(mu.mean(), 1)):
            return inf
    while low == high or score(low) < 0:
        low, high, step = low - step, low, 2 * step
        if low < log(_THETA_RANGE[0]):
            raise not_converged()
    return exp(brentq(score, low, high, xtol=1e-11))
