"""Replicates one at a time, each by the model's own fit to the rows that were drawn."""

from dataclasses import replace

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.errors import Refusal
from estimable.core.factor import Cells, Factor, cross
from estimable.core.records import record
from estimable.design.design import RandomTerm
from estimable.design.functions import LinearFunctions
from estimable.inference.resampling.counts import Resamples, SamplingUnits
from estimable.inference.resampling.statistics import Statistics
from estimable.models.covariance import robust_covariance
from estimable.models.fit import Fit
from estimable.models.fitting import fit_model
from estimable.models.model import Model
from estimable.models.request import Clustered


@record
class Refits:
    statistics: Statistics
    studentized: bool

    def __call__(self, samples: Resamples) -> Floats:
        found = np.full((len(samples), 1 + self.studentized, len(self.statistics)), np.nan)
        for i, own in enumerate(found):
            sample = samples.take(np.array([i]))
            if (weights := sample.weights(slice(None))[0]).any():
                try:
                    model, clusters = self._resampled(sample, weights.astype(np.intp))
                    own[:] = self._answer(fit_model(model), clusters)
                except Refusal:
                    continue
        return found

    def _resampled(self, sample: Resamples, repeats: Ints) -> tuple[Model, list[str]]:
        """The model on these rows, and the names of its new factors of clusters."""
        model = self.statistics.fit.model
        if sample.responses is not None:
            model = replace(model, y=sample.responses[0])
        places = np.arange(len(repeats)).repeat(repeats)
        # A row's repeats run through all combinations of its clusters' copies.
        serial = np.arange(len(places)) - (repeats.cumsum() - repeats)[places]
        copies: list[tuple[SamplingUnits, Ints]] = []
        for grouping, counts in zip(sample.groupings, sample.factors(slice(None)), strict=True):
            serial, copy = np.divmod(serial, counts[0, places].astype(np.intp))
            if grouping.codes is not None:
                copies.append((grouping, copy))
        random = tuple(_relabelled(term, places, copies) for term in model.random)
        options = model.options.model_copy(update={"vcov": "classical", "df_method": "asymptotic"})
        model = replace(model.take(places), options=options, random=random)
        if random or not self.studentized:
            return model, []
        clusters = {
            f"{grouping.label}\0": _factor(_crossed([grouping.codes[places], copy]).codes)
            for grouping, copy in copies
            if grouping.codes is not None
        }
        frame = replace(model.frame, factors={**model.frame.factors, **clusters})
        return replace(model, frame=frame), list(clusters)

    def _answer(self, refit: Fit, clusters: list[str]) -> Floats:
        functions = self.statistics.functions
        shift = refit.solution.coefficients - self.statistics.fit.solution.coefficients
        found = [functions.times(shift)]
        if self.studentized:
            found.append(_errors(refit, functions, clusters))
        return np.where(refit.estimable(functions), found, np.nan)


def _errors(fit: Fit, functions: LinearFunctions, clusters: list[str]) -> Floats:
    """HC2 or clustered, summed over crossed factors; the model's own where it has no sandwich."""
    if np.isnan(fit.covariance.dispersion) or not fit.solution.rank:
        return np.zeros(len(functions))
    if (units := fit.row_units()) is None:
        return fit.std_errors(functions)
    variance = np.zeros(len(functions))
    kinds: list[Clustered | str] = [Clustered(cluster=name) for name in clusters]
    for kind in kinds or ["HC2"]:
        robust = robust_covariance(fit.model, fit.solution, units, fit.covariance, kind)
        own = functions.inner(robust.root) * robust.dispersion
        if clusters:  # without HC1's factor, like the batched fits; a t interval cancels it
            n = fit.model.n
            own *= robust.df / (robust.df + 1) * (n - fit.solution.rank) / (n - 1)
        variance += own
    return np.sqrt(variance)


def _relabelled(
    term: RandomTerm, places: Ints, copies: list[tuple[SamplingUnits, Ints]]
) -> RandomTerm:
    """A cluster that is drawn twice is two clusters, and so is each level nested in it."""
    own = [copy for grouping, copy in copies if grouping.contains(term.cells)]
    return replace(term, cells=_crossed([term.cells.codes[places], *own]))


def _crossed(codes: list[Ints]) -> Cells:
    return cross({str(i): _factor(own) for i, own in enumerate(codes)}, len(codes[0]))


def _factor(codes: Ints) -> Factor:
    return Factor(codes, ("",) * (int(codes.max()) + 1))
