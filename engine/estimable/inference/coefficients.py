"""The table of coefficients, and their covariance."""

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Ints
from estimable.core.context import Context
from estimable.core.table import Key, Number, Table
from estimable.design.functions import LinearFunctions
from estimable.inference.estimates import Estimates, Inference, note_missing_errors
from estimable.inference.scales import link_antilog, ratio_columns
from estimable.models.fit import Fit


class Coefficients(Inference):
    """Each coefficient with its Wald test. An aliased one stays in the table, as null."""

    outcome: Key = None
    term: Key
    standardized: Number = None
    ratio: Number = None
    ratio_low: Number = None
    ratio_high: Number = None


class CoefficientCovariance(Table):
    """The covariance of the estimates, for every ordered pair."""

    term_1: Key
    term_2: Key
    covariance: Number
    correlation: Number


def coefficient_functions(fit: Fit) -> tuple[LinearFunctions, Ints]:
    """A function for each coefficient that has a name, and which columns those are."""
    labels = fit.design.column_labels()
    shown = np.flatnonzero([label is not None for label in labels])
    named = [label for label in labels if label is not None]
    return LinearFunctions(np.eye(len(labels))[shown], labels=named), shown


def coefficient_table(fit: Fit, confidence: float, context: Context) -> Coefficients:
    functions, shown = coefficient_functions(fit)
    known = np.where(fit.solution.kept[shown], 1, np.nan)
    estimates = Estimates(
        fit.solution.coefficients[shown] * known,
        fit.std_errors(functions) * known,
        fit.df(functions),
    )
    note_missing_errors(fit, estimates, functions.label, context)
    standardized = fit.standardized()
    columns = estimates.columns(confidence)
    return Coefficients(
        term=functions.labels,
        **columns,
        **ratio_columns(columns, link_antilog(fit)),
        standardized=None if standardized is None else standardized[shown] * known,
    )


def covariance_table(fit: Fit) -> CoefficientCovariance:
    functions, shown = coefficient_functions(fit)
    limits.TABLE_ROWS.check(len(shown) ** 2, "The table `covariance`")
    errors = np.where(fit.solution.kept[shown], fit.std_errors(functions), np.nan)
    root = fit.covariance.root[shown] * np.where(np.isnan(errors), np.nan, errors > 0)[:, None]
    covariance = root @ root.T * fit.covariance.dispersion
    labels = list(functions.labels)
    return CoefficientCovariance(
        term_1=[label for label in labels for _ in labels],
        term_2=labels * len(labels),
        covariance=covariance.ravel(),
        correlation=np.clip(covariance / np.outer(errors, errors), -1, 1).ravel(),
    )
