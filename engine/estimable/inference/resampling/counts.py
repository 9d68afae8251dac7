"""Samples of rows or clusters, as the number of times that each is drawn."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints
from estimable.core.factor import Cells, parent_of
from estimable.core.records import record

JACKKNIFE_GROUPS = 1_000

_PICKS_AT_ONCE = 16_384


@record
class SamplingUnits:
    """The units that are drawn: a factor's levels, or without `codes` single rows."""

    label: str
    levels: int
    codes: Ints | None = None

    def cells(self) -> Cells:
        return Cells(np.arange(self.levels) if self.codes is None else self.codes, self.levels, {})

    def contains(self, inner: Cells) -> bool:
        """Whether each of these cells lies within one unit."""
        return parent_of(inner, self.cells()) is not None


@record
class Resamples:
    """A batch of replicates. A row counts as often as the product of its units' counts."""

    groupings: Sequence[SamplingUnits]
    counts: Sequence[Floats]
    """(replicates, levels) for each grouping."""
    responses: Floats | None = None
    """(replicates, rows), where they differ from the data's."""

    def __len__(self) -> int:
        return len(self.counts[0])

    @classmethod
    def whole(cls, groupings: Sequence[SamplingUnits], size: int = 1) -> "Resamples":
        return cls(groupings, [np.ones((size, grouping.levels)) for grouping in groupings])

    @classmethod
    def drawn(
        cls, groupings: Sequence[SamplingUnits], generator: np.random.Generator, size: int
    ) -> "Resamples":
        counts = [_tallies(generator, size, grouping.levels) for grouping in groupings]
        # A level's counts stand together, since they are gathered for every row.
        ordered = zip(groupings, counts, strict=True)
        return cls(groupings, [c if g.codes is None else np.asfortranarray(c) for g, c in ordered])

    def take(self, chosen: Ints | Bools) -> "Resamples":
        responses = None if self.responses is None else self.responses[chosen]
        return replace(self, counts=[own[chosen] for own in self.counts], responses=responses)

    def weights(self, rows: slice) -> Floats:
        """(replicates, rows)."""
        return reduce(np.multiply, self.factors(rows))

    def factors(self, rows: slice) -> Iterator[Floats]:
        for grouping, counts in zip(self.groupings, self.counts, strict=True):
            codes = grouping.codes
            yield counts[:, rows] if codes is None else counts.T.take(codes[rows], axis=0).T


def left_out(groupings: Sequence[SamplingUnits], which: int, batch: int) -> Iterator[Resamples]:
    """The jackknife over one grouping. Very many units are left out in random groups."""
    levels = groupings[which].levels
    groups = min(levels, JACKKNIFE_GROUPS)
    group_of = np.random.default_rng(0).permutation(levels) % groups
    for start in range(0, groups, batch):
        absent = np.arange(start, min(start + batch, groups))
        samples = Resamples.whole(groupings, len(absent))
        samples.counts[which][group_of == absent[:, None]] = 0
        yield samples


def _tallies(generator: np.random.Generator, size: int, levels: int) -> Floats:
    """Counting uniform picks is several times faster than numpy's multinomial."""
    counts, step = np.empty((size, levels)), max(_PICKS_AT_ONCE // levels, 1)
    for start in range(0, size, step):
        own = counts[start : start + step]
        picks = generator.integers(levels, size=own.shape)
        if step > 1:
            picks += np.arange(0, own.size, levels)[:, None]
        own[:] = np.bincount(picks.ravel(), minlength=own.size).reshape(own.shape)
    return counts
