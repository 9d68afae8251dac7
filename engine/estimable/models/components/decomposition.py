"""What every method of estimating variance components arrives at."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.factor import Factor
from estimable.core.records import cached_property, record
from estimable.models.components.mean_squares import MeanSquares


class PredictedLevels(NamedTuple):
    """The levels of one random term."""

    factors: Mapping[str, Factor]
    counts: Ints
    deviations: Floats
    """Their means less the mean of y."""
    predicted: Floats
    error_scale: Floats | float = 1.0
    """The mean of 1/weight over their rows."""


@record
class Decomposition:
    """Arrays run over the random terms, and then the residual."""

    labels: Sequence[str]
    """Of the random terms."""
    raw: Floats
    mean: float
    mean_weights: Floats
    """What each variance adds to that of the mean."""
    effects: Callable[[Floats], list[PredictedLevels]]
    """At the given variances."""
    error_root: Floats | None = None
    """A root of the estimates' sampling covariance."""
    mean_squares: MeanSquares | None = None

    @cached_property
    def variances(self) -> Floats:
        return self.raw.clip(min=0)

    @cached_property
    def with_total(self) -> Floats:
        return np.append(self.variances, self.variances.sum())

    @cached_property
    def df(self) -> Floats:
        """Satterthwaite's, for `with_total`. NaN for a variance of 0."""
        if self.error_root is None:
            return np.full(len(self.with_total), np.nan)
        root = self.error_root * (self.raw > 0)[:, None]
        relative = np.vstack([root, root.sum(axis=0)]) / self.with_total[:, None]
        df: Floats = 2 / (relative**2).sum(axis=1)
        return df
