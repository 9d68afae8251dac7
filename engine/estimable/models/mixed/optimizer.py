"""The best optimum: where the descents start, and whether the data identify one at all."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.errors import Refusal, listing
from estimable.design.design import RandomTerm
from estimable.models.mixed.criterion import Point, Problem, entries
from estimable.models.mixed.descent import descend, is_large
from estimable.models.mixed.starts import moment_start, within_starts

_FEW_LEVELS = 15
_ROWS_PER_PARAMETER = 10
_RANDOM_STARTS, _ROWS_SEARCHED = 32, 1_000  # the fewer the rows, the more optima


def minimize(problem: Problem, start: Sequence[Floats] | None = None) -> Point:
    """Without a start it takes several, where there can be more than one optimum."""
    if start is not None:
        return descend(Point(problem, start))
    if is_large(problem):
        first = Point(problem, moment_start(problem))
        if _confounded(first, first.average_information()):  # only a hint: it depends on y
            _identified_start(problem)
        return _or_from_within(descend(first))
    return _or_from_within(_search(_identified_start(problem)))


def _or_from_within(best: Point) -> Point:
    for covariances in within_starts(best):
        best.leave()
        start = Point(best.problem, covariances)
        try:
            best = min(best, descend(start, [best]), key=lambda point: point.deviance)
        except Refusal:
            if start.deviance < best.deviance:
                raise
    return best


def _search(first: Point) -> Point:
    """The best of several descents. Slopes that few levels leave singular have the most optima."""
    problem, optima, refusals = first.problem, list[Point](), []
    has_few_levels = min(_telling_levels(placed.term) for placed in problem.terms) < _FEW_LEVELS

    def are_regular() -> bool:
        return bool(optima) and all(s.values[0] for optimum in optima for s in optimum.spectra)

    def starts() -> Iterator[Point]:
        yield first
        if are_regular() and not has_few_levels:
            return
        yield Point(problem, moment_start(problem))
        yield Point(problem, [0 * covariance for covariance in first.covariances])
        slopes = any(term.term.effects.predictors for term in problem.terms)
        ample = problem.df >= _ROWS_PER_PARAMETER * len(first.gradient)
        count = min(_RANDOM_STARTS, _ROWS_SEARCHED // max(problem.df, len(first.gradient) ** 2))
        generator = np.random.default_rng(0)
        for _ in range(count if slopes and not (are_regular() and ample) else 0):
            roots = [
                generator.normal(size=(t.width, t.width)) * 10 ** generator.uniform(-1, 3, t.width)
                for t in problem.terms
            ]
            yield Point(problem, [root @ root.T for root in roots])

    for start in starts():
        try:
            optima.append(descend(start, optima))
        except Refusal as refusal:
            refusals.append(refusal)
    if not optima:
        raise refusals[0]
    return min(optima, key=lambda point: point.deviance)


def _telling_levels(term: RandomTerm) -> int:
    """Those with more rows than effects."""
    return int(np.count_nonzero(np.bincount(term.cells.codes) > term.effects.width))


def _confounded(point: Point, information: Floats) -> list[RandomTerm]:
    """The terms behind a change in Γ of which the data can show nothing."""
    terms = [t.term for t in point.problem.terms for _ in entries(t.width)]
    levels = np.array([term.cells.count for term in terms])
    scale = np.sqrt(np.maximum(information.diagonal(), 1e-2 * levels))
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    return list(compress(terms, (np.abs(vectors[:, 0]) > 0.01) & (values[0] < 1e-12)))


def _identified_start(problem: Problem) -> Point:
    start = [np.eye(term.width) for term in problem.terms]
    # Only the restricted likelihood shows that the fixed terms absorb a variance.
    point = Point(problem if problem.restricted else Problem(problem.products, True), start)
    if not (involved := _confounded(point, point.expected_information())):
        return point if problem.restricted else Point(problem, start)
    fix = (
        "A random term needs repeated rows in its levels, and groups of its own. Remove it; or if "
        "its column x is also meant as a slope, write x + (1|factor(x))."
    )
    if any(term.effects.factors for term in involved):
        fix = (
            "A factor f before the bar must vary within the groups g, and || does not make its "
            "levels independent. Write (f|g), or (1|g) + (1|g:f) for one variance of all levels."
        )
    elif any(term.effects.covariates for term in involved):
        fix = (
            "A random slope must vary within its groups, and with || be centred near zero. Give "
            "each group its intercept only once."
        )
    labels = listing(list(dict.fromkeys(term.label for term in involved)))
    raise Refusal(
        "invalid_design",
        f"The data cannot tell the variances of {labels} from one another, from the residual or "
        f"from the fixed terms. {fix}",
    )
