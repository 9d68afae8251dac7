"""The likelihood of a family with a link, evaluated in blocks of rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple, Self

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.models.covariance import Units
from estimable.models.families import Family
from estimable.models.generalized.scoring import Likelihood, Point, not_converged
from estimable.models.links import Link
from estimable.models.model import Model
from estimable.models.reduction import design_columns, triangle_for
from estimable.numerics.blocks import map_blocks, row_blocks
from estimable.numerics.least_squares import solve

_EDGE = 1e-15
_SMALLEST_MEAN = 1e-100


class Rows(NamedTuple):
    """The state of some rows at given coefficients."""

    eta: Floats
    mu: Floats
    deviance: Floats
    weights: Floats
    residuals: Floats
    """The last two are the working ones."""


@dataclass(frozen=True, eq=False)
class ExponentialFamily(Likelihood):
    model: Model
    family: Family
    link: Link
    prior: Floats | None
    """The weights. A row with 0 is left out, whatever its linear predictor."""

    def at(self, coefficients: Floats) -> Point:
        weights, residuals = np.empty((2, len(self.model.y)))

        def fill(block: slice) -> float:
            rows = self._rows(self._eta(coefficients, block), block)
            weights[block], residuals[block] = rows.weights, rows.residuals
            return float(rows.deviance.sum()) if self._in_range(rows) else inf

        deviance = sum(map_blocks(fill, self._blocks))
        return Point(deviance, lambda: self._triangle(residuals, weights))

    def rows(self, coefficients: Floats) -> Rows:
        parts = map_blocks(lambda b: self._rows(self._eta(coefficients, b), b), self._blocks)
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))

    def guesses(self) -> Iterator[Floats]:
        y, everything = self.model.y, slice(None)
        for mu in (y + self._typical) / 2, np.full(len(y), self._typical):
            rows = self._rows(self.link.of(mu), everything)
            target = rows.eta - self._offset
            if np.isfinite(target @ rows.weights):
                yield self._triangle(target + rows.residuals, rows.weights)
                yield self._triangle(target, rows.weights)

    def fading(self, coefficients: Floats, deviance: float) -> Bools:
        fading: Bools = (self._sides != 0) & (self.rows(coefficients).deviance <= deviance)
        return fading if self.prior is None else fading & (self.prior > 0)

    def margins(self, cases: Bools, directions: Floats) -> Floats:
        return self.model.times(directions, cases) * self._sides[cases, None]

    def without(self, cases: Bools) -> Self:
        return replace(self, prior=np.where(cases, 0.0, 1.0 if self.prior is None else self.prior))

    def check_settled(self, coefficients: Floats, step: Floats) -> None:
        before, after = self.rows(coefficients).mu, self.rows(coefficients + step).mu
        change = self.family.variance(after) / self.family.variance(before)
        if self.family.lowest < 0 and self.link.gives_ratios:
            change = after / before
        if not np.abs(change - 1).max() < 1e-2:
            raise not_converged()

    def mean_only_deviance(self) -> float:
        y, mean = self.model.y, float(np.average(self.model.y, weights=self.prior))
        if not self.family.lowest < mean < self.family.highest:
            return 0.0

        def of_block(block: slice) -> float:
            deviance = self.family.deviance(y[block], np.array([mean]))
            return float(deviance.sum() if self.prior is None else deviance @ self.prior[block])

        return max(sum(map_blocks(of_block, self._blocks)), 0.0)

    @cached_property
    def _blocks(self) -> list[slice]:
        return row_blocks(len(self.model.y), 12)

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
        return mean if mean > 0 else float(np.abs(self.model.y).mean()) or 1.0

    @cached_property
    def _sides(self) -> Floats:
        """-1 or 1 for a row that η = ∓∞ would fit best, else 0."""
        y, (lowest, highest) = self.model.y, self.link.limits
        return (y >= highest).astype(np.float64) - (y <= lowest)

    def _eta(self, coefficients: Floats, block: slice) -> Floats:
        eta = self.model.design.combine(self.model.frame.block(block), coefficients)
        if self.model.design.offsets:
            eta += self._offset[block]
        if self.prior is not None and not self.prior[block].all():
            eta[self.prior[block] == 0] = self.link.of(np.array([self._typical]))[0]
        return eta

    def _rows(self, eta: Floats, block: slice) -> Rows:
        y, mu, (lowest, highest) = self.model.y[block], self.link.mean(eta), self.link.limits
        if highest == 1:
            mu = mu.clip(_EDGE, 1 - _EDGE)
        elif lowest == 0:
            mu = mu.clip(min=_SMALLEST_MEAN)
        slope = self.link.slope(eta, mu)
        if highest == 1:
            slope = slope.clip(min=_EDGE)
        deviance, weights = self.family.deviance(y, mu), slope * slope / self.family.variance(mu)
        if self.prior is not None:
            deviance, weights = deviance * self.prior[block], weights * self.prior[block]
        return Rows(eta, mu, deviance, weights, (y - mu) / slope)

    def _in_range(self, rows: Rows) -> bool:
        on_its_side = not self.link.one_sided or rows.eta.min() > 0 or rows.mu.max() < 0
        inside = self.family.lowest < rows.mu.min() and rows.mu.max() < self.family.highest
        return bool(on_its_side and inside)

    def _triangle(self, target: Floats, weights: Floats) -> Floats:
        return triangle_for(replace(self._working_model, y=target, weights=weights))


@dataclass(frozen=True, eq=False)
class Firth(ExponentialFamily):
    """The logistic likelihood with Jeffreys' penalty, whose optimum is always finite."""

    def at(self, coefficients: Floats) -> Point:
        rows, model = self.rows(coefficients), self._working_model
        information = solve(
            self._triangle(rows.residuals, rows.weights), design_columns(model.design)
        )
        if information.rank < self._rank:
            return Point(inf, lambda: np.empty(0))
        penalty = 2 * np.log(np.abs(information.upper[:, information.kept].diagonal())).sum()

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

        return Point(float(rows.deviance.sum() - penalty), triangle)

    def fading(self, coefficients: Floats, deviance: float) -> Bools:
        return np.zeros(len(self.model.y), dtype=bool)

    def unpenalized(self) -> ExponentialFamily:
        return ExponentialFamily(self.model, self.family, self.link, self.prior)

    @cached_property
    def _rank(self) -> int:
        return solve(next(self.guesses()), design_columns(self.model.design)).rank
