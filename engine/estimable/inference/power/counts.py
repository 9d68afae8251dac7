"""Binomial and Poisson responses: each cell's total stands for its rows."""

from dataclasses import replace
from functools import partial
from math import inf, nan
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.records import cached_property
from estimable.inference.power.experiment import Experiment
from estimable.inference.power.questions import Pairs, Verdicts
from estimable.models.fit import Fit
from estimable.models.fitting import fit_model
from estimable.models.request import ModelOptions
from estimable.numerics.distributions import f_tail

_ITERATIONS = 60
_CONVERGED = 1e-11  # in units of deviance
_EDGE = 1e-15
_RIDGE = 1e-14
# Under separation the weights fade, and what rests on them gets a variance beyond any real one.
_DIVERGED, MOST_INFORMATION = 1e5, 1e6


class _Fits(NamedTuple):
    coefficients: Floats
    information: Floats
    deviance: Floats
    """NaN where scoring has not settled."""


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
        asked, full = self.questions, self._score(y, self.basis)
        unsettled, p_values = np.isnan(full.deviance), []
        for hypothesis in asked.hypotheses:
            df = len(hypothesis.matrix)
            free = np.linalg.qr(asked.on_basis(hypothesis).T, mode="complete")[0][:, df:]
            change = self._score(y, self.basis @ free).deviance - full.deviance
            unsettled |= np.isnan(change)
            p_values.append(f_tail(change.clip(min=0) / (df or nan), df, inf))
        unsettled |= self._is_delicate(y) & bool(asked.pairs)
        full.information[unsettled], full.coefficients[unsettled] = np.eye(self.basis.shape[1]), 0
        roots = np.linalg.inv(np.linalg.cholesky(full.information)).mT if asked.pairs else y
        found = asked.verdicts(p_values, [self._wald(p, full, roots) for p in asked.pairs])
        for i in np.flatnonzero(unsettled).tolist():
            careful = asked.judge_fit(partial(self._fit, y[i]))
            found.p_values[i], found.differing[i] = careful.p_values[0], careful.differing[0]
        return Verdicts(found.p_values[which], found.differing[which])

    def _wald(self, pairs: Pairs, fits: _Fits, roots: Floats) -> Floats:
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

    def _score(self, y: Floats, basis: Floats) -> _Fits:
        family, link = self._options.distribution(), self._options.link_function()
        count, rank = len(y), basis.shape[1]
        fits = _Fits(np.zeros((count, rank)), np.zeros((count, rank, rank)), np.full(count, nan))
        rows, coefficients = np.arange(count), np.zeros((count, rank))
        eta = link.of((y * self._weights + 0.5) / (self._weights + 1))
        for iteration in range(_ITERATIONS):
            mu = link.mean(eta).clip(_EDGE / self._weights, family.highest - _EDGE)
            slope = link.slope(eta, mu).clip(min=_EDGE / self._weights)
            weights = self._weights * slope**2 / family.variance(mu)
            usable = ((weights > 0) & (weights < 1e100)).all(axis=1)
            weights[~usable] = 1
            information = (basis.T * weights[:, None]) @ basis
            ridge = _RIDGE * np.einsum("rii->r", information)
            information += ridge[:, None, None] * np.eye(rank)
            score = (weights * ((y[rows] - mu) / slope + (0 if iteration else eta))) @ basis
            step = np.linalg.solve(information, score[..., None])[..., 0]
            coefficients = coefficients + step
            done = usable & (np.vecdot(score, step) < _CONVERGED) & (iteration > 0)
            ended = rows[done]
            fits.coefficients[ended] = coefficients[done]
            fits.information[ended] = information[done]
            fits.deviance[ended] = family.deviance(y[ended], mu[done]) @ self._weights
            rows, coefficients = rows[usable & ~done], coefficients[usable & ~done]
            if not len(rows):
                break
            eta = coefficients @ basis.T
        return fits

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
