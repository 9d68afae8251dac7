"""New responses from a fitted generalized model."""

from math import inf

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.errors import Refusal
from estimable.models.generalized.fit import LikelihoodFit
from estimable.models.generalized.multinomial import Multinomial
from estimable.numerics.replicates import Draw

_POWERS = {"gaussian": 0.0, "gamma": 2.0, "inverse_gaussian": 3.0}
_LARGEST_COUNT = 1e15


def simulator(fit: LikelihoodFit) -> Draw:
    """Gives (replicates, rows), on the scale of `Model.y`."""
    model, family = fit.model, fit.model.options.family
    if isinstance(likelihood := fit.optimum.likelihood, Multinomial):
        _require(model.weights is None, "A weighted multinomial row has no distribution")
        below = likelihood.probabilities(fit.solution.coefficients).cumsum(axis=0)[:-1]
        return lambda g, size: (g.random((size, 1, model.n)) > below).sum(axis=1, dtype=np.float64)
    mu, n = fit.row_residuals().fitted, model.n
    weights = np.ones(n) if model.weights is None else model.weights
    if family == "binomial":
        trials = np.rint(weights)
        whole = np.allclose(weights, trials, 1e-9, 0) and trials.max() < _LARGEST_COUNT
        _require(whole, "A binomial row whose weight is not a count has no distribution")
        return lambda g, size: g.binomial(trials.astype(np.int64), mu, (size, n)) / trials
    if family == "poisson" or fit.theta == inf:
        return lambda g, size: _poisson(g, np.broadcast_to(mu * weights, (size, n))) / weights
    if (theta := fit.theta) is not None:
        _require(model.weights is None, "A weighted negative binomial row has no distribution")
        return lambda g, size: _poisson(g, g.gamma(theta, mu / theta, (size, n)))
    power = _POWERS.get(family, model.options.variance_power)
    _require(power is not None, "A quasi family has no distribution")
    assert power is not None
    return _tweedie(power, mu, fit.covariance.dispersion / weights)


def _tweedie(power: float, mu: Floats, dispersion: Floats) -> Draw:
    _require(power <= 2 or power == 3, "This `variance_power` has no simple distribution")

    def draw(generator: np.random.Generator, size: int) -> Floats:
        shape = (size, len(mu))
        if power == 0:
            return generator.normal(mu, np.sqrt(dispersion), shape)
        if power == 2:
            return generator.gamma(1 / dispersion, mu * dispersion, shape)
        if power == 3:
            return generator.wald(mu, 1 / dispersion, shape)
        rate = mu ** (2 - power) / (2 - power) / dispersion
        events = _poisson(generator, np.broadcast_to(rate, shape))
        if power == 1:
            return events * dispersion
        scale = dispersion * (power - 1) * mu ** (power - 1)
        return generator.gamma(events * (2 - power) / (power - 1), scale)

    return draw


def _poisson(generator: np.random.Generator, rate: Floats) -> Floats:
    """numpy refuses a huge rate, where the normal limit is as good."""
    counts = generator.poisson(np.minimum(rate, _LARGEST_COUNT)).astype(np.float64)
    huge = rate > _LARGEST_COUNT
    counts[huge] = generator.normal(rate[huge], np.sqrt(rate[huge]))
    return counts


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise Refusal("unsupported", f"{reason} to draw from. Use the `scheme` case.", "/scheme")
