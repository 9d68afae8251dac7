"""What the test of a term means under Types I, II and III, for any kind of model."""

from collections.abc import Iterator, Mapping

import numpy as np
import scipy.linalg

from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.errors import quote
from estimable.design.predictors import Covariate
from estimable.inference.components import Components, components_of
from estimable.models.fit import Fit, Hypothesis
from estimable.numerics.least_squares import ESTIMABILITY
from estimable.numerics.triangle import row_norms


def sequential(fit: Fit) -> Iterator[Hypothesis]:
    """Type I: each term after those before it. The rows of R say just that."""
    upper, start = fit.sequence(), 0
    for term in fit.design.terms:
        stop = start + int(np.count_nonzero(fit.solution.kept[term.columns]))
        if term.predictors:
            yield Hypothesis(term, upper[start:stop], upper[stop:])
        start = stop


def marginal(fit: Fit) -> Iterator[Hypothesis]:
    """Type II: each term after all that do not contain it."""
    space, terms = _Space(fit, components_of(fit.design, {})), fit.design.terms
    for i, term in enumerate(terms):
        if term.predictors:
            containing = [j for j, other in enumerate(terms) if term.members < other.members]
            matrix, given = space.split(i, containing)
            yield Hypothesis(term, _uncorrelated(matrix, given, fit.conditioning_root()), given)


def partial(fit: Fit, at: Mapping[str, float], context: Context) -> Iterator[Hypothesis]:
    """Type III, by SAS's estimable functions. The intercept is tested at covariates of zero."""
    design, terms = fit.design, fit.design.terms
    interacting = {p for term in terms if len(term.predictors) > 1 for p in term.predictors}
    centred = {
        i: p
        for i, p in enumerate(design.predictors)
        if isinstance(p, Covariate) and p in interacting
    }
    row = fit.model.typical_row(at, [name for c in centred.values() for name in c.columns])
    values = {i: tuple(c.read(row)[:, 0].tolist()) for i, c in centred.items()}
    at_zero = _Space(fit, components_of(design, {}))
    space = _Space(fit, components_of(design, values)) if values else at_zero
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
        yield Hypothesis(
            term, (space if term.predictors else at_zero).split(i, containing)[0], nothing
        )


class _Space:
    """The estimable functions of a fit, by the components that they involve."""

    def __init__(self, fit: Fit, components: Components) -> None:
        self.components = components
        self.null_space: Floats | None = None
        if fit.solution.null_space.size:
            self.units = self._units(fit)
            scaled = self.units[:, None] * (components.matrix @ fit.solution.null_space)
            # Directions that only undo redundant coding vanish here, and constrain nothing.
            gross = self.units[:, None] * (
                np.abs(components.matrix) @ np.abs(fit.solution.null_space)
            )
            self.null_space = _column_space(scaled / row_norms(gross.T))

    def split(self, term: int, containing: list[int]) -> tuple[Floats, Floats]:
        """The functions free of all other terms: the term's own, and those of the containing ones.

        The first are orthogonal to the second, in the overparameterised model.
        """
        spanned, matrix = self.components.spanned, self.components.matrix
        family = np.concatenate([spanned[j] for j in (term, *containing)])
        free = np.bincount(family, minlength=len(matrix)) == self.components.holders
        above = free.copy()
        above[spanned[term]] = False
        if self.null_space is None:
            return matrix[free & ~above], matrix[above]
        both, given = self._estimable(free), self._estimable(above)
        overlap = (both * self.components.metric) @ given.T
        own = np.linalg.qr(overlap, mode="complete")[0][:, len(given) :].T @ both
        return (own * self.units) @ matrix, (given * self.units) @ matrix

    def _estimable(self, allowed: Bools) -> Floats:
        """An orthonormal basis of the estimable functions of the allowed coordinates."""
        assert self.null_space is not None
        vectors, singular, _ = np.linalg.svd(self.null_space[allowed])
        unconstrained = vectors[:, np.count_nonzero(singular > ESTIMABILITY) :].T
        basis = np.zeros((len(unconstrained), len(allowed)))
        basis[:, allowed] = unconstrained
        return basis

    def _units(self, fit: Fit) -> Floats:
        """The typical size of each coordinate's covariates, so that their units decide nothing."""
        terms, norms = fit.design.terms, row_norms(fit.solution.upper.T)
        size: dict[object, float] = {}
        for term in terms:
            size[term.slope] = norms[term.columns].max(initial=size.get(term.slope, 0.0))
        units = np.ones(len(self.components.matrix))
        for term, coordinates in zip(terms, self.components.spanned, strict=True):
            units[coordinates] = size[term.slope] or 1.0
        return units


def _column_space(matrix: Floats) -> Floats:
    vectors, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    return vectors[:, singular > ESTIMABILITY]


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
