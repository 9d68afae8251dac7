"""The table of coefficients, and their covariance."""

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Ints
from estimable.core.context import Context
from estimable.core.errors import listing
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
    """A function for each coefficient that has a name, and which coefficients those are."""
    names = fit.coefficient_names()
    shown = np.array([place for place, (_, label) in enumerate(names) if label], np.intp)
    labels = [
        label if outcome is None else f"{outcome}:{label}" for outcome, label in names if label
    ]
    matrix = np.zeros((len(shown), len(names)))
    matrix[np.arange(len(shown)), shown] = 1
    return LinearFunctions(matrix, labels=labels), shown


def coefficient_table(
    fit: Fit, confidence: float, context: Context, profile: bool = False
) -> Coefficients:
    functions, shown = coefficient_functions(fit)
    known = np.where(fit.known_coefficients()[shown], 1, np.nan)
    values = fit.solution.coefficients[shown] * known
    estimates = Estimates(values, fit.std_errors(functions) * known, fit.df(functions))
    note_missing_errors(fit, estimates, functions.label, context)
    columns, standardized = estimates.columns(confidence), fit.standardized()
    if profile and (ends := fit.profile_intervals(shown.tolist(), confidence)) is not None:
        columns["conf_low"], columns["conf_high"] = ends
        asked = fit.lift(fit.structure.kept[None].astype(np.float64)).sum(axis=0)[shown] > 0
        if len(unbounded := np.flatnonzero(asked & ~np.isfinite(ends).all(axis=0))):
            context.note(
                "open_interval",
                f"A profile limit of {listing([functions.label(i) for i in unbounded.tolist()])} "
                "is null: on that side the likelihood never falls far enough, or the mean leaves "
                "its range first.",
            )
    outcomes, labels = zip(*(name for name in fit.coefficient_names() if name[1]), strict=True)
    return Coefficients(
        outcome=outcomes,
        term=labels,
        **columns,
        **ratio_columns(columns, link_antilog(fit), context),
        standardized=None if standardized is None else standardized[shown] * known,
    )


def covariance_table(fit: Fit) -> CoefficientCovariance:
    functions, shown = coefficient_functions(fit)
    limits.TABLE_ROWS.check(len(shown) ** 2, "The table `covariance`")
    errors = np.where(fit.known_coefficients()[shown], fit.std_errors(functions), np.nan)
    root = fit.covariance.root[shown] * np.where(np.isnan(errors), np.nan, errors > 0)[:, None]
    covariance = root @ root.T * fit.covariance.dispersion
    labels = list(functions.labels)
    return CoefficientCovariance(
        term_1=[label for label in labels for _ in labels],
        term_2=labels * len(labels),
        covariance=covariance.ravel(),
        correlation=np.clip(covariance / np.outer(errors, errors), -1, 1).ravel(),
    )
