"""Bootstrap distributions."""

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.result import Plot
from estimable.core.table import Table
from estimable.plots.chart import ORANGE, chart, percent, reference
from estimable.plots.distributions import bars
from estimable.plots.forest import forest, keys_of

_MOST_HISTOGRAMS = 12


def bootstrap_plots(table: Table, shifts: Floats, confidence: float) -> dict[str, Plot]:
    """`shifts` are (replicates, statistics): how far each replicate lies from the estimate."""
    estimate, low, high = map(table.numbers, ("estimate", "conf_low", "conf_high"))
    label, kind = keys_of(table, "by", "term"), table.cells("interval")[0]
    interval = f"{percent(confidence)} {'BCa' if kind == 'bca' else kind} interval"
    slopes = np.flatnonzero([not term.endswith("(Intercept)") for term in table.cells("term")])
    plots = {}
    if len(slopes):
        figures = estimate[slopes], low[slopes], high[slopes]
        plots["intervals"] = forest(
            "Bootstrap intervals", "Estimate", lambda i: label(slopes[i]), figures, f"{interval}s"
        )
    for i in np.flatnonzero(table.numbers("std_error") > 0)[:_MOST_HISTOGRAMS].tolist():
        values = estimate[i] + shifts[np.isfinite(shifts[:, i]), i]
        lines = [reference("x", estimate[i]), reference("x", low[i], high[i], dashed=True)]
        for line in lines:
            line["mark"] |= {"color": ORANGE, "strokeWidth": 1.5}
        remark = f"{len(values):,} replicates, the estimate and its {interval}"
        layers = [bars(values, label(i))[0], *lines]
        plots[f"distribution: {label(i)}"] = chart(f"Bootstrap of {label(i)}", [remark], layers)
    return plots
