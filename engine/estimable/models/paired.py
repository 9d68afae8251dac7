"""Complete repeated measures with each subject's covariance left free, as in paired t tests."""

from dataclasses import replace

import numpy as np

from estimable.models.covariance import Covariance
from estimable.models.linear import LinearFit, fit_linear
from estimable.models.model import Model
from estimable.numerics.triangle import triangle_of


def fit_paired(model: Model) -> LinearFit:
    """Every subject must have one row in each within-subject cell."""
    fit = fit_linear(replace(model, random=()))
    subject = min(model.random, key=lambda term: term.cells.count).cells
    within = [
        factor
        for factor in model.design.factors.values()
        if model.frame.cells(dict.fromkeys([*subject.factors, factor.name])).count > subject.count
    ]
    between = [term for term in model.design.terms if term.members.isdisjoint(within)]
    df = subject.count - sum(int(fit.solution.kept[term.columns].sum()) for term in between)
    occasion = model.frame.cells(factor.name for factor in within).codes
    rows = np.lexsort((occasion, subject.codes)).reshape(subject.count, -1)
    spread = triangle_of(fit.residuals[rows]) / np.sqrt(df * fit.covariance.dispersion)
    basis = fit.row_basis().T
    meat = triangle_of((spread @ basis[rows]).reshape(model.n, -1))
    root = fit.solution.inverse @ meat.T
    covariance = Covariance(root, fit.covariance.dispersion, df, True, independent_rows=False)
    return replace(fit, covariance=covariance)
