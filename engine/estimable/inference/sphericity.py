"""Repeated measures as a multivariate model: classical F tests, and corrections of their df."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from math import nan, prod

import numpy as np
from scipy import special

from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.table import Count, Key, Number, Table
from estimable.design.coding import Basis
from estimable.design.design import RandomTerm
from estimable.design.predictors import Categorical, Predictor, cell_index
from estimable.inference.marginal import marginal_means
from estimable.inference.terms import term_hypotheses
from estimable.models.fit import Fit
from estimable.models.linear import fit_linear
from estimable.models.model import Model
from estimable.numerics.distributions import f_tail
from estimable.numerics.triangle import row_norms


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
    model = fit.model
    if (subject := _subject(model)) is None:
        return None
    example = np.empty(subject.cells.count, dtype=np.intp)
    example[subject.cells.codes] = np.arange(model.n)
    readings = {p: p.read(model.frame) for p in model.design.predictors}
    varying = [
        p
        for p, x in readings.items()
        if not np.array_equal(x, x[..., example[subject.cells.codes]])
    ]
    within = [p for p in varying if isinstance(p, Categorical)]
    if not within:
        return None
    wide = _wide(model, subject, within) if len(within) == len(varying) else None
    between = [term for term in model.design.terms if term.members.isdisjoint(varying)]
    if wide is None or model.weights is not None or not model.design.has_intercept:
        context.note(
            "sphericity_assumed",
            "The tests assume that all differences between within-subject levels vary alike. "
            "Checking that needs one unweighted row for each subject and within-subject cell, an "
            "intercept, and no covariate that changes within a subject.",
        )
        return None
    first = np.zeros(model.n, dtype=bool)
    first[example] = True
    wide = wide[subject.cells.codes[first]]
    options = model.options.model_copy(update={"vcov": "classical"})
    subjects = fit_linear(
        replace(model.keep(first), design=model.design.subset(between), options=options)
    )
    own_at = {name: value for name, value in at.items() if name in subjects.design.numeric_columns}
    tested = {
        h.term.members: h.matrix for h in term_hypotheses(subjects, ss_type, own_at, Context())
    }
    tested[frozenset()] = _grand_mean(subjects, ss_type, own_at)
    basis = subjects.design.encode(subjects.model.frame).T @ subjects.solution.inverse
    rows = []
    for term in model.design.terms:
        matrix = tested.get(term.members.difference(within))
        if not term.members.isdisjoint(within) and matrix is not None and len(matrix):
            scores = wide @ _contrasts(within, term.members).T
            effects = basis.T @ scores
            directions = np.linalg.qr((matrix @ subjects.solution.inverse).T)[0]
            figures = _corrected(
                directions.T @ effects,
                scores - basis @ effects,
                subjects.df_residual,
                wide.shape[1],
            )
            rows.append((term.label, *figures))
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


def _subject(model: Model) -> RandomTerm | None:
    """The coarsest random term, if all are intercepts of it and of its interactions."""
    if not model.random or any(term.effects.predictors for term in model.random):
        return None
    subject = min(model.random, key=lambda term: len(term.cells.factors))
    own, fixed = subject.cells.factors.keys(), model.design.factors.keys()
    crossed = all(own <= t.cells.factors.keys() <= own | fixed for t in model.random)
    return subject if crossed else None


def _wide(model: Model, subject: RandomTerm, within: list[Categorical]) -> Floats | None:
    """(subjects, within-subject cells), if each has exactly one row."""
    size = prod(factor.size for factor in within)
    if subject.cells.count * size != model.n or any(factor.nesting for factor in within):
        return None
    wide = np.full((subject.cells.count, size), nan)
    cell = cell_index(within, [factor.read(model.frame) for factor in within])
    wide[subject.cells.codes, cell] = model.target - model.target[0]
    return None if np.isnan(wide).any() else wide


def _grand_mean(subjects: Fit, ss_type: int, at: Mapping[str, float]) -> Floats:
    """A purely within-subject term averages over subjects, or under Type III over groups."""
    if ss_type < 3:
        return subjects.sequence()[:1]
    mean = marginal_means(subjects.model, [], at, "equal")[1]
    if subjects.estimable(mean).all():
        return mean.matrix
    return term_hypotheses(subjects, 3, at, Context())[0].matrix


def _contrasts(within: list[Categorical], members: frozenset[Predictor]) -> Floats:
    parts = [
        Basis(f.size, "helmert").matrix() if f in members else np.ones((1, f.size)) for f in within
    ]
    matrix = reduce(lambda outer, inner: np.kron(outer, inner).astype(np.float64), parts)
    return matrix / row_norms(matrix)[:, None]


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
