"""Statistics that rest on one row, one cluster or a penalty, whose error no resampling shows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.design.block import times_matrix
from estimable.inference.resampling.counts import SamplingUnits
from estimable.inference.resampling.statistics import Statistics
from estimable.models.covariance import Units
from estimable.models.generalized.univariate import fit_generalized
from estimable.models.reduction import design_columns, triangle_for
from estimable.numerics.least_squares import solve
from estimable.numerics.triangle import row_norms

_ROUNDING = 1e-7


def rests_on_one_row(statistics: Statistics) -> Bools:
    """The model fits such a row exactly."""
    fit = statistics.fit
    has_plain_leverage = not (fit.model.random or fit.model.is_multinomial)
    if not (has_plain_leverage and (rows := fit.leverage() > fit.solution.full_leverage).any()):
        return np.zeros(len(statistics), dtype=bool)
    basis = fit.model.times(fit.solution.inverse, rows)
    return _leans(statistics.whitened, basis / row_norms(basis)[:, None])


def rests_on_one_cluster(statistics: Statistics, groupings: Sequence[SamplingUnits]) -> Bools:
    """By the design alone: some combination of its columns is 0 outside such a cluster."""
    model = replace(statistics.fit.model, weights=None)
    design, frame = model.design, model.frame
    solution = solve(triangle_for(model), design_columns(design))
    leverage = Units(frame, None, model.y).leverage(design, solution)
    basis, directions = times_matrix(design, solution.inverse), [np.empty((0, solution.rank))]
    for codes in (grouping.cells().codes for grouping in groupings):
        for cluster in np.flatnonzero(np.bincount(codes, leverage) > solution.full_leverage):
            rows = basis(frame.keep(codes == cluster)).T
            _, lengths, vectors = np.linalg.svd(rows, full_matrices=False)
            directions.append(vectors[lengths**2 > solution.full_leverage])
    # A multinomial model has the design's columns once for each equation.
    whitened = statistics.matrix.reshape(-1, design.width) @ solution.inverse
    lone = _leans(whitened, np.vstack(directions)).reshape(len(statistics), -1)
    return np.asarray(lone.any(axis=1))


def rests_on_penalty(statistics: Statistics) -> Bools:
    """Firth's estimate where the data are separated, as is every sample of their rows."""
    model = statistics.fit.model
    if not model.options.firth:
        return np.zeros(len(statistics), dtype=bool)
    plain = model.options.model_copy(update={"firth": False, "vcov": "classical"})
    return ~fit_generalized(replace(model, options=plain)).estimable(statistics.functions)


def _leans(whitened: Floats, directions: Floats) -> Bools:
    return row_norms(whitened @ directions.T) > _ROUNDING * row_norms(whitened)
