"""Planned tests whose power has a formula, solved for the size or the effect."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil, exp, inf, log, sqrt

from scipy import special

from estimable.core.errors import Refusal
from estimable.core.limits import LARGEST_MAGNITUDE
from estimable.core.request import Alternative
from estimable.numerics.noncentral import f_power, t_power

MOST_UNITS = 10**15
"""Every whole number up to here is a float, and so survives JSON."""
FEWEST = 2


def as_meant(number: float) -> Fraction:
    """The fraction behind a float, so that rounding up 1.1 × 10 gives 11."""
    return Fraction(number).limit_denominator(10**9)


@dataclass(frozen=True, kw_only=True)
class PlannedTest(ABC):
    alpha: float
    alternative: Alternative
    _powers: dict[tuple[int, float], float] = field(default_factory=dict, compare=False, init=False)

    def power(self, n: int, effect: float) -> float:
        """The searches along a curve meet the same sizes."""
        if (n, effect) not in self._powers:
            self._powers[n, effect] = self._power(n, effect)
        return self._powers[n, effect]

    @abstractmethod
    def _power(self, n: int, effect: float) -> float: ...

    @abstractmethod
    def total(self, n: int) -> int: ...

    @property
    def fewest(self) -> int:
        return FEWEST

    def shortcuts(self, effect: float, power: float) -> dict[str, float]:
        """The sizes that textbook formulas give, before rounding."""
        return {}

    def size_for(self, effect: float, power: float) -> int:
        """The smallest n that reaches the power."""
        rough, step = self._rough_size(effect, power) if effect else inf, 1
        rough = rough if power > self.alpha else 0  # or even a falling power may reach it
        low = high = ceil(max(rough, self.fewest)) if rough < MOST_UNITS else MOST_UNITS
        while self.power(high, effect) < power:
            if high == MOST_UNITS:
                raise self._out_of_reach(effect, power)
            low, high, step = high + 1, min(high + step, MOST_UNITS), 4 * step
        while low > self.fewest and self.power(low - 1, effect) >= power:
            low, high, step = max(low - step, self.fewest), low - 1, 4 * step
        return low + bisect_left(range(low, high), power, key=lambda n: self.power(n, effect))

    def effect_for(self, n: int, power: float) -> float:
        from scipy.optimize import brentq  # slow to import

        sign = -1 if self.alternative == "less" else 1

        def excess(log_effect: float) -> float:
            return self.power(n, sign * exp(log_effect)) - power

        widest = log(LARGEST_MAGNITUDE)
        if power <= self.alpha or excess(-widest) >= 0:
            raise Refusal(
                "invalid_request",
                f"A test at alpha {self.alpha:g} rejects that often with no effect at all. Ask "
                "for a `power` above it.",
                "/power",
            )
        if excess(widest) < 0:
            raise Refusal(
                "invalid_request",
                f"With n = {n}, no effect below {LARGEST_MAGNITUDE:g} reaches a power of {power}. "
                "Raise `n` or `alpha`.",
                "/power",
            )
        return sign * exp(brentq(excess, -widest, widest, xtol=1e-14, maxiter=500))

    def _out_of_reach(self, effect: float, power: float) -> Refusal:
        if not effect:
            cause = "the effect is zero, so the power stays at alpha. Give the least that matters"
        elif self.alternative == ("less" if effect > 0 else "greater"):
            cause = f"the effect lies against the `alternative` {self.alternative}. Turn one round"
        else:
            cause = f"it would take more than {MOST_UNITS:.0e}. Check the effect and its unit"
        return Refusal("invalid_request", f"No `n` reaches a power of {power}: {cause}.", "/power")

    @abstractmethod
    def _rough_size(self, effect: float, power: float) -> float:
        """Where the search begins."""

    def _rough_noncentrality(self, df: int, power: float) -> float:
        """The root of a chi-square, less half its further df, is nearly normal."""
        critical = max(float(special.chdtri(df, self.alpha)) - (df - 1) / 2, 0)
        return max(sqrt(critical) + float(special.ndtri(power)), 0) ** 2 - (df - 1) / 2

    def _normal_size(self, effect: float, power: float) -> float:
        each = self.alpha / 2 if self.alternative == "two_sided" else self.alpha
        root = float(special.ndtri(power) - special.ndtri(each)) / effect if effect else inf
        return root * root


@dataclass(frozen=True, kw_only=True)
class OneSample(PlannedTest):
    known_sd: bool

    def _power(self, n: int, effect: float) -> float:
        df = inf if self.known_sd else n - 1
        return t_power(self.alpha, df, effect * sqrt(n), self.alternative)

    def total(self, n: int) -> int:
        return n

    def shortcuts(self, effect: float, power: float) -> dict[str, float]:
        return {} if self.known_sd else {"normal": self._rough_size(effect, power)}

    def _rough_size(self, effect: float, power: float) -> float:
        return self._normal_size(effect, power)


@dataclass(frozen=True, kw_only=True)
class TwoSample(PlannedTest):
    ratio: Fraction | None
    variances: tuple[float, float] | None
    """For Welch's test, with a mean of 1."""

    def second(self, n: int) -> int:
        return ceil(n * (self.ratio or 1))

    def _power(self, n: int, effect: float) -> float:
        m, (first, second) = self.second(n), self.variances or (1, 1)
        a, b = first / n, second / m
        df = (a + b) ** 2 / (a * a / (n - 1) + b * b / (m - 1)) if self.variances else n + m - 2
        return t_power(self.alpha, df, effect / sqrt(a + b), self.alternative)

    def total(self, n: int) -> int:
        return n + self.second(n)

    @property
    def fewest(self) -> int:
        """Welch's test needs two in the second group as well."""
        return max(FEWEST, 1 // self.ratio + 1) if self.variances and self.ratio else FEWEST

    @property
    def dip(self) -> int:
        """For how many n the power may fall: Welch's df do, while only the first group grows."""
        return 2 * ceil(1 / self.ratio) if self.variances and self.ratio and self.ratio < 1 else 0

    def size_for(self, effect: float, power: float) -> int:
        n = best = super().size_for(effect, power)
        while (n := n - 1) >= max(best - self.dip, self.fewest):
            if self.power(n, effect) >= power:
                best = n
        return best

    def shortcuts(self, effect: float, power: float) -> dict[str, float]:
        first, second = self.variances or (1, 1)
        sizes = {"normal": self._rough_size(effect, power)}
        if first != second and self.ratio is None:
            sizes["normal_welch"] = sizes["normal"] * (first**2 + second**2) / 2
        return sizes

    def _rough_size(self, effect: float, power: float) -> float:
        first, second = self.variances or (1, 1)
        return self._normal_size(effect, power) * (first + second / (self.ratio or 1))


@dataclass(frozen=True, kw_only=True)
class PlannedContrast(PlannedTest):
    groups: int
    variance: float
    """Of the contrast, with one row in each group."""

    def _power(self, n: int, effect: float) -> float:
        shift = effect * sqrt(n / self.variance)
        return t_power(self.alpha, self.groups * (n - 1), shift, self.alternative)

    def total(self, n: int) -> int:
        return n * self.groups

    def _rough_size(self, effect: float, power: float) -> float:
        return self._normal_size(effect, power) * self.variance


@dataclass(frozen=True, kw_only=True)
class PlannedTerm(PlannedTest):
    groups: int
    df: int

    def _power(self, n: int, effect: float) -> float:
        return f_power(self.alpha, self.df, self.groups * (n - 1), effect**2 * self.total(n))

    def total(self, n: int) -> int:
        return n * self.groups

    def _rough_size(self, effect: float, power: float) -> float:
        return self._rough_noncentrality(self.df, power) / effect / effect / self.groups + 1


@dataclass(frozen=True, kw_only=True)
class Regression(PlannedTest):
    predictors: int
    tested: int

    def _power(self, n: int, effect: float) -> float:
        return f_power(self.alpha, self.tested, n - self.predictors - 1, effect * n)

    def total(self, n: int) -> int:
        return n

    @property
    def fewest(self) -> int:
        return self.predictors + 2

    def _rough_size(self, effect: float, power: float) -> float:
        return self._rough_noncentrality(self.tested, power) / effect + self.tested + 1
