"""Running the replicates, and the further refits that an interval needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Floats
from estimable.core.context import Context, Host
from estimable.inference.resampling.counts import JACKKNIFE_GROUPS, Resamples, left_out
from estimable.inference.resampling.intervals import Interval
from estimable.inference.resampling.plain_mean import PlainMean
from estimable.inference.resampling.resamplers import Resampler, resampler_for
from estimable.inference.resampling.schemes import ResamplingPlan
from estimable.inference.resampling.statistics import Statistics
from estimable.numerics.replicates import in_batches, replicate


class RunOptions(NamedTuple):
    interval: Interval
    replicates: int
    seed: int


class Drawn(NamedTuple):
    replicates: Floats
    of_mean: Floats
    """The pigeonhole replicates of the plain mean, if it was asked for."""
    own_errors: Floats | None
    """For a studentized interval: the data's, found as each replicate's are."""
    jackknives: list[Floats]
    """For BCa: (units, statistics) for each grouping."""


def run(
    statistics: Statistics,
    plan: ResamplingPlan,
    mean: PlainMean | None,
    settings: RunOptions,
    context: Context,
) -> Drawn:
    studentized = settings.interval == "studentized"
    resampler = resampler_for(statistics, plan, studentized)
    resamplers = [resampler, *filter(None, [mean.resampler() if mean else None])]
    jackknifed = plan.units if settings.interval == "bca" else ()
    refits = sum(min(unit.levels, JACKKNIFE_GROUPS) for unit in jackknifed)
    width = len(statistics) * (1 + studentized)
    limits.REPLICATE_VALUES.check(width * (settings.replicates + refits))
    work = sum(own.operations for own in resamplers) * settings.replicates
    limits.REPLICATE_WORK.check(work + refits * resampler.refit_operations)
    drawn = _side_by_side(resamplers, settings, context.host)

    def jackknife(which: int) -> Floats:
        batches = left_out(plan.units, which, resampler.refit_batch)
        return np.concatenate([resampler.refit(samples)[:, 0] for samples in batches])

    return Drawn(
        drawn[:, :width].reshape(len(drawn), -1, len(statistics)),
        drawn[:, -1 if len(resamplers) > 1 else 0],
        resampler.refit(Resamples.whole(plan.units))[0, 1] if studentized else None,
        [jackknife(which) for which in range(len(jackknifed))],
    )


def _side_by_side(resamplers: Sequence[Resampler], settings: RunOptions, host: Host) -> Floats:
    draws = [in_batches(own.draw, own.batch, own.threaded) for own in resamplers]

    def draw(generator: np.random.Generator, count: int) -> Floats:
        return np.hstack([own(generator, count).reshape(count, -1) for own in draws])

    operations = sum(resampler.operations for resampler in resamplers)
    return replicate(draw, settings.replicates, settings.seed, operations, host)
