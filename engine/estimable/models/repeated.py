"""Repeated measures: which factors vary within subjects, and the subjects' side of each."""

from collections.abc import Collection
from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.factor import MISSING, Cells, example_rows
from estimable.core.records import cached_property, record
from estimable.design.coding import Basis
from estimable.design.design import Design
from estimable.design.predictors import Categorical, Predictor, cell_index
from estimable.models.linear import LinearFit, fit_linear
from estimable.models.model import Model
from estimable.numerics.triangle import row_norms


@record
class RepeatedMeasures:
    """A stratum is a set of within-subject factors: each subject's contrasts of just those."""

    model: Model
    subjects: Cells
    varying: list[Predictor]
    """Within some subject."""

    @classmethod
    def of(cls, model: Model) -> "RepeatedMeasures | None":
        if (subjects := _subjects(model)) is None:
            return None
        example = example_rows(subjects.codes, subjects.count)[subjects.codes]
        readings = {p: p.read(model.frame) for p in model.design.predictors}
        varying = [p for p, x in readings.items() if not np.array_equal(x, x[..., example])]
        found = cls(model, subjects, varying)
        return found if found.within else None

    @cached_property
    def within(self) -> list[Categorical]:
        return [p for p in self.varying if isinstance(p, Categorical)]

    @cached_property
    def rows(self) -> Ints | None:
        """(subjects, within-subject cells). None unless they make a multivariate model."""
        model, size = self.model, prod(factor.size for factor in self.within)
        is_plain = model.weights is None and model.design.has_intercept
        families = (
            own for f in model.design.factors.values() if f.parents for own in (f, *f.parents)
        )
        is_crossed = self.varying == self.within and set(families).isdisjoint(self.within)
        if not (is_plain and is_crossed and self.subjects.count * size == model.n):
            return None
        cell = cell_index(self.within, [factor.read(model.frame) for factor in self.within])
        rows = example_rows(self.subjects.codes * size + cell, model.n).reshape(-1, size)
        return None if MISSING in rows else rows

    def contrasts(self, stratum: Collection[Predictor]) -> Floats:
        """Orthonormal rows over the within-subject cells."""
        parts = [
            Basis(f.size, "helmert").matrix() if f in stratum else np.ones((1, f.size))
            for f in self.within
        ]
        matrix = reduce(lambda outer, inner: np.kron(outer, inner).astype(np.float64), parts)
        return matrix / row_norms(matrix)[:, None]

    def between(self, stratum: Collection[Predictor]) -> LinearFit:
        """A row for each subject, with the terms that the model crosses with the stratum."""
        crossed = {
            term.members.difference(self.within): term
            for term in self.model.design.terms
            if term.members.issuperset(stratum)
        }
        terms = [tuple(p for p in t.predictors if p in own) for own, t in crossed.items() if own]
        used = dict.fromkeys(predictor for term in terms for predictor in term)
        design = Design.of([(), *sorted(terms, key=len)], list(used))
        return fit_linear(replace(self._one_row_each, design=design))

    def df(self, stratum: Collection[Predictor]) -> int:
        """Of the residuals of each of its contrasts."""
        is_fitted = any(term.members.issuperset(stratum) for term in self.model.design.terms)
        return self.between(stratum).df_residual if is_fitted else self.subjects.count

    @cached_property
    def _one_row_each(self) -> Model:
        return self.model.take(example_rows(self.subjects.codes, self.subjects.count))


def _subjects(model: Model) -> Cells | None:
    """The coarsest random term's, if all are intercepts of it and of its interactions."""
    if not model.random or any(term.effects.predictors for term in model.random):
        return None
    subjects = min((term.cells for term in model.random), key=lambda cells: len(cells.factors))
    own, fixed = subjects.factors.keys(), model.design.factors.keys()
    crossed = all(own <= t.cells.factors.keys() <= own | fixed for t in model.random)
    return subjects if crossed else None
