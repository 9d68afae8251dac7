"""Sequential mean squares with their expectations: Henderson's method III."""

from collections.abc import Sequence

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.errors import Refusal, quote
from estimable.core.records import cached_property, record
from estimable.models.components.moments import RESIDUAL, combined, confounded
from estimable.numerics.triangle import invert

RESIDUALS = "Residuals"

_TRACE_NOISE = 1e-12
_WEIGHT_NOISE = 1e-10


@record
class MeanSquares:
    """Rows are the fixed terms, the random ones, and the residuals."""

    labels: Sequence[str]
    sum_sq: Floats
    df: Floats
    expected: Floats
    """(rows, components): the multiple of each variance in each mean square's expectation."""

    @classmethod
    def of(cls, labels: Sequence[str], sum_sq: Floats, df: Floats, traces: Floats) -> "MeanSquares":
        """`traces`, (terms, random terms), is what each variance adds to each sum of squares."""
        for label, own in zip(labels[-traces.shape[1] :], df[-traces.shape[1] - 1 :], strict=False):
            if not own:
                raise Refusal(
                    "invalid_design",
                    f"The terms before {quote(label)} already tell all its levels apart, so its "
                    "variance cannot be estimated. Remove it; or if an earlier random term is "
                    "nested in it, put it first.",
                )
        if not df[-1]:
            raise confounded([labels[-1], RESIDUAL])
        traces = np.where(traces > _TRACE_NOISE * traces.sum(axis=0), traces, 0)
        padded = np.vstack([traces, np.zeros(traces.shape[1])])
        return cls([*labels, RESIDUALS], sum_sq, df, np.column_stack([padded, df]) / df[:, None])

    @cached_property
    def mean_sq(self) -> Floats:
        return self.sum_sq / self.df

    @cached_property
    def random(self) -> slice:
        """The rows of the random terms and the residuals."""
        return slice(len(self.labels) - self.expected.shape[1], None)

    def variances(self) -> Floats:
        return combined(self._inverse, self.mean_sq[self.random])

    def error_root(self) -> Floats:
        """As if the mean squares were independent multiples of chi-square."""
        root: Floats = self._inverse * (self.mean_sq * np.sqrt(2 / self.df))[self.random]
        return root

    def error_weights(self) -> Floats:
        """(terms, random rows): the combination that each term's expectation is without it."""
        null = self.expected[:-1].copy()
        np.fill_diagonal(null[self.random], 0)
        weights = null @ self._inverse
        return np.where(np.abs(weights) <= _WEIGHT_NOISE, 0, weights)

    @cached_property
    def _inverse(self) -> Floats:
        return invert(self.expected[self.random])
