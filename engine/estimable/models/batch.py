"""The linear fits of several responses, from one binding and one pass over their rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field, replace

import numpy as np

from estimable.core.arrays import EPSILON, Floats
from estimable.core.context import Batch, Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable.core.memo import Memo
from estimable.core.records import cached_property, record
from estimable.core.result import Note
from estimable.design.design import Term
from estimable.design.formula import Variable
from estimable.design.predictors import Covariate
from estimable.models.binding import bind
from estimable.models.linear import LinearFit, fit_solved
from estimable.models.model import Model
from estimable.models.reduction import design_columns, triangle_for
from estimable.models.request import ModelRequest
from estimable.numerics.least_squares import Solution, solve
from estimable.numerics.triangle import row_norms

# A response that is nearly constant, or nearly fitted, needs the care of a fit of its own.
_LEAST_SPREAD, _LEAST_RESIDUAL = 1e3 * EPSILON, 1e-2
_REMEMBERED = 64


@record
class _Shared:
    model: Model
    notes: Sequence[Note]
    design_triangle: Floats
    responses: dict[str, tuple[Covariate, Floats]]
    """Each with its column of the triangle."""
    memo: Memo = field(default_factory=lambda: Memo(_REMEMBERED))

    def fit(self, name: str) -> LinearFit:
        (response, column), triangle = self.responses[name], self.design_triangle.copy()
        triangle[:, -1] = column
        design, frame = self.model.design, self.model.frame
        if design.has_intercept and self._geometry.is_full_rank:
            solution = self._geometry.of_response(column)
        else:
            solution = solve(triangle, design_columns(design))
        model = replace(self.model, response=response, y=frame.numbers(name))
        return fit_solved(model, triangle, solution, self.memo)

    @cached_property
    def _geometry(self) -> Solution:
        return solve(self.design_triangle, design_columns(self.model.design))


def fit_in_batch(
    request: ModelRequest, data: Dataset, batch: Batch, context: Context
) -> LinearFit | None:
    """None for a response that must be fitted alone, such as one with gaps."""
    if batch.shared is None:
        batch.shared = False
        with suppress(Refusal):  # each response then meets it, in its own words
            batch.shared = _share(request, data, batch.responses) or False
    shared = batch.shared
    if not (isinstance(shared, _Shared) and request.response in shared.responses):
        return None
    for note in shared.notes:
        context.note(note.code, note.message)
    return shared.fit(request.response)


def _share(request: ModelRequest, data: Dataset, names: Sequence[str]) -> _Shared | None:
    if request.is_generalized:
        return None
    declared, context = request.required_columns(), Context()
    values = _complete_columns(data, [name for name in names if name not in declared])
    if len(values) < 2:
        return None
    first = next(iter(values))
    formulas = request.model_copy(update={"response": first}).formulas_to_fit()
    if any(formula.random or formula.offsets for formula in formulas):
        return None
    (model,) = bind(request, formulas, data, context)
    frame, design = model.frame, model.design
    others = [name for name in values if name not in frame.values and name not in frame.factors]
    model = replace(model, frame=replace(frame, values={**values, **frame.values}))

    # The other responses stand after the design's columns, so that one triangle holds them all.
    responses = [Covariate(Variable.named(name)) for name in others]
    added = [Term((response,), {}, 0, 1) for response in responses]
    joint = triangle_for(replace(model, design=design.subset([*design.terms, *added])))
    width = design_columns(design).stop
    columns = np.column_stack([joint[:width, width:].T, row_norms(joint[width:, width:].T)])
    spread = row_norms(columns[:, 1:])
    is_plain = spread > _LEAST_SPREAD * np.abs(columns[:, 0])
    is_plain &= columns[:, -1] > _LEAST_RESIDUAL * spread
    each = zip([*responses, model.response], columns, is_plain.tolist(), strict=True)
    plain = {response.label: (response, column) for response, column, kept in each if kept}
    return _Shared(model, context.notes, joint[: width + 1, : width + 1].copy(), plain)


def _complete_columns(data: Dataset, names: Sequence[str]) -> dict[str, Floats]:
    complete = {}
    for name in names:
        with suppress(Refusal):
            values, missing, censored = data.numbers(name)
            if missing is None and censored is None:
                complete[name] = values
    return complete
