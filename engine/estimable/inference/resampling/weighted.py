"""Refits in batches, with a sample's counts as weights, in the coordinates of the first fit.

There the information is near the identity, so normal equations lose no digits.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from estimable.core.arrays import Floats, Ints
from estimable.core.factor import rows_by_code
from estimable.core.records import cached_property, record
from estimable.inference.resampling.counts import Resamples, SamplingUnits
from estimable.inference.resampling.products import (
    BasisBlock,
    BasisBlocks,
    errors_from,
    pseudo_inverses,
)
from estimable.inference.resampling.refits import Refits
from estimable.inference.resampling.statistics import Statistics
from estimable.models.generalized.batched import score_batch
from estimable.models.generalized.working import WorkingRows
from estimable.models.model import Model
from estimable.numerics.least_squares import FULL_LEVERAGE
from estimable.numerics.triangle import reduce_rows, row_norms

_LEANING = 1e-6
_ITERATIONS = 25
_CONVERGED = 1e-16  # a step's squared length, in standard errors
_ROWS_PER_SUMMARY = (100, 8)  # at least, and for each column


class _WeightsAndScores(NamedTuple):
    weights: Floats | None
    scores: Floats
    """The weights times the working residuals."""


@record
class BatchedLeastSquares:
    statistics: Statistics
    groupings: tuple[SamplingUnits, ...]
    studentized: bool

    def __call__(self, samples: Resamples) -> Floats:
        samples = replace(samples, groupings=self._rows[1])
        return self._answer(samples, *self._first_step(samples))

    @property
    def n_rows(self) -> int:
        """Those that a replicate passes over."""
        model, rank = self.statistics.fit.model, self.statistics.fit.rank
        first, (fewest, per_column) = self.groupings[0], _ROWS_PER_SUMMARY
        if len(self.groupings) == 1 and model.n > first.levels * max(fewest, per_column * rank):
            return first.levels * (rank + 1)
        return model.n

    def _columns(self, model: Model, rows: slice) -> Floats:
        """The basis and the residuals."""
        solution, x = self.statistics.fit.solution, model.design.encode(model.frame.block(rows))
        columns = np.empty((solution.rank + 1, x.shape[1]))
        np.dot(solution.inverse.T, x, out=columns[:-1])
        np.subtract(model.target[rows], np.dot(solution.coefficients, x), out=columns[-1])
        return columns if model.weights is None else columns * np.sqrt(model.weights[rows])

    def _working(
        self, block: BasisBlock, samples: Resamples, shift: Floats | None
    ) -> _WeightsAndScores:
        return _WeightsAndScores(
            None, block.extra if shift is None else block.extra - shift @ block.basis
        )

    @cached_property
    def _rows(self) -> tuple[BasisBlocks, tuple[SamplingUnits, ...]]:
        """A large cluster is replaced by the few rows of its triangle, which have the same sums."""
        model, rank = self.statistics.fit.model, self.statistics.fit.rank
        if self.n_rows == model.n:
            return BasisBlocks(partial(self._columns, model), model.n, rank), self.groupings
        codes, levels = self.groupings[0].codes, self.groupings[0].levels
        assert codes is not None
        parts = map(model.take, rows_by_code(codes))
        columns = np.hstack(
            [reduce_rows(partial(self._columns, p), p.n, rank + 1).T for p in parts]
        )
        grouping = replace(self.groupings[0], codes=np.arange(levels).repeat(rank + 1))
        return BasisBlocks(lambda rows: columns[:, rows], self.n_rows, rank), (grouping,)

    def _first_step(self, samples: Resamples) -> tuple[Floats, Floats, dict[int, Floats]]:
        """Newton's steps, the inverses of the information, and the null spaces."""
        gram, score = self._sums(samples, None)
        broken = ~np.isfinite(gram).all(axis=(1, 2))
        gram[broken], score[broken] = np.eye(gram.shape[1]), np.nan
        inverses, null_spaces = pseudo_inverses(gram)
        return np.einsum("bij,bj->bi", inverses, score), inverses, null_spaces

    def _sums(self, samples: Resamples, shift: Floats | None) -> tuple[Floats, Floats]:
        """The information and the score."""
        rank = self.statistics.fit.rank
        gram, score = np.zeros((len(samples), rank, rank)), np.zeros((len(samples), rank))
        for block in self._rows[0]:
            counts = samples.weights(block.rows)
            weights, scores = self._working(block, samples, shift)
            gram += block.gram(counts if weights is None else counts * weights)
            if scores.ndim == 1:
                score += counts @ (block.basis * scores).T
            else:
                score += (counts * scores) @ block.basis.T
        return gram, score

    def _answer(
        self, samples: Resamples, shift: Floats, inverses: Floats, null_spaces: dict[int, Floats]
    ) -> Floats:
        matrix = self.statistics.whitened
        parts = [shift @ matrix.T]
        if self.studentized:
            clustered = self.groupings[0].codes is not None
            meat = (
                self._clustered(samples, shift)
                if clustered
                else self._hc2(samples, shift, inverses)
            )
            parts.append(errors_from(matrix, inverses @ meat @ inverses))
        found, tolerance = np.stack(parts, axis=1), _LEANING * row_norms(matrix)
        for i, null_space in null_spaces.items():
            found[i, :, row_norms(matrix @ null_space) > tolerance] = np.nan
        return found

    def _hc2(self, samples: Resamples, shift: Floats, inverses: Floats) -> Floats:
        meat = np.zeros_like(inverses)
        for block in self._rows[0]:
            weights, scores = self._working(block, samples, shift)
            left = block.forms(inverses)
            np.subtract(1, left if weights is None else left * weights, out=left)
            left[left < 1 - FULL_LEVERAGE] = np.inf
            scores *= scores
            scores *= samples.weights(block.rows)
            meat += block.gram(np.divide(scores, left, out=scores))
        return meat

    def _clustered(self, samples: Resamples, shift: Floats) -> Floats:
        """Summed over crossed factors. A cluster that is drawn twice is two clusters."""
        (size, rank), blocks = shift.shape, self._rows[0]
        scores, meat = np.empty((blocks.n_rows, size)), np.zeros((size, rank, rank))
        for block in blocks:
            own = self._working(block, samples, shift).scores
            scores[block.rows] = (own * samples.weights(block.rows)).T
        for summing, counts in zip(self._summing, samples.counts, strict=True):
            sums = (summing @ scores).T.reshape(size, -1, rank)
            meat += sums.mT @ (sums / np.maximum(counts, 1)[:, :, None])
        return meat

    @cached_property
    def _summing(self) -> list[sparse.csc_array]:
        """(levels·rank, rows): each takes row scores to the score vectors of its clusters."""
        blocks, groupings = self._rows
        rank, values = blocks.rank, np.concatenate([block.basis.T.ravel() for block in blocks])
        starts = np.arange(0, len(values) + 1, rank)
        return [
            sparse.csc_array(
                (
                    values,
                    np.add.outer(g.cells().codes * np.intp(rank), range(rank)).ravel(),
                    starts,
                ),
                shape=(g.levels * rank, blocks.n_rows),
            )
            for g in groupings
        ]


@record
class BatchedScoring(BatchedLeastSquares):
    """Plain Fisher scoring. A replicate that needs more care, as under separation, is refitted."""

    def __call__(self, samples: Resamples) -> Floats:
        start, _, null_spaces = self._first_step(samples)
        shift, information, settled = score_batch(
            lambda chosen, shift: self._sums(samples.take(chosen), shift),
            start,
            _CONVERGED * self.statistics.fit.covariance.dispersion,
            _ITERATIONS,
        )
        inverses, final_spaces = pseudo_inverses(information)
        # A direction whose information has faded on the way is separated.
        settled &= _dimensions(final_spaces, len(samples)) == _dimensions(null_spaces, len(samples))
        found = self._answer(samples, shift, inverses, null_spaces)
        found[~settled] = Refits(self.statistics, self.studentized)(samples.take(~settled))
        return found

    @property
    def n_rows(self) -> int:
        return self.statistics.fit.model.n

    def _columns(self, model: Model, rows: slice) -> Floats:
        """The basis and the linear predictor."""
        solution, frame = self.statistics.fit.solution, model.frame.block(rows)
        x = model.design.encode(frame)
        eta = solution.coefficients @ x + model.design.offset(frame)
        return np.vstack([solution.inverse.T @ x, eta])

    def _working(
        self, block: BasisBlock, samples: Resamples, shift: Floats | None
    ) -> _WeightsAndScores:
        model, link = self.statistics.fit.model, self.statistics.fit.link
        eta = block.extra if shift is None else block.extra + shift @ block.basis
        y = (model.y if samples.responses is None else samples.responses)[..., block.rows]
        rows = WorkingRows(model.options.distribution(), link, y, eta, link.mean(eta))
        weights, scores = rows.weights(), rows.scores()
        scores[~rows.in_range()] = np.nan
        if model.weights is None:
            return _WeightsAndScores(weights, scores)
        return _WeightsAndScores(
            weights * model.weights[block.rows], scores * model.weights[block.rows]
        )


def _dimensions(null_spaces: dict[int, Floats], size: int) -> Ints:
    dimensions = np.zeros(size, dtype=np.intp)
    dimensions[list(null_spaces)] = [space.shape[1] for space in null_spaces.values()]
    return dimensions
