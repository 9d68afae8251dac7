"""Response distributions, as values."""

from collections.abc import Callable
from math import inf, lgamma, log, nan, pi
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from estimable.core.arrays import Floats
from estimable.models.links import LINKS, Link, LinkName

FamilyName = Literal[
    "gaussian",
    "binomial",
    "poisson",
    "gamma",
    "inverse_gaussian",
    "quasibinomial",
    "quasipoisson",
    "negative_binomial",
    "tweedie",
    "multinomial",
]

_TINY = 1e-300


class Sample(NamedTuple):
    y: Floats
    weights: Floats
    trials: Floats | None


def _no_likelihood(sample: Sample, deviance: float) -> float:
    return nan


class Family(NamedTuple):
    links: tuple[LinkName, ...]
    """The default first."""
    variance: Callable[[Floats], Floats]
    deviance: Callable[[Floats, Floats], Floats]
    """Of each row at weight 1, from y and μ."""
    log_likelihood: Callable[[Sample, float], float] = _no_likelihood
    """From the sample and the total deviance, as R's `logLik`."""
    lowest: float = 0.0
    highest: float = inf
    """The open range of the mean."""
    reaches_bounds: bool = True
    """Whether y itself may lie at the ends of that range."""
    known_dispersion: bool = False
    extra_parameters: int = 1
    repeats_rows: bool = False
    """Whether R's log-likelihood takes a weight for so many rows, and not for a precision."""
    canonical: Link | None = None
    """The link whose slope is the variance, which spares some arithmetic."""
    log_curvature: Callable[[Floats, Floats], Floats] | None = None
    """A row's observed information under the log link, from y and μ, if it is never negative."""

    @property
    def has_likelihood(self) -> bool:
        return self.log_likelihood is not _no_likelihood


def _y_log_ratio(y: Floats, mu: Floats) -> Floats:
    """y·log(y/μ), which is 0 at y = 0. Several times faster than `xlogy`."""
    product: Floats = y * np.log(np.maximum(y, _TINY) / mu)
    return product


def _binomial_deviance(y: Floats, mu: Floats) -> Floats:
    if np.array_equal(y, y > 0):  # single trials need only one logarithm
        return -2 * np.log(np.abs(y - 1 + mu))
    return 2 * (_y_log_ratio(y, mu) + _y_log_ratio(1 - y, 1 - mu))


def _binomial_likelihood(sample: Sample, deviance: float) -> float:
    mixed = (sample.y > 0) & (sample.y < 1)
    y, weights = sample.y[mixed], sample.weights[mixed]
    n = weights if sample.trials is None else sample.trials[mixed]
    ways = special.gammaln(n + 1) - special.gammaln(n * y + 1) - special.gammaln(n - n * y + 1)
    saturated = weights @ (ways / n + y * np.log(y) + (1 - y) * np.log1p(-y))
    return float(saturated - deviance / 2)


def tally(sample: Sample) -> tuple[Floats, Floats]:
    """Counts with their total weights: special functions are slow, and counts repeat."""
    if sample.y.max() > len(sample.y):
        return sample.y, sample.weights
    totals = np.bincount(sample.y.astype(np.intp), sample.weights).astype(np.float64)
    return np.arange(len(totals), dtype=np.float64), totals


def _poisson_likelihood(sample: Sample, deviance: float) -> float:
    y, weights = tally(sample)
    return float(weights @ (special.xlogy(y, y) - y - special.gammaln(y + 1)) - deviance / 2)


def _gaussian_likelihood(sample: Sample, deviance: float) -> float:
    n = len(sample.y)
    return float(np.log(sample.weights).sum() - n * (log(2 * pi * deviance / n) + 1)) / 2


def _gamma_likelihood(sample: Sample, deviance: float) -> float:
    total = float(sample.weights.sum())
    shape = total / deviance
    each = shape * log(shape) - lgamma(shape) - shape - 0.5
    return total * each - float(sample.weights @ np.log(sample.y))


def _inverse_gaussian_likelihood(sample: Sample, deviance: float) -> float:
    total = float(sample.weights.sum())
    spread = total * (log(2 * pi * deviance / total) + 1)
    return -(spread + 3 * float(sample.weights @ np.log(sample.y))) / 2


_BINOMIAL = Family(
    ("logit", "probit", "cloglog", "log", "identity"),
    lambda mu: mu * (1 - mu),
    _binomial_deviance,
    highest=1.0,
    canonical=LINKS["logit"],
)
_POISSON = Family(
    ("log", "identity", "sqrt"),
    lambda mu: mu,
    lambda y, mu: 2 * (_y_log_ratio(y, mu) - (y - mu)),
    canonical=LINKS["log"],
)
_POWER_LINKS: tuple[LinkName, ...] = ("log", "identity", "inverse", "inverse_squared", "sqrt")


def _counting(family: Family, log_likelihood: Callable[[Sample, float], float]) -> Family:
    return family._replace(log_likelihood=log_likelihood, known_dispersion=True, extra_parameters=0)


def _links_from(default: LinkName) -> tuple[LinkName, ...]:
    return tuple(dict.fromkeys((default, *_POWER_LINKS)))


FAMILIES: dict[FamilyName, Family] = {
    "gaussian": Family(
        _links_from("identity"),
        np.ones_like,
        lambda y, mu: (y - mu) ** 2,
        _gaussian_likelihood,
        -inf,
    ),
    "binomial": _counting(_BINOMIAL, _binomial_likelihood),
    "quasibinomial": _BINOMIAL,
    "multinomial": _counting(_BINOMIAL, _binomial_likelihood)._replace(links=("logit",)),
    "poisson": _counting(_POISSON, _poisson_likelihood),
    "quasipoisson": _POISSON,
    "negative_binomial": _counting(_POISSON, _poisson_likelihood)._replace(extra_parameters=1),
    "gamma": Family(
        _links_from("inverse"),
        np.square,
        lambda y, mu: 2 * ((y - mu) / mu - np.log(y / mu)),
        _gamma_likelihood,
        reaches_bounds=False,
        repeats_rows=True,
        log_curvature=np.divide,
    ),
    "inverse_gaussian": Family(
        _links_from("inverse_squared"),
        lambda mu: mu * mu * mu,
        lambda y, mu: (y / mu - 1) ** 2 / y,
        _inverse_gaussian_likelihood,
        reaches_bounds=False,
        repeats_rows=True,
    ),
    "tweedie": _POISSON._replace(links=_POWER_LINKS),
}
"""The negative binomial stands here at theta = ∞, and Tweedie at power 1."""


def tweedie(power: float) -> Family:
    def deviance(y: Floats, mu: Floats) -> Floats:
        """In a form whose terms do not cancel as the power nears 1 or 2."""
        ratio = y / mu
        if power < 1.5:
            bent = ratio * np.expm1((1 - power) * np.log(np.maximum(ratio, _TINY)))
            half = bent / (1 - power) - (ratio - 1)
            return half * mu ** (2 - power) * (2 / (2 - power))
        half = np.expm1((2 - power) * np.log(ratio)) / (2 - power) - (ratio - 1)
        return half * mu ** (2 - power) * (2 / (1 - power))

    def curvature(y: Floats, mu: Floats) -> Floats:
        return mu ** (1 - power) * ((2 - power) * mu + (power - 1) * y)

    family = Family(
        _POWER_LINKS,
        lambda mu: mu**power,
        deviance,
        reaches_bounds=power < 2,
        log_curvature=curvature if 1 <= power <= 2 else None,
    )
    named = {0.0: FAMILIES["gaussian"], 1.0: _POISSON, 2.0: FAMILIES["gamma"]}.get(power)
    if named:
        return family._replace(
            variance=named.variance, deviance=named.deviance, lowest=named.lowest
        )
    return family


def negative_binomial(theta: float) -> Family:
    def deviance(y: Floats, mu: Floats) -> Floats:
        # log((y + θ)/(μ + θ)) from a ratio above 1, as one near 0 would lose its digits.
        gap = y - mu
        log_ratio = np.copysign(np.log1p(np.abs(gap) / (np.minimum(y, mu) + theta)), gap)
        return 2 * (_y_log_ratio(y, mu) - (y + theta) * log_ratio)

    def log_likelihood(sample: Sample, total_deviance: float) -> float:
        y, weights = tally(sample)
        ways = -special.betaln(theta, y + 1) - np.log(theta + y)
        saturated = ways + special.xlogy(y, y / (y + theta)) - theta * np.log1p(y / theta)
        return float(weights @ saturated - total_deviance / 2)

    return FAMILIES["negative_binomial"]._replace(
        variance=lambda mu: mu + mu * mu / theta,
        deviance=deviance,
        log_likelihood=log_likelihood,
        canonical=None,
        log_curvature=lambda y, mu: mu * (1 + y / theta) / (1 + mu / theta) ** 2,
    )
