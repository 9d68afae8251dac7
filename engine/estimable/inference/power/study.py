"""The fields that describe an experiment which is yet to be run."""

from math import prod
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from estimable.core import limits
from estimable.core.errors import listing
from estimable.core.factor import Level
from estimable.core.request import (
    Alternative,
    Fields,
    Names,
    Replicates,
    Request,
    Seed,
    require_apart,
)
from estimable.inference.pairwise import Method, require_dunnett
from estimable.models.families import FAMILIES

_LARGEST = limits.LARGEST_MAGNITUDE
_MOST_COUNTED = 10**12
_MOST_SDS_APART = 1e10
# Under other links a mean can leave its range, and many small experiments have no fit.
_LINKS = {"gaussian": ["identity"], "binomial": ["logit", "probit", "cloglog"], "poisson": ["log"]}


def _within(low: float, high: float) -> AfterValidator:
    """`Field` would spell such bounds out in hundreds of digits."""

    def check(value: float) -> float:
        if not low <= value <= high:
            raise ValueError(f"the value must lie between {low:g} and {high:g}")
        return value

    return AfterValidator(check)


Magnitude = Annotated[float, _within(-_LARGEST, _LARGEST)]
Spread = Annotated[float, Field(gt=0), _within(1 / _LARGEST, _LARGEST)]
Alpha = Annotated[
    float, Field(gt=0, lt=1, description="The chance of rejecting when there is no effect.")
]


class PlannedCell(Fields):
    """One cell of the design. Every other key is a factor, with this cell's level."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Level]

    n: int = Field(ge=1, le=10**9)
    """All the rows of this cell, over all random groups."""
    mean: Magnitude
    """The true mean of a row; for binomial, the probability of success."""
    sd: Spread | None = None
    """For gaussian: the SD of a row about its mean and its random effects."""

    @property
    def levels(self) -> dict[str, Level]:
        return self.__pydantic_extra__


class RandomGroup(Fields):
    """Blocks, subjects or the like, each of which shifts all its rows by one normal draw."""

    count: int | None = Field(None, ge=2, le=limits.SIMULATED_ROWS.most)
    """How many there are in all. None for a term, such as block:a, that brings no new factor."""
    sd: Annotated[float, Field(ge=0), _within(0, _LARGEST)]
    within: Names | None = None
    """The factors that vary within one group. Default: all, as in complete blocks."""
    dropout: bool = False
    """Whether a smaller cell lacks some of these groups, and not some rows of each."""


class PlannedComparisons(Fields):
    """As in `posthoc`."""

    of: Names = Field(min_length=1)
    by: Names = []
    method: Method = "tukey"
    control: Level | None = None
    """For Dunnett. Default: the first level."""
    alternative: Alternative = "two_sided"
    """For Dunnett."""

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        require_apart(self.of, self.by, "`of` and `by`")
        require_dunnett([self.method], self.control, self.alternative)
        return self


class Study(Request):
    formula: str
    """The model that will be fitted, in the factors of `cells`."""
    cells: list[PlannedCell] = Field(min_length=1)
    """The truth from which each experiment is drawn."""
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian"
    link: Literal["identity", "logit", "probit", "cloglog", "log"] | None = None
    """Of the fitted model. Default: the family's usual one."""
    trials: int | None = Field(None, ge=1, le=10**9)
    """For binomial: the trials in each row. Default: 1."""
    random: dict[Annotated[str, Field(min_length=1)], RandomGroup] = {}
    """By the label of each random intercept. One that the formula lacks is added to it."""
    posthoc: PlannedComparisons | None = None
    alpha: Annotated[Alpha, _within(1e-12, 1)] = 0.05
    replicates: Replicates = 5_000
    seed: Seed = 0

    @property
    def factors(self) -> list[str]:
        return list(self.cells[0].levels)

    def pair_count(self) -> int:
        if self.posthoc is None:
            return 0
        means, families = (
            prod(len({str(cell.levels.get(name)) for cell in self.cells}) for name in names)
            for names in (self.posthoc.of, self.posthoc.by)
        )
        each = means - 1 if self.posthoc.method == "dunnett" else means * (means - 1) // 2
        return families * each

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        limits.SIMULATED_CELLS.check(len(self.cells))
        limits.TERMS.check(len(self.factors))
        limits.VARIANCE_PARAMETERS.check(len(self.random))
        if self.random:
            limits.SIMULATED_ROWS.check(sum(cell.n for cell in self.cells))
        for place, cell in enumerate(self.cells, 1):
            if odd := sorted(cell.levels.keys() ^ self.factors):
                raise ValueError(f"of `cells` 1 and {place}, only one has {listing(odd)}")
        if self.posthoc:
            limits.TERMS.check(len(self.posthoc.of) + len(self.posthoc.by))
        limits.SIMULATED_PAIRS.check(self.pair_count())
        return self

    @model_validator(mode="after")
    def _fields_suit_the_family(self) -> Self:
        family, means = FAMILIES[self.family], [cell.mean for cell in self.cells]
        spreads = [cell.sd for cell in self.cells if cell.sd]
        links = _LINKS[self.family]
        if self.link not in (None, *links):
            raise ValueError(f"the `link` of a simulated {self.family} is {' or '.join(links)}")
        if self.trials is not None and self.family != "binomial":
            raise ValueError("`trials` belongs to the binomial `family`")
        if self.family == "gaussian":
            if len(spreads) < len(means):
                raise ValueError("each of the `cells` of a gaussian response needs its `sd`")
            widest = max([max(means) - min(means), *(group.sd for group in self.random.values())])
            if widest > _MOST_SDS_APART * min(spreads):
                raise ValueError(
                    f"an `sd` in `cells` is under {1 / _MOST_SDS_APART:g} of the effects, so "
                    "rounding would swallow it. Check the units"
                )
        elif spreads:
            raise ValueError(f"a {self.family} mean fixes its variance: leave `sd` out of `cells`")
        elif not (min(means) >= 0 and max(means) <= family.highest):
            allowed = "a probability" if self.family == "binomial" else "0 or more"
            raise ValueError(f"each `mean` in the `cells` of a {self.family} must be {allowed}")
        elif max(cell.n * (self.trials or cell.mean) for cell in self.cells) > _MOST_COUNTED:
            raise ValueError(f"none of the `cells` may count more than {_MOST_COUNTED:.0e} in all")
        return self
