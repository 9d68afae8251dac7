from collections.abc import Iterator
from itertools import product
from math import ceil, fsum, hypot, sqrt
from statistics import pstdev
from typing import Annotated, Literal, Self, TypedDict

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable.core.request import Alternative, OneOrMore, Request
from estimable.core.table import Count, CountKey, Key, Number, Table, Tables
from estimable.inference.power import exact
from estimable.inference.power.exact import FEWEST, MOST_UNITS, PlannedTest, as_meant
from estimable.inference.power.study import Alpha, Magnitude, Spread
from estimable.inference.weights import note_rounded
from estimable.plots.power import power_curve

_SECONDS_PER_POWER = 1e-3
_POWERS_PER_SEARCH = 60
_SDS_IN_RANGE = 6
_MOST_GROUPS = 100_000

_T_FIELDS = ("difference", "sd", "range")
_OWN_FIELDS = {
    "z": _T_FIELDS,
    "one_sample_t": _T_FIELDS,
    "paired_t": _T_FIELDS,
    "two_sample_t": (*_T_FIELDS, "ratio"),
    "anova": ("groups", "df", "means", "sd", "range"),
    "contrast": ("weights", "means", "sd", "range"),
    "regression": ("predictors", "tested"),
}

_Size = Annotated[int, Field(ge=FEWEST, le=MOST_UNITS)]
_Power = Annotated[float, Field(gt=0, lt=1)]
_Spreads = Spread | Annotated[list[Spread], Field(min_length=2, max_length=2)]
_PerGroup = Annotated[list[Magnitude], Field(min_length=2, max_length=_MOST_GROUPS)]
_Sizes = Annotated[
    list[_Size],
    Field(min_length=1),
    BeforeValidator(OneOrMore.func, json_schema_input_type=list[_Size] | _Size),
]
_Powers = Annotated[
    list[_Power],
    Field(min_length=1),
    BeforeValidator(OneOrMore.func, json_schema_input_type=list[_Power] | _Power),
]


class _Level(TypedDict):
    alpha: float
    alternative: Alternative


class PowerRequest(Request):
    """Two of `n`, `power` and the effect. The third is solved."""

    test: Literal[
        "z", "one_sample_t", "paired_t", "two_sample_t", "anova", "contrast", "regression"
    ]
    n: _Sizes | None = None
    """Per group or cell; for regression, the total. A list gives a curve."""
    power: _Powers | None = None
    """The chance of rejecting. A list gives a curve."""
    effect_size: Magnitude | None = None
    """Cohen's d; f for anova; f² for regression."""
    difference: Magnitude | None = None
    """The effect in the response's units."""
    means: _PerGroup | None = None
    """For anova and contrast: the mean of each group."""
    sd: _Spreads | None = None
    """Within groups; for pairs, of the differences. Two of them ask for Welch's test."""
    range: _Spreads | None = None
    """In place of `sd`: the span of nearly all values, taken as six SDs."""
    ratio: float | None = Field(None, ge=1e-3, le=1e6)
    """For two samples: the second group's size over the first's."""
    groups: int | None = Field(None, ge=2, le=_MOST_GROUPS)
    """For anova: all the cells of the design."""
    df: int | None = Field(None, ge=1)
    """For anova: the degrees of freedom of one term of a factorial design."""
    weights: _PerGroup | None = None
    """For contrast: the weight of each group."""
    predictors: int | None = Field(None, ge=1, le=_MOST_GROUPS)
    """For regression: how many the model has, besides the intercept."""
    tested: int | None = Field(None, ge=1)
    """For regression: how many of them are tested together. Default: all."""
    alpha: Alpha = 0.05
    alternative: Alternative = "two_sided"
    """Effects are signed: `less` has power against a negative one."""
    comparisons: int = Field(1, ge=1, le=MOST_UNITS)
    """How many tests share `alpha`, by Bonferroni's rule."""
    dropout: float = Field(0, ge=0, le=0.999)
    """The share of those enrolled that is expected to be lost."""

    def cost(self, data: Dataset) -> float:
        test = self.planned()
        search = _POWERS_PER_SEARCH + (test.dip if isinstance(test, exact.TwoSample) else 0)
        points = max(len(self.n or ()), len(self.power or ()))
        return points * (search if self.power else 1) * _SECONDS_PER_POWER

    def spreads(self) -> list[float]:
        given, divisor = (self.sd, 1) if self.range is None else (self.range, _SDS_IN_RANGE)
        listed = given if isinstance(given, list) else [given]
        return [value / divisor for value in listed if value is not None]

    def unit(self) -> float | None:
        """The root of the mean variance."""
        spreads = self.spreads()
        return hypot(*spreads) / sqrt(len(spreads)) if spreads else None

    def effect(self) -> float | None:
        if self.means and self.weights:
            raw = fsum(w * mean for w, mean in zip(self._scaled_weights(), self.means, strict=True))
        elif self.means:
            raw = pstdev(self.means)
        elif self.difference is not None:
            raw = self.difference
        else:
            return self.effect_size
        return raw / (self.unit() or 1)

    def planned(self) -> PlannedTest:
        level = _Level(alpha=self.alpha / self.comparisons, alternative=self.alternative)
        match self.test:
            case "two_sample_t":
                variances = [(sd / (self.unit() or 1)) ** 2 for sd in self.spreads()]
                return exact.TwoSample(
                    ratio=as_meant(self.ratio) if self.ratio else None,
                    variances=(variances[0], variances[1]) if len(variances) == 2 else None,
                    **level,
                )
            case "anova":
                groups = self._cells()
                return exact.PlannedTerm(groups=groups, df=self.df or groups - 1, **level)
            case "contrast":
                weights = self._scaled_weights()
                return exact.PlannedContrast(
                    groups=len(weights), variance=hypot(*weights) ** 2, **level
                )
            case "regression":
                assert self.predictors
                tested = self.tested or self.predictors
                return exact.Regression(predictors=self.predictors, tested=tested, **level)
        return exact.OneSample(known_sd=self.test == "z", **level)

    def _cells(self) -> int:
        return self.groups or len(self.means or ())

    def _scaled_weights(self) -> list[float]:
        """As a difference of two averages, so that the effect size of a pair is Cohen's d."""
        assert self.weights
        size = fsum(map(abs, self.weights))
        return [2 * (weight / size) for weight in self.weights]

    @model_validator(mode="after")
    def _fields_suit_the_test(self) -> Self:
        own = _OWN_FIELDS[self.test]
        for name in sorted({name for names in _OWN_FIELDS.values() for name in names} - set(own)):
            if getattr(self, name) is not None:
                raise ValueError(f"the test {self.test} takes no `{name}`, only {', '.join(own)}")
        if len(self.spreads()) == 2 and self.test != "two_sample_t":
            raise ValueError("only two_sample_t takes two values in `sd` or `range`")
        if self.test in ("anova", "regression"):
            if self.alternative != "two_sided":
                raise ValueError("an F test has no direction: drop `alternative`, or use contrast")
            if (self.effect_size or 0) < 0:
                raise ValueError(f"the `effect_size` of {self.test} cannot be negative")
        if self.test == "anova":
            cells, shown = self._cells(), len(self.means or ())
            if not cells:
                raise ValueError("anova needs `groups` or `means`")
            if shown > cells or (0 < shown < cells and self.df is None):
                raise ValueError("`groups` must count the `means`, or with `df` all the cells")
            if (self.df or 0) >= (shown or cells):
                raise ValueError("`df` must be less than the number of `groups` or `means`")
        if self.test == "contrast":
            if not (self.weights and any(self.weights)):
                raise ValueError("a contrast needs `weights` that are not all zero")
            if self.means and len(self.means) != len(self.weights):
                raise ValueError("`weights` and `means` need one entry each for every group")
        if self.test == "regression" and (self.tested or 1) > (self.predictors or 0):
            raise ValueError("regression needs `predictors`, at least as many as are `tested`")
        return self

    @model_validator(mode="after")
    def _one_unknown(self) -> Self:
        raw = "`means`" if self.means else None if self.difference is None else "`difference`"
        if self.sd is not None and self.range is not None:
            raise ValueError("give `sd` or `range`, not both")
        if raw and self.effect_size is not None:
            raise ValueError(f"give `effect_size` or {raw}, not both")
        if raw and not self.spreads():
            raise ValueError(f"an effect given by {raw} needs `sd` or `range`")
        if [self.n, self.power, effect := self.effect()].count(None) != 1:
            raise ValueError("give two of `n`, `power` and the effect: the third is solved")
        if abs(effect or 0) > limits.LARGEST_MAGNITUDE:
            raise ValueError(f"the effect is over {limits.LARGEST_MAGNITUDE:g} times `sd`")
        if self.alpha / self.comparisons < 1e-300:
            raise ValueError("`alpha` over `comparisons` must be at least 1e-300")
        lengths = [len(values) for values in (self.n, self.power) if values]
        if min(lengths) > 1 and len(lengths) > 1:
            raise ValueError("a curve runs along `n` or along `power`: give one of them one value")
        limits.CURVE_POINTS.check(max(lengths))
        if self.n and min(self.n) < (fewest := self.planned().fewest):
            raise ValueError(f"`n` must be at least {fewest}, or nothing estimates the error")
        return self


class Plans(Table):
    """Each method's plan at each point of the curve. Plan with `exact`."""

    method: Key
    point: CountKey
    n: Count
    n_total: Count
    n_enrol: Count
    power: Number
    effect_size: Number
    difference: Number
    alpha: Number


class PowerTables(Tables):
    result: Plans


@analysis("power", example={"test": "two_sample_t", "difference": 5, "sd": 8, "power": 0.9})
def power(request: PowerRequest, data: Dataset, context: Context) -> PowerTables:
    """Solve a planned test for its sample size, its power or the effect that it can detect."""
    test, kept = request.planned(), 1 - as_meant(request.dropout)
    unit = request.unit() if "difference" in _OWN_FIELDS[request.test] else None
    rows = []
    for point, (size, target) in enumerate(product(request.n or [0], request.power or [0]), 1):
        for method, n, effect, reached in _solutions(test, size, request.effect(), target, context):
            total, enrolled = test.total(n), ceil(n / kept)
            if max(total, enrolled) > MOST_UNITS:
                detail = f"The study would need more than {MOST_UNITS:.0e} units in all."
                raise Refusal("invalid_request", f"{detail} Check the effect and `n`.")
            raw = unit and effect * unit if request.difference is None else request.difference
            rows.append((method, point, n, total, enrolled, reached, effect, raw, test.alpha))
    plans = Plans.of_rows(rows)
    if request.means and request.weights:
        note_rounded(np.array([request.weights]), "the contrast", context)
    if request.means and request.df and request.df < len(request.means) - 1:
        context.note(
            "means_as_effects",
            "All differences among `means` count as the effect of this one term. If they hold "
            "other terms' effects too, as cell means do, the power is too high: subtract those "
            "effects, or use power-simulation.",
        )
    if request.plots:
        per_group = request.test in ("two_sample_t", "anova", "contrast") and not request.ratio
        context.plots["power"] = power_curve(test, plans, "n per group" if per_group else "n")
    return PowerTables(result=plans)


def _solutions(
    test: PlannedTest, n: int, effect: float | None, target: float, context: Context
) -> Iterator[tuple[str, int, float, float]]:
    """Each method's n, effect and power. An `n` or a `target` of 0 is the unknown."""
    if effect is None:
        yield "exact", n, test.effect_for(n, target), target
    elif n:
        yield "exact", n, effect, test.power(n, effect)
    else:
        sizes = {"exact": test.size_for(effect, target), **test.shortcuts(effect, target)}
        for method, size in sizes.items():
            if size <= MOST_UNITS and (method == "exact" or test.total(ceil(size)) <= MOST_UNITS):
                n = max(ceil(size), test.fewest)
                yield method, n, effect, test.power(n, effect)
        if sizes["exact"] == test.fewest or min(sizes.values()) <= test.fewest - 1:
            context.note(
                "minimum_n",
                f"Where n is {test.fewest}, that is the least that the test allows, whatever the "
                "effect. So small a study cannot check the test's assumptions.",
            )
