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


LINKS: dict[LinkName, Link] = {
    "identity": Link(lambda mu: mu, lambda eta: eta, lambda eta, mu: np.ones_like(eta)),
    "log": Link(np.log, np.exp, lambda eta, mu: mu, gives_ratios=True, limits=(0, nan)),
    "logit": Link(
        special.logit,
        lambda eta: 1 / (1 + np.exp(-eta)),
        lambda eta, mu: mu * (1 - mu),
        True,
        limits=(0, 1),
    ),
    "probit": Link(
        special.ndtri,
        special.ndtr,
        lambda eta, mu: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi),
        limits=(0, 1),
    ),
    "cloglog": Link(
        lambda mu: np.log(-np.log1p(-mu)),
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta, mu: np.exp(eta - np.exp(eta)),
        limits=(0, 1),
    ),
    "inverse": Link(np.reciprocal, np.reciprocal, lambda eta, mu: -mu * mu, one_sided=True),
    "inverse_squared": Link(
        lambda mu: mu**-2.0,
        lambda eta: eta**-0.5,
        lambda eta, mu: mu * mu * mu / -2,
        one_sided=True,
    ),
    "sqrt": Link(np.sqrt, np.square, lambda eta, mu: 2 * eta, one_sided=True),
}
