"""The response as its family needs it: checked, and from labels or counts if need be."""

from typing import NamedTuple

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.core.frame import Frame
from estimable.design.formula import Variable
from estimable.design.options import DEFAULT_OPTIONS
from estimable.design.predictors import Covariate, index_of
from estimable.models.request import ModelOptions

_WHOLE = 1e-9


class Response(NamedTuple):
    y: Floats
    """A binomial response as proportions; a multinomial one as the codes of its outcomes."""
    weights: Floats | None
    outcomes: tuple[str, ...] = ()


def is_categorical(variable: Variable, options: ModelOptions, data: Dataset) -> bool:
    name = variable.column
    if options.family == "multinomial" or options.event is not None:
        if name is None:
            detail = f"The outcomes of {quote(variable.label)} must be a column's own levels."
            raise Refusal("invalid_request", detail, "/formula")
        return True
    labelled = name is not None and (name in options.factors or data.is_text(name))
    return labelled and options.is_binomial and options.trials is None


def read_response(response: Covariate, options: ModelOptions, frame: Frame) -> Response:
    weights = None if options.weights is None else frame.numbers(options.weights)
    if frame.is_summary:
        return Response(frame.numbers("mean"), None)
    if (name := response.variable.column) is not None and name not in frame.values:
        return _from_labels(name, options, frame, weights)
    y = response.values(frame)
    if options.family == "gaussian":
        return Response(y, weights)

    def refuse(wrong: Bools, rule: str) -> None:
        if wrong.any():
            cells = " and ".join(frame.cite(name, int(wrong.argmax())) for name in response.columns)
            raise Refusal(
                "invalid_data", f"{cells} does not fit the {options.family} family: {rule}"
            )

    family = options.distribution()
    if not family.reaches_bounds:
        refuse(y <= 0, "values must be above 0. For zeros, use tweedie with a power below 2.")
    refuse(y < family.lowest, "values cannot be negative. Correct it, or list it in `missing`.")
    counted = family.known_dispersion and not (options.is_binomial and options.trials is None)
    if counted:
        refuse(
            np.abs(y - np.rint(y)) > _WHOLE,
            "counts are whole. For other values, use a quasi family.",
        )
        y = np.rint(y)
    if options.trials is not None:
        trials = frame.numbers(options.trials)
        refuse(y > trials, f"it has more successes than {quote(options.trials)} has trials.")
        return Response(y / trials, trials if weights is None else trials * weights)
    refuse(y > family.highest, "give 0 and 1, or name the `event`, or for counts the `trials`.")
    if options.family == "binomial" and weights is None:
        refuse((y > 0) & (y < 1), "a proportion needs its totals as `weights`, or quasibinomial.")
    return Response(y, weights)


def _from_labels(
    name: str, options: ModelOptions, frame: Frame, weights: Floats | None
) -> Response:
    factor = frame.factors[name]
    reference = options.factors.get(name, DEFAULT_OPTIONS).reference
    if reference is not None and options.event is None:
        levels = list(factor.levels)
        levels.insert(0, levels.pop(index_of(reference, name, levels)))
        factor = factor.recode([levels.index(level) for level in factor.levels], levels)
    if options.event is not None:
        event = index_of(options.event, name, factor.levels)
    elif len(factor.levels) < 2:
        detail = f"{quote(name)} is {quote(factor.levels[0])} in every complete row."
        raise Refusal("insufficient_data", f"{detail} A model needs rows with another outcome.")
    elif options.family == "multinomial":
        return Response(factor.codes.astype(np.float64), weights, factor.levels)
    elif len(factor.levels) > 2:
        raise Refusal(
            "invalid_data",
            f"{quote(name)} has {len(factor.levels):,} outcomes: {listing(factor.levels)}. Name "
            "the `event` that counts as success against all others, or use the multinomial family.",
        )
    else:
        event = 1
    return Response((factor.codes == event).astype(np.float64), weights, (factor.levels[event],))
