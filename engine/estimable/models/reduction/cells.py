"""The triangle from the cells of all factors, where those are far fewer than the rows."""

from math import prod

import numpy as np

from estimable.core.arrays import Floats
from estimable.design.design import SHARED_WIDTH, Design, Term
from estimable.design.predictors import Covariate
from estimable.models.cost import COLUMNS_SPARED, suits_cell_triangles
from estimable.models.model import Model
from estimable.models.reduction.columns import (
    Shifted,
    Varying,
    design_columns,
    factor_columns,
    places_of,
    shifted_rows,
)
from estimable.numerics.cell_triangles import cell_triangles
from estimable.numerics.indicators import Indicators, Margin
from estimable.numerics.triangle import reduce_rows, weighted, with_rows


def of_factors(model: Model) -> Shifted:
    groups = model.groups
    shift = np.zeros(design_columns(model.design).stop + 1)
    filled, fullest = groups.weight > 0, groups.weight.argmax()
    shift[-1] = groups.rough_mean[fullest] if filled[fullest] else 0
    means = np.where(filled, groups.mean_from(shift[-1]), 0)[None]
    triangle = _between_cells(model, [-1], means, groups.weight)
    triangle[-1, -1] = np.sqrt(triangle[-1, -1] ** 2 + groups.sum_sq[filled].sum())
    return triangle, shift


def through_cells(model: Model) -> Shifted:
    """Scatter splits into that of the cells' means, and that of the rows about them."""
    varying, indicators = Varying.of(model), Indicators([Margin(model.cells)], model.weights)
    weight, (means, left) = indicators.means(varying.columns, len(varying.places))
    between = _between_cells(model, varying.places, means, weight)
    within, shift = np.zeros((len(varying.places), len(between))), np.zeros(len(between))
    within[:, varying.places], shift[varying.places] = left, varying.shift
    return with_rows(between, within), shift


def few_covariates(model: Model) -> Design | None:
    """A term for each covariate or product of them, if each of many levels has its own slopes."""
    design = model.design
    if (slopes := design.width - design.factor_width) <= COLUMNS_SPARED:
        return None
    products = {term.slope: term.covariates for term in design.terms if term.has_covariate}
    plain = design.subset(Term(own, {}, 0, prod(c.width for c in own)) for own in products.values())
    # A product must be able to stand in the place of one of its covariates.
    if slopes == plain.width or any(t.width > _widest(t).width for t in plain.terms):
        return None
    shape = plain.width, slopes, design.width, model.cells.count, model.frame.n_rows
    return plain if suits_cell_triangles(*shape) else None


def _widest(term: Term) -> Covariate:
    return max(term.covariates, key=lambda covariate: covariate.width)


def through_cell_triangles(model: Model, plain: Design) -> Shifted:
    """In one cell, every column is a multiple of the constant or of one of `plain`."""
    design, sources = model.design, {term.slope: places_of(plain, [term]) for term in plain.terms}
    slopes = {term: places_of(design, [term]) for term in design.terms if term.has_covariate}
    # A level's own slope cannot keep a shift, and undoing one would turn its zeros into rounding.
    unshifted = [place for term in slopes if term.factors for place in sources[term.slope]]
    columns, origins = shifted_rows(model, plain, unshifted)
    reduced, owners = cell_triangles(weighted(columns, model.weights), len(origins), model.cells)
    shift = np.append(np.zeros(design_columns(design).stop), origins[-1])
    for term in (term for term in slopes if not term.factors):
        shift[slopes[term]] = origins[sources[term.slope]]

    def encoded(rows: slice) -> Floats:
        cells = model.cell_frame.take(owners[rows])
        block = factor_columns(design, design.factor_terms, cells) * reduced[0, rows]
        for term, places in slopes.items():
            slots = {factor: factor.read(cells) for factor in term.factors}
            values = dict.fromkeys(term.covariates, np.ones((1, cells.n_rows)))
            values[_widest(term)] = reduced[sources[term.slope], rows]
            block[places] = term.encode(slots | values)
        block[-1] = reduced[-1, rows]
        return block

    return reduce_rows(encoded, len(owners), len(shift)), shift


def _between_cells(model: Model, places: list[int], means: Floats, weight: Floats) -> Floats:
    """A row per cell: the factors' own columns, and at `places` the other columns' means."""
    design = model.design

    def encoded(rows: slice) -> Floats:
        return factor_columns(design, design.factor_terms, model.cell_frame.block(rows))

    def columns(rows: slice) -> Floats:
        is_full = len(weight) == design.n_cells <= SHARED_WIDTH
        block = design.recall("cells", lambda: encoded(rows)).copy() if is_full else encoded(rows)
        block[places] = means[:, rows]
        return block

    return reduce_rows(weighted(columns, weight), len(weight), design_columns(design).stop + 1)
