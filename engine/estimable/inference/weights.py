"""Contrasts as users write them, turned into rows of weights."""

from collections.abc import Sequence
from typing import Annotated, Self, cast

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from estimable.core import limits
from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.errors import Refusal, listing, quote
from estimable.core.request import Alternative, Fields, Measurement, OneOrMore, distinct
from estimable.design.predictors import index_of

_LARGEST_WEIGHT = 1e30
_EXACT, _ROUNDED = 1e-6, 0.06  # 0.3, 0.3, 0.3 and -1 are off by 0.053

_Weight = Annotated[float, Field(ge=-_LARGEST_WEIGHT, le=_LARGEST_WEIGHT)]
_Row = dict[str, _Weight] | list[_Weight]


class Contrast(Fields):
    name: str
    weights: _Row | list[_Row]
    """By name (absent: 0), or a list in order. A list of such rows is tested jointly."""
    value: Measurement | list[Measurement] = 0.0
    """The value under the null hypothesis; for a joint test, one for all rows or one each."""
    alternative: Alternative = "two_sided"

    @property
    def is_joint(self) -> bool:
        return isinstance(self.weights, list) and any(
            isinstance(w, dict | list) for w in self.weights
        )

    def rows(self) -> list[_Row]:
        return cast("list[_Row]", self.weights if self.is_joint else [self.weights])

    def values(self) -> Floats:
        return np.broadcast_to(np.asarray(self.value, dtype=np.float64), len(self.rows()))

    def matrix(self, labels: Sequence[str], what: str) -> Floats:
        matrix = np.zeros((len(self.rows()), len(labels)))
        for weights, row in zip(self.rows(), matrix, strict=True):
            if isinstance(weights, dict):
                for label, weight in weights.items():
                    row[index_of(label, what, labels)] += weight
            elif len(weights) == len(labels):
                row[:] = weights
            else:
                raise Refusal(
                    "invalid_request",
                    f"The contrast {quote(self.name)} has {len(weights)} weights, but needs "
                    f"{len(labels)}: one for each of {listing(labels)}, in this order.",
                    "/contrasts",
                )
        return matrix

    @model_validator(mode="after")
    def _testable(self) -> Self:
        rows = self.rows()
        sizes = [
            max(map(abs, row.values() if isinstance(row, dict) else row), default=0) for row in rows
        ]
        if not any(sizes):
            raise ValueError("give at least one weight that is not 0")
        if min(filter(None, sizes)) < 1 / _LARGEST_WEIGHT:
            raise ValueError(f"scale the weights so that one is at least {1 / _LARGEST_WEIGHT:g}")
        if self.is_joint and self.alternative != "two_sided":
            raise ValueError("a joint test has no direction, so leave out `alternative`")
        if isinstance(self.value, list) and len(self.value) != len(rows):
            raise ValueError("give one `value`, or one for each row of `weights`")
        return self


def note_rounded(weights: Floats, subject: str, context: Context) -> None:
    """Rows of weights on means, such as thirds written as 0.33, 0.33 and -0.67."""
    sums, sizes = np.abs(weights.sum(axis=1)), np.abs(weights).sum(axis=1)
    is_ratio = np.count_nonzero(weights, axis=1) <= 2  # such as 1 and -0.9, for non-inferiority
    if ((sums > _EXACT * sizes) & (sums < _ROUNDED * sizes) & ~is_ratio).any():
        context.note(
            "rounded_weights",
            f"The weights of {subject} nearly add up to 0, but not quite. Part of the overall mean "
            "then counts as a difference. If they are rounded, write whole numbers instead.",
        )


def _checked(contrasts: list[Contrast]) -> list[Contrast]:
    limits.CONTRASTS.check(max([len(contrasts), *(len(c.rows()) for c in contrasts)]))
    distinct([contrast.name for contrast in contrasts])
    return contrasts


Contrasts = Annotated[list[Contrast], AfterValidator(_checked), OneOrMore]
