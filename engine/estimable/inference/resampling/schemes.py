"""What a design lets be resampled: its rows, its clusters, or its crossed factors."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from estimable.core.context import Context
from estimable.core.errors import Refusal, listing, quote
from estimable.inference.resampling.counts import SamplingUnits
from estimable.inference.resampling.intervals import Interval
from estimable.models.clusters import FEW_CLUSTERS
from estimable.models.model import Model

Scheme = Literal["case", "residual", "wild", "cluster", "pigeonhole", "model", "parametric"]


class ResamplingPlan(NamedTuple):
    scheme: Scheme
    units: tuple[SamplingUnits, ...]
    """What the scheme takes as independent, and the jackknife leaves out."""
    crossed: tuple[SamplingUnits, ...]
    """The factors that cross one another, if any do."""


def plan_for(
    model: Model, scheme: Scheme | Literal["auto"], clusters: Sequence[str], context: Context
) -> ResamplingPlan:
    random = _outermost(
        [SamplingUnits(t.label, t.cells.count, t.cells.codes) for t in model.random]
    )
    factors = {name: model.clusters(name) for name in clusters}
    named = (
        tuple(SamplingUnits(name, len(f.levels), f.codes) for name, f in factors.items()) or random
    )
    for grouping in named:
        if grouping.levels < 2:
            detail = f"{quote(grouping.label)} has a single level, so there is nothing to resample."
            raise Refusal("insufficient_data", f"{detail} Leave it out of `clusters`.", "/clusters")
    outer = _outermost(named)
    if scheme == "auto":
        named = outer
        if outer:
            scheme = "cluster" if len(outer) == 1 else "pigeonhole"
        else:
            scheme = "case" if model.options.is_generalized else "wild"
    units: tuple[SamplingUnits, ...] = (SamplingUnits("rows", model.n),)
    if scheme in ("cluster", "pigeonhole"):
        if not named:
            detail = f"The `scheme` {scheme} needs `clusters`, or a model with random factors."
            raise Refusal("invalid_request", detail, "/clusters")
        units = named[:1] if scheme == "cluster" else named
    elif scheme in ("model", "parametric"):
        units = random or units
    _remark(scheme, units, (*outer, *random), context)
    if scheme == "case":
        _remark_on_counts(model, context)
    return ResamplingPlan(scheme, units, outer if len(outer) > 1 else ())


def default_interval(model: Model, scheme: Scheme) -> Interval:
    is_fixed_linear = not (model.random or model.options.is_generalized)
    has_new_errors = scheme in ("wild", "residual", "parametric")
    return "studentized" if is_fixed_linear and has_new_errors else "percentile"


def _outermost(groupings: Sequence[SamplingUnits]) -> tuple[SamplingUnits, ...]:
    """Those that are nested in no other, in their own order."""
    kept: list[SamplingUnits] = []
    for grouping in sorted(groupings, key=lambda grouping: grouping.levels):
        if not any(_is_nested(grouping, outer) for outer in kept):
            kept.append(grouping)
    return tuple(grouping for grouping in groupings if grouping in kept)


def _is_nested(inner: SamplingUnits, outer: SamplingUnits) -> bool:
    return inner is outer or (outer.codes is not None and outer.contains(inner.cells()))


def _remark(
    scheme: Scheme,
    units: Sequence[SamplingUnits],
    structure: Sequence[SamplingUnits],
    context: Context,
) -> None:
    ignored = [g.label for g in structure if not any(_is_nested(g, unit) for unit in units)]
    if ignored:
        context.note(
            "clusters_ignored",
            f"The {scheme} scheme does not resample the levels of "
            f"{listing(list(dict.fromkeys(ignored)))}. If rows that share one are alike, the "
            "errors are too small. The `scheme` auto respects the design.",
        )
    for unit in units:
        if unit.codes is not None and unit.levels < FEW_CLUSTERS:
            context.note(
                "few_clusters",
                f"{quote(unit.label)} has only {unit.levels} levels. With fewer than about "
                f"{FEW_CLUSTERS}, bootstrap intervals tend to be too short, studentized ones "
                "least so.",
            )


def _remark_on_counts(model: Model, context: Context) -> None:
    is_counted = model.weights is not None and (model.options.is_binomial or model.is_multinomial)
    are_outcomes = model.is_multinomial or not ((model.y > 0) & (model.y < 1)).any()
    if is_counted and (are_outcomes or model.n < FEW_CLUSTERS):
        context.note(
            "counted_rows",
            f"The case scheme draws the {model.n:,} rows whole, and not the trials that they "
            "count, so its errors can be far off. Send a row for each trial, or for a binomial "
            "model use the `scheme` parametric.",
        )
