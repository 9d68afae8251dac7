"""What the test of a term means under Types I, II and III, for any kind of model."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy.linalg

from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.errors import quote
from estimable.core.frame import Frame
from estimable.core.memo import Memo
from estimable.design.predictors import Covariate
from estimable.inference.coordinates import components_of
from estimable.models.fit import Fit, Hypothesis
from estimable.numerics.triangle import row_norms


def sequential(fit: Fit) -> Iterator[Hypothesis]:
    """Type I: each term after those before it. The rows of R say just that."""
    upper, start = fit.sequence(), 0
    for term in fit.design.terms:
        stop = start + int(np.count_nonzero(fit.structure.kept[term.columns]))
        if term.predictors:
            yield Hypothesis(term, upper[start:stop], upper[stop:])
        start = stop


def marginal(fit: Fit) -> Iterator[Hypothesis]:
    """Type II: each term after all that do not contain it."""
    space, terms = _Space(fit, {}), fit.design.terms
    for i, term in enumerate(terms):
        if term.predictors:
            containing = [j for j, other in enumerate(terms) if term.members < other.members]
            matrix, given = space.of_term(i, containing), space.of_terms(containing)
            yield Hypothesis(term, _uncorrelated(matrix, given, fit.conditioning_root()), given)


def partial(fit: Fit, at: Mapping[str, float], context: Context) -> Iterator[Hypothesis]:
    """Type III, by SAS's estimable functions. The intercept is tested at covariates of zero."""
    design, terms = fit.design, fit.design.terms
    centred = {
        i: p
        for i, p in enumerate(design.predictors)
        if isinstance(p, Covariate) and p in design.interacting
    }
    row = fit.model.typical_row(at, [name for c in centred.values() for name in c.columns])
    values = {i: _typical_reading(fit, c, row, at) for i, c in centred.items()}
    at_zero = _Space(fit, {i: (-c.origin,) for i, c in centred.items() if c.origin})
    space = _Space(fit, values) if values else at_zero
    names = dict.fromkeys(
        name for i in sorted(space.components.shifted) for name in centred[i].columns
    )
    if names:
        where = ", ".join(f"{quote(name)} = {row.numbers(name)[0]:.10g}" for name in names)
        context.note(
            "covariate_value",
            f"Terms that interact with a covariate are tested at {where}. The default is the "
            "mean; `at` sets another value.",
        )
    nothing = np.empty((0, design.width))
    for i, term in enumerate(terms):
        containing = [
            j
            for j, other in enumerate(terms)
            if term.members < other.members and other.slope == term.slope
        ]
        own = space if term.predictors else at_zero
        yield Hypothesis(term, own.of_term(i, containing), nothing)


def _typical_reading(
    fit: Fit, covariate: Covariate, row: Frame, at: Mapping[str, float]
) -> tuple[float, ...]:
    """Far from zero, a mean is only exact when it is taken from the covariate's origin."""
    own_mean = covariate.origin and covariate.variable.column not in (None, *at)
    return tuple(covariate.read(fit.model.frame if own_mean else row).mean(axis=1).tolist())


class _Space:
    """The estimable functions of a design, by the components that they involve."""

    def __init__(self, fit: Fit, at: Mapping[int, tuple[float, ...]]) -> None:
        self.components = components = components_of(fit.design, at)
        self.null_space: Floats | None = None
        if (null_space := fit.structure.null_space).size:
            self.units, self.tolerance = _units(fit)[components.owner], fit.structure.tolerance
            scaled = self.units[:, None] * (components.matrix @ null_space)
            # Directions that only undo redundant coding vanish here, and constrain nothing.
            gross = self.units[:, None] * (np.abs(components.matrix) @ np.abs(null_space))
            vectors, singular, _ = np.linalg.svd(scaled / row_norms(gross.T), full_matrices=False)
            self.null_space = vectors[:, singular > self.tolerance]
        self._last = Memo(1)  # neighbouring terms often share it, and each is large

    def of_terms(self, terms: list[int]) -> Floats:
        """A basis of the functions that are free of all other terms."""
        inside = self._coordinates(terms)
        if self.null_space is None:
            return self.components.matrix[inside]
        return self._functions(self._decomposed(inside).free, inside)

    def of_term(self, term: int, containing: list[int]) -> Floats:
        """Those of the term and the containing ones that are orthogonal to those of the latter.

        Orthogonal in the overparameterised model: the containing terms then add the least that
        makes a function of the term's own coordinates estimable.
        """
        own, above = self._coordinates([term]), self._coordinates(containing)
        if self.null_space is None or not above.any():
            return self.of_terms([term])
        _, bound, singular, directions = self._decomposed(above)
        lean = self.null_space[own] @ directions.T
        mendable = _decompose(lean[:, len(singular) :], self.tolerance).free
        light = bound / self.components.metric[above]
        amounts = np.linalg.solve(
            light @ bound.T, (mendable @ lean[:, : len(singular)] / singular).T
        )
        basis = np.zeros((len(mendable), len(own)))
        basis[:, own], basis[:, above] = mendable, -amounts.T @ light
        return self._functions(np.linalg.qr(basis[:, own | above].T)[0].T, own | above)

    def _coordinates(self, terms: list[int]) -> Bools:
        owner = self.components.owner
        chosen = np.zeros(max([owner[-1], *terms]) + 1, dtype=bool)
        chosen[terms] = True
        return chosen[owner]

    def _functions(self, basis: Floats, coordinates: Bools) -> Floats:
        functions: Floats = (basis * self.units[coordinates]) @ self.components.matrix[coordinates]
        return functions

    def _decomposed(self, coordinates: Bools) -> "_Decomposition":
        assert self.null_space is not None
        own = self.null_space[coordinates]
        return self._last.recall(coordinates.tobytes(), lambda: _decompose(own, self.tolerance))


class _Decomposition(NamedTuple):
    """The SVD of some coordinates' rows of the null space."""

    free: Floats
    """An orthonormal basis of their estimable functions."""
    bound: Floats
    singular: Floats
    directions: Floats


def _decompose(null_space: Floats, tolerance: float) -> _Decomposition:
    vectors, singular, directions = np.linalg.svd(null_space)
    rank = int(np.count_nonzero(singular > tolerance))
    return _Decomposition(vectors.T[rank:], vectors.T[:rank], singular[:rank], directions)


def _units(fit: Fit) -> Floats:
    """The typical size of each term's covariates, so that their units decide nothing."""
    terms, norms = fit.design.terms, row_norms(fit.structure.upper.T)
    size: dict[object, float] = {}
    for term in terms:
        size[term.slope] = norms[term.columns].max(initial=size.get(term.slope, 0.0))
    return np.array([size[term.slope] or 1.0 for term in terms])


def _uncorrelated(matrix: Floats, given: Floats, root: Floats) -> Floats:
    """Take from each function the part that the given ones' estimates predict."""
    if not (len(matrix) and len(given)):
        return matrix
    spread = given @ root
    lengths = np.maximum(row_norms(spread), np.finfo(float).tiny)[:, None]
    parts = scipy.linalg.lstsq(
        (spread / lengths).T, (matrix @ root).T, 1e-13, lapack_driver="gelsy"
    )[0]
    result: Floats = matrix - (parts / lengths).T @ given
    return result
