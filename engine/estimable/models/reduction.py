"""The triangle of [1, X, y], by the cheapest route. X itself is never held whole."""

from collections.abc import Sequence
from math import isfinite, prod
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.errors import Refusal
from estimable.core.frame import Frame
from estimable.design.design import KEPT_ROWS, SHARED_WIDTH, Design, Term, columns_of, under_widest
from estimable.design.predictors import Covariate
from estimable.models.cost import COLUMNS_SPARED, ROWS_PER_CELL, suits_cell_triangles
from estimable.models.model import Model
from estimable.numerics.blocks import large_product
from estimable.numerics.cell_triangles import cell_triangles
from estimable.numerics.indicators import Indicators
from estimable.numerics.triangle import (
    TallMatrix,
    reduce_rows,
    row_norms,
    triangle_of,
    weighted,
    with_rows,
)

_Shifted = tuple[Floats, Floats]
"""A triangle, and what was taken from each of its columns."""

_SPARED_BY_MARGINS, _CELLS_PER_LEVEL = 64, 4
_PER_MARGIN, _PER_PAIR = 400, 30  # a row's work, in the multiplications that BLAS does meanwhile
_SAMPLE_ROWS = 15
_WEIGHTLESS = 1e-10
_SMALLEST = 1e-140


def triangle_for(model: Model) -> Floats:
    """Columns are shifted to near zero on the way, so that a large mean costs no digits."""
    design, spared = model.design, model.design.factor_width
    if plain := _few_covariates(model):
        triangle, shift = _through_cell_triangles(model, plain)
    elif spared > _SPARED_BY_MARGINS and (found := _through_margins(model)):
        triangle, shift = found
    elif not design.covariates:
        triangle, shift = _of_factors(model)
    elif spared > COLUMNS_SPARED and model.cells.count * ROWS_PER_CELL < model.frame.n_rows:
        triangle, shift = _through_cells(model)
    else:
        columns, shift = _shifted_rows(model, design)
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


def design_columns(design: Design) -> range:
    """Where the design's columns stand in the triangle."""
    first = 0 if design.has_intercept else 1
    return range(first, first + design.width)


def restricted(triangle: Floats, design: Design, terms: Sequence[Term]) -> Floats:
    """The triangle of some of the design's terms."""
    places = dict.fromkeys([0, *_places(design, terms)])  # the intercept is at 0 too
    return triangle_of(triangle[:, [*places, -1]])


def _places(design: Design, terms: Sequence[Term]) -> list[int]:
    """Of their columns in the triangle."""
    return [design_columns(design)[column] for column in columns_of(terms)]


def _of_factors(model: Model) -> _Shifted:
    groups = model.groups
    shift = np.zeros(design_columns(model.design).stop + 1)
    filled, fullest = groups.weight > 0, groups.weight.argmax()
    shift[-1] = groups.rough_mean[fullest] if filled[fullest] else 0
    means = np.where(filled, groups.mean_from(shift[-1]), 0)[None]
    triangle = _between_cells(model, [-1], means, groups.weight)
    triangle[-1, -1] = np.sqrt(triangle[-1, -1] ** 2 + groups.sum_sq[filled].sum())
    return triangle, shift


class _Varying(NamedTuple):
    """The columns with a covariate, and y: all that varies within a cell."""

    columns: TallMatrix
    shift: Floats
    places: list[int]
    """In the triangle."""

    @classmethod
    def of(cls, model: Model) -> "_Varying":
        slopes = [term for term in model.design.terms if term.has_covariate]
        columns, shift = _shifted_rows(model, model.design.subset(slopes))
        return cls(lambda rows: columns(rows)[1:], shift[1:], [*_places(model.design, slopes), -1])

    def joined(self, between: Floats, left: Floats) -> _Shifted:
        """Scatter splits into that of the levels' effects, and that of the rows about them."""
        within, shift = np.zeros((len(self.places), len(between))), np.zeros(len(between))
        within[:, self.places], shift[self.places] = left, self.shift
        return with_rows(between, within), shift


def _through_cells(model: Model) -> _Shifted:
    varying, indicators = _Varying.of(model), Indicators([model.cells], model.weights)
    weight, (means, left) = indicators.means(varying.columns, len(varying.places))
    return varying.joined(_between_cells(model, varying.places, means, weight), left)


def _few_covariates(model: Model) -> Design | None:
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


def _through_cell_triangles(model: Model, plain: Design) -> _Shifted:
    """In one cell, every column is a multiple of the constant or of one of `plain`."""
    design, sources = model.design, {term.slope: _places(plain, [term]) for term in plain.terms}
    slopes = {term: _places(design, [term]) for term in design.terms if term.has_covariate}
    # A level's own slope cannot keep a shift, and undoing one would turn its zeros into rounding.
    unshifted = [place for term in slopes if term.factors for place in sources[term.slope]]
    columns, origins = _shifted_rows(model, plain, unshifted)
    reduced, owners = cell_triangles(weighted(columns, model.weights), len(origins), model.cells)
    shift = np.append(np.zeros(design_columns(design).stop), origins[-1])
    for term in (term for term in slopes if not term.factors):
        shift[slopes[term]] = origins[sources[term.slope]]

    def encoded(rows: slice) -> Floats:
        cells = model.cell_frame.take(owners[rows])
        block = _factor_columns(design, design.factor_terms, cells) * reduced[0, rows]
        for term, places in slopes.items():
            slots = {factor: factor.read(cells) for factor in term.factors}
            values = dict.fromkeys(term.covariates, np.ones((1, cells.n_rows)))
            values[_widest(term)] = reduced[sources[term.slope], rows]
            block[places] = term.encode(slots | values)
        block[-1] = reduced[-1, rows]
        return block

    return reduce_rows(encoded, len(owners), len(shift)), shift


def _through_margins(model: Model) -> _Shifted | None:
    """For wide factors that cross, whose cells are far more than their levels."""
    design, frame, margins = model.design, model.frame, under_widest(model.design.factor_terms)
    per_row = _PER_MARGIN * len(margins) + _PER_PAIR * len(margins) ** 2
    break_even = per_row * frame.n_rows // design.factor_width**2
    if frame.is_summary or not _has_cells(model, break_even):
        return None
    groupings = [frame.cells(f.name for f in margin.factors) for margin in margins]
    if not _has_cells(model, _CELLS_PER_LEVEL * sum(cells.count for cells in groupings)):
        return None
    varying, indicators = _Varying.of(model), Indicators(groupings, model.weights)
    if not (found := indicators.project(varying.columns, len(varying.places))):
        return None
    root, (effects, left) = found
    each = zip(margins.values(), groupings, strict=True)
    levels = np.hstack([_factor_columns(design, own, Frame.of_cells(cells)) for own, cells in each])
    levels[0, groupings[0].count :] = 0  # one margin's levels add up to the constant
    levels[varying.places] = effects
    return varying.joined(triangle_of(large_product(levels, root.T).T), left)


def _has_cells(model: Model, count: int) -> bool:
    """At least so many. The first rows often show it."""
    if count > model.design.n_cells:
        return False
    first = model.frame.block(slice(0, min(2 * count, model.frame.n_rows)))
    return first.cells(model.design.factors).count >= count or model.cells.count >= count


def _factor_columns(design: Design, terms: Sequence[Term], cells: Frame) -> Floats:
    """In the triangle's order: the constant and these terms, and 0 for all else."""
    readings = {factor: factor.read(cells) for term in terms for factor in term.factors}
    block = np.zeros((design_columns(design).stop + 1, cells.n_rows))
    block[0] = 1
    for term in terms:
        block[design_columns(design).start :][term.columns] = term.encode(readings)
    return block


def _between_cells(model: Model, places: list[int], means: Floats, weight: Floats) -> Floats:
    """A row per cell: the factors' own columns, and at `places` the other columns' means."""
    design = model.design

    def encoded(rows: slice) -> Floats:
        return _factor_columns(design, design.factor_terms, model.cell_frame.block(rows))

    def columns(rows: slice) -> Floats:
        is_full = len(weight) == design.n_cells <= SHARED_WIDTH
        block = design.recall("cells", lambda: encoded(rows)).copy() if is_full else encoded(rows)
        block[places] = means[:, rows]
        return block

    return reduce_rows(weighted(columns, weight), len(weight), design_columns(design).stop + 1)


def _shifted_rows(
    model: Model, design: Design, unshifted: Sequence[int] = ()
) -> tuple[TallMatrix, Floats]:
    place = design_columns(design)

    def shifted(frame: Frame, target: Floats, shift: Floats | None = None) -> Floats:
        block = np.empty((place.stop + 1, frame.n_rows))
        less = None if shift is None else shift[place.start : -1]
        design.encode(frame, block[place.start : -1], less)
        block[0], block[-1] = 1, target if shift is None else target - shift[-1]
        return block

    typical = _typical_rows(model)
    if model.frame.n_rows <= KEPT_ROWS:
        whole = shifted(model.frame, model.target)
        shift = _medians(whole[:, typical], unshifted)
        return lambda rows: whole[:, rows] - shift[:, None], shift
    shift = _medians(shifted(model.frame.take(typical), model.target[typical]), unshifted)
    return lambda rows: shifted(model.frame.block(rows), model.target[rows], shift), shift


def _medians(sample: Floats, unshifted: Sequence[int]) -> Floats:
    """But 0 for the constant, and for these columns."""
    sample.sort()
    for place in 0, *unshifted:
        sample[place] = 0
    return sample[:, sample.shape[1] // 2]


def _typical_rows(model: Model) -> Ints:
    """Not weightless ones: a column that only they fill would become the rounding of its shift."""
    if (weights := model.weights) is not None:
        least = _WEIGHTLESS * weights.max()
        if weights[:_SAMPLE_ROWS].min() < least:
            return np.flatnonzero(weights >= least)[:_SAMPLE_ROWS]
    return np.arange(min(model.frame.n_rows, _SAMPLE_ROWS))
