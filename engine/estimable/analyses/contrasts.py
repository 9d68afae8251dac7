from collections.abc import Sequence
from math import nan
from typing import Any, Literal

import numpy as np
from pydantic import Field

from estimable.analyses.examples import TRIAL
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import quote
from estimable.core.request import Names
from estimable.core.table import Key, Number, Table, Tables
from estimable.design.functions import LinearFunctions
from estimable.inference.coefficients import coefficient_functions
from estimable.inference.estimates import Inference, estimate, note_not_estimable
from estimable.inference.joint import (
    JointTests,
    cells_of,
    estimable_contrasts,
    sums_of_squares,
    test_jointly,
)
from estimable.inference.marginal import (
    MeanFamily,
    MeansOrCoefficientsRequest,
    families,
)
from estimable.inference.multiplicity import adjust_p, alpha_each, scheffe
from estimable.inference.pairwise import every_pair
from estimable.inference.terms import note_untestable
from estimable.inference.weights import Contrast, Contrasts, note_rounded
from estimable.models.fit import Fit
from estimable.models.fitting import fit_request
from estimable.models.unequal import with_unequal_variances
from estimable.numerics.distributions import t_critical, t_p_value
from estimable.numerics.triangle import row_norms
from estimable.plots.forest import inference_forest, keys_of


class ContrastsRequest(MeansOrCoefficientsRequest):
    of: Names = []
    """The factors whose means are weighed. Without any, the coefficients are."""
    contrasts: Contrasts = Field(min_length=1)
    unequal_variances: bool = False
    """Allow each group its own variance, with Welch's degrees of freedom."""
    adjust: Literal["none", "bonferroni", "sidak", "holm", "fdr", "scheffe"] = "none"
    """For the single contrasts of each `by` cell, as one family."""

    def refuses_group_codes(self) -> bool:
        return bool(self.of)


class SingleContrasts(Inference):
    """The contrasts of one row of weights."""

    name: Key
    by: Key
    sum_sq: Number


class JointContrasts(JointTests):
    """The contrasts of several rows of weights, each tested as a whole."""

    name: Key
    by: Key
    sum_sq: Number


class Orthogonality(Table):
    """The correlation of each two single contrasts' estimates: 0 if they are orthogonal."""

    name_1: Key
    name_2: Key
    by: Key
    correlation: Number


class ContrastsTables(Tables):
    contrasts: SingleContrasts
    joint: JointContrasts
    orthogonality: Orthogonality


@analysis(
    "contrasts",
    example={
        "formula": "yield ~ variety + soil + nitrogen",
        "of": "variety",
        "contrasts": [
            {"name": "new against Alba", "weights": {"Alba": -1, "Brio": 0.5, "Cora": 0.5}},
            {"name": "Brio against Cora", "weights": [0, 1, -1]},
            {"name": "all equal", "weights": [[1, -1, 0], [0, 1, -1]]},
        ],
        "data": TRIAL,
    },
)
def contrasts(request: ContrastsRequest, data: Dataset, context: Context) -> ContrastsTables:
    """Test planned combinations of means or coefficients, singly or jointly."""
    fit = fit_request(request, data, context)
    if request.of:
        found = families(fit, request.margins, context)
    else:
        found = [MeanFamily(None, coefficient_functions(fit)[0], {})]
    if request.unequal_variances:
        shown = found[0].slots or fit.design.factors.values()
        fit = with_unequal_variances(fit, shown, "`unequal_variances`")
    limits.COMPARISONS.check(len(found) * len(request.contrasts) ** 2 / 2)
    what = ":".join(request.of) or "coefficients"
    single = [contrast for contrast in request.contrasts if not contrast.is_joint]
    singles, joints, correlations = [], [], []
    for family in found:
        matrices = {own.name: own.matrix(family.means.labels, what) for own in request.contrasts}
        if request.of and family is found[0]:  # the others have the same weights
            for name, matrix in matrices.items():
                note_rounded(matrix, quote(name), context)
        if single:
            weights = np.vstack([matrices[contrast.name] for contrast in single])
            functions = family.means.combine(weights, [contrast.name for contrast in single])
            singles.append(_singles(fit, request, family, single, functions, context))
            correlations.append(_orthogonality(fit, family.by, functions))
        for contrast in request.contrasts:
            if contrast.is_joint:
                functions = family.means.combine(matrices[contrast.name])
                joints.append(
                    (contrast.name, family.by, *_joint(fit, contrast, functions, context))
                )
    table = SingleContrasts.concatenate(singles)
    if request.plots and single:
        values = {float(contrast.values()[0]) for contrast in single}
        context.plots["contrasts"] = inference_forest(
            table,
            f"Contrasts of {what}",
            keys_of(table, "by", "name"),
            request.confidence,
            null=values.pop() if len(values) == 1 else None,
            adjusted=request.adjust != "none",
        )
    return ContrastsTables(
        contrasts=table,
        joint=JointContrasts.of_rows(joints),
        orthogonality=Orthogonality.concatenate(correlations),
    )


def _singles(
    fit: Fit,
    request: ContrastsRequest,
    family: MeanFamily,
    asked: Sequence[Contrast],
    functions: LinearFunctions,
    context: Context,
) -> SingleContrasts:
    estimates, alpha = estimate(fit, functions, context), 1 - request.confidence
    value = np.concatenate([contrast.values() for contrast in asked])
    statistic = estimates.statistic(value)
    count = int(np.count_nonzero(~np.isnan(estimates.estimate)))
    p_value, low, high = np.empty((3, len(asked)))
    for side in {contrast.alternative for contrast in asked}:
        if request.adjust == "scheffe":
            dimension = _dimension(fit, family.means) if request.of else fit.rank
            p, critical = scheffe(statistic, estimates, dimension, alpha, side)
        else:
            p = t_p_value(statistic, estimates.df, side)
            critical = t_critical(alpha_each(request.adjust, alpha, count), estimates.df, side)
        own = np.array([contrast.alternative == side for contrast in asked])
        p_value[own], low[own], high[own] = (
            c[own] for c in (p, *estimates.interval(critical, side))
        )
    return SingleContrasts(
        name=functions.labels,
        by=family.by,
        estimate=estimates.estimate,
        std_error=estimates.std_error,
        statistic=statistic,
        df=estimates.df,
        p_value=p_value if request.adjust == "scheffe" else adjust_p(request.adjust, p_value),
        conf_low=low,
        conf_high=high,
        sum_sq=sums_of_squares(fit, functions, estimates.estimate - value),
    )


def _dimension(fit: Fit, means: LinearFunctions) -> int:
    """Scheffé's. An empty cell elsewhere in the model can hide every mean, but no contrast."""
    return max(int(fit.estimable(means).sum()) - 1, len(estimable_contrasts(fit, means)))


def _joint(
    fit: Fit, contrast: Contrast, functions: LinearFunctions, context: Context
) -> tuple[Any, ...]:
    test = test_jointly(fit, functions, contrast.values(), contrast.name)
    if test is None:
        note_not_estimable(quote(contrast.name), context, fit.diverges)
        return (None,) * 6
    note_untestable(fit, [contrast.name], [test], context)
    return *cells_of(test), test.sum_sq


def _orthogonality(fit: Fit, by: str | None, functions: LinearFunctions) -> Orthogonality:
    root = functions.times(fit.covariance.root)
    varies = (fit.std_errors(functions) > 0) | np.isnan(fit.covariance.dispersion)
    root /= np.where(fit.estimable(functions) & varies, row_norms(root), nan)[:, None]
    first, second = every_pair(len(root))
    correlation = np.clip((root @ root.T)[first, second], -1, 1)
    return Orthogonality(
        name_1=[functions.labels[i] for i in first.tolist()],
        name_2=[functions.labels[i] for i in second.tolist()],
        by=by,
        correlation=np.where(np.abs(correlation) < 1e-13, 0, correlation),
    )
