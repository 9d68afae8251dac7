from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, isnan
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from estimable.analyses.examples import TRIAL
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.core.table import Count, CountKey, Number, Table, Tables, Text
from estimable.design.design import Term
from estimable.inference.coefficients import Coefficients, coefficient_table
from estimable.inference.terms import UNTESTABLE
from estimable.models.binding import bind
from estimable.models.fit import Fit, Move
from estimable.models.fitting import fit_model, note_weight_unit, remarked
from estimable.models.request import ModelRequest
from estimable.models.summaries import FitSummary, information_criteria

_TIE = 1e-9


class SelectRequest(ModelRequest):
    direction: Literal["backward", "forward", "both"] = "backward"
    """`backward` starts from the model; the others from the intercept, with the model as limit."""
    criterion: Literal["p", "aic", "bic"] = "p"
    p_remove: float = Field(0.10, ge=0, le=1)
    p_enter: float = Field(0.05, ge=0, le=1)

    def cost(self, data: Dataset) -> float:
        moves, fit = len(self.formulas_to_fit()[0].terms) ** 2, super().cost(data)
        refits = self.vcov != "classical" or self.is_generalized
        return fit + moves * (1e-4 + refits * fit)

    @model_validator(mode="after")
    def _cannot_circle(self) -> Self:
        if (self.direction, self.criterion) == ("both", "p") and self.p_enter > self.p_remove:
            raise ValueError("`p_enter` above `p_remove` would add and remove a term in turn")
        return self


class Steps(Table):
    """Each move with its test, and the model after it."""

    step: CountKey
    action: Text
    term: Text
    p_value: Number
    formula: Text
    r_squared: Number
    aic: Number
    deviance: Number
    df_residual: Count
    model_statistic: Number
    model_p_value: Number


class StepCoefficients(Coefficients):
    """The coefficients after each step."""

    step: CountKey


class SelectTables(Tables):
    steps: Steps
    step_coefficients: StepCoefficients | None
    coefficients: Coefficients
    fit: FitSummary


class _Step(NamedTuple):
    action: str
    term: str | None
    p_value: float | None
    fit: Fit


@analysis("select", example={"formula": "yield ~ variety*soil + variety*nitrogen", "data": TRIAL})
def select(request: SelectRequest, data: Dataset, context: Context) -> SelectTables:
    """Choose terms step by step, by p-value, AIC or BIC."""
    (model,) = bind(request, request.formulas_to_fit(), data, context)
    limits.SELECTION_TERMS.check(len(model.design.terms), "The model")
    if not model.design.has_intercept:
        raise Refusal("unsupported", "Selection keeps the intercept. Remove the `0 +` or `- 1`.")
    if model.random:
        raise Refusal("unsupported", "Selection takes no random terms. Use compare or anova.")
    if request.criterion != "p" and not request.distribution().has_likelihood:
        detail = f"The {request.family} family has no likelihood. Select by the `criterion` p."
        raise Refusal("unsupported", detail, "/criterion")
    request.refuse_penalty()
    _require_margins(model.design.terms)
    rows, coefficients = [], []
    passing: dict[str, str] = {}
    for number, step in enumerate(_path(fit_model(model), request, context)):
        s = step.fit.summary()
        figures = (s.r_squared, s.aic, s.deviance, s.df_residual, s.statistic, s.p_value)
        rows.append((number, step.action, step.term, step.p_value, _formula(step.fit), *figures))
        own = replace(context, notes=[])
        remarked(step.fit, own)
        if context.wants("step_coefficients"):
            table = coefficient_table(step.fit, request.confidence, own)
            coefficients.append(StepCoefficients(step=number, **vars(table)))
        for note in own.notes:
            passing.setdefault(note.code, f"At step {number}: {note.message}")
    final = remarked(step.fit, context)
    if context.wants("step_coefficients"):
        context.notes += [note for note in own.notes if note not in context.notes]
    else:
        table = coefficient_table(final, request.confidence, context)
    for code, message in passing.items():
        if all(note.code != code for note in context.notes):
            context.note(code, message)
    if request.criterion != "p":
        advice = "Moves were judged with precision weights of mean 1, so `aic` may rise in a step."
        note_weight_unit(final, f"{advice} If the weights count rows, repeat the rows.", context)
    context.note(
        "post_selection",
        "The data chose these terms, so their p-values are too small, their intervals too narrow "
        "and the fit too good. Confirm the model on new data.",
    )
    return SelectTables(
        steps=Steps.of_rows(rows),
        step_coefficients=StepCoefficients.concatenate(coefficients),
        coefficients=table,
        fit=final.summary(),
    )


def _require_margins(terms: Sequence[Term]) -> None:
    """In a:x + b:x, the coding of b leans on a:x, and would be wrong once that term had left."""
    for term in terms:
        for factor, basis in term.bases.items():
            rest = term.members - {factor}
            if basis.width < factor.size and all(other.members != rest for other in terms):
                margin = ":".join(p.label for p in term.predictors if p in rest)
                raise Refusal(
                    "invalid_design",
                    f"{quote(term.label)} shares {quote(margin)} with another term, so they cannot "
                    f"move apart. Add {quote(margin)} to the model.",
                )


def _path(full: Fit, request: SelectRequest, context: Context) -> Iterator[_Step]:
    terms = full.design.terms
    inside = {term: {t for t in terms if t.members < term.members} for term in terms}
    kept = list(terms if request.direction == "backward" else terms[:1])
    fit, visited = full if len(kept) == len(terms) else full.restrict(kept), {frozenset(kept)}
    yield _Step("start", None, None, fit)
    while True:
        present, needed = frozenset(kept), set().union(*(inside[term] for term in kept))
        may_leave = set() if request.direction == "forward" else present - needed
        may_enter = set() if request.direction == "backward" else set(terms) - present
        movable = [
            term
            for term in terms[1:]
            if term in may_leave or (term in may_enter and inside[term] <= present)
            if present ^ {term} not in visited
        ]
        moves = _moves(full, fit, kept, movable)
        chosen = (
            _by_p(moves, kept, request)
            if request.criterion == "p"
            else _by_criterion(moves, kept, fit, request)
        )
        if chosen is None:
            if request.criterion == "p":
                _note_unmoved(moves, fit, context)
            return
        kept = [term for term in terms if (term in present) != (term is chosen)]
        visited.add(frozenset(kept))
        fit = full.restrict(kept)
        yield _Step(
            "remove" if chosen in present else "add", chosen.label, moves[chosen].test.p_value, fit
        )


def _moves(full: Fit, fit: Fit, kept: Sequence[Term], movable: Sequence[Term]) -> dict[Term, Move]:
    """Removals ask the current fit, which is smaller, and quicker once aliased terms are gone."""
    own = dict(zip(kept, fit.design.terms, strict=True))
    leaving, entering = [t for t in movable if t in own], [t for t in movable if t not in own]
    moves = [*fit.moves(fit.design.terms, fit, [own[term] for term in leaving])]
    moves += full.moves(kept, fit, entering)
    found = zip(leaving + entering, moves, strict=True)
    return {term: move for term, move in found if term in own or move.test.df}  # or it adds nothing


def _note_unmoved(moves: dict[Term, Move], fit: Fit, context: Context) -> None:
    untested = [term.label for term, move in moves.items() if move.test.df and isnan(move.test.f)]
    if untested and fit.covariance.robust:
        context.note(
            "untested_terms",
            f"The robust covariance cannot test {listing(untested)}, so selection could not move "
            f"it, however much it matters: {UNTESTABLE}. Mend that, or leave out `vcov`.",
        )


def _by_p(moves: dict[Term, Move], kept: Sequence[Term], request: SelectRequest) -> Term | None:
    # A term without degrees of freedom adds nothing, so it is the first to go.
    p = {term: move.test.p_value if move.test.df else inf for term, move in moves.items()}
    if weak := [term for term in moves if term in kept and p[term] > request.p_remove]:
        return max(reversed(weak), key=p.__getitem__)
    p |= {term: 0.0 for term, move in moves.items() if _explains_all(move)}
    strong = [term for term in moves if term not in kept and p[term] < request.p_enter]
    return min(strong, key=lambda term: (p[term], -moves[term].test.f), default=None)


def _by_criterion(
    moves: dict[Term, Move], kept: Sequence[Term], fit: Fit, request: SelectRequest
) -> Term | None:
    name: Literal["aic", "bic"] = "bic" if request.criterion == "bic" else "aic"
    changes = {}
    for term, move in moves.items():
        gain = (move.log_likelihood - fit.log_likelihood) / fit.weight_unit
        change = information_criteria(gain, move.parameters - fit.parameters, fit.cases)[name]
        if (term in kept and not move.test.df) or (term not in kept and _explains_all(move)):
            change = -inf
        if change < -_TIE:
            changes[term] = change
    return min(changes, key=changes.__getitem__, default=None)


def _explains_all(move: Move) -> bool:
    """A perfect fit has no test, but is the best move there is."""
    return isnan(move.test.f) and move.test.sum_sq > 0 and move.test.df_error > 0


def _formula(fit: Fit) -> str:
    labels = [term.label for term in fit.design.terms[1:]] or ["1"]
    offsets = [offset.label for offset in fit.design.offsets]
    return f"{fit.model.response.label} ~ {' + '.join(labels + offsets)}"
