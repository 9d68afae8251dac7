"""The triangle of [1, X, y], by the cheapest route. X itself is never held whole."""

from collections.abc import Callable
from math import isfinite
from operator import iadd

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.errors import Refusal
from estimable.core.frame import Frame
from estimable.design.design import KEPT_ROWS, SHARED_WIDTH, Design, columns_of
from estimable.design.predictors import Categorical
from estimable.models.cost import COLUMNS_SPARED, ROWS_PER_CELL
from estimable.models.model import Model
from estimable.numerics.blocks import reduce_blocks, row_blocks
from estimable.numerics.triangle import reduce_rows, with_rows

_Columns = Callable[[slice], Floats]

_SAMPLE_ROWS = 15
_WEIGHTLESS = 1e-10
_SMALLEST = 1e-140


def triangle_for(model: Model) -> Floats:
    """Columns are shifted to near zero on the way, so that a large mean costs no digits."""
    design = model.design
    spared = sum(term.width for term in design.terms if not term.has_covariate)
    if not design.covariates:
        triangle, shift = _of_factors(model)
    elif spared > COLUMNS_SPARED and model.cells.count * ROWS_PER_CELL < model.frame.n_rows:
        triangle, shift = _through_cells(model)
    else:
        columns, shift = _shifted_rows(model, design)
        triangle = reduce_rows(_weighted(columns, model.weights), model.frame.n_rows, len(shift))
    triangle[0] += triangle[0, 0] * shift
    sizes = np.abs(triangle[:, :-1]).max(axis=0).tolist()
    if not isfinite(np.vdot(triangle, triangle)) or min(filter(None, sizes), default=1) < _SMALLEST:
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


def _of_factors(model: Model) -> tuple[Floats, Floats]:
    groups = model.groups
    shift = np.zeros(design_columns(model.design).stop + 1)
    filled, fullest = groups.weight > 0, groups.weight.argmax()
    shift[-1] = groups.rough_mean[fullest] if filled[fullest] else 0
    means = np.where(filled, groups.mean_from(shift[-1]), 0)[None]
    triangle = _between_cells(model, model.design, [-1], means, groups.weight)
    triangle[-1, -1] = np.sqrt(triangle[-1, -1] ** 2 + groups.sum_sq[filled].sum())
    return triangle, shift


def _through_cells(model: Model) -> tuple[Floats, Floats]:
    """Scatter splits into that between cell means, and that of the varying columns about them."""
    design, cells, n_rows = model.design, model.cells, model.frame.n_rows
    slopes = [term for term in design.terms if term.has_covariate]
    columns, own_shift = _shifted_rows(model, design.subset(slopes))
    places = [*(design_columns(design)[column] for column in columns_of(slopes)), -1]

    def cell_sums(rows: slice) -> Floats:
        block = columns(rows) if model.weights is None else columns(rows) * model.weights[rows]
        return np.array([np.bincount(cells.codes[rows], c, cells.count) for c in block], np.float64)

    sums = reduce_blocks(cell_sums, iadd, row_blocks(n_rows, len(own_shift)))
    weight, means = sums[0], np.nan_to_num(sums[1:] / sums[0])

    def deviations(rows: slice) -> Floats:
        block = columns(rows)[1:]
        block -= means.take(cells.codes[rows], axis=1)
        return block

    between = _between_cells(model, design, places, means, weight)
    within, shift = np.zeros((len(places), len(between))), np.zeros(len(between))
    within[:, places] = reduce_rows(_weighted(deviations, model.weights), n_rows, len(places))
    shift[places] = own_shift[1:]
    return with_rows(between, within), shift


def _between_cells(
    model: Model, design: Design, places: list[int], means: Floats, weight: Floats
) -> Floats:
    """A row per cell: the factors' own columns, and at `places` the other columns' means."""
    first, width = int(not design.has_intercept), design_columns(design).stop + 1

    def encoded(rows: slice) -> Floats:
        cells = model.cell_frame.block(rows)
        readings = {p: p.read(cells) for p in design.predictors if isinstance(p, Categorical)}
        block = np.ones((width, cells.n_rows))
        for term in design.terms:
            if not term.has_covariate:
                block[first:][term.columns] = term.encode(readings)
        return block

    def columns(rows: slice) -> Floats:
        is_full = len(weight) == design.n_cells <= SHARED_WIDTH
        block = design.recall("cells", lambda: encoded(rows)).copy() if is_full else encoded(rows)
        block[places] = means[:, rows]
        return block

    return reduce_rows(_weighted(columns, weight), len(weight), width)


def _shifted_rows(model: Model, design: Design) -> tuple[_Columns, Floats]:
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
        shift = _medians(whole[:, typical])
        return lambda rows: whole[:, rows] - shift[:, None], shift
    shift = _medians(shifted(model.frame.take(typical), model.target[typical]))
    return lambda rows: shifted(model.frame.block(rows), model.target[rows], shift), shift


def _medians(sample: Floats) -> Floats:
    """But 0 for the constant."""
    sample.sort()
    sample[0] = 0
    return sample[:, sample.shape[1] // 2]


def _typical_rows(model: Model) -> Ints:
    """Not weightless ones: a column that only they fill would become the rounding of its shift."""
    if (weights := model.weights) is not None:
        least = _WEIGHTLESS * weights.max()
        if weights[:_SAMPLE_ROWS].min() < least:
            return np.flatnonzero(weights >= least)[:_SAMPLE_ROWS]
    return np.arange(min(model.frame.n_rows, _SAMPLE_ROWS))


def _weighted(columns: _Columns, weights: Floats | None) -> _Columns:
    if weights is None:
        return columns

    def scaled(rows: slice) -> Floats:
        block = columns(rows)
        block *= np.sqrt(weights[rows])
        return block

    return scaled
