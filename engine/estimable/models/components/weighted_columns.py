"""A model's columns times the root of its weights, with one row for all that are alike."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from estimable.core.arrays import Floats, Ints
from estimable.core.factor import example_rows
from estimable.core.records import record
from estimable.models.covariance import Units
from estimable.models.linear import LinearFit
from estimable.models.model import Model
from estimable.numerics.groups import summarize

_DENSE_VALUES = 40_000  # up to here, making a sparse array takes longer than all its arithmetic


@record
class WeightedColumns:
    roots: Floats
    fixed: Floats
    """(rows, rank): orthonormal, in the order of the terms."""
    codes: Sequence[Ints]
    sizes: Sequence[int]
    """Each random term's level in each row, and how many it has."""
    residuals: Floats
    """Of the fixed terms alone."""
    within: float = 0.0
    """The sum of squares among the rows that have become one."""

    @classmethod
    def of(cls, model: Model, ordinary: LinearFit) -> "WeightedColumns":
        codes = [term.cells.codes for term in model.random]
        sizes = [term.cells.count for term in model.random]
        if model.design.covariates:
            roots = np.ones(model.n) if model.weights is None else np.sqrt(model.weights)
            return cls(roots, ordinary.row_basis().T, codes, sizes, ordinary.scaled_residuals)
        names = [*model.design.factors, *(n for term in model.random for n in term.cells.factors)]
        cells = model.frame.cells(dict.fromkeys(names))
        groups = summarize(ordinary.residuals, cells.codes, cells.count, model.weights)
        rows, roots = example_rows(cells.codes, cells.count), np.sqrt(groups.weight)
        units = Units(model.frame.take(rows), groups.weight, groups.mean * roots)
        fixed = units.basis(model.design, ordinary.solution)(slice(None)).T
        codes = [own[rows] for own in codes]
        return cls(roots, fixed, codes, sizes, units.residuals, float(groups.sum_sq.sum()))

    def indicators(self, terms: Iterable[int], unit_length: bool = False) -> Any:
        """Of these random terms side by side: a sparse array, or for a small model a dense one."""
        terms, n = list(terms), len(self.roots)
        places, values = np.empty((n, len(terms)), np.intp), np.empty((n, len(terms)))
        width = 0
        for i, term in enumerate(terms):
            codes = self.codes[term]
            lengths = np.sqrt(np.bincount(codes, self.roots**2))[codes] if unit_length else 1
            places[:, i], values[:, i] = codes + width, self.roots / lengths
            width += self.sizes[term]
        if n * sum(self.sizes) > _DENSE_VALUES:
            starts = np.arange(n + 1) * len(terms)
            return sparse.csr_array((values.ravel(), places.ravel(), starts), shape=(n, width))
        matrix = np.zeros((n, width))
        matrix[np.arange(n)[:, None], places] = values
        return matrix
