"""Variables as the fitted rows have taught them: levels, nesting, centres and polynomials."""

from collections.abc import Sequence
from dataclasses import field, replace
from math import prod

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Floats, Ints
from estimable.core.columns import Vocabulary
from estimable.core.dataset import find_level
from estimable.core.errors import Refusal, quote, unknown_level
from estimable.core.factor import MISSING, Level
from estimable.core.frame import Frame
from estimable.core.records import cached_property, record
from estimable.design.coding import Basis
from estimable.design.expressions import Scalings, columns_in, evaluate
from estimable.design.formula import Variable
from estimable.design.options import FactorOptions
from estimable.numerics.polynomials import Polynomials


@record
class Covariate:
    variable: Variable
    scalings: Scalings = field(default_factory=dict)
    polynomials: Polynomials | None = None
    origin: float = 0.0
    """Subtracted before it enters a product, where that leaves the model the same."""

    @classmethod
    def learn(cls, variable: Variable, frame: Frame) -> "Covariate":
        if variable.column:
            return cls(variable)
        scalings: Scalings = {}
        values = evaluate(variable.expression, variable.label, frame, scalings)
        if variable.role != "poly":
            return cls(variable, scalings)
        if (distinct := len(np.unique(values))) <= variable.degree:
            raise Refusal(
                "insufficient_data",
                f"{quote(variable.label)} needs more than {variable.degree} distinct values, and "
                f"has {distinct}. Lower the degree.",
            )
        return cls(variable, scalings, Polynomials.on(values, variable.degree))

    @property
    def label(self) -> str:
        return self.variable.label

    @property
    def width(self) -> int:
        return self.variable.degree

    @property
    def columns(self) -> list[str]:
        return columns_in(self.variable.expression)

    def column_labels(self) -> list[str]:
        numbered = [f"{self.label}[{degree + 1}]" for degree in range(self.width)]
        return numbered if self.polynomials else [self.label]

    def values(self, frame: Frame) -> Floats:
        expression = self.variable.expression
        if isinstance(expression, str):
            return frame.numbers(expression)
        return evaluate(expression, self.label, frame, self.scalings)

    def read(self, frame: Frame) -> Floats:
        """(width, rows)."""
        values = self.values(frame) - self.origin if self.origin else self.values(frame)
        return self.polynomials.at(values) if self.polynomials else values[None]


@record
class Nesting:
    parents: tuple["Categorical", ...]
    members: Ints
    """(cells of the parents, slots): the level in each slot, or -1."""
    renumbered: bool
    """Whether slots count the children of each parent, so that their labels do not matter."""


@record
class Categorical:
    """A factor in a model. It is coded by slot: its level, or if nested its place in the parent."""

    name: str
    label: str
    levels: tuple[str, ...]
    options: FactorOptions
    scores: tuple[float, ...] | None
    reference: int
    nesting: Nesting | None = None

    @classmethod
    def learn(
        cls, name: str, label: str, frame: Frame, options: FactorOptions, all_levels: Sequence[str]
    ) -> "Categorical":
        """`all_levels` still holds the unused ones, which declared scores count."""
        factor = frame.factors[name]
        if len(factor.levels) < 2:
            raise Refusal(
                "insufficient_data",
                f"The factor {quote(name)} has only the level {quote(factor.levels[0])} in the "
                "complete rows. Add rows of another level, or leave it out of the model.",
            )
        reference = (
            0 if options.reference is None else index_of(options.reference, name, factor.levels)
        )
        scores = None
        if options.scores is not None:
            if len(options.scores) != len(all_levels):
                raise Refusal(
                    "invalid_request",
                    f"{quote(name)} has {len(all_levels)} levels but {len(options.scores)} "
                    "`scores`. Give one for each level.",
                    "/factors",
                )
            score = dict(zip(all_levels, options.scores, strict=True))
            scores = tuple(score[level] for level in factor.levels)
        learned = cls(name, label, factor.levels, options, scores, reference)
        has_gaps = options.levels and len(all_levels) > len(factor.levels)
        if has_gaps and not (scores or learned.values()):
            place = {level: float(i) for i, level in enumerate(all_levels, 1)}
            return replace(learned, scores=tuple(map(place.__getitem__, factor.levels)))
        return learned

    @property
    def size(self) -> int:
        return self.nesting.members.shape[1] if self.nesting else len(self.levels)

    @property
    def parents(self) -> tuple["Categorical", ...]:
        return self.nesting.parents if self.nesting else ()

    def values(self) -> tuple[float, ...] | None:
        """The levels as numbers, if they all are."""
        values, sides = Vocabulary(self.levels).measurements
        numeric = np.isfinite(values).all() and not sides.any() and len(set(values)) == len(values)
        return tuple(values.tolist()) if numeric else None

    def spacing(self) -> tuple[float, ...]:
        return self.scores or self.values() or tuple(range(1, len(self.levels) + 1))

    def basis(self, contrasts: bool) -> Basis:
        coding = self.options.coding if contrasts else None
        if coding == "polynomial":
            limits.POLYNOMIAL_CODING.check(self.size, f"The factor {quote(self.name)}")
        if coding is None or (self.nesting and self.nesting.renumbered):
            return Basis(self.size, coding)
        return Basis(
            self.size, coding, self.reference, self.spacing() if coding == "polynomial" else ()
        )

    def read(self, frame: Frame) -> Ints:
        """Each row's slot; -1 for a child that its parent never had."""
        codes = frame.factors[self.name].codes
        if not (self.nesting and self.nesting.renumbered):
            return codes
        slots = [parent.read(frame) for parent in self.parents]
        return self._slots[cell_index(self.parents, slots), codes]

    def nested(
        self, parents: Sequence["Categorical"], frame: Frame, declared: bool
    ) -> "Categorical":
        cells = frame.cells([*(parent.name for parent in parents), self.name])
        observed = Frame.of_cells(cells)
        n_families = prod(parent.size for parent in parents)
        limits.DESIGN_COLUMNS.check(max(n_families, cells.count), "The model")
        family = cell_index(parents, [parent.read(observed) for parent in parents])
        slot = level = cells.factors[self.name].codes
        if renumbered := declared or cells.count == len(self.levels):
            order = np.lexsort((level, level != self.reference, family))
            family, level = family[order], level[order]
            slot = np.arange(cells.count) - np.searchsorted(family, family)
        members = np.full((n_families, slot.max() + 1), MISSING)
        members[family, slot] = level
        return replace(self, nesting=Nesting(tuple(parents), members, renumbered))

    @cached_property
    def _slots(self) -> Ints:
        assert self.nesting
        slots = np.full((len(self.nesting.members), len(self.levels)), MISSING, dtype=np.int16)
        family, slot = np.nonzero(self.nesting.members >= 0)
        slots[family, self.nesting.members[family, slot]] = slot
        return slots


Predictor = Covariate | Categorical


def cell_index(factors: Sequence[Categorical], slots: Sequence[Ints]) -> Ints:
    """Number all combinations of slots, with the first factor slowest. A slot of -1 counts as 0."""
    index = np.zeros(1, np.intp)
    for factor, slot in zip(factors, slots, strict=True):  # `ravel_multi_index` is far slower
        index = index * factor.size + np.maximum(slot, 0)
    return index


def index_of(level: Level, factor: str, levels: Sequence[str]) -> int:
    if (found := find_level(level, levels)) is None:
        raise unknown_level(str(level), factor, levels)
    return levels.index(found)
