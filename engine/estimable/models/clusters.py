"""Notes on clustered errors that rest on too few clusters."""

from collections.abc import Iterator

import numpy as np

from estimable.core.context import Context
from estimable.core.errors import listing, quote
from estimable.core.factor import Factor, cross
from estimable.models.fit import Fit
from estimable.models.model import Model

FEW_CLUSTERS = 20

_FEW_WITH_A_LEVEL, _SAMPLE_ROWS = 5, 256


def note_few_clusters(fit: Fit, context: Context) -> None:
    model = fit.model
    if (name := model.options.cluster) is not None:
        count = len(model.clusters(name).levels)
        if count <= fit.rank - fit.design.has_intercept:
            context.note(
                "singular_covariance",
                f"{count} clusters cannot test more than {count - 1} coefficients at once, so the "
                "overall test is null.",
            )
        if count < FEW_CLUSTERS:
            context.note(
                "few_clusters",
                f"{quote(name)} has only {count} clusters. With fewer than about "
                f"{FEW_CLUSTERS}, clustered standard errors tend to be too small.",
            )
        if rare := list(_in_few_clusters(model, name)):
            context.note(
                "rare_in_clusters",
                f"Some value of {listing(rare)} occurs in fewer than {_FEW_WITH_A_LEVEL} clusters. "
                "The clustered errors of its effects are too small, and with one cluster near 0: "
                "do not rely on their tests.",
            )


def _in_few_clusters(model: Model, cluster: str) -> Iterator[str]:
    """Factors, and columns that only tell two groups apart."""
    frame, clusters = model.frame, model.clusters(cluster)
    groupings = {name: frame.factors[name] for name in model.design.factors}
    for name in model.design.covariate_columns:
        if len(np.unique(frame.block(slice(0, _SAMPLE_ROWS)).numbers(name))) <= 2:
            groupings[name] = Factor.of_numbers(frame.numbers(name))
    for name, own in groupings.items():
        if name == cluster:
            yield name
        elif name in model.design.factors or len(own.levels) == 2:
            met = cross({"own": own, "cluster": clusters}, frame.n_rows).factors["own"]
            if np.bincount(met.codes).min() < min(_FEW_WITH_A_LEVEL, len(clusters.levels)):
                yield name
