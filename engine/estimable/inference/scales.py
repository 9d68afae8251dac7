"""From the model's scale back to the response's own."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.table import Number, Table
from estimable.design.expressions import Call, Chain
from estimable.inference.estimates import Estimates, InferenceColumns
from estimable.models.fit import Fit
from estimable.models.links import LINKS

_Undo = Callable[[Floats], Floats]

_ANTILOGS: dict[str, _Undo] = {"log": np.exp, "log2": np.exp2, "log10": lambda x: 10.0**x}
_INVERSES: dict[str, _Undo] = _ANTILOGS | {"sqrt": lambda x: np.maximum(x, 0) ** 2}


class Means(Table):
    estimate: Number
    std_error: Number
    df: Number
    conf_low: Number
    conf_high: Number
    mean: Number
    mean_low: Number
    mean_high: Number


class MeanColumns(TypedDict):
    estimate: Floats
    std_error: Floats
    df: Floats | float
    conf_low: Floats
    conf_high: Floats
    mean: Floats
    mean_low: Floats
    mean_high: Floats


class RatioColumns(TypedDict, total=False):
    ratio: Floats
    ratio_low: Floats
    ratio_high: Floats


def mean_columns(
    fit: Fit, estimates: Estimates, confidence: float, context: Context | None = None
) -> MeanColumns:
    low, high = estimates.confidence_interval(confidence)
    undo, link, centre = response_inverse(fit), fit.link, estimates.estimate
    ends = [low, high]
    if link.one_sided:
        ends = [np.where(end * centre < 0, np.copysign(0, centre), end) for end in ends]
    first, second = (undo(link.mean(end)) for end in ends)
    if context and link.one_sided and (~np.isfinite(first + second) & np.isfinite(low)).any():
        context.note(
            "open_interval",
            "Some intervals reach 0 on the scale of the link, where the mean is infinite, so that "
            "limit is null. The log link avoids this.",
        )
    mean = undo(link.mean(centre))
    if link.one_sided and (beyond := _lack_a_mean(fit, centre, context)).any():
        mean[beyond] = first[beyond] = second[beyond] = np.nan
    if context and np.isinf([mean] if link.one_sided else [mean, first, second]).any():
        _note_overflow("means", context)
    return MeanColumns(
        estimate=centre,
        std_error=estimates.std_error,
        df=estimates.df,
        conf_low=low,
        conf_high=high,
        mean=mean,
        mean_low=np.minimum(first, second),
        mean_high=np.maximum(first, second),
    )


def _lack_a_mean(fit: Fit, centre: Floats, context: Context | None) -> Bools:
    may_be_negative = fit.link is LINKS["inverse"] and fit.model.options.distribution().lowest < 0
    beyond: Bools = (centre < 0) & (not may_be_negative)
    if context and beyond.any():
        context.note(
            "out_of_range",
            "Some estimates are below 0 on the scale of the link, where the model has no mean, so "
            "it is null. The log link avoids this.",
        )
    return beyond


def ratio_columns(
    columns: InferenceColumns, antilog: _Undo | None, context: Context
) -> RatioColumns:
    if antilog is None:
        return RatioColumns()
    logs = np.array([columns["estimate"], columns["conf_low"], columns["conf_high"]])
    ratios = np.where(np.isinf(logs), np.nan, antilog(logs))
    if np.isinf(ratios).any():
        _note_overflow("ratios", context)
    return RatioColumns(ratio=ratios[0], ratio_low=ratios[1], ratio_high=ratios[2])


def _note_overflow(what: str, context: Context) -> None:
    context.note(
        "overflow",
        f"Some {what} or their limits are too large for a number, and are null. Read `estimate` "
        "and its interval, which are on the model's scale.",
    )


def link_antilog(fit: Fit) -> _Undo | None:
    return np.exp if fit.link.gives_ratios else None


def difference_antilog(fit: Fit) -> _Undo | None:
    """What turns a difference of two means into their ratio, if anything does."""
    match fit.model.response.variable.expression:
        case Call(function, str()) if function in _ANTILOGS and fit.link is LINKS["identity"]:
            return _ANTILOGS[function]
    return link_antilog(fit)


def response_inverse(fit: Fit) -> _Undo:
    match fit.model.response.variable.expression:
        case Call(function, str()) if function in _INVERSES:
            return _INVERSES[function]
        case Call(
            function,
            Chain(str(), [("+" | "-" as sign, float(shift))])
            | Chain(float(shift), [("+" as sign, str())]),
        ) if function in _INVERSES:
            added = shift if sign == "+" else -shift
            return lambda values: _INVERSES[function](values) - added
    return np.positive


def modelled_label(fit: Fit) -> str:
    """What the model's response is, before any link."""
    model, label = fit.model, fit.model.response.label
    if model.outcomes:
        return f"P({label} = {model.outcomes[0]})" if len(model.outcomes) == 1 else f"P({label})"
    return label if model.options.trials is None else f"{label} / {model.options.trials}"


def mean_label(fit: Fit) -> str:
    """What the column `mean` is a mean of."""
    undone = response_inverse(fit) is not np.positive
    return fit.model.response.columns[0] if undone else modelled_label(fit)
