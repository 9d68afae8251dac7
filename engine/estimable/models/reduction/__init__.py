"""The triangle of [1, X, y], by the cheapest route. X itself is never held whole."""

from collections.abc import Sequence
from math import isfinite

from estimable.core.arrays import Floats
from estimable.core.errors import Refusal
from estimable.design.design import Design, Term
from estimable.models.cost import COLUMNS_SPARED, ROWS_PER_CELL
from estimable.models.model import Model
from estimable.models.reduction.cells import (
    few_covariates,
    of_factors,
    through_cell_triangles,
    through_cells,
)
from estimable.models.reduction.columns import design_columns, places_of, shifted_rows
from estimable.models.reduction.margins import SPARED_BY_MARGINS, through_margins
from estimable.numerics.triangle import reduce_rows, row_norms, triangle_of, weighted

__all__ = ["design_columns", "restricted", "triangle_for"]

_SMALLEST = 1e-140


def triangle_for(model: Model) -> Floats:
    """Columns are shifted to near zero on the way, so that a large mean costs no digits."""
    design, spared = model.design, model.design.factor_width
    if plain := few_covariates(model):
        triangle, shift = through_cell_triangles(model, plain)
    elif design.width > SPARED_BY_MARGINS and (found := through_margins(model)):
        triangle, shift = found
    elif not design.covariates:
        triangle, shift = of_factors(model)
    elif spared > COLUMNS_SPARED and model.cells.count * ROWS_PER_CELL < model.frame.n_rows:
        triangle, shift = through_cells(model)
    else:
        columns, shift = shifted_rows(model, design)
        triangle = reduce_rows(weighted(columns, model.weights), model.frame.n_rows, len(shift))
    triangle[0] += triangle[0, 0] * shift
    sizes = row_norms(triangle.T)
    if not isfinite(sizes.dot(sizes)) or triangle[:, :-1][:, sizes[:-1] < _SMALLEST].any():
        raise Refusal(
            "invalid_data",
            "The model's columns are too large or too small to be squared. Change the units of "
            "the covariates that enter powers, products or exp().",
        )
    return triangle


def restricted(triangle: Floats, design: Design, terms: Sequence[Term]) -> Floats:
    """The triangle of some of the design's terms."""
    places = dict.fromkeys([0, *places_of(design, terms)])  # the intercept is at 0 too
    return triangle_of(triangle[:, [*places, -1]])
