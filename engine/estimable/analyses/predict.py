from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from estimable.analyses.examples import TRIAL
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.core.factor import Factor
from estimable.core.frame import Frame
from estimable.core.source import Source
from estimable.core.table import CountKey, Key, Number, Tables
from estimable.design.functions import LinearFunctions
from estimable.inference.estimates import Estimates, evaluate, explain_nulls
from estimable.inference.scales import Means, mean_columns
from estimable.models.binding import new_rows
from estimable.models.fit import Fit
from estimable.models.fitting import fit_request
from estimable.models.request import ModelRequest
from estimable.numerics.blocks import map_blocks, row_blocks
from estimable.plots.bands import band_plots


class PredictRequest(ModelRequest):
    new_data: Source | None = None
    """The rows to predict. Default: the model's own."""

    def encodes_rows(self) -> bool:
        return self.new_data is None or super().encodes_rows()

    def remark_on_splits(self, cells: Mapping[str, Factor], context: Context) -> None:
        if self.new_data is not None:
            note_strays(self, self.new_data, cells, context)


class Predictions(Means):
    """The mean for each row, and the interval for one new observation."""

    row: CountKey
    outcome: Key = None
    pred_low: Number = None
    pred_high: Number = None
    conditional: Number = None


class PredictTables(Tables):
    predictions: Predictions | None


@analysis(
    "predict",
    example={
        "formula": "yield ~ variety + nitrogen",
        "new_data": {
            "records": [{"variety": "Alba", "nitrogen": 80}, {"variety": "Brio", "nitrogen": 110}]
        },
        "data": TRIAL,
    },
)
def predict(request: PredictRequest, data: Dataset, context: Context) -> PredictTables:
    """Predict from a model, with confidence and prediction intervals."""
    fit = fit_request(request, data, context)
    frame = fit.model.frame
    if request.new_data is not None:
        new = _new_data(request, request.new_data, context)
        own = _of_this_split(new, request, data)
        if new.n_rows and not own.n_rows:
            context.note("no_new_rows", "No row of `new_data` belongs to this split.")
            return PredictTables(predictions=None)
        frame = _new_frame(fit, own, context)
    limits.TABLE_ROWS.check(
        frame.n_rows * max(len(fit.model.outcomes), 1), "The table `predictions`"
    )

    def of_block(block: slice) -> list[tuple[str | None, Estimates]]:
        functions = _functions(fit, frame.block(block))
        return [(outcome, evaluate(fit, own)) for outcome, own in fit.outcomes(functions)]

    rows, tables = frame.row_numbers(), []
    variance = fit.observation_variance(_weights(fit, frame, context))
    random = fit.random_part(frame)
    blocks = map_blocks(of_block, row_blocks(frame.n_rows, 2 * len(fit.solution.kept)))
    for parts in zip(*blocks, strict=True):
        estimates = Estimates.concatenate([part for _, part in parts])
        explain_nulls(fit, estimates, lambda i: f"row {rows[i]}", context)
        low = high = None
        if variance is not None:
            single = estimates.of_one_observation(variance)
            low, high = single.confidence_interval(request.confidence)
        tables.append(
            Predictions(
                row=rows,
                outcome=parts[0][0],
                **mean_columns(fit, estimates, request.confidence, context),
                pred_low=low,
                pred_high=high,
                conditional=None if random is None else estimates.estimate + random,
            )
        )
    if request.plots:
        context.plots |= band_plots(fit, request.confidence)
    return PredictTables(predictions=Predictions.concatenate(tables))


def _functions(fit: Fit, frame: Frame) -> LinearFunctions:
    matrix = fit.design.encode(frame)
    for factor in fit.design.factors.values():
        if factor.nesting:
            matrix[:, factor.read(frame) < 0] = np.nan
    return LinearFunctions(matrix.T, fit.design.offset(frame))


def note_strays(
    request: ModelRequest, source: Source, cells: Mapping[str, Factor], context: Context
) -> None:
    """The new rows that no split will predict."""
    new = _new_data(request, source, context)
    if not (names := [name for name in cells if name in new.columns]):
        return
    known = set(_levels_by_row(cells[name] for name in names))
    asked = _levels_by_row(new.as_found(name, request.declared_levels(name)) for name in names)
    if strays := {row: cell for row, cell in enumerate(asked, 1) if cell not in known}:
        labels = [":".join(level or "(missing)" for level in cell) for cell in strays.values()]
        context.note(
            "no_split",
            f"{len(strays):,} of {new.n_rows:,} rows of `new_data`, first row {min(strays):,}, "
            f"belong to no split and are left out. Their {listing(names)} is "
            f"{listing(list(dict.fromkeys(labels)))}.",
        )


def _new_data(request: ModelRequest, source: Source, context: Context) -> Dataset:
    return replace(context.host.load(source), missing=request.missing, censored=request.censored)


def _levels_by_row(factors: Iterable[Factor]) -> Iterator[tuple[str | None, ...]]:
    """With None for a missing one."""
    return zip(*(np.array([*f.levels, None])[f.codes].tolist() for f in factors), strict=True)


def _of_this_split(new: Dataset, request: PredictRequest, own: Dataset) -> Dataset:
    for name in request.split_by:
        if name in new.columns:  # then each split predicts its own rows
            declared = request.declared_levels(name)
            factor = new.as_found(name, declared)
            (level,) = own.factor(name, declared).take(slice(1)).names()
            code = factor.levels.index(level) if level in factor.levels else len(factor.levels)
            new = new.take(np.flatnonzero(factor.codes == code))
    return new


def _new_frame(fit: Fit, new: Dataset, context: Context) -> Frame:
    reading = replace(context, notes=[])
    try:
        frame = new_rows(fit.model, new, reading)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"In `new_data`: {refusal.detail}", "/new_data") from None
    for note in reading.notes:
        context.note(note.code, f"In `new_data`: {note.message}")
    for name in fit.design.covariate_columns:
        seen, asked = fit.model.frame.numbers(name), frame.numbers(name)
        low, high = seen.min(), seen.max()
        if outside := np.count_nonzero((asked < low) | (asked > high)):
            context.note(
                "extrapolation",
                f"In {outside:,} rows, {quote(name)} lies outside the fitted range, {low:g} to "
                f"{high:g}. The intervals assume that the model's form holds there too.",
            )
    return frame


def _weights(fit: Fit, frame: Frame, context: Context) -> Floats | float:
    request = fit.model.options
    if request.weights is None or fit.observation_variance(1.0) is None:
        return 1.0
    if request.weights in frame.values:
        weights = frame.numbers(request.weights)
        if weights.min() <= 0:
            cell = frame.cite(request.weights, int(weights.argmin()))
            raise Refusal(
                "invalid_data", f"The weight {cell} of `new_data` must be above 0.", "/new_data"
            )
        return weights
    context.note(
        "unit_weight",
        f"`new_data` has no column {quote(request.weights)}, so any prediction interval is for an "
        "observation of weight 1.",
    )
    return 1.0
