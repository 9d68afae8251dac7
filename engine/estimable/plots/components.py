"""Variance components, and how far each level's mean is shrunk."""

import numpy as np

from estimable.core.errors import Refusal
from estimable.core.result import Plot
from estimable.models.components.decomposition import Decomposition, PredictedLevels
from estimable.plots.chart import (
    BLUE,
    GREY,
    LINE_HEIGHT,
    category,
    chart,
    field,
    labels,
    layer,
    measure,
    reference,
    rows,
)
from estimable.plots.means import Grouping
from estimable.plots.thinning import thin_levels

_MOST_TERMS = 6
_OPEN = {"fill": "white", "stroke": GREY, "size": 45}


def component_plot(found: Decomposition) -> Plot:
    kept, thinned = thin_levels(found.variances, "sources")
    sources, variances = [*found.labels, "Residual"], found.variances[kept]
    shares = variances / (found.variances.sum() or 1)
    data = rows(
        source=labels(sources[i] for i in kept),
        variance=variances,
        share=[f"{share:.1%}" for share in shares],
    )
    x = measure("variance", "Variance", domain=[0, 1.15 * float(variances.max()) or 1], nice=False)
    y = category("source", None)
    layers = [
        layer("bar", data, {"size": LINE_HEIGHT, "tooltip": {"content": "data"}}, x=x, y=y),
        layer("text", data, {"align": "left", "dx": 5}, x=x, y=y, text=field("share")),
    ]
    negative = "Negative estimates count as 0" if (found.raw < 0).any() else None
    remarks = ["With each one's share of the total", negative, thinned]
    return chart("Variance components", remarks, layers, 1.4 * LINE_HEIGHT * len(kept))


def shrinkage_plots(found: Decomposition, response: str, has_fixed: bool) -> dict[str, Plot]:
    try:
        effects = found.effects(found.variances)
    except Refusal:  # too many levels to predict, which must not cost the components
        return {}
    terms = list(zip(found.labels, effects, strict=True))[:_MOST_TERMS]
    return {f"shrinkage: {term}": _shrinkage(term, own, response, has_fixed) for term, own in terms}


def _shrinkage(term: str, levels: PredictedLevels, response: str, has_fixed: bool) -> Plot:
    """A level's mean would hold its fixed effects, so beside those the lines start from 0."""
    starts = np.zeros(len(levels.predicted)) if has_fixed else levels.deviations
    sizes = levels.predicted if has_fixed else levels.deviations
    kept, thinned = thin_levels(sizes, "levels")
    kept = kept[np.argsort(-sizes[kept], kind="stable")]
    names = Grouping.of({name: factor.take(kept) for name, factor in levels.factors.items()}).names
    data = rows(level=labels(names), observed=starts[kept], blup=levels.predicted[kept])
    centre = "what the fixed terms give" if has_fixed else "its overall mean"
    x = measure("observed", f"{response}, less {centre}", padding=12, nice=False)
    y = category("level", term)
    layers = [
        layer("rule", data, {"color": GREY}, x=x, x2=field("blup"), y=y),
        reference("x", 0),
        *[layer("point", data, _OPEN, x=x, y=y)] * (not has_fixed),
        layer("point", data, {"color": BLUE, "size": 45}, x=measure("blup"), y=y),
    ]
    remark = "Open: the level's mean. Filled: its predicted effect (BLUP)"
    if has_fixed:
        remark = "Each level's predicted effect (BLUP)"
    return chart(f"Shrinkage of {term}", [remark, thinned], layers, 15 * max(len(kept), 4))
