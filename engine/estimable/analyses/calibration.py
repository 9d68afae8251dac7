from dataclasses import replace
from functools import lru_cache
from math import inf, isnan, nan
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from estimable.analyses.examples import STANDARDS
from estimable.core.analysis import analysis
from estimable.core.arrays import EPSILON, Floats
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.core.keyed import OneOrKeyed
from estimable.core.records import cached_property, record
from estimable.core.request import Fields, Measurement, OneOrMore, ResponseRequest, distinct
from estimable.core.table import Count, CountKey, Key, Number, Table, Tables, Text
from estimable.design.expressions import Chain
from estimable.design.formula import Formula, Variable, WrittenTerm
from estimable.design.functions import LinearFunctions
from estimable.inference.coefficients import Coefficients, coefficient_table
from estimable.inference.estimates import Estimates, Inference
from estimable.inference.named_tests import NamedTests
from estimable.models.binding import bind
from estimable.models.checks import lack_of_fit
from estimable.models.fitting import remarked
from estimable.models.linear import LinearFit, fit_linear
from estimable.models.request import ModelOptions
from estimable.models.summaries import FitSummary
from estimable.numerics.triangle import row_norms
from estimable.plots.calibration import calibration_plots

_WEIGHT_POWER = {"none": 0, "1/x": 1, "1/x^2": 2}
_DETECTION, _QUANTITATION = 3.3, 10


class Unknown(Fields):
    name: str
    readings: Annotated[list[Measurement | None], OneOrMore] | None = Field(min_length=1)
    """Its responses, which are averaged. A null one is left out."""

    @property
    def known(self) -> list[float]:
        return [reading for reading in self.readings or () if reading is not None]

    @property
    def mean(self) -> float:
        return sum(known) / len(known) if (known := self.known) else nan


def _named_once(unknowns: list[Unknown]) -> list[Unknown]:
    distinct([unknown.name for unknown in unknowns])
    return unknowns


_List = Annotated[list[Unknown], AfterValidator(_named_once)]
_Unknowns = Annotated[_List | dict[str, _List], OneOrKeyed(lambda value: isinstance(value, dict))]


class CalibrationRequest(ResponseRequest):
    concentration: str
    """The standards' known concentrations."""
    degree: int = Field(1, ge=1, le=2)
    intercept: bool = True
    weighting: Literal["none", "1/x", "1/x^2"] = "none"
    unknowns: _Unknowns | None = None
    """The samples to read from the curve. With `split_by` or `responses`, a list for each split."""

    keyed_by_split = ("unknowns",)


class LackOfFit(NamedTests):
    """A test of the curve's shape against the scatter of replicate standards."""


class Standards(Table):
    """Each standard, read back from the curve."""

    row: CountKey
    back_calculated: Number
    recovery: Number


class DetectionLimits(Table):
    """The limits of detection and quantitation."""

    lod: Number
    loq: Number
    sigma_source: Text


class Concentrations(Inference):
    """Each unknown's concentration, by the delta method."""

    name: Key
    readings: Count
    flag: Text


class CalibrationTables(Tables):
    coefficients: Coefficients
    fit: FitSummary
    tests: LackOfFit
    standards: Standards
    limits: DetectionLimits
    unknowns: Concentrations | None


@record
class _Curve:
    fit: LinearFit
    powers: list[int]
    standards: Floats
    weight_power: int

    @cached_property
    def coefficients(self) -> Floats:
        """Of 1, x and x². One that is only rounding noise is 0, or it would be divided by."""
        solution, known = self.fit.solution, np.zeros(3)
        noise = 4 * EPSILON * solution.size * row_norms(solution.inverse)
        known[self.powers] = solution.coefficients * (np.abs(solution.coefficients) > noise)
        return known

    @cached_property
    def span(self) -> tuple[float, float]:
        return float(self.standards.min()), float(self.standards.max())

    def slope(self, x: Floats) -> Floats:
        slope: Floats = self.coefficients[1] + 2 * self.coefficients[2] * x
        return slope

    def is_straight_to(self, x: float) -> bool:
        """Whether the slope at zero, from which the limits come, accounts for most of the rise."""
        _, b, c = self.coefficients
        return not abs(c) * x > abs(b)

    def rise(self, x: Floats) -> Floats:
        """Of the signal above a blank's, in units of the slope at zero."""
        _, b, c = self.coefficients
        rise: Floats = self._side * (b + c * x) * x / abs(b)
        return rise

    @cached_property
    def _side(self) -> float:
        """The sign of the slope among the standards."""
        return float(np.copysign(1, self.slope(self.standards.mean(keepdims=True))[0]))

    def invert(self, y: Floats) -> Floats:
        """On the standards' side of the vertex, by the form of the root that does not cancel."""
        a, b, c = self.coefficients
        if c:
            root = self._side * np.sqrt(b * b + 4 * c * (y - a))
            x: Floats = 2 * (y - a) / (b + root) if self._side * b > 0 else (root - b) / (2 * c)
        else:
            x = (y - a) / b
        x[np.isinf(x)] = nan
        return x


@analysis(
    "calibration",
    example={
        "response": "signal",
        "concentration": "concentration",
        "weighting": "1/x",
        "unknowns": [{"name": "well 4", "readings": [0.372, 0.381]}],
        "data": STANDARDS,
    },
)
def calibration(request: CalibrationRequest, data: Dataset, context: Context) -> CalibrationTables:
    """Fit a standard curve, and read concentrations from it."""
    curve = _fit_curve(request, data, context)
    fit, nominal = curve.fit, curve.standards
    test = lack_of_fit(fit.model, fit.solution, fit.residuals, context)
    rows, back = fit.model.frame.row_numbers(), curve.invert(fit.model.y)
    _note_unreached([f"row {row}" for row in rows[np.isnan(back)].tolist()], context)
    unknowns = request.unknowns if isinstance(request.unknowns, list) else None
    unit, source = _limit_unit(curve, context)
    tables = CalibrationTables(
        coefficients=coefficient_table(fit, request.confidence, context),
        fit=fit.summary(),
        tests=LackOfFit.of({"lack_of_fit": test} if test else {}),
        standards=Standards(row=rows, back_calculated=back, recovery=100 * back / nominal),
        limits=DetectionLimits(
            lod=_DETECTION * unit, loq=_QUANTITATION * unit, sigma_source=source
        ),
        unknowns=_concentrations(curve, unit, unknowns, request.confidence, context)
        if unknowns
        else None,
    )
    if request.plots:
        readings = np.array([unknown.mean for unknown in unknowns or ()])
        context.plots |= calibration_plots(
            fit, curve.weight_power, tables.standards, tables.unknowns, readings, request.confidence
        )
    return tables


@lru_cache(maxsize=64)
def _polynomial(response: str, name: str, *powers: int) -> tuple[ModelOptions, Formula]:
    line, square = Variable.named(name), Variable(Chain(name, (("^", 2.0),)), f"I({name}^2)")
    by_power: list[WrittenTerm] = [(), (line,), (square,)]
    terms, variables = tuple(by_power[p] for p in powers), (line, square)[: powers[-1]]
    formula = Formula(None, terms, variables=variables)
    return ModelOptions(covariates=[name]), formula.explaining(response)


def _fit_curve(request: CalibrationRequest, data: Dataset, context: Context) -> _Curve:
    name, powers = request.concentration, list(range(not request.intercept, request.degree + 1))
    options, formula = _polynomial(request.measured, name, *powers)
    (model,) = bind(options, [formula], data, context)
    x, power = model.frame.numbers(name), _WEIGHT_POWER[request.weighting]
    if power and x.min() <= 0:
        fix = "List 0 in `missing` to leave out the blanks" if x.min() == 0 else "Correct it"
        raise Refusal(
            "invalid_data",
            f"The concentration {model.frame.cite(name, int(x.argmin()))} cannot be weighted by "
            f"{request.weighting}. {fix}, or set `weighting` to none.",
        )
    fit = fit_linear(replace(model, weights=1 / x**power) if power else model)
    if not fit.solution.is_full_rank:
        detail = f"This curve needs {len(powers)} different values of {quote(name)}. Add standards."
        raise Refusal("insufficient_data", detail)
    remarked(fit, context)
    curve = _Curve(fit, powers, x, power)
    if request.degree > 1 and np.sign(curve.slope(np.array(curve.span))).prod() < 0:
        context.note(
            "not_monotone",
            "The curve turns within the standards' range, so a reading may have two "
            "concentrations. Remove the standards beyond the turn from the data.",
        )
    return curve


def _limit_unit(curve: _Curve, context: Context) -> tuple[float, str | None]:
    """The SD of a blank as a concentration, of which the limits are multiples; and its source."""
    fit, source = curve.fit, "intercept_se" if curve.weight_power else "residual_sd"
    sigma = np.sqrt(fit.covariance.dispersion)
    if curve.weight_power and 0 in curve.powers:
        sigma = fit.std_errors(LinearFunctions(np.eye(1, len(curve.powers))))[0]
    elif curve.weight_power:
        context.note(
            "not_estimable",
            "A weighted curve without an intercept has no SD at zero, so no limits.",
        )
        return nan, None
    if not (slope := curve.coefficients[1]):
        context.note("not_estimable", "The curve is flat at zero, so it has no limits.")
    unit = float(sigma / np.abs(slope))
    if slope and not curve.is_straight_to(_QUANTITATION * unit):
        context.note(
            "curved_at_limits",
            "`lod` and `loq` come from the slope at zero, but the curve is far from straight below "
            "them, so they are unreliable. Add standards near zero. Flags go by the signal itself.",
        )
    return unit, source


def _concentrations(
    curve: _Curve,
    unit: float,
    unknowns: list[Unknown],
    confidence: float,
    context: Context,
) -> Concentrations:
    names = np.array([unknown.name for unknown in unknowns], object)
    counts = np.array([len(unknown.known) for unknown in unknowns])
    x = curve.invert(np.array([unknown.mean for unknown in unknowns]))
    of_curve = curve.fit.std_errors(LinearFunctions(x[:, None] ** curve.powers)) ** 2
    of_readings = curve.fit.covariance.dispersion * np.abs(x) ** curve.weight_power / counts
    errors = np.sqrt(of_curve + of_readings) / np.abs(curve.slope(x))
    if partial := [u.name for u in unknowns if 0 < len(u.known) < len(u.readings or ())]:
        context.note("rows_dropped", f"The null readings of {listing(partial)} are left out.")
    if unread := names[counts == 0].tolist():
        context.note("not_estimable", f"There is no reading of {listing(unread)}.")
    _note_unreached(names[np.isnan(x) & (counts > 0)].tolist(), context)
    if unbounded := names[np.isinf(errors)].tolist():
        context.note("not_estimable", f"The curve sets no bound to {listing(unbounded)}.")
    low, high = curve.span
    for outside, where, advice in [
        (x < low, f"Below the lowest standard, {low:g}", "Concentrate the sample, or add lower"),
        (x > high, f"Above the highest standard, {high:g}", "Dilute the sample, or add higher"),
    ]:
        if found := names[outside].tolist():
            context.note("extrapolation", f"{where}: {listing(found)}. {advice} standards.")
    levels = x if curve.is_straight_to(_QUANTITATION * unit) else curve.rise(x)
    return Concentrations(
        name=names.tolist(),
        readings=counts,
        flag=[_flag(*own, unit, low, high) for own in zip(x, levels, strict=True)],
        **Estimates(x, errors, curve.fit.df_residual).columns(confidence),
    )


def _flag(x: float, level: float, unit: float, low: float, high: float) -> str | None:
    """The first that applies. `level` is what the limits are compared with."""
    for flag, multiple in ("below_lod", _DETECTION), ("below_loq", _QUANTITATION):
        if level < multiple * unit < inf:
            return flag
    if isnan(x):
        return None
    return "below_range" if x < low else "above_range" if x > high else "in_range"


def _note_unreached(names: list[str], context: Context) -> None:
    if names:
        context.note(
            "not_estimable", f"No single concentration gives the reading of {listing(names)}."
        )
