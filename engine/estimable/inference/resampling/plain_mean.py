"""The error of the response's plain mean in crossed data, by three methods."""

from dataclasses import replace
from math import isnan, sqrt

from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.records import cached_property, record
from estimable.design.design import Design
from estimable.inference.resampling.intervals import moments
from estimable.inference.resampling.resamplers import Resampler, resampler_for
from estimable.inference.resampling.schemes import ResamplingPlan
from estimable.inference.resampling.statistics import of_coefficients
from estimable.models.components.moments import std_error_of_mean
from estimable.models.linear import LinearFit, fit_linear
from estimable.models.model import Model


@record
class PlainMean:
    model: Model
    plan: ResamplingPlan

    @classmethod
    def of(cls, model: Model, plan: ResamplingPlan) -> "PlainMean | None":
        """None without crossed factors, or for outcomes that have no mean."""
        return cls(model, plan) if plan.crossed and not model.is_multinomial else None

    def resampler(self) -> Resampler | None:
        """None where the request's own statistic is this one."""
        model, (_, units, crossed) = self.model, self.plan
        extras = model.design.predictors or model.design.offsets or model.random
        is_plain = not (extras or model.options.is_generalized or model.weights is not None)
        if is_plain and units == crossed:
            return None
        return resampler_for(
            of_coefficients(self._fit), ResamplingPlan("pigeonhole", crossed, ()), False
        )

    def std_errors(self, replicates: Floats, context: Context) -> dict[str, float]:
        model = self.model
        groups = [term.cells for term in model.random] or [g.cells() for g in self.plan.crossed]
        if isnan(components := std_error_of_mean(model.y, groups)):
            detail = "The data cannot tell the crossed factors' variances apart"
            context.note("not_estimable", f"{detail}, so the error by `components` is null.")
        return {
            "naive": sqrt(self._fit.deviance / (model.n - 1) / model.n),
            "pigeonhole": float(moments(replicates)[1]),
            "components": components,
        }

    @cached_property
    def _fit(self) -> LinearFit:
        options = self.model.options.model_copy(update={"vcov": "classical"})
        design = Design.of([()], [])
        return fit_linear(
            replace(self.model, options=options, design=design, weights=None, random=())
        )
