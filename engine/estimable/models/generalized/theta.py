"""The negative binomial's theta, by maximum likelihood."""

from dataclasses import replace
from functools import cache
from math import exp, inf, log

import numpy as np
from scipy import special

from estimable.core.arrays import Floats
from estimable.models.families import Sample, negative_binomial, tally
from estimable.models.generalized.exponential import ExponentialFamily
from estimable.models.generalized.likelihood import not_converged
from estimable.models.generalized.scoring import Optimum, maximize_from

_SMALLEST, _LARGEST = 1e-8, 1e6  # the latter as a multiple of the mean
_LEAST_START = 0.1  # Poisson means that miss by far would suggest much less
_ROUNDS = 200


def with_theta(
    poisson: ExponentialFamily, first: Optimum
) -> tuple[ExponentialFamily, Optimum, float]:
    """Theta and the coefficients in turn. They are nearly orthogonal, so few rounds do."""
    rest, optimum = first.likelihood, first
    assert isinstance(rest, ExponentialFamily)  # the same rows are separated at any theta
    sample, mu = rest.sample(), rest.rows(first.solution.coefficients).mu
    if not (spread := float(sample.weights @ (sample.y / mu - 1) ** 2)):
        return poisson, first, inf
    # The likelihood may peak both at a finite theta and at infinity, so the search starts low.
    theta, reach = min(max(float(sample.weights.sum()) / spread, _LEAST_START), _LARGEST), 0.5
    if sample.weights @ ((sample.y - mu) ** 2 - sample.y) > 0:
        theta = min(max(_best_theta(sample, mu, theta, reach), _LEAST_START), _LARGEST)
    for _ in range(_ROUNDS):
        family = negative_binomial(theta)
        optimum = maximize_from(optimum, replace(rest, family=family))
        mu = rest.rows(optimum.solution.coefficients).mu
        if (better := _best_theta(sample, mu, theta, reach)) == inf:
            return poisson, first, inf
        # The likelihood is flat in a large theta, so its change is judged by that of the variance.
        if abs(1 / better - 1 / theta) < 1e-9 * (1 / better + 1 / mu.mean()):
            at_infinity = poisson.family.log_likelihood(sample, first.objective)
            if at_infinity > family.log_likelihood(sample, optimum.objective):
                return poisson, first, inf
            optimum = replace(optimum, separation=first.separation)
            return replace(poisson, family=family), optimum, theta
        theta, reach = better, max(abs(log(better / theta)) / 4, 1e-6)
    raise not_converged()


def _best_theta(sample: Sample, mu: Floats, near: float, reach: float) -> float:
    """The nearest peak, at these means."""
    from scipy.optimize import brentq  # slow to import

    counts, totals = tally(sample)

    @cache
    def score(log_theta: float) -> float:
        theta = exp(log_theta)
        of_counts = totals @ (special.digamma(counts + theta) - special.digamma(theta))
        of_means = sample.weights @ (np.log1p(mu / theta) + (sample.y - mu) / (mu + theta))
        return float(of_counts - of_means)

    here, rising = log(near), score(log(near)) > 0
    step = reach if rising else -reach
    while (score(here + step) > 0) == rising:
        here, step = here + step, float(np.clip(2 * step, -1, 1))
        if here > log(_LARGEST * max(mu.mean(), 1)):
            return inf
        if here < log(_SMALLEST):
            raise not_converged()
    return exp(brentq(score, here, here + step, xtol=1e-10 * (1 + exp(here) / mu.mean())))
