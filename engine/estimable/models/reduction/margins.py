"""The triangle from the levels of wide factors that cross, whose cells are too many."""

import numpy as np

from estimable.core.frame import Frame
from estimable.design.design import under_widest
from estimable.models.model import Model
from estimable.models.reduction.columns import Shifted, Varying, factor_columns
from estimable.numerics.blocks import large_product
from estimable.numerics.indicators import Indicators
from estimable.numerics.triangle import triangle_of

_CELLS_PER_LEVEL = 4
_PER_MARGIN, _PER_PAIR = 400, 30  # a row's work, in the multiplications that BLAS does meanwhile


def through_margins(model: Model) -> Shifted | None:
    design, frame, margins = model.design, model.frame, under_widest(model.design.factor_terms)
    per_row = _PER_MARGIN * len(margins) + _PER_PAIR * len(margins) ** 2
    break_even = per_row * frame.n_rows // design.factor_width**2
    if frame.is_summary or not _has_cells(model, break_even):
        return None
    groupings = [frame.cells(f.name for f in margin.factors) for margin in margins]
    if not _has_cells(model, _CELLS_PER_LEVEL * sum(cells.count for cells in groupings)):
        return None
    varying, indicators = Varying.of(model), Indicators(groupings, model.weights)
    if not (found := indicators.project(varying.columns, len(varying.places))):
        return None
    root, (effects, left) = found
    each = zip(margins.values(), groupings, strict=True)
    levels = np.hstack([factor_columns(design, own, Frame.of_cells(cells)) for own, cells in each])
    levels[0, groupings[0].count :] = 0  # one margin's levels add up to the constant
    levels[varying.places] = effects
    return varying.joined(triangle_of(large_product(levels, root.T).T), left)


def _has_cells(model: Model, count: int) -> bool:
    """At least so many. The first rows often show it."""
    if count > model.design.n_cells:
        return False
    first = model.frame.block(slice(0, min(2 * count, model.frame.n_rows)))
    return first.cells(model.design.factors).count >= count or model.cells.count >= count
