"""What `anova` and `posthoc` will ask of an experiment, and their verdicts on many at once."""

from collections.abc import Callable
from dataclasses import field
from math import nan
from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.errors import Refusal
from estimable.core.records import record
from estimable.design.functions import LinearFunctions
from estimable.inference.estimates import evaluate, note_not_estimable
from estimable.inference.marginal import Margins, MeanFamily, families
from estimable.inference.multiplicity import adjust_p, in_direction
from estimable.inference.pairwise import BY_MEANS, control_pairs, critical_value, every_pair
from estimable.inference.power.study import PlannedComparisons, Study
from estimable.inference.terms import tested_terms
from estimable.models.fit import Fit, Hypothesis
from estimable.models.linear import LinearFit, fit_linear
from estimable.models.model import Model
from estimable.numerics import dunnett
from estimable.numerics.distributions import t_p_value
from estimable.numerics.triangle import correlation_of

Roots = Callable[[int], Floats]
"""For a replicate, a root of the covariance of its pairs."""


class Verdicts(NamedTuple):
    """A row for each replicate. NaN is a test that could not be made."""

    p_values: Floats
    """Of each term."""
    differing: Floats
    """1 or 0 for each pair."""


@record
class PlannedPairs:
    """The comparisons of one family."""

    plan: PlannedComparisons
    alpha: float
    family: MeanFamily
    differences: LinearFunctions
    matrix: Floats
    """The differences, on the orthonormal basis of the design. NaN where not estimable."""
    _dunnett: dict[float, float] = field(default_factory=dict)

    def differing(
        self, statistic: Floats, df: Floats | float, roots: Roots | None = None
    ) -> Floats:
        """Without `roots`, the pairs are correlated as in least squares."""
        df, tested = np.broadcast_to(df, statistic.shape), ~np.isnan(statistic)
        method, found = self.plan.method, np.zeros(statistic.shape)
        size = in_direction(statistic, self.plan.alternative)
        if method == "holm" or method == "fdr":
            p_values = t_p_value(statistic, df, "two_sided")
            found[:] = [adjust_p(method, row) < self.alpha for row in p_values]
        elif method == "dunnett" and roots:
            found[:] = self._against_control(size, df, roots)
        else:
            counts = np.broadcast_to(self._family_sizes(tested)[:, None], tested.shape)
            for count in np.unique(counts[tested]).tolist():
                own = tested & (counts == count)
                distinct, place = np.unique(df[own], return_inverse=True)
                found[own] = size[own] > self._critical(count, distinct)[place]
        return np.where(tested, found, nan)

    def _family_sizes(self, tested: Bools) -> Floats:
        """A family counts the means, or the pairs, that a replicate can estimate."""
        assert self.differences.pairs
        known = ~np.isnan(self.matrix[:, 0])
        if self.plan.method == "games_howell":  # a mean without a variance still counts
            tested = np.broadcast_to(known, tested.shape)
        elif self.plan.method not in BY_MEANS:
            return np.asarray(tested.sum(axis=1))
        members = np.eye(len(self.family.means))[np.array(self.differences.pairs)].sum(axis=0)
        return np.asarray(np.count_nonzero(tested @ members, axis=1))

    def _critical(self, count: int, df: Floats) -> Floats:
        if self.plan.method == "dunnett":
            return np.array([self._dunnett_critical(value) for value in df.tolist()])
        return critical_value(self.plan.method, self.alpha, count, df)

    def _dunnett_critical(self, df: float) -> float:
        if df not in self._dunnett:
            correlation = correlation_of(self.matrix[~np.isnan(self.matrix[:, 0])])
            both = self.plan.alternative == "two_sided"
            found = dunnett.dunnett_quantile(self.alpha, correlation, np.array([df]), both)
            self._dunnett[df] = float(found[0])
        return self._dunnett[df]

    def _against_control(self, size: Floats, df: Floats, roots: Roots) -> Floats:
        """Only a p-value between the single one and Bonferroni's needs the multivariate t."""
        both, tested = self.plan.alternative == "two_sided", ~np.isnan(size)
        single = t_p_value(size, df, "two_sided" if both else "greater")
        p_values = single * tested.sum(axis=1, keepdims=True)
        undecided = (single < self.alpha) & (p_values >= self.alpha)
        for i in np.flatnonzero(undecided.any(axis=1)).tolist():
            own, correlation = undecided[i], correlation_of(roots(i)[tested[i]])
            p_values[i, own] = dunnett.dunnett_tail(size[i, own], correlation, df[i, own], both)
        return np.where(p_values < self.alpha, 1.0, 0.0)


@record
class Questions:
    template: LinearFit
    """Hypotheses and means depend on the design alone, so any fit of it gives them."""
    hypotheses: list[Hypothesis]
    pairs: list[PlannedPairs]

    @classmethod
    def of(cls, study: Study, model: Model, context: Context) -> "Questions":
        fit, plan = fit_linear(model), study.posthoc
        asked, _ = tested_terms(fit, 3, {}, context)
        if plan is None:
            return cls(fit, asked, [])
        linear = study.family == "gaussian" and not study.random
        if plan.method == "games_howell_residual" or (plan.method == "games_howell" and not linear):
            detail = "Of the Games-Howell methods, games_howell is simulated, for linear models."
            raise Refusal("unsupported", f"{detail} Choose another `method`.", "/posthoc/method")
        try:
            found = families(fit, Margins(plan.of, plan.by), context)
        except Refusal as refusal:
            raise Refusal(refusal.code, refusal.detail, "/posthoc") from None
        return cls(fit, asked, [_pairs(plan, study.alpha, fit, f, context) for f in found])

    def basis(self) -> Floats:
        """(the model's rows, rank): the design's columns, orthonormal under the rows' weights."""
        fit = self.template
        return fit.design.encode(fit.model.frame).T @ fit.solution.inverse

    def on_basis(self, hypothesis: Hypothesis) -> Floats:
        return hypothesis.matrix @ self.template.solution.inverse

    def verdicts(self, p_values: list[Floats], differing: list[Floats]) -> Verdicts:
        terms = np.column_stack(p_values)
        return Verdicts(terms, np.hstack([terms[:, :0], *differing]))

    def judge_fit(self, make: Callable[[], Fit]) -> Verdicts:
        """One replicate, by the same calls as `anova` and `posthoc`."""
        p_values = [np.full(1, nan) for _ in self.hypotheses]
        differing = [np.full((1, len(pairs.matrix)), nan) for pairs in self.pairs]
        try:
            fit = make()
            differing = [_differing_in(fit, pairs) for pairs in self.pairs]
            p_values = [np.full(1, fit.test_term(h).p_value) for h in self.hypotheses]
        except Refusal:
            pass  # what is left as NaN is counted as untested
        return self.verdicts(p_values, differing)


def _differing_in(fit: Fit, pairs: PlannedPairs) -> Floats:
    found = evaluate(fit, pairs.differences)
    return pairs.differing(
        found.statistic()[None], found.df, lambda _: pairs.differences.times(fit.covariance.root)
    )


def _pairs(
    plan: PlannedComparisons, alpha: float, fit: Fit, family: MeanFamily, context: Context
) -> PlannedPairs:
    if plan.method == "dunnett":
        first, second = control_pairs(family, plan.control, plan.of)
    else:
        first, second = every_pair(len(family.means))
    differences = family.means.differences(first, second)
    matrix = differences.times(fit.solution.inverse)
    if (unknown := ~fit.estimable(differences)).any():
        matrix[unknown] = nan
        note_not_estimable("the pairs whose power is null", context)
    return PlannedPairs(plan, alpha, family, differences, matrix)
