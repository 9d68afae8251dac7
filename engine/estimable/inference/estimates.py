"""Estimates with their standard errors, and the t tests and intervals that follow."""

from collections.abc import Callable, Sequence
from math import isnan
from typing import TypedDict

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.core.context import Context
from estimable.core.errors import listing
from estimable.core.records import cached_property, record
from estimable.core.request import Alternative
from estimable.core.table import Number, Table
from estimable.design.functions import LinearFunctions
from estimable.models.fit import Fit
from estimable.numerics.distributions import t_critical, t_p_value

Labeller = Callable[[int], str]

_NAMED = 10


class Inference(Table):
    estimate: Number
    std_error: Number
    statistic: Number
    df: Number
    p_value: Number
    conf_low: Number
    conf_high: Number


class InferenceColumns(TypedDict):
    estimate: Floats
    std_error: Floats
    statistic: Floats
    df: Floats | float
    p_value: Floats
    conf_low: Floats
    conf_high: Floats


@record
class Estimates:
    estimate: Floats
    std_error: Floats
    df: Floats | float

    @classmethod
    def concatenate(cls, parts: Sequence["Estimates"]) -> "Estimates":
        df = (
            parts[0].df
            if np.ndim(parts[0].df) == 0
            else np.concatenate([np.ravel(p.df) for p in parts])
        )
        estimate, error = np.concatenate([[p.estimate, p.std_error] for p in parts], axis=1)
        return cls(estimate, error, df)

    def of_one_observation(self, variance: Floats) -> "Estimates":
        """For a new value that varies this much about each estimate."""
        return Estimates(self.estimate, np.hypot(self.std_error, np.sqrt(variance)), self.df)

    def statistic(self, value: Floats | float = 0.0) -> Floats:
        return (self.estimate - value) / self._usable_error

    def interval(
        self, critical: Floats | float, alternative: Alternative = "two_sided"
    ) -> tuple[Floats, Floats]:
        margin = critical * self._usable_error
        return (
            self.estimate - (np.inf if alternative == "less" else margin),
            self.estimate + (np.inf if alternative == "greater" else margin),
        )

    def confidence_interval(self, confidence: float) -> tuple[Floats, Floats]:
        return self.interval(t_critical(1 - confidence, self.df))

    def columns(
        self, confidence: float, alternative: Alternative = "two_sided", value: Floats | float = 0.0
    ) -> InferenceColumns:
        statistic = self.statistic(value)
        p_value = t_p_value(statistic, self.df, alternative)
        critical = t_critical(1 - confidence, self.df, alternative)
        return self.columns_with(statistic, p_value, critical, alternative)

    def columns_with(
        self, statistic: Floats, p_value: Floats, critical: Floats | float, alternative: Alternative
    ) -> InferenceColumns:
        low, high = self.interval(critical, alternative)
        return InferenceColumns(
            estimate=self.estimate,
            std_error=self.std_error,
            statistic=statistic,
            df=self.df,
            p_value=p_value,
            conf_low=low,
            conf_high=high,
        )

    @cached_property
    def _usable_error(self) -> Floats:
        """An error of zero shows that the data were rounded or constant, not that all is known."""
        return np.where(self.std_error > 0, self.std_error, np.nan)


def estimate(fit: Fit, functions: LinearFunctions, context: Context) -> Estimates:
    estimates = evaluate(fit, functions)
    explain_nulls(fit, estimates, functions.label, context)
    return estimates


def evaluate(fit: Fit, functions: LinearFunctions) -> Estimates:
    """Estimability is checked last, so a difference of two unknown means may still be known."""
    values = functions.times(fit.solution.coefficients) + functions.constant
    errors, unknown = fit.std_errors(functions), ~fit.estimable(functions)
    values[unknown] = errors[unknown] = np.nan
    if isinstance(df := fit.df(functions), np.ndarray):  # each function's own, like its error
        df = np.where(errors > 0, df, np.nan)
    return Estimates(values, errors, df)


def explain_nulls(fit: Fit, estimates: Estimates, label: Labeller, context: Context) -> None:
    if (unknown := np.isnan(estimates.estimate)).any():
        note_not_estimable(name_some(label, unknown), context, fit.diverges)
    note_missing_errors(fit, estimates, label, context)


def note_not_estimable(what: str, context: Context, diverges: bool = False) -> None:
    cause = "a cell whose estimate is infinite (see the note `separation`), " * diverges
    context.note(
        "not_estimable",
        f"The design cannot estimate {what}: that needs {cause}an empty cell, or effects that the "
        "data do not separate. Simplify the model, or add the rows.",
    )


def note_missing_errors(fit: Fit, estimates: Estimates, label: Labeller, context: Context) -> None:
    if isnan(fit.covariance.dispersion) or (estimates.std_error > 0).all():
        return
    if (constant := estimates.std_error == 0).any():
        context.note(
            "zero_variance",
            f"Tests and intervals of {name_some(label, constant)} are null: the rows behind "
            "it are constant, or the model itself fixes its value.",
        )
    if (lone := np.isnan(estimates.std_error) & ~np.isnan(estimates.estimate)).any():
        context.note(
            "no_residual_df",
            f"{name_some(label, lone)} rests on a row that the model fits exactly, such as a "
            "group of one. Its own variance is unknown, so the standard error is null.",
        )


def name_some(label: Labeller, chosen: Bools) -> str:
    rows = np.flatnonzero(chosen)
    more = f" and {len(rows) - _NAMED:,} more" if len(rows) > _NAMED else ""
    return listing([label(row) for row in rows[:_NAMED]]) + more
