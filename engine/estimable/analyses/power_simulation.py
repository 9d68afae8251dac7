from collections.abc import Sequence
from itertools import chain
from math import prod

import numpy as np
from scipy import special

from estimable.core import limits
from estimable.core.analysis import Levels, analysis
from estimable.core.arrays import Floats, stretches
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing_where
from estimable.core.frame import Frame
from estimable.core.table import Count, CountKey, Key, Number, OnRequest, Table, Tables, Text
from estimable.design.formula import read_formula
from estimable.inference.power.counts import MOST_INFORMATION, Counts
from estimable.inference.power.experiment import Experiment
from estimable.inference.power.grouped import Refitted, Stratified
from estimable.inference.power.layout import planned_model
from estimable.inference.power.normal import NormalCells
from estimable.inference.power.questions import Questions
from estimable.inference.power.study import Study
from estimable.numerics.replicates import replicate
from estimable.plots.power import simulated_power

_SETUP_SECONDS = 0.05
_OPERATIONS_PER_SECOND = 2e9
_BATCH_VALUES = 2_000_000
_FAMILY_OUTCOMES = ("any pair", "all pairs")


class SimulationRequest(Study):
    def cost(self, data: Dataset) -> float:
        return _SETUP_SECONDS + self.replicates * self.seconds_each(refitted=bool(self.random))

    def seconds_each(self, refitted: bool) -> float:
        """A rough upper estimate for one replicate."""
        formula, pairs = read_formula(self.formula), self.pair_count()
        levels = {name: len({c.levels[name] for c in self.cells}) for name in self.factors}
        columns = sum(prod(levels.get(v.column or "", 2) - 1 for v in t) for t in formula.terms)
        terms, width = len(formula.terms), min(columns + 1, len(self.cells))
        rows = sum(cell.n for cell in self.cells) if self.random else len(self.cells)
        method = self.posthoc.method if self.posthoc else None
        seconds = 1e-6 * (terms + pairs) + (1e-7 + 1e-9 * width) * (rows + pairs)
        if method in ("holm", "fdr"):
            seconds += 2e-5 * pairs
        if method == "dunnett" and (refitted or self.family != "gaussian"):
            seconds += 2e-3 * pairs
        if refitted:
            crossed = sum(sorted(group.count or rows for group in self.random.values())[:-1])
            size = width + min(crossed, limits.CROSSED_EFFECTS.most)
            seconds += 6e-3 * len(self.random) + 3e-4 * terms + 2e-8 * size * (10 * rows + size**2)
        elif self.family != "gaussian":
            sizes = [(cell.n * (self.trials or 1), cell.mean) for cell in self.cells]
            scale = 1 if self.family == "binomial" else 0
            rare = any(n * mean * (1 - scale * mean) < 10 for n, mean in sizes)
            careful = rare and sum(n * max(mean, 1) for n, mean in sizes) > MOST_INFORMATION
            seconds += terms * (2e-2 * careful + 5e-6 * rows + 1e-8 * rows * width**2)
        return seconds


class Powers(Table):
    """The share of experiments in which each test rejects, with its Wilson interval."""

    by: Key
    term: Key
    power: Number
    conf_low: Number
    conf_high: Number
    untested: Count


class Layout(Table):
    """With random groups: the level of each factor in each simulated row."""

    row: CountKey
    factor: Key
    value: Text


class SimulationTables(Tables):
    power: Powers
    families: Powers | None
    layout: OnRequest[Layout]
    levels: Levels | None = None


@analysis(
    "power-simulation",
    example={
        "formula": "score ~ dose",
        "cells": [
            {"dose": "none", "n": 16, "mean": 20, "sd": 3},
            {"dose": "low", "n": 12, "mean": 22, "sd": 3},
            {"dose": "high", "n": 12, "mean": 24, "sd": 4},
        ],
        "posthoc": {"of": "dose", "method": "games_howell"},
        "replicates": 2000,
    },
)
def power_simulation(
    request: SimulationRequest, data: Dataset, context: Context
) -> SimulationTables:
    """Draw a planned experiment many times, and count how often `anova` and `posthoc` reject."""
    experiment = experiment_of(request, context)
    asked, seconds = experiment.questions, request.seconds_each(isinstance(experiment, Refitted))
    layout = (
        _layout(asked.template.model.frame) if request.random and context.wants("layout") else None
    )
    terms = [(None, hypothesis.term.label) for hypothesis in asked.hypotheses]
    pairs = [
        (p.family.by, p.differences.label(i)) for p in asked.pairs for i in range(len(p.matrix))
    ]
    families = [(p.family.by, outcome) for p in asked.pairs for outcome in _FAMILY_OUTCOMES]
    values = len(experiment.basis) + len(terms) + len(pairs)
    if isinstance(experiment, Counts):
        values *= asked.template.rank
    batch = max(_BATCH_VALUES // values, 1)

    def tally(generator: np.random.Generator, count: int) -> Floats:
        """Summed within the part, so that memory does not grow with the replicates."""
        sizes = [part.stop - part.start for part in stretches(0, count, batch)]
        return np.array([sum(_tally(experiment, experiment.draw(generator, n)) for n in sizes)])

    operations = seconds * _OPERATIONS_PER_SECOND
    counts = replicate(tally, request.replicates, request.seed, operations, context.host)
    tests, whole = np.hsplit(counts.sum(axis=0), [len(terms) + len(pairs)])
    _note_untested([label for _, label in terms + pairs], tests[1], request.replicates, context)
    powers = _powers(terms + pairs, tests, request)
    if request.plots:
        context.plots["power"] = simulated_power(powers, request.replicates, request.confidence)
    return SimulationTables(
        power=powers,
        families=_powers(families, whole, request) if families else None,
        layout=layout,
    )


def _layout(frame: Frame) -> Layout:
    limits.TABLE_ROWS.check(frame.n_rows * len(frame.factors), "The table `layout`")
    cells = zip(*(factor.names() for factor in frame.factors.values()), strict=True)
    return Layout(
        row=frame.row_numbers().repeat(len(frame.factors)),
        factor=list(frame.factors) * frame.n_rows,
        value=list(chain.from_iterable(cells)),
    )


def experiment_of(request: SimulationRequest, context: Context) -> Experiment:
    limits.SIMULATION_SECONDS.check(request.replicates * request.seconds_each(refitted=False))
    model = planned_model(request, context)
    limits.MIXED_VALUES.check(model.frame.n_rows * model.design.width, "The model")
    questions = Questions.of(request, model, context)
    if request.family != "gaussian":
        return Counts(request, questions)
    if not questions.template.df_residual:
        raise Refusal(
            "insufficient_data",
            "The model has as many parameters as rows, so nothing is left to estimate the error. "
            "Raise `n`, or leave out the highest interaction.",
            "/cells",
        )
    if not request.random:
        return NormalCells(request, questions)
    if (stratified := Stratified(request, questions)).applies():
        return stratified
    limits.SIMULATION_SECONDS.check(request.replicates * request.seconds_each(refitted=True))
    return Refitted(request, questions).checked()


def _tally(experiment: Experiment, samples: Floats) -> Floats:
    """(2, tests): how often each rejects, and how often it cannot be made."""
    p_values, differing = experiment.judge(samples)
    outcomes = [np.where(np.isnan(p_values), np.nan, p_values < experiment.study.alpha), differing]
    start = 0
    for pairs in experiment.questions.pairs:
        own = differing[:, start : start + len(pairs.matrix)]
        start += len(pairs.matrix)
        found, known = own == 1, ~np.isnan(pairs.matrix[:, 0])
        both = np.column_stack([found.any(axis=1), found[:, known].all(axis=1)])
        outcomes.append(np.where(np.isnan(own).all(axis=1, keepdims=True), np.nan, both))
    joined = np.hstack(outcomes)
    return np.array([(joined == 1).sum(axis=0), np.isnan(joined).sum(axis=0)], dtype=np.float64)


def _powers(names: Sequence[tuple[str | None, str]], counts: Floats, request: Study) -> Powers:
    (rejected, untested), n = counts, request.replicates
    rejected = np.where(untested < n, rejected, np.nan)
    z = -special.ndtri((1 - request.confidence) / 2)
    centre, margin = rejected + z * z / 2, z * np.sqrt(rejected * (1 - rejected / n) + z * z / 4)
    return Powers(
        by=[by for by, _ in names],
        term=[term for _, term in names],
        power=rejected / n,
        conf_low=np.where(rejected == 0, 0, (centre - margin) / (n + z * z)),
        conf_high=np.where(rejected == n, 1, (centre + margin) / (n + z * z)),
        untested=untested.astype(int),
    )


def _note_untested(labels: list[str], untested: Floats, replicates: int, context: Context) -> None:
    if untested.any():
        context.note(
            "untested_replicates",
            f"In up to {untested.max():,.0f} of {replicates:,} experiments there is no test of "
            f"{listing_where(labels, untested)}: the fit failed, "
            "or an estimate or its error was undefined, as in a cell of only zeros. These count "
            "as not rejecting. A test that can never be made has a null power.",
        )
