"""A model's coefficients in coordinates that no coding affects.

Any model is a sum of components. A component belongs to some factors and some covariates: it is
the slope on those covariates' product, contrasted along each of those factors and averaged over
the other factors. With orthonormal contrasts, these are coordinates in which hypotheses about terms
simply pick components, and in which SAS's overparameterised model has a diagonal metric.
"""

from collections.abc import Mapping
from functools import lru_cache, reduce
from itertools import compress, product
from math import prod
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.records import record
from estimable.design.coding import Basis
from estimable.design.design import Design
from estimable.design.predictors import Categorical
from estimable.numerics.triangle import row_norms

_LARGEST_CACHED = 256  # columns


class Slope(NamedTuple):
    width: int
    at: tuple[float, ...] | None
    """Where components without this covariate are evaluated. None is zero."""


Shape = tuple[tuple[tuple[int, Basis | Slope], ...], ...]
"""For each term, its predictors: by number, and how each is coded."""


@record
class Components:
    matrix: Floats
    """(coordinates, coefficients)."""
    metric: Floats
    """(coordinates,): the weights of the inner product in the overparameterised model."""
    owner: Ints
    """(coordinates,): the first term that spans each."""
    shifted: frozenset[int]
    """The covariates on whose value some component other than the intercept depends."""


def components_of(design: Design, at: Mapping[int, tuple[float, ...]]) -> Components:
    number = {predictor: i for i, predictor in enumerate(design.predictors)}
    shape = tuple(
        tuple(
            (
                number[p],
                term.bases[p] if isinstance(p, Categorical) else Slope(p.width, at.get(number[p])),
            )
            for p in term.predictors
        )
        for term in design.terms
    )
    return _cached(shape) if design.width <= _LARGEST_CACHED and not at else _build(shape)


def _build(shape: Shape) -> Components:
    places: dict[frozenset[int], slice] = {}
    metric: list[float] = []
    owner: list[int] = []
    for number, term in enumerate(shape):
        for kept in product(*((True, False) if isinstance(p, Basis) else (True,) for _, p in term)):
            if (key := frozenset(i for i, _ in compress(term, kept))) not in places:
                size = prod(_size(part) for _, part in compress(term, kept))
                places[key] = slice(len(metric), len(metric) + size)
                metric += [0.0] * size
                owner += [number] * size
            averaged = prod(p.size for i, p in term if isinstance(p, Basis) and i not in key)
            metric[places[key]] = [weight + 1 / averaged for weight in metric[places[key]]]
    blocks, shifted = [], set[int]()
    for term in shape:
        block = np.zeros((len(metric), prod(part.width for _, part in term)))
        choices, members = [(i, _choices(part)) for i, part in term], {i for i, _ in term}
        slopes = {i for i, part in term if isinstance(part, Slope)}
        at_zero = {i for i, part in term if isinstance(part, Slope) and part.at is None}
        for key, place in places.items():
            if at_zero <= key <= members:
                parts = [choice[i in key] for i, choice in choices]
                block[place] = reduce(_kronecker, parts, np.ones((1, 1)))
                shifted.update(slopes - key if key else ())
        blocks.append(block)
    return Components(np.hstack(blocks), np.array(metric), np.array(owner), frozenset(shifted))


_cached = lru_cache(maxsize=128)(_build)


def _size(part: Basis | Slope) -> int:
    return part.size - 1 if isinstance(part, Basis) else part.width


def _choices(part: Basis | Slope) -> tuple[Floats, Floats]:
    """What a predictor's columns add to a component without it, and to one with it."""
    if isinstance(part, Slope):
        return np.array([part.at or ()]), np.eye(part.width)
    helmert, coded = Basis(part.size, "helmert").matrix(), part.matrix().T
    return coded.mean(axis=0, keepdims=True), (helmert @ coded) / row_norms(helmert)[:, None]


def _kronecker(faster: Floats, slower: Floats) -> Floats:
    rows, columns = len(slower) * len(faster), slower.shape[1] * faster.shape[1]
    return (slower[:, None, :, None] * faster[None, :, None, :]).reshape(rows, columns)
