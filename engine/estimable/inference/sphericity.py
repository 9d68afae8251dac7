"""Repeated measures as a multivariate model: classical F tests, and corrections of their df."""

from collections.abc import Mapping
from math import nan

import numpy as np
from scipy import special

from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.table import Count, Key, Number, Table
from estimable.design.predictors import Predictor
from estimable.inference.marginal import marginal_means
from estimable.inference.terms import term_hypotheses
from estimable.models.fit import Fit
from estimable.models.linear import LinearFit
from estimable.models.repeated import RepeatedMeasures
from estimable.numerics.distributions import f_tail

_Hypotheses = dict[frozenset[Predictor], Floats]


class Sphericity(Table):
    """Each term with a within-subject factor, tested without assuming sphericity."""

    term: Key
    statistic: Number
    df: Count
    df_error: Count
    mauchly_p: Number
    epsilon_gg: Number
    epsilon_hf: Number
    p_gg: Number
    p_hf: Number


def sphericity_table(
    fit: Fit, ss_type: int, at: Mapping[str, float], context: Context
) -> Sphericity | None:
    model, repeated = fit.model, RepeatedMeasures.of(fit.model)
    if repeated is None or repeated.rows is None:
        if repeated or model.options.repeated_factors():
            context.note(
                "sphericity_assumed",
                "The tests assume that all differences between within-subject levels vary alike. "
                "Checking that needs one unweighted row for each subject and within-subject cell, "
                "an intercept, no other random factor, no nesting of or in a within-subject "
                "factor, and no covariate that changes within a subject.",
            )
        return None
    wide, rows = (model.target - model.target[0])[repeated.rows], []
    strata: dict[frozenset[Predictor], tuple[LinearFit, _Hypotheses]] = {}
    for term in model.design.terms:
        stratum = term.members.intersection(repeated.within)
        # Without its margins, as in t:x alone, a term spans several strata.
        if not stratum or any(f in stratum and not own.coding for f, own in term.bases.items()):
            continue
        if stratum not in strata:
            subjects = repeated.between(stratum)
            strata[stratum] = subjects, _hypotheses(subjects, ss_type, at)
        subjects, tested = strata[stratum]
        if len(matrix := tested[term.members - stratum]):
            scores, basis = wide @ repeated.contrasts(stratum).T, subjects.row_basis()
            effects = basis @ scores
            directions = np.linalg.qr((matrix @ subjects.solution.inverse).T)[0]
            explained, left = directions.T @ effects, scores - basis.T @ effects
            rows.append(
                (term.label, *_corrected(explained, left, subjects.df_residual, len(wide.T)))
            )
    table = Sphericity.of_rows(rows)
    if (np.isnan(table.numbers("mauchly_p")) & (table.numbers("epsilon_gg") < 1)).any():
        context.note(
            "too_few_subjects", "Mauchly's test needs more subjects than within-subject levels."
        )
    if np.isnan(table.numbers("statistic")).any():
        context.note(
            "zero_variance",
            "Some within-subject differences are the same in all subjects, so their classical "
            "tests have no error and are null.",
        )
    return table


def _hypotheses(subjects: Fit, ss_type: int, at: Mapping[str, float]) -> _Hypotheses:
    at = {name: value for name, value in at.items() if name in subjects.design.numeric_columns}
    tested = {h.term.members: h.matrix for h in term_hypotheses(subjects, ss_type, at, Context())}
    return tested | {frozenset(): _grand_mean(subjects, ss_type, at)}


def _grand_mean(subjects: Fit, ss_type: int, at: Mapping[str, float]) -> Floats:
    """A purely within-subject term averages over subjects, or under Type III over groups."""
    if ss_type < 3:
        return subjects.sequence()[:1]
    mean = marginal_means(subjects.model, [], at, "equal")[1]
    if subjects.estimable(mean).all():
        return mean.matrix
    return term_hypotheses(subjects, 3, at, Context())[0].matrix


def _corrected(
    explained: Floats, residuals: Floats, df_between: int, cells: int
) -> tuple[float | int, ...]:
    q, error = residuals.shape[1], residuals.T @ residuals
    df, df_error, total = explained.size, q * df_between, np.trace(error)
    if not (df_between and total > 1e-24 * np.vdot(explained, explained)):
        return nan, df, df_error, nan, nan, nan, nan, nan
    f = float(np.vdot(explained, explained) / df / (total / df_error))
    gg = hf = 1.0
    if q > 1:
        gg = float(total**2 / (q * np.vdot(error, error)))
        excess = df_between - q * gg
        hf = min(((df_between + 1) * q * gg - 2) / (q * excess), 1.0) if excess > 1e-9 else 1.0
        hf = hf if df_between > 1 else gg  # 0/0, where nothing speaks against the lower bound
    p_gg, p_hf = (float(f_tail(f, epsilon * df, epsilon * df_error)) for epsilon in (gg, hf))
    return f, df, df_error, _mauchly(error / total * q, df_between, cells), gg, hf, p_gg, p_hf


def _mauchly(error: Floats, n: int, cells: int) -> float:
    """With Box's second-order term as R has it: with 3·cells, where the textbook has 3q."""
    q = len(error)
    sign, log_w = np.linalg.slogdet(error)
    if not 1 < q <= n or sign <= 0:
        return nan
    rho = 1 - (2 * q * q + q + 2) / (6 * q * n)
    second = (
        (q + 2)
        * (q - 1)
        * (q - 2)
        * (2 * q**3 + 6 * q * q + 3 * cells + 2)
        / (288 * (n * q * rho) ** 2)
    )
    df = q * (q + 1) / 2 - 1
    first, higher = special.chdtrc([df, df + 4], max(-n * rho * log_w, 0))
    return float(min(first + second * (higher - first), 1))
