"""Separation: directions along which some cases fit ever better, and no case fits worse."""

from dataclasses import replace
from math import copysign, inf

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints
from estimable.core.records import cached_property, record
from estimable.models.generalized.likelihood import Likelihood, not_converged, step_of
from estimable.numerics.blocks import row_blocks
from estimable.numerics.triangle import row_norms

_CUTS, _SAMPLED = 200, 5_000
_PARALLEL = 1 - 1e-13


@record
class Separation:
    likelihood: Likelihood
    cases: Bools
    free: Floats
    """(p, f): the directions that move no other case, orthonormal on the whole design."""
    others: Floats
    """(p, r - f): the rest of the directions."""
    tolerance: float

    def allows(self, weights: Floats) -> bool:
        """Whether this function of the coefficients can run to +∞ with the fit at its best."""
        aim = self._aim(weights)
        return bool(aim @ self._farthest(aim, np.flatnonzero(self.cases)) > 10 * self.tolerance)

    def limit_of(self, weights: Floats) -> float:
        """The infinity that it must run to, or NaN. Mostly it moves just as some case does."""
        cosines = self._courses @ self._aim(weights)
        if abs(nearest := cosines[np.abs(cosines).argmax()]) > _PARALLEL:
            return copysign(inf, nearest)
        return inf * (self.allows(weights) - self.allows(-weights))

    def confirmed(self, hints: Floats) -> "Separation | None":
        """With only those cases that a direction does separate. Likely directions go first."""
        left = np.flatnonzero(self.cases)
        untried = [hint / np.linalg.norm(hint) for hint in hints if hint.any()]
        while len(left):
            guessed = bool(untried)
            direction = untried.pop() if guessed else self._farthest(self._total(left), left)
            margins = self._margins(left, direction[:, None])[:, 0]
            # Enough of this direction outweighs what later ones do to its cases, so they can go.
            if margins.min() >= -self.tolerance and margins.max() > 10 * self.tolerance:
                left = left[margins <= 10 * self.tolerance]
            elif not guessed:
                break
        cases = self.cases & ~self._mask(left)
        return replace(self, cases=cases) if cases.any() else None

    def _aim(self, weights: Floats) -> Floats:
        aim: Floats = weights @ self.free
        return aim / float(np.linalg.norm(aim))

    @cached_property
    def _courses(self) -> Floats:
        """For a sample of the cases, the unit direction in which each gains most."""
        cases = np.flatnonzero(self.cases)
        rows = self._margins(cases[:: len(cases) // _SAMPLED + 1], np.eye(self.free.shape[1]))
        return rows / row_norms(rows)[:, None]

    def _farthest(self, aim: Floats, cases: Ints) -> Floats:
        """The direction in the unit cube that goes farthest along `aim` and harms none of these.

        A linear programme that takes in its constraints as they are broken, since few ever bind.
        """
        if not np.abs(aim).max() > self.tolerance:
            return np.zeros(len(aim))
        from scipy.optimize import linprog  # seldom needed, and slow to import

        held = cases[:: len(cases) // _CUTS + 1]
        while True:
            rows = self._margins(held, np.eye(len(aim)))
            rows = rows[row_norms(rows) > self.tolerance]
            programme = linprog(
                -aim / np.abs(aim).max(),
                -rows,
                np.zeros(len(rows)),
                bounds=(-1, 1),
                options={"primal_feasibility_tolerance": self.tolerance / 10},
            )
            if not programme.success:
                raise not_converged()
            direction: Floats = programme.x
            margins, places = np.unique(self._margins(cases, direction[:, None]), return_index=True)
            harmed = np.setdiff1d(cases[places[margins < -self.tolerance][:_CUTS]], held)
            if not len(harmed):
                return direction
            held = np.union1d(held, harmed)

    def _total(self, cases: Ints) -> Floats:
        each = np.eye(self.free.shape[1])
        blocks = row_blocks(len(cases), len(each), fewest=len(cases) // 64)
        total: Floats = np.sum([self._margins(cases[b], each).sum(axis=0) for b in blocks], axis=0)
        return total

    def _margins(self, cases: Ints, directions: Floats) -> Floats:
        return self.likelihood.margins(self._mask(cases), self.free @ directions) / self._unit

    def _mask(self, cases: Ints) -> Bools:
        mask = np.zeros(self.cases.shape, dtype=bool)
        mask.flat[cases] = True
        return mask

    @cached_property
    def _unit(self) -> float:
        return float(np.abs(self.likelihood.margins(self.cases, self.free[:, :1])).max()) or 1.0


def find_separation(
    likelihood: Likelihood, coefficients: Floats, step: Floats, basis: Floats | None
) -> Separation | None:
    """All the separated cases, from a scoring step at any coefficients.

    What a step leaves of the residuals is orthogonal to the design. If none of them changes sign,
    no direction can improve one case without harming another (Stiemke's lemma). So cases are set
    aside until that holds of the rest, and only directions that the rest leave free need a search.
    """
    width, rest, first = likelihood.width, likelihood, step
    suspects = fading = likelihood.fading(coefficients, step)
    if not suspects.any():
        return None
    while fading.any():
        rest, suspects = rest.without(fading), suspects | fading
        step = step_of(rest.at(coefficients).triangle(), width, basis)[1]
        fading = rest.fading(coefficients, step)
    of_all, of_rest = next(likelihood.guesses()), next(rest.guesses())
    whole = step_of(of_all, width, basis)[0]
    rank, unconstrained = step_of(of_rest, width)[0].rank, step_of(of_all, width)[0]
    if rank == unconstrained.rank:
        return None
    directions = whole.inverse if basis is None else basis @ whole.inverse
    _, singular, vectors = np.linalg.svd(of_rest[:, -1 - width : -1] @ directions)
    if basis is not None:
        rank = int(np.count_nonzero(singular > unconstrained.tolerance))
    if rank >= whole.rank:
        return None
    others, free = np.split(directions @ vectors.T, [rank], axis=1)
    columns = of_all[:, -1 - width : -1]
    hints = np.array([coefficients, first]) @ columns.T @ (columns @ free)
    found = Separation(likelihood, suspects, free, others, unconstrained.tolerance)
    if (separation := found.confirmed(hints)) is None or (separation.cases == suspects).all():
        return separation
    # The suspects that were cleared hold some directions fast.
    of_rest = next(likelihood.without(separation.cases).guesses())
    _, singular, vectors = np.linalg.svd(of_rest[:, -1 - width : -1] @ free)
    held, free = np.split(free @ vectors.T, [np.count_nonzero(singular > found.tolerance)], axis=1)
    return replace(separation, free=free, others=np.hstack([others, held]))
