"""Whether one model lies within another, judged by the space that their columns span."""

from dataclasses import replace

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.factor import parent_of
from estimable.core.frame import Frame
from estimable.design.design import Design, RandomTerm
from estimable.design.predictors import Covariate
from estimable.models.fit import Fit
from estimable.models.model import Model
from estimable.models.reduction import triangle_for
from estimable.numerics.least_squares import ESTIMABILITY, solve
from estimable.numerics.triangle import row_norms


def plainly_nested(smaller: Design, larger: Design) -> bool:
    """By their terms alone, which spares a pass over the rows."""
    same_offsets = [o.variable for o in smaller.offsets] == [o.variable for o in larger.offsets]
    return same_offsets and _terms(smaller) <= _terms(larger)


def random_terms_nested(smaller: Model, larger: Model) -> bool:
    """Whether each random term is a special case of one of the larger model's."""
    return all(
        any(_lies_within(inner, outer, larger.frame) for outer in larger.random)
        for inner in smaller.random
    )


def _lies_within(inner: RandomTerm, outer: RandomTerm, frame: Frame) -> bool:
    """By the span of their effects. (1|g:f) is within (f|g), as an effect for each level of f."""
    if parent_of(inner.cells, outer.cells) is None:
        return False
    finer = inner.cells.count > outer.cells.count
    named = [name for name in inner.cells.factors if name not in outer.cells.factors]
    divisions = (named, outer.effects.factors) if finer else ([],)
    return any(_is_spanned(inner, outer, list(names), frame) for names in divisions)


def _is_spanned(inner: RandomTerm, outer: RandomTerm, names: list[str], frame: Frame) -> bool:
    """If the factors `names` divide the outer term's levels into the inner one's."""
    parts, divided = frame.cells(names), frame.cells([*outer.cells.factors, *names])
    is_same = divided.count == inner.cells.count and parent_of(divided, inner.cells) is not None
    if not is_same or parts.count > outer.effects.width:
        return False
    indicators = parts.codes == np.arange(parts.count)[:, None]
    effects = (indicators[:, None] * inner.effects.encode(frame)).reshape(-1, frame.n_rows).T
    basis = np.linalg.qr(outer.effects.encode(frame).T)[0]
    left = effects - basis @ (basis.T @ effects)
    return bool((row_norms(left.T) <= ESTIMABILITY * row_norms(effects.T)).all())


def _terms(design: Design) -> set[frozenset[object]]:
    """Not by label: a column may be named like an interaction or a call."""
    return {
        frozenset(p.variable if isinstance(p, Covariate) else p.name for p in term.predictors)
        for term in design.terms
    }


def restriction(smaller: Fit, larger: Fit) -> tuple[Floats, Floats] | None:
    """L and c such that Lβ = c makes the larger model the smaller; None if there are none."""
    model, designs = larger.model, (larger.design, smaller.design)
    both = replace(
        larger.design.subset(t for d in designs for t in d.terms if t.predictors), offsets=()
    )
    gap = np.zeros(model.frame.n_rows)
    gap += smaller.design.offset(model.frame) - larger.design.offset(model.frame)
    triangle = triangle_for(replace(model, design=both, y=gap))
    if model.frame.is_summary:
        triangle[:, -1] = 0  # the cells' own variances are no part of the gap
    split = 1 + larger.design.width - larger.design.has_intercept
    outer = [*[0] * larger.design.has_intercept, *range(1, split)]
    inner = [*[0] * smaller.design.has_intercept, *range(split, len(triangle) - 1)]
    alone, together = solve(triangle, outer), solve(triangle, outer + inner)
    if together.rank > alone.rank or not alone.fits_exactly(
        float(np.linalg.norm(triangle[1:, -1]))
    ):
        return None
    reached = together.upper[:, len(outer) :][:, smaller.structure.kept[: len(inner)]]
    beyond = np.linalg.qr(reached, mode="complete")[0][:, reached.shape[1] :].T
    return beyond @ together.upper[:, : len(outer)], beyond @ together.effects
