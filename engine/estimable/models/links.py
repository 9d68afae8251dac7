"""Link functions, as values."""

from collections.abc import Callable
from math import nan
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from estimable.core.arrays import Floats

LinkName = Literal[
    "identity", "log", "logit", "probit", "cloglog", "inverse", "inverse_squared", "sqrt"
]


class Link(NamedTuple):
    of: Callable[[Floats], Floats]
    """η from μ."""
    mean: Callable[[Floats], Floats]
    """μ from η."""
    slope: Callable[[Floats, Floats], Floats]
    """dμ/dη from η and μ."""
    gives_ratios: bool = False
    """Whether a difference in η, exponentiated, is a ratio of odds or rates."""
    one_sided: bool = False
    """Whether μ is monotone only on one side of η = 0."""
    limits: tuple[float, float] = (nan, nan)
    """The finite means that η = -∞ and η = ∞ approach."""
    logs: Callable[[Floats], tuple[Floats, Floats, Floats]] | None = None
    """Of μ, 1 - μ and the slope, for a probability too near 0 or 1 to be held as such."""

    @property
    def is_falling(self) -> bool:
        return self.limits[1] == 0


def _logit_logs(eta: Floats) -> tuple[Floats, Floats, Floats]:
    low, high = special.log_expit(eta), special.log_expit(-eta)
    return low, high, low + high


def _probit_logs(eta: Floats) -> tuple[Floats, Floats, Floats]:
    return special.log_ndtr(eta), special.log_ndtr(-eta), -(eta**2 + np.log(2 * np.pi)) / 2


def _cloglog_logs(eta: Floats) -> tuple[Floats, Floats, Floats]:
    eta = eta.clip(max=30)  # no likelihood is left there, and beyond it the slope loses its digits
    hazard = np.exp(eta)
    return eta + np.log(special.exprel(-hazard)), -hazard, eta - hazard


LINKS: dict[LinkName, Link] = {
    "identity": Link(lambda mu: mu, lambda eta: eta, lambda eta, mu: np.ones_like(eta)),
    "log": Link(np.log, np.exp, lambda eta, mu: mu, gives_ratios=True, limits=(0, nan)),
    "logit": Link(
        special.logit,
        lambda eta: 1 / (1 + np.exp(-eta)),
        lambda eta, mu: mu * (1 - mu),
        gives_ratios=True,
        limits=(0, 1),
        logs=_logit_logs,
    ),
    "probit": Link(
        special.ndtri,
        special.ndtr,
        lambda eta, mu: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi),
        limits=(0, 1),
        logs=_probit_logs,
    ),
    "cloglog": Link(
        lambda mu: np.log(-np.log1p(-mu)),
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta, mu: np.exp(eta - np.exp(eta)),
        limits=(0, 1),
        logs=_cloglog_logs,
    ),
    "inverse": Link(
        np.reciprocal, np.reciprocal, lambda eta, mu: -mu * mu, one_sided=True, limits=(nan, 0)
    ),
    "inverse_squared": Link(
        lambda mu: mu**-2.0,
        lambda eta: eta**-0.5,
        lambda eta, mu: mu * mu * mu / -2,
        one_sided=True,
        limits=(nan, 0),
    ),
    "sqrt": Link(np.sqrt, np.square, lambda eta, mu: 2 * eta, one_sided=True),
}
