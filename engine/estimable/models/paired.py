"""Complete repeated measures with each subject's covariance left free, as in paired t tests."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from estimable.models.covariance import Covariance
from estimable.models.linear import LinearFit, fit_linear
from estimable.models.repeated import RepeatedMeasures
from estimable.numerics.triangle import triangle_of


def fit_paired(repeated: RepeatedMeasures) -> LinearFit:
    """`repeated` must have its `rows`. The df are those between subjects, which are fewest."""
    model, rows, within = repeated.model, repeated.rows, repeated.within
    fit = fit_linear(replace(model, random=()))
    strata = (own for size in range(len(within) + 1) for own in combinations(within, size))
    parts = [(repeated.contrasts(stratum), repeated.df(stratum)) for stratum in strata]
    # Each stratum's residuals have lost the df of the terms that are crossed with it.
    per_df = sum(contrasts.T @ contrasts / np.sqrt(df) for contrasts, df in parts)
    spread = triangle_of(fit.residuals[rows] @ per_df) / np.sqrt(fit.covariance.dispersion)
    meat = triangle_of((spread @ fit.row_basis().T[rows]).reshape(model.n, -1))
    root, df = fit.solution.inverse @ meat.T, parts[0][1]
    covariance = Covariance(root, fit.covariance.dispersion, df, True, independent_rows=False)
    return replace(fit, covariance=covariance)
