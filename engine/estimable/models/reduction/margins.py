"""The triangle from the levels of wide factors that cross, whose cells are too many."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.factor import Cells
from estimable.core.frame import Frame
from estimable.design.design import Term, under_widest
from estimable.models.model import Model
from estimable.models.reduction.columns import Shifted, Varying, design_columns, factor_columns
from estimable.numerics.blocks import large_product
from estimable.numerics.indicators import Indicators, Margin
from estimable.numerics.triangle import triangle_of

SPARED_BY_MARGINS = 64

_CELLS_PER_LEVEL, _ROWS_PER_COLUMN = 4, 8
_PER_MARGIN, _PER_PAIR = 400, 30  # a row's work, in the multiplications that BLAS does meanwhile


def through_margins(model: Model) -> Shifted | None:
    """Each design column is a known sum of the margins' columns, or else varies freely."""
    design, frame, spans = model.design, model.frame, under_widest(model.design.factor_terms)
    lines = [part for part in design.wide_parts.coded if part.widest.covariates]
    if lines and frame.n_rows < _ROWS_PER_COLUMN * design.width:
        lines = []
    if not (lines or _spares_cells(model, spans)):
        return None
    levels: defaultdict[Cells, Floats] = defaultdict(lambda: np.zeros(1))
    for widest, terms in spans.items():
        cells, coding = _coding(model, widest, terms)
        levels[cells] = levels[cells] + coding
    slopes = {}
    for part in lines:
        cells, coding = _coding(model, part.widest, part.terms)
        values = part.scaled(np.ones(frame.n_rows), frame)
        margin, means = Margin.centred(cells, values, model.weights)
        slopes[margin], levels[cells] = coding, levels[cells] + coding * means
    next(iter(levels.values()))[0] = 1  # one margin's levels add up to the constant

    varying = Varying.of(model, without=[term for part in lines for term in part.terms])
    indicators = Indicators([*map(Margin, levels), *slopes], model.weights)
    if (root := indicators.root(varying.columns, len(varying.places))) is None:
        return None
    free = np.zeros((design_columns(design).stop + 1, len(varying.places)))
    free[varying.places] = np.eye(len(varying.places))
    coding = np.hstack([*levels.values(), *slopes.values(), free])
    return triangle_of(large_product(coding, root.T).T), free @ varying.shift


def _coding(model: Model, widest: Term, terms: Collection[Term]) -> tuple[Cells, Floats]:
    """The cells of the widest term, and all the terms' columns in each."""
    cells = _cells(model, widest)
    coding = factor_columns(model.design, terms, Frame.of_cells(cells))
    coding[0] = 0
    return cells, coding


def _cells(model: Model, term: Term) -> Cells:
    return model.frame.cells(factor.name for factor in term.factors)


def _spares_cells(model: Model, terms: Collection[Term]) -> bool:
    """Whether the levels of these terms are less work than the cells of all factors."""
    frame, width = model.frame, model.design.factor_width
    if width <= SPARED_BY_MARGINS or frame.is_summary:
        return False
    per_row = _PER_MARGIN * len(terms) + _PER_PAIR * len(terms) ** 2
    return _has_cells(model, per_row * frame.n_rows // width**2) and _has_cells(
        model, _CELLS_PER_LEVEL * sum(_cells(model, term).count for term in terms)
    )


def _has_cells(model: Model, count: int) -> bool:
    """At least so many. The first rows often show it."""
    if count > model.design.n_cells:
        return False
    first = model.frame.block(slice(0, min(2 * count, model.frame.n_rows)))
    return first.cells(model.design.factors).count >= count or model.cells.count >= count
