"""Henderson's method I: the sums of squares within each term, equated to their expectations."""

from collections.abc import Sequence
from itertools import compress
from math import nan, sqrt

import numpy as np

from estimable.core.arrays import EPSILON, Floats
from estimable.core.context import Host
from estimable.core.errors import Refusal, listing, quote
from estimable.core.factor import Cells
from estimable.models.components.rows import CodedBlock, RowSource
from estimable.models.components.sums import Sums, sums_of

RESIDUAL = "Residual"

_SINGULAR = 1e-11


def solve_moments(sums: Sums, labels: Sequence[str]) -> Floats:
    """Each term's variance and the residual's, which may be negative."""
    matrix = np.column_stack([sums.spread, sums.n - sums.levels])
    scale = np.maximum(matrix[:, -1], 1)
    matrix /= scale[:, None]
    _, values, vectors = np.linalg.svd(matrix)
    if values[-1] <= _SINGULAR * values[0]:
        raise confounded(list(compress([*labels, RESIDUAL], np.abs(vectors[-1]) > 0.01)))
    return combined(np.linalg.inv(matrix), sums.within / scale)


def combined(weights: Floats, values: Floats) -> Floats:
    """weights·values, with 0 for a difference that is only rounding noise."""
    result: Floats = weights @ values
    result[np.abs(result) <= 64 * EPSILON * (np.abs(weights) @ values)] = 0
    return result


def confounded(labels: Sequence[str]) -> Refusal:
    return Refusal(
        "invalid_design",
        f"The data cannot tell the variances of {listing(labels)} apart. A random term needs "
        "repeated rows in its levels, and groups that differ from every other term's. Remove one.",
    )


def no_variation(response: str) -> Refusal:
    return Refusal(
        "invalid_design",
        f"Every value of {quote(response)} is the same, as when all are censored or rounded too "
        "far, so its variation cannot be measured. Send the values as they were read.",
    )


def require_terms(count: int) -> None:
    if not count:
        detail = "Each random term has one row in each level, so only the residual is left."
        raise Refusal("invalid_design", f"{detail} Add replicates within the levels.")


def mean_weights(squares: Floats | Sequence[float], n: int) -> Floats:
    """What each variance adds to that of the mean, from each term's Σn²."""
    weights: Floats = np.append(squares, n) / n**2
    return weights


def std_error_of_mean(y: Floats, groups: Sequence[Cells]) -> float:
    """Under Henderson I's components, negative ones as 0. NaN if the groups are confounded."""
    groups = [cells for cells in groups if 1 < cells.count < len(y)]
    rows = RowSource(
        len(y),
        [cells.count for cells in groups],
        lambda some: CodedBlock(y[some], [cells.codes[some] for cells in groups]),
    )
    sums = sums_of(rows, [(factor,) for factor in range(len(groups))], Host())
    try:
        variances = solve_moments(sums, [""] * len(groups))
    except Refusal:
        return nan
    return sqrt(mean_weights(sums.squares, sums.n) @ variances.clip(min=0))
