"""Which method serves each scheme for each kind of model, and what it costs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Floats
from estimable.core.errors import Refusal
from estimable.inference.resampling.counts import Resamples, SamplingUnits
from estimable.inference.resampling.effects import NewEffects
from estimable.inference.resampling.refits import Refits
from estimable.inference.resampling.residuals import NewErrors
from estimable.inference.resampling.responses import simulator
from estimable.inference.resampling.schemes import ResamplingPlan
from estimable.inference.resampling.statistics import Statistics
from estimable.inference.resampling.weighted import BatchedLeastSquares, BatchedScoring
from estimable.models.fit import Fit
from estimable.models.generalized.fit import LikelihoodFit
from estimable.models.linear import LinearFit
from estimable.models.mixed.fit import MixedFit
from estimable.models.request import ModelOptions
from estimable.numerics.replicates import Draw

# Work is counted in the multiplications that a matrix product would do in the same time.
_SIGN, _PICK, _WORKING_ROW, _REFIT_ROW, _REFIT = 20, 120, 300, 10_000, 6e7
_STUDENTIZED, _ITERATIONS = 3, 6
_CACHED_VALUES, _BATCH_VALUES = 200_000, 8_000_000
_WEIGHTED_BATCH, _ERRORS_BATCH, _SIGNS_BATCH = 64, 8, 96


class Resampler(NamedTuple):
    draw: Draw
    operations: float
    """Of one replicate."""
    batch: int
    """The replicates that are drawn at once."""
    threaded: bool
    """False for refits that are mostly Python, where threads would only contend."""
    refit: Callable[[Resamples], Floats]
    """For the jackknife, and for the data's own standard errors."""
    refit_operations: float
    refit_batch: int


def resampler_for(statistics: Statistics, plan: ResamplingPlan, studentized: bool) -> Resampler:
    fit, scheme = statistics.fit, plan.scheme
    if not fit.df_residual and not (scheme == "parametric" and fit.has_known_dispersion):
        raise Refusal(
            "invalid_design",
            f"The model is saturated: it has a parameter for every row, so the {scheme} scheme has "
            "no variation to resample. Leave out the highest interaction, or add replicates.",
        )
    if not statistics.answerable.any():
        return _idle((1 + studentized, len(statistics)))
    counted = _counted(statistics, plan.units, studentized)
    if scheme in ("case", "cluster", "pigeonhole"):
        return counted
    n, rank = fit.model.n, fit.rank
    if isinstance(fit, LinearFit):
        limits.RESAMPLED_VALUES.check(n * rank)
        held = len(statistics) * rank
        batch = _batch(n, max(_ERRORS_BATCH, rank), max(n, held))
        errors = NewErrors(fit, statistics, studentized)
        draw, each = errors.parametric if scheme == "parametric" else errors.residual, _PICK + rank
        if scheme == "wild":
            draw, each, batch = (
                errors.wild,
                _SIGN + rank,
                _batch(n, _SIGNS_BATCH, max(n // 4, held)),
            )
        each += studentized * (2 * each + min(len(statistics), rank**2))
        return counted._replace(draw=draw, operations=n * each + held, batch=batch)
    if isinstance(fit, MixedFit) and scheme in ("model", "parametric"):
        effects = NewEffects(fit, statistics, studentized)
        return counted._replace(draw=effects.model if scheme == "model" else effects.parametric)
    if isinstance(fit, LikelihoodFit) and scheme == "parametric":
        simulate = simulator(fit)

        def simulated(generator: np.random.Generator, size: int) -> Floats:
            whole = Resamples.whole(plan.units, size)
            return counted.refit(replace(whole, responses=simulate(generator, size)))

        return counted._replace(draw=simulated)
    others = "cluster, model or parametric" if fit.model.random else "case or parametric"
    detail = f"The `scheme` {scheme} needs the residuals of a linear model. Use {others}."
    raise Refusal("unsupported", detail, "/scheme")


def seconds_each(
    options: ModelOptions, is_wild: bool, studentized: bool, fit_seconds: float
) -> float:
    """Of one replicate, from the estimate for one fit, before the data are bound."""
    if any(formula.random for formula in options.formulas_to_fit()) or not _is_batched(options):
        return fit_seconds + 5e-3
    per_fit = 200 if is_wild and not options.is_generalized else 25
    return fit_seconds / per_fit * (_STUDENTIZED if studentized else 1) + 2e-6


def _counted(
    statistics: Statistics, units: Sequence[SamplingUnits], studentized: bool
) -> Resampler:
    """Refits of rows that are drawn, alone or in clusters."""
    fit = statistics.fit
    n, rank, levels = fit.model.n, fit.rank, sum(unit.levels for unit in units)
    held = max(levels, rank * max(rank, len(statistics)))
    refit: Callable[[Resamples], Floats]
    if isinstance(fit, LinearFit) or _is_scored(fit):
        refit = (BatchedLeastSquares if isinstance(fit, LinearFit) else BatchedScoring)(
            statistics, tuple(units), studentized
        )
        if studentized and units[0].codes is not None:
            limits.RESAMPLED_VALUES.check(refit.n_rows * rank * len(units))
            held = max(held, refit.n_rows, levels * rank)
        each = _PICK + rank**2 / 2
        if isinstance(refit, BatchedScoring):
            each = _ITERATIONS * (each + _WORKING_ROW)
        operations = refit.n_rows * each + 100 * rank**2 + 3 * rank**3 + len(statistics) * rank
        if studentized:
            operations = _STUDENTIZED * operations + len(statistics) * rank**2
        batch, threaded = _batch(refit.n_rows, _WEIGHTED_BATCH, held), True
    else:
        refit, crossed = Refits(statistics, studentized), 0
        if isinstance(fit, MixedFit):
            crossed = fit.point.m
        operations = _REFIT + n * (_REFIT_ROW + 20 * rank**2) + 20 * (crossed + rank) ** 3
        batch, threaded = _batch(n, 1, held), False

    def draw(generator: np.random.Generator, size: int) -> Floats:
        return refit(Resamples.drawn(units, generator, size))

    return Resampler(draw, operations, batch, threaded, refit, operations, batch)


def _idle(shape: tuple[int, int]) -> Resampler:
    """Where every figure is null anyway."""

    def nothing(size: int) -> Floats:
        return np.zeros((size, *shape))

    size = _CACHED_VALUES
    return Resampler(lambda _, n: nothing(n), 1, size, False, lambda s: nothing(len(s)), 1, 1)


def _is_scored(fit: Fit) -> bool:
    return (
        isinstance(fit, LikelihoodFit)
        and _is_batched(fit.model.options)
        and fit.solution.rank == fit.rank  # no separation
    )


def _is_batched(options: ModelOptions) -> bool:
    return not (options.firth or options.family in ("multinomial", "negative_binomial"))


def _batch(n_rows: int, fewest: int, held: int) -> int:
    """Enough replicates to share a pass over the rows, each holding this many values."""
    return max(min(max(_CACHED_VALUES // n_rows, fewest), _BATCH_VALUES // held), 1)
