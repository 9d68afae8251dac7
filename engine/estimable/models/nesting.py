"""Whether one model lies within another, judged by the space that their columns span."""

from dataclasses import replace

import numpy as np

from estimable.core.arrays import Floats
from estimable.design.design import Design
from estimable.models.fit import Fit
from estimable.models.reduction import triangle_for
from estimable.numerics.least_squares import solve


def plainly_nested(smaller: Design, larger: Design) -> bool:
    """By their terms alone, which spares a pass over the rows."""
    same_offsets = [o.variable for o in smaller.offsets] == [o.variable for o in larger.offsets]
    return same_offsets and {t.label for t in smaller.terms} <= {t.label for t in larger.terms}


def restriction(smaller: Fit, larger: Fit) -> tuple[Floats, Floats] | None:
    """L and c such that Lβ = c makes the larger model the smaller; None if there are none."""
    model, designs = larger.model, (larger.design, smaller.design)
    both = replace(
        larger.design.subset(t for d in designs for t in d.terms if t.predictors), offsets=()
    )
    gap = np.zeros(model.frame.n_rows)
    gap += smaller.design.offset(model.frame) - larger.design.offset(model.frame)
    triangle = triangle_for(replace(model, design=both, y=gap))
    if model.frame.is_summary:
        triangle[:, -1] = 0  # the cells' own variances are no part of the gap
    split = 1 + larger.design.width - larger.design.has_intercept
    outer = [*[0] * larger.design.has_intercept, *range(1, split)]
    inner = [*[0] * smaller.design.has_intercept, *range(split, len(triangle) - 1)]
    alone, together = solve(triangle, outer), solve(triangle, outer + inner)
    if together.rank > alone.rank or not alone.fits_exactly(
        float(np.linalg.norm(triangle[1:, -1]))
    ):
        return None
    reached = together.upper[:, len(outer) :][:, smaller.solution.kept[: len(inner)]]
    beyond = np.linalg.qr(reached, mode="complete")[0][:, reached.shape[1] :].T
    return beyond @ together.upper[:, : len(outer)], beyond @ together.effects
