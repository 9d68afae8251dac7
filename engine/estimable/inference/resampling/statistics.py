"""What is bootstrapped: the coefficients, or marginal means and their differences."""

from collections.abc import Sequence

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.records import cached_property, record
from estimable.design.functions import LinearFunctions
from estimable.inference.coefficients import coefficient_functions
from estimable.inference.estimates import name_some, note_not_estimable
from estimable.inference.marginal import MeanFamily
from estimable.inference.pairwise import every_pair
from estimable.models.fit import Fit


@record
class Statistics:
    fit: Fit
    by: Sequence[str | None]
    labels: Sequence[str]
    estimate: Floats
    matrix: Floats
    """Their weights on the coefficients; zero for one that has no estimate."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def whitened(self) -> Floats:
        """Their weights in the coordinates where the fit's information is the identity."""
        return self.matrix @ self.fit.solution.inverse

    @cached_property
    def functions(self) -> LinearFunctions:
        """Beside aliased ones, a coefficient stands for the estimable function that it equals."""
        solution = self.fit.solution
        whole = solution.is_full_rank
        return LinearFunctions(self.matrix if whole else self.whitened @ solution.upper)

    @property
    def answerable(self) -> Bools:
        """Those with an estimate, unless the fit is exact. The fit has noted the others."""
        return ~np.isnan(self.estimate + self.fit.covariance.dispersion)

    def name(self, chosen: Bools) -> str:
        return name_some(self.labels.__getitem__, chosen)


def of_coefficients(fit: Fit) -> Statistics:
    functions, shown = coefficient_functions(fit)
    known = fit.known_coefficients()[shown]
    estimate = np.where(known, fit.solution.coefficients[shown], np.nan)
    matrix = functions.matrix * known[:, None]
    return Statistics(fit, [None] * len(shown), functions.labels, estimate, matrix)


def of_means(fit: Fit, families: Sequence[MeanFamily], context: Context) -> Statistics:
    count = sum(len(family.means) * (len(family.means) + 1) // 2 for family in families)
    limits.GRID.check(count * fit.design.width)
    limits.MEANS.check(count)
    parts = [
        (family.by, functions)
        for family in families
        for functions in (
            family.means,
            family.means.differences(*every_pair(len(family.means))),
        )
    ]
    matrix = np.vstack([functions.dense() for _, functions in parts])
    constant = np.concatenate([np.broadcast_to(f.constant, len(f)) for _, f in parts])
    known = fit.estimable(LinearFunctions(matrix))
    statistics = Statistics(
        fit,
        [by for by, functions in parts for _ in range(len(functions))],
        [functions.label(row) for _, functions in parts for row in range(len(functions))],
        np.where(known, matrix @ fit.solution.coefficients + constant, np.nan),
        np.where(known[:, None], matrix, 0),
    )
    if not known.all():
        note_not_estimable(statistics.name(~known), context, fit.diverges)
    return statistics
