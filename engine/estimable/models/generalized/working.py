"""What Fisher scoring needs of each row, for one fit or for a batch of them."""

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.records import cached_property, record
from estimable.models.families import Family
from estimable.models.links import Link


@record
class WorkingRows:
    """Rows of prior weight 1, along the last axis. Only what is asked for is worked out."""

    family: Family
    link: Link
    y: Floats
    eta: Floats
    mu: Floats

    def weights(self) -> Floats:
        return self._slope if self._is_canonical else self._slope * self._slope_per_variance

    def curvatures(self) -> Floats:
        """The observed information, for a likelihood that has one peak."""
        known = None if self._is_canonical else self.family.log_curvature
        return known(self.y, self.mu) if known else self.weights()

    def residuals(self) -> Floats:
        return (self.y - self.mu) / self._slope

    def scores(self) -> Floats:
        """The weights times the residuals."""
        errors = self.y - self.mu
        return errors if self._is_canonical else errors * self._slope_per_variance

    def in_range(self) -> Bools:
        """For each fit, whether all its means are possible."""
        if self.link.logs:  # every η gives a probability
            return np.ones(self.eta.shape[:-1], dtype=bool)
        least, most = self.mu.min(axis=-1), self.mu.max(axis=-1)
        inside: Bools = (self.family.lowest < least) & (most < self.family.highest)
        # An infinite variance would leave no weight, as if all were settled.
        inside &= self.family.variance(most) < np.inf
        return inside & ((self.eta.min(axis=-1) > 0) | (most < 0) if self.link.one_sided else True)

    @property
    def _is_canonical(self) -> bool:
        return self.link is self.family.canonical

    @cached_property
    def _slope(self) -> Floats:
        return self.link.slope(self.eta, self.mu)

    @cached_property
    def _slope_per_variance(self) -> Floats:
        return self._slope / self.family.variance(self.mu)
