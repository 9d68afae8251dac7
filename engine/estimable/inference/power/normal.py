"""Normal responses in cells: each cell's mean and sum of squares stand for its rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.records import cached_property
from estimable.inference.power.experiment import Experiment
from estimable.inference.power.questions import PlannedPairs, Verdicts
from estimable.models.linear import fit_linear
from estimable.models.unequal import with_unequal_variances
from estimable.numerics.distributions import f_tail
from estimable.numerics.least_squares import FULL_LEVERAGE
from estimable.numerics.triangle import row_norms

Error = tuple[Floats, Floats | float]
"""Each replicate's mean square, with its degrees of freedom."""


class NormalExperiment(Experiment):
    """An experiment whose estimates are those of least squares, and whose tests are F and t."""

    @cached_property
    def directions(self) -> list[Floats]:
        """Orthonormal columns that span each hypothesis."""
        asked = self.questions
        return [np.linalg.qr(asked.on_basis(hypothesis).T)[0] for hypothesis in asked.hypotheses]

    def term_p_values(self, effects: Floats, error_of: Callable[[Floats], Error]) -> list[Floats]:
        found = []
        for direction in self.directions:
            (mean_sq, df_error), df = error_of(direction.T), direction.shape[1]
            found.append(f_tail(row_norms(effects @ direction) ** 2 / df / mean_sq, df, df_error))
        return found

    def pooled(self, pairs: PlannedPairs, effects: Floats, error: Error) -> Floats:
        mean_sq, df = error
        statistic = effects @ pairs.matrix.T / np.outer(np.sqrt(mean_sq), row_norms(pairs.matrix))
        return pairs.differing(statistic, np.reshape(df, (-1, 1)))


class NormalCells(NormalExperiment):
    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        """(replicates, 2, cells): means, and sums of squares about them."""
        shape = (count, len(self.sizes))
        means = self.means + self.sds / np.sqrt(self.sizes) * generator.standard_normal(shape)
        sum_sq = 2 * self.sds**2 * generator.standard_gamma((self.sizes - 1) / 2, shape)
        return np.stack([means, sum_sq], axis=1)

    def judge(self, samples: Floats) -> Verdicts:
        means, asked = samples[:, 0], self.questions
        effects = (means * self.sizes) @ self.basis
        sum_sq = samples[:, 1] + self.sizes * (means - effects @ self.basis.T) ** 2
        error = sum_sq.sum(axis=1) / asked.template.df_residual, asked.template.df_residual
        differing = [
            self._games_howell(pairs, effects, sum_sq)
            if pairs.plan.method == "games_howell"
            else self.pooled(pairs, effects, error)
            for pairs in asked.pairs
        ]
        return asked.verdicts(self.term_p_values(effects, lambda _: error), differing)

    def _games_howell(self, pairs: PlannedPairs, effects: Floats, sum_sq: Floats) -> Floats:
        """HC2 errors, which are Welch's where the model is just the cells that are compared."""
        shares, leverage = (pairs.matrix @ self.basis.T) ** 2, row_norms(self.basis) ** 2
        alone = leverage > FULL_LEVERAGE
        blind = shares[:, alone].sum(axis=1) > 1e-18 * (shares @ self.sizes)
        spread = np.where(alone, 0, sum_sq / (1 - leverage))
        spread /= (unit := spread.max(axis=1, keepdims=True))
        variance = np.where(blind, np.nan, spread @ shares.T)
        df = self._bell_mccaffrey.get(pairs)
        if df is None:
            df = variance**2 / (spread**2 / np.maximum(self.sizes - 1, 1) @ shares.T**2)
        return pairs.differing(effects @ pairs.matrix.T / np.sqrt(variance * unit), df)

    @cached_property
    def _bell_mccaffrey(self) -> dict[PlannedPairs, Floats | float]:
        """These degrees of freedom depend on the design alone. Empty where Welch's apply."""
        asked, shown = self.questions, self.questions.pairs[0].family.slots
        if len(shown) == len(self.study.factors) and asked.template.rank == len(self.sizes):
            return {}
        varied = replace(self.model, y=np.random.default_rng(0).random(len(self.sizes)))
        fit = with_unequal_variances(fit_linear(varied), shown, "games_howell")
        return {pairs: fit.df(pairs.differences) for pairs in asked.pairs}
