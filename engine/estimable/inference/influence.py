"""How much single rows, and correlated terms, sway a fit."""

from itertools import compress

import numpy as np

from estimable.core.context import Context
from estimable.core.errors import listing
from estimable.core.table import Count, CountKey, Key, Number, Table
from estimable.models.fit import Fit, Residuals
from estimable.numerics.least_squares import ESTIMABILITY
from estimable.numerics.triangle import log_determinant, row_norms, triangle_of


class Observations(Table):
    """Each row's residual and influence."""

    row: CountKey
    fitted: Number
    residual: Number
    standardized: Number
    studentized: Number
    leverage: Number
    cooks_distance: Number
    dffits: Number


class Collinearity(Table):
    """How much the other terms inflate each term's variance."""

    term: Key
    gvif: Number
    df: Count


def observation_table(fit: Fit, residuals: Residuals, context: Context) -> Observations:
    """As R's formulas for generalized models, of which the linear ones are a case."""
    rows, leverage = fit.model.frame.row_numbers(), fit.leverage()
    dispersion = fit.covariance.dispersion
    full = leverage > fit.solution.full_leverage
    leverage[full] = 1
    free = np.where(full, np.nan, 1 - leverage)
    deviance, pearson = residuals.deviance, residuals.pearson
    total = deviance @ deviance
    others = total - deviance**2 / free
    alone = (others <= 1e-12 * total) | (fit.df_residual < 2)
    sigma_without = np.sqrt(np.where(alone, np.nan, others) / (fit.df_residual - 1))
    if not fit.residuals_give_dispersion:
        alone, sigma_without = np.zeros_like(full), np.sqrt(dispersion)
    deleted = np.copysign(np.sqrt(deviance**2 + leverage * pearson**2 / free), deviance)
    for code, lacking, reason in [
        ("full_leverage", full, "The model fits these rows exactly whatever they hold"),
        ("perfect_fit", alone & ~full & (total > 0), "Each of these rows holds all of the error"),
    ]:
        if lacking.any():
            named = listing([str(row) for row in rows[lacking].tolist()])
            context.note(code, f"{reason}, so their influence is null: {named}.")
    return Observations(
        row=rows,
        fitted=residuals.fitted,
        residual=residuals.shown,
        standardized=deviance / np.sqrt(dispersion * free),
        studentized=deleted if fit.has_known_dispersion else deleted / sigma_without,
        leverage=leverage,
        cooks_distance=(pearson / free) ** 2 * leverage / (dispersion * fit.rank),
        dffits=deviance * np.sqrt(leverage) / (sigma_without * free),
    )


def collinearity_table(fit: Fit) -> Collinearity | None:
    """Fox and Monette's ratio of determinants. It is infinite for a term that is aliased."""
    terms = [term for term in fit.design.terms if term.predictors]
    if len(terms) < 2:
        return None
    solution, rows = fit.structure, []
    centred = solution.upper[fit.design.has_intercept :]
    aliased = row_norms(solution.null_space) * solution.scale > ESTIMABILITY
    for term in terms:
        columns = np.arange(term.start, term.start + term.width)
        own = columns[solution.kept[columns]]
        roots = solution.inverse[own].T, centred[:, own]
        log_gvif = sum(log_determinant(triangle_of(root)) for root in roots)
        involved = any(compress(aliased[columns], term.column_labels)) or not len(own)
        rows.append((term.label, None if involved else float(np.exp(log_gvif)), len(own)))
    return Collinearity.of_rows(rows)
