"""Variance components of a model in memory: by likelihood, or by Henderson's method III."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.models.components.decomposition import Decomposition, PredictedLevels
from estimable.models.components.moments import mean_weights, no_variation
from estimable.models.components.prediction import predict_effects
from estimable.models.components.rows import split
from estimable.models.components.sequential import mean_squares, plan_steps
from estimable.models.components.weighted_columns import WeightedColumns
from estimable.models.fitting import fit_model, note_aliased, remarked
from estimable.models.linear import LinearFit
from estimable.models.mixed.fit import fit_mixed
from estimable.models.mixed.small_sample import parameter_root
from estimable.models.model import Model


def by_likelihood(model: Model, context: Context) -> Decomposition:
    if not np.ptp(model.y):
        raise no_variation(model.response.label)
    fit = fit_mixed(model)
    remarked(fit, context)
    error = fit.covariance.dispersion
    variances = np.array([*(fit.covariances[term][0, 0] for term in model.random), error])
    # From the errors in (γ, log σ²) to those in the variances.
    jacobian = np.zeros((len(variances),) * 2)
    for place, placed in enumerate(fit.point.problem.terms):
        jacobian[model.random.index(placed.term), place] = error * placed.whitening[0, 0] ** 2
    jacobian[:, -1] = variances
    variances[-1] *= not fit.lacks_error
    return Decomposition(
        [term.label for term in model.random],
        variances,
        float(model.y.mean()),
        _mean_weights(model),
        lambda _: _levels(model, [fit.effects[term][:, 0] for term in model.random]),
        jacobian @ parameter_root(fit.point, expected=True),
    )


def by_mean_squares(model: Model, context: Context) -> Decomposition:
    steps = plan_steps([term.cells for term in model.random], model.design.width)
    ordinary = fit_model(replace(model, random=()))
    assert isinstance(ordinary, LinearFit)
    note_aliased(ordinary, context)
    columns = WeightedColumns.of(model, ordinary)
    squares = mean_squares(model, ordinary, columns, steps)

    def effects(variances: Floats) -> list[PredictedLevels]:
        z = columns.indicators(range(len(model.random)))
        gram = z.T @ z
        weights = split(gram.diagonal(), columns.sizes)
        on_fixed, totals = z.T @ columns.fixed, z.T @ columns.residuals
        has_mean = model.design.has_intercept
        predicted = predict_effects(variances, weights, gram.dot, on_fixed, totals, has_mean)
        return _levels(model, predicted)

    return Decomposition(
        [term.label for term in model.random],
        squares.variances(),
        float(model.y.mean()),
        _mean_weights(model),
        effects,
        squares.error_root(),
        squares,
    )


def _mean_weights(model: Model) -> Floats:
    counts = [np.bincount(term.cells.codes) for term in model.random]
    weights = mean_weights([float(own @ own) for own in counts], model.n)
    if model.weights is not None:
        weights[-1] *= (1 / model.weights).mean()
    return weights


def _levels(model: Model, predicted: Sequence[Floats]) -> list[PredictedLevels]:
    centred, found = model.y - model.y.mean(), []
    for term, own in zip(model.random, predicted, strict=True):
        codes = term.cells.codes
        counts, totals = np.bincount(codes), np.bincount(codes, centred)
        scale = 1.0 if model.weights is None else np.bincount(codes, 1 / model.weights) / counts
        found.append(PredictedLevels(term.cells.factors, counts, totals / counts, own, scale))
    return found
