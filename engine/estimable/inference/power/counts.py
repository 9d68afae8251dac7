"""Binomial and Poisson responses: each cell's total stands for its rows."""

from dataclasses import replace
from functools import partial
from math import inf, nan

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints
from estimable.core.records import cached_property
from estimable.inference.power.experiment import Experiment
from estimable.inference.power.questions import PlannedPairs, Verdicts
from estimable.models.fit import Fit
from estimable.models.fitting import fit_model
from estimable.models.generalized.batched import BatchFits, score_batch, scoring_steps, with_ridge
from estimable.models.generalized.fit import NO_CHANGE
from estimable.models.generalized.working import WorkingRows
from estimable.models.request import ModelOptions
from estimable.numerics.distributions import f_tail
from estimable.numerics.row_products import RowProducts

_ITERATIONS = 60
_CONVERGED = 1e-11  # in units of deviance
_EDGE = 1e-15
# Under separation the weights fade, and what rests on them gets a variance beyond any real one.
_DIVERGED, MOST_INFORMATION = 1e5, 1e6


class Counts(Experiment):
    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        """(replicates, cells): the mean of each cell's rows or trials."""
        shape = (count, len(self.means))
        if self.study.family == "poisson":
            return generator.poisson(self._weights * self.means, shape) / self._weights
        return generator.binomial(self._weights.astype(int), self.means, shape) / self._weights

    def judge(self, samples: Floats) -> Verdicts:
        """All at once by plain Fisher scoring. What that leaves open goes to the careful fit."""
        y, which = np.unique(samples, axis=0, return_inverse=True)
        asked, (full, deviance) = self.questions, self._score(y, self.basis)
        unsettled, p_values = ~full.settled, []
        fitted = self._working(y, full.coefficients @ self.basis.T)
        diverges = (fitted.family.variance(fitted.mu) * self._weights < 1 / _DIVERGED).any(axis=1)
        for hypothesis in asked.hypotheses:
            df = len(hypothesis.matrix)
            free = np.linalg.qr(asked.on_basis(hypothesis).T, mode="complete")[0][:, df:]
            change = self._score(y, self.basis @ free)[1] - deviance
            unsettled |= np.isnan(change)
            if asked.template.interacts(hypothesis.term):  # null in the careful fit too
                change[diverges & (change < NO_CHANGE)] = nan
            p_values.append(f_tail(change.clip(min=0) / (df or nan), df, inf))
        unsettled |= self._is_delicate(y) & bool(asked.pairs)
        full.information[unsettled], full.coefficients[unsettled] = np.eye(self.basis.shape[1]), 0
        information = with_ridge(full.information)
        roots = np.linalg.inv(np.linalg.cholesky(information)).mT if asked.pairs else y
        found = asked.verdicts(p_values, [self._wald(p, full, roots) for p in asked.pairs])
        for i in np.flatnonzero(unsettled).tolist():
            careful = asked.judge_fit(partial(self._fit, y[i]))
            found.p_values[i], found.differing[i] = careful.p_values[0], careful.differing[0]
        return Verdicts(found.p_values[which], found.differing[which])

    def _wald(self, pairs: PlannedPairs, fits: BatchFits, roots: Floats) -> Floats:
        spread = pairs.matrix @ roots
        variance = np.einsum("rij,rij->ri", spread, spread)
        variance[variance > _DIVERGED] = nan
        statistic = fits.coefficients @ pairs.matrix.T / np.sqrt(variance)
        return pairs.differing(statistic, inf, spread.__getitem__)

    def _is_delicate(self, y: Floats) -> Bools:
        """Where a cell of only zeros stands beside so much data that the ridge would show."""
        highest = self._options.distribution().highest
        large = (y * (1 - y / highest)) @ self._weights > MOST_INFORMATION
        delicate: Bools = large & ((y == 0) | (y == highest)).any(axis=1)
        return delicate

    def _score(self, y: Floats, basis: Floats) -> tuple[BatchFits, Floats]:
        """The fits and their deviances, which are NaN where scoring has not settled."""
        products = RowProducts(basis.T)

        def sums(weights: Floats, scores: Floats) -> tuple[Floats, Floats]:
            return products.gram(weights * self._weights), (scores * self._weights) @ basis

        def sums_at(chosen: Ints, coefficients: Floats) -> tuple[Floats, Floats]:
            cells = self._working(y[chosen], coefficients @ basis.T)
            return sums(cells.weights(), cells.scores())

        eta = self._options.link_function().of((y * self._weights + 0.5) / (self._weights + 1))
        cells = self._working(y, eta)
        start = scoring_steps(*sums(cells.weights(), cells.weights() * eta + cells.scores()))
        fits = score_batch(sums_at, start, _CONVERGED, _ITERATIONS)
        cells = self._working(y, fits.coefficients @ basis.T)
        return fits, np.where(fits.settled, cells.family.deviance(y, cells.mu) @ self._weights, nan)

    def _working(self, y: Floats, eta: Floats) -> WorkingRows:
        family, link = self._options.distribution(), self._options.link_function()
        eta = eta.clip(*self._edges)
        return WorkingRows(family, link, y, eta, link.mean(eta))

    @cached_property
    def _edges(self) -> tuple[Floats, Floats]:
        """Of η. A separated cell stops there, so that its replicate can stay in the batch."""
        family, link = self._options.distribution(), self._options.link_function()
        return link.of(_EDGE / self._weights), link.of(np.array([family.highest - _EDGE]))

    def _fit(self, y: Floats) -> Fit:
        return fit_model(replace(self.model, options=self._options, y=y))

    @cached_property
    def _options(self) -> ModelOptions:
        return self.model.options.model_copy(
            update={"family": self.study.family, "link": self.study.link}
        )

    @property
    def _weights(self) -> Floats:
        assert self.model.weights is not None
        return self.model.weights
