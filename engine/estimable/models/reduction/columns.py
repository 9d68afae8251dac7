"""The columns of [1, X, y]: their places in the triangle, and their values near zero."""

from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.frame import Frame
from estimable.design.design import KEPT_ROWS, Design, Term, columns_of
from estimable.design.predictors import Covariate, Predictor
from estimable.models.model import Model
from estimable.numerics.triangle import TallMatrix

Shifted = tuple[Floats, Floats]
"""A triangle, and what was taken from each of its columns."""

_SAMPLE_ROWS = 15
_WEIGHTLESS = 1e-10


def design_columns(design: Design) -> range:
    """Where the design's columns stand in the triangle."""
    first = 0 if design.has_intercept else 1
    return range(first, first + design.width)


def places_of(design: Design, terms: Sequence[Term]) -> list[int]:
    """Of their columns in the triangle."""
    return [design_columns(design)[column] for column in columns_of(terms)]


class Varying(NamedTuple):
    """The columns with a covariate, and y: what varies within a cell."""

    columns: TallMatrix
    shift: Floats
    places: list[int]
    """In the triangle."""

    @classmethod
    def of(cls, model: Model, without: Container[Term] = ()) -> "Varying":
        slopes = [term for term in model.design.terms if term.has_covariate and term not in without]
        columns, shift = shifted_rows(model, model.design.subset(slopes))
        places = [*places_of(model.design, slopes), -1]
        return cls(lambda rows: columns(rows)[1:], shift[1:], places)


def factor_columns(design: Design, terms: Collection[Term], cells: Frame) -> Floats:
    """In the triangle's order: the constant, these terms with covariates of 1, and else 0."""
    readings: dict[Predictor, Floats | Ints] = {
        own: np.ones((1, cells.n_rows)) if isinstance(own, Covariate) else own.read(cells)
        for term in terms
        for own in term.predictors
    }
    block = np.zeros((design_columns(design).stop + 1, cells.n_rows))
    block[0] = 1
    for term in terms:
        block[design_columns(design).start :][term.columns] = term.encode(readings)
    return block


def shifted_rows(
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
