"""From a formula and a method to variance components."""

from dataclasses import replace
from itertools import combinations, pairwise
from typing import Literal

from estimable.core import limits
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing
from estimable.design.formula import Formula, term_label
from estimable.models.binding import bind
from estimable.models.components.decomposition import Decomposition
from estimable.models.components.fitted import by_likelihood, by_mean_squares
from estimable.models.components.moments import require_terms
from estimable.models.components.streamed import by_sums
from estimable.models.components.sums import count_parts
from estimable.models.mixed.fit import check_size
from estimable.models.request import ModelOptions

Method = Literal["reml", "ml", "anova", "moments"]

STREAMED_ROWS = 1_000_000
"""Beyond this, Henderson III of a purely nested design comes from the streamed sums."""

# Seconds for each row, on one core.
_READING, _SORTING, _PREDICTING = 5e-9, 3e-8, 2e-7
_SECONDS_PER_STEP = 3e-4


def decompose(
    options: ModelOptions, formula: Formula, method: Method, data: Dataset, context: Context
) -> Decomposition:
    formula = _checked(options, formula, method)
    if _is_streamed(options, formula, method, data):
        found = by_sums(options, formula, data, context, nested=method == "anova")
    else:
        check_size(data.n_rows, 1, len(formula.random))  # before the rows are read
        estimation = "ml" if method == "ml" else "reml"
        options = options.model_copy(update={"estimation": estimation, "df_method": "asymptotic"})
        (model,) = bind(options, [formula], data, context)
        require_terms(len(model.random))
        check_size(model.n, model.design.width, len(formula.random))
        found = (by_mean_squares if method == "anova" else by_likelihood)(model, context)
    written = [term_label(term.group) for term in formula.random]
    if merged := [label for label in written if label not in found.labels]:
        context.note(
            "in_residual",
            f"{listing(merged)} has one row in each level, so its variance is part of the "
            "residual's. Replicates within its levels would tell them apart.",
        )
    return found


def cost_of(
    options: ModelOptions, formula: Formula, method: Method, data: Dataset, effects: bool
) -> float:
    """A rough upper estimate in seconds. The data may yet be stacked, and lack some columns."""
    formula, n = _checked(options, formula, method), data.n_rows
    groups = [frozenset(term.group) for term in formula.random]
    steps = _SECONDS_PER_STEP * (2 + len(groups)) ** 2
    predicting = _PREDICTING * n * len(groups) * effects
    if not _is_streamed(options, formula, method, data):
        return steps + predicting + len(groups) * ModelOptions.cost(options, data)
    sorts = len({a | b for a, b in combinations(groups, 2)}) + sum(len(g) > 1 for g in groups)
    passes = 3 + sorts * count_parts(n)
    columns = 1 + len(frozenset().union(*groups))
    return steps + predicting + n * (_READING * columns * passes + _SORTING * sorts)


def _checked(options: ModelOptions, formula: Formula, method: Method) -> Formula:
    """With its random terms in R's order: by the number of factors, then as written."""
    if not formula.random:
        detail = "The model has no random term. Add one, as in (1|lot), or make a factor `random`."
        raise Refusal("invalid_request", detail)
    if slopes := [term_label(term.group) for term in formula.random if term.effects != ((),)]:
        detail = f"The term of {listing(slopes)} is no plain random intercept, as (1|g) is."
        raise Refusal("unsupported", f"{detail} For random slopes, use regression.", "/formula")
    if options.is_generalized or options.vcov != "classical":
        detail = "Variance components need the gaussian `family` and the classical `vcov`."
        raise Refusal("unsupported", f"{detail} Leave out both fields.")
    if method == "moments" and not _has_only_the_mean(formula):
        detail = "`method` moments takes the mean, and no other fixed term or offset."
        raise Refusal("invalid_request", f"{detail} Remove them, or use anova or reml.", "/method")
    if method == "moments" and options.weights is not None:
        raise Refusal("unsupported", "`method` moments takes no `weights`. Use anova or reml.")
    limits.VARIANCE_PARAMETERS.check(len(formula.random), "The model")
    return replace(formula, random=tuple(sorted(formula.random, key=lambda term: len(term.group))))


def _is_streamed(options: ModelOptions, formula: Formula, method: Method, data: Dataset) -> bool:
    plain = _has_only_the_mean(formula) and options.weights is None and _is_chain(formula)
    return method == "moments" or (method == "anova" and plain and data.n_rows > STREAMED_ROWS)


def _has_only_the_mean(formula: Formula) -> bool:
    return formula.terms == ((),) and not formula.offsets


def _is_chain(formula: Formula) -> bool:
    return all(set(outer.group) < set(inner.group) for outer, inner in pairwise(formula.random))
