"""The likelihood of a family with a link, evaluated in blocks of rows."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, log, sqrt
from operator import iadd
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from estimable.core.arrays import Bools, Floats
from estimable.core.records import cached_property, record
from estimable.design.block import DesignBlock, design_blocks, linear_predictor
from estimable.models.covariance import Units
from estimable.models.families import Family, Sample
from estimable.models.generalized.inside import inside_point
from estimable.models.generalized.likelihood import Likelihood, LikelihoodPoint
from estimable.models.generalized.plain import has_few_values, plain_optimum
from estimable.models.generalized.working import WorkingRows
from estimable.models.links import LINKS, Link
from estimable.models.model import Model
from estimable.models.reduction import design_columns, triangle_for
from estimable.numerics.blocks import map_blocks, reduce_blocks, row_blocks
from estimable.numerics.least_squares import Solution, solve

_TAIL = 1e-5  # of a probability, beyond which 1 - μ has too few digits
_NEGLIGIBLE = 1e-10
_ON_EDGE = 1e-13  # of the largest η
_LARGEST_RESIDUAL = 1e14
_SMALLEST_MEAN = 1e-100


class FittedRows(NamedTuple):
    """The state of some rows at given coefficients."""

    eta: Floats
    mu: Floats
    deviance: Floats
    weights: Floats
    residuals: Floats
    """The last two are the working ones."""


@record
class ExponentialFamily(Likelihood):
    model: Model
    family: Family
    link: Link
    prior: Floats | None
    """The weights. A row with 0 is left out, whatever its linear predictor."""

    @property
    def width(self) -> int:
        return self.model.design.width

    def at(self, coefficients: Floats) -> LikelihoodPoint:
        weights, residuals = np.empty((2, len(self.model.y)))

        def fill(block: slice) -> tuple[float, float, float]:
            working = self._working_at(coefficients, block)
            rows = self._rows(working, block)
            weights[block], residuals[block] = rows.weights, rows.residuals
            # Under the other links the coefficients themselves carry the means' size.
            size = rows.weights.sum() if self.link.limits[0] == 0 else 0.0
            over = rows.eta.max() - self._highest_eta if self.link is LINKS["log"] else 0.0
            return float(rows.deviance.sum()) if working.in_range() else inf, size, over

        deviances, sizes, overshoots = zip(*map_blocks(fill, self._blocks), strict=True)
        return LikelihoodPoint(
            sum(deviances),
            lambda: self._step_triangle(residuals, weights),
            sqrt(abs(sum(sizes))),
            max(0.0, *overshoots),
        )

    def score(self, coefficients: Floats) -> Floats | None:
        def of_block(block: slice) -> Floats:
            x = self._design(block)
            scores = self._working(self._eta(x.times(coefficients), block), block).scores()
            return x.transposed_times(scores if self.prior is None else scores * self.prior[block])

        total: Floats = reduce_blocks(of_block, iadd, self._blocks)
        return total

    def rows(self, coefficients: Floats) -> FittedRows:
        parts = map_blocks(lambda b: self._rows(self._working_at(coefficients, b), b), self._blocks)
        return FittedRows(*map(np.concatenate, zip(*parts, strict=True)))

    def guesses(self) -> Iterator[Floats]:
        y, everything = self.model.y, slice(None)
        for mu in (y + self._typical) / 2, np.full(len(y), self._typical):
            rows = self._rows(self._working(self.link.of(mu), everything), everything)
            target = rows.eta - self._offset
            if np.isfinite(target @ rows.weights):
                yield self._triangle(target + rows.residuals, rows.weights)
                yield self._triangle(target, rows.weights)

    def fading(self, coefficients: Floats, step: Floats) -> Bools:
        fading: Bools = self._sides != 0
        if self.prior is not None:
            fading &= self.prior > 0
        if fading.any():
            rows = self.rows(coefficients)
            moves = linear_predictor(self.model.design, self.model.frame, step)
            negligible = rows.weights <= _NEGLIGIBLE * rows.weights.max()
            fading &= negligible | (self._sides * moves >= np.abs(rows.residuals) / 2)
        return fading

    def margins(self, cases: Bools, directions: Floats) -> Floats:
        return self.model.times(directions, cases) * self._sides[cases, None]

    def without(self, cases: Bools) -> Self:
        return replace(self, prior=np.where(cases, 0.0, 1.0 if self.prior is None else self.prior))

    @property
    def has_one_peak(self) -> bool:
        """Whether the likelihood is known to be concave."""
        family, link = self.family, self.link
        return link is family.canonical or (link is LINKS["log"] and bool(family.log_curvature))

    def shortcut(
        self, origin: Floats, directions: Floats, near: Floats | None = None
    ) -> Floats | None:
        """It starts from the predictor `near`, or else from the origin's."""
        model, link = self.model, self.link
        if not (self.has_one_peak and has_few_values(model)):
            return None
        x, prior = model.design.encode(model.frame), 1.0 if self.prior is None else self.prior
        fixed = origin @ x + model.design.offset(model.frame)
        place = plain_optimum(
            lambda eta: WorkingRows(self.family, link, model.y, eta, link.mean(eta)),
            prior,
            fixed if near is None else near,
            fixed,
            directions.T @ x,
        )
        return None if place is None else origin + directions @ place

    def in_range_from(self, origin: Floats, directions: Floats) -> Floats | None:
        typical, *ends = self.link.of(np.array([self._typical, 0, self.family.highest]))
        if not len(edges := np.compress(np.isfinite(ends), ends)):
            return None
        return inside_point(
            self.model, lambda at: self.rows(at).eta, edges, typical, origin, directions
        )

    def is_settled(self, coefficients: Floats, step: Floats) -> bool:
        if self.link.logs:  # the likelihood is concave, and every η is in range
            return True
        rows, y = self.rows(coefficients), self.model.y
        # Within rounding of the edge, a mean can move no further and so would seem settled.
        bounded = (y == self.family.lowest) | (y == self.family.highest)
        gaps = np.abs(rows.eta[bounded] - self.link.of(y[bounded]))
        if (gaps <= _ON_EDGE * np.abs(rows.eta).max()).any():
            return False
        before, after = rows.mu, self.rows(coefficients + step).mu
        change = self.family.variance(after) / self.family.variance(before)
        if self.family.lowest < 0:
            change = after / before
        return bool(np.abs(change - 1).max() < 1e-2)

    def sample(self) -> Sample:
        model, trials = self.model, self.model.options.trials
        weights = np.ones(model.n) if self.prior is None else self.prior
        return Sample(model.y, weights, None if trials is None else model.frame.numbers(trials))

    def mean_only_deviance(self) -> float:
        y, mean = self.model.y, float(np.average(self.model.y, weights=self.prior))
        if not self.family.lowest < mean < self.family.highest:
            return 0.0
        if self.family.highest == 1 and np.array_equal(y, y > 0):  # there are but two deviances
            total = len(y) if self.prior is None else self.prior.sum()
            return float(2 * total * (special.entr(mean) + special.entr(1 - mean)))

        def of_block(block: slice) -> float:
            deviance = self.family.deviance(y[block], np.array([mean]))
            return float(deviance.sum() if self.prior is None else deviance @ self.prior[block])

        return max(sum(map_blocks(of_block, row_blocks(len(y), 1))), 0.0)

    @cached_property
    def _blocks(self) -> list[slice]:
        return design_blocks(self.model.design, len(self.model.y))

    @cached_property
    def _offset(self) -> Floats:
        return np.broadcast_to(self.model.design.offset(self.model.frame), len(self.model.y))

    @cached_property
    def _working_model(self) -> Model:
        return replace(self.model, design=replace(self.model.design, offsets=()))

    @cached_property
    def _typical(self) -> float:
        """A mean that is surely in range."""
        mean, bounded = float(self.model.y.mean()), self.family.highest < inf
        if bounded:
            return (mean * len(self.model.y) + 0.5) / (len(self.model.y) + 1)
        if mean > 0 or (mean < 0 and self.link is LINKS["inverse"]):
            return mean
        return float(np.abs(self.model.y).mean()) or 1.0

    @cached_property
    def _highest_eta(self) -> float:
        return log(max(self.model.y.max(), self._typical))

    @cached_property
    def _sides(self) -> Floats:
        """-1 or 1 for a row that η = ∓∞ would fit best, else 0."""
        y, (lowest, highest) = self.model.y, self.link.limits
        sides: Floats = (y == highest).astype(np.float64) - (y == lowest)
        return sides

    def _design(self, block: slice) -> DesignBlock:
        return DesignBlock(self.model.design, self.model.frame.block(block))

    def _working_at(self, coefficients: Floats, block: slice) -> WorkingRows:
        return self._working(self._eta(self._design(block).times(coefficients), block), block)

    def _eta(self, eta: Floats, block: slice) -> Floats:
        """From Xβ, in place."""
        if self.model.design.offsets:
            eta += self._offset[block]
        if self.prior is not None and not self.prior[block].all():
            eta[self.prior[block] == 0] = self.link.of(np.array([self._typical]))[0]
        return eta

    def _working(self, eta: Floats, block: slice) -> WorkingRows:
        mu = self.link.mean(eta)
        if self.link.limits[0] == 0:
            np.maximum(mu, _SMALLEST_MEAN, out=mu)
        return WorkingRows(self.family, self.link, self.model.y[block], eta, mu)

    def _rows(self, working: WorkingRows, block: slice) -> FittedRows:
        y, eta, mu = working.y, working.eta, working.mu
        deviance = self.family.deviance(y, mu)
        weights, residuals = working.weights(), working.residuals()
        if self.link.logs and not _TAIL < mu.min() <= mu.max() < 1 - _TAIL:
            far = np.flatnonzero((mu <= _TAIL) | (mu >= 1 - _TAIL))
            deviance[far], weights[far], residuals[far] = _in_tails(
                y[far], *self.link.logs(eta[far])
            )
        if self.prior is not None:
            deviance, weights = deviance * self.prior[block], weights * self.prior[block]
        return FittedRows(eta, mu, deviance, weights, residuals)

    def _step_triangle(self, residuals: Floats, weights: Floats) -> Floats:
        """As in the tails, a trace of weight carries an outlier's pull. Pearson's sum is kept."""
        if self.link is not LINKS["log"] or not residuals.max() > _LARGEST_RESIDUAL:
            return self._triangle(residuals, weights)
        capped = np.minimum(residuals, _LARGEST_RESIDUAL)
        triangle = self._triangle(capped, weights * np.maximum(residuals / _LARGEST_RESIDUAL, 1))
        triangle[-1, -1] = np.sqrt(
            triangle[-1, -1] ** 2 + (weights * residuals) @ (residuals - capped)
        )
        return triangle

    def _triangle(self, target: Floats, weights: Floats) -> Floats:
        return triangle_for(replace(self._working_model, y=target, weights=weights))


def _in_tails(y: Floats, low: Floats, high: Floats, slope: Floats) -> tuple[Floats, Floats, Floats]:
    """The binomial deviance, working weights and residuals, from the logs of μ, 1 - μ and dμ/dη."""
    deviance = -2 * (special.entr(y) + special.entr(1 - y) + y * low + (1 - y) * high)
    score = y * np.exp(slope - low) - (1 - y) * np.exp(slope - high)
    # An outlier pulls without informing. A trace of weight lets least squares carry its pull.
    least = np.maximum(np.abs(score) / _LARGEST_RESIDUAL, _SMALLEST_MEAN)
    weights = np.maximum(np.exp(2 * slope - low - high), least)
    return deviance, weights, score / weights


@record
class Firth(ExponentialFamily):
    """The logistic likelihood with Jeffreys' penalty, whose optimum is always finite."""

    def at(self, coefficients: Floats) -> LikelihoodPoint:
        rows, model = self.rows(coefficients), self._working_model
        information = solve(
            self._triangle(rows.residuals, rows.weights), design_columns(model.design)
        )
        if information.rank < self._most_information.rank:
            return LikelihoodPoint(inf, lambda: np.empty(0))
        penalty = self._most_information.log_determinant - information.log_determinant

        def triangle() -> Floats:
            # Each row gains half its leverage in successes, and half in failures.
            leverage = Units(model.frame, rows.weights, rows.residuals).leverage(
                model.design, information
            )
            weights = rows.weights + leverage * self.family.variance(rows.mu)
            score = rows.weights * rows.residuals + leverage * (0.5 - rows.mu)
            return self._triangle(
                np.divide(score, weights, where=weights > 0, out=0 * score), weights
            )

        return LikelihoodPoint(float(rows.deviance.sum() + penalty), triangle, 1.0)

    @property
    def has_one_peak(self) -> bool:
        return False

    def score(self, coefficients: Floats) -> None:
        return None

    def fading(self, coefficients: Floats, step: Floats) -> Bools:
        return np.zeros(len(self.model.y), dtype=bool)

    def unpenalized(self) -> ExponentialFamily:
        return ExponentialFamily(self.model, self.family, self.link, self.prior)

    @cached_property
    def _most_information(self) -> Solution:
        """At probabilities of one half. Measured from here, the penalty is free of units."""
        weights = np.full(self.model.n, 0.25) if self.prior is None else self.prior / 4
        return solve(self._triangle(self.model.y, weights), design_columns(self.model.design))
