"""What permuting within strata can test, and when it fails to keep its level."""

from collections.abc import Sequence

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.core.errors import Refusal, listing
from estimable.core.factor import Cells, example_rows
from estimable.models.fit import Hypothesis
from estimable.models.linear import LinearFit

_ROUNDING = 1e-7


def check_strata(
    fit: LinearFit, hypotheses: Sequence[Hypothesis], strata: Cells, context: Context
) -> None:
    model, within = fit.model, listing(list(strata.factors))
    if strata.count == model.n:
        detail = f"Each cell of {within} has one row, so nothing can be permuted."
        raise Refusal("invalid_design", f"{detail} Name fewer factors in `within`.", "/within")
    peers = example_rows(strata.codes, strata.count)[strata.codes]

    def is_constant(values: Floats | Ints, size: float) -> bool:
        return bool(np.abs(values - values[..., peers]).max(initial=0) <= _ROUNDING * size)

    fixed = {p for p in fit.design.predictors if is_constant(p.read(model.frame), 0)}
    effects = np.random.default_rng(0).normal(size=strata.count)[strata.codes]
    if model.weights is not None:
        effects *= np.sqrt(model.weights / model.weights.max())
    basis = fit.row_basis()
    left, unmoved, leaking = effects - basis @ effects @ basis, [], []
    for hypothesis in (own for own in hypotheses if len(own.matrix)):
        tested = np.linalg.qr((hypothesis.matrix @ fit.solution.inverse).T)[0].T @ basis
        if hypothesis.term.members <= fixed or is_constant(tested, np.abs(tested).max()):
            unmoved.append(hypothesis.term.label)
        # What the null model leaves of the strata's effects must be alike within each.
        elif not is_constant(left + tested @ effects @ tested, 1):
            leaking.append(hypothesis.term.label)
    if unmoved:
        context.note(
            "not_permuted",
            f"{listing(unmoved)} is constant within {within}, so these permutations cannot test "
            "it, and its p-value is no evidence either way. Test it on the means of those cells.",
        )
    if leaking:
        context.note(
            "strata_not_in_model",
            f"If the cells of {within} differ, the weights or the other terms carry that into the "
            f"test of {listing(leaking)}, and its p-value can be far off. Add them to the model.",
        )
