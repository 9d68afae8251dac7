"""The interaction of a two-way table, by its first two bilinear components."""

from collections.abc import Mapping

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.factor import Factor
from estimable.core.result import Plot
from estimable.plots.chart import (
    PALETTE,
    WIDTH,
    chart,
    field,
    labels,
    layer,
    legend,
    measure,
    reference,
    rows,
)
from estimable.plots.thinning import MOST_LEVELS


def biplots(factors: Mapping[str, Factor], values: Floats, vectors: Floats) -> dict[str, Plot]:
    """`vectors` are (components, row levels then column levels). Both share each singular value."""
    if not values[0]:
        return {}
    scores, shares, count = np.zeros((2, vectors.shape[1])), np.zeros(2), min(len(values), 2)
    scores[:count] = np.nan_to_num(vectors[:2]) * np.sqrt(values[:2, None])
    shares[:count] = values[:2] ** 2 / (values @ values)
    reach = 1.15 * float(np.abs(scores).max())  # one scale on both axes, or angles would mislead
    x, y = (
        measure(axis, f"Component {k + 1} ({shares[k]:.1%})", domain=[-reach, reach], nice=False)
        for k, axis in enumerate("xy")
    )
    layers = [reference("x", 0), reference("y", 0)]
    remarks = ["Levels that lie in the same direction interact positively"]
    sides = np.hsplit(scores, [len(next(iter(factors.values())).levels)])
    for side, (name, factor) in enumerate(zip(labels(factors), factors.values(), strict=True)):
        kept = np.argsort(-np.hypot(*sides[side]), kind="stable")[:MOST_LEVELS]
        across, up = sides[side][:, kept]
        names = labels(factor.levels[i] for i in kept)
        data = rows(x=across, y=up, level=names, factor=[name] * len(kept))
        if side:
            ray = {"color": PALETTE[side], "opacity": 0.5}
            layers.append(layer("rule", data, ray, x=x, y=y, x2={"datum": 0}, y2={"datum": 0}))
        text = {"dy": 12 if side else -10, "color": PALETTE[side], "limit": 90}
        layers += [
            layer("point", data, {"size": 45}, x=x, y=y, color=legend("factor", None)),
            layer("text", data, text, x=x, y=y, text=field("level")),
        ]
        if len(kept) < len(factor.levels):
            remarks.append(
                f"The {len(kept)} of {len(factor.levels):,} levels of {name} farthest out"
            )
    return {"biplot": chart(f"Biplot of {' × '.join(factors)}", remarks, layers, WIDTH)}
