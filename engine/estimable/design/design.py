"""The recipe for a model's columns, so that data, grids and new rows all encode the same way."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Floats, Ints
from estimable.core.factor import Cells
from estimable.core.frame import Frame
from estimable.core.memo import Memo
from estimable.core.records import cached_property, record
from estimable.design.coding import Basis
from estimable.design.predictors import Categorical, Covariate, Predictor, cell_index

_T = TypeVar("_T")

SHARED_WIDTH = 64
"""Up to this size, requests and splits with the same terms and levels share one design."""

KEPT_ROWS = 512
"""So few rows are encoded once, however many passes a fit makes."""

_WIDE_FACTOR, _WIDE_INTERACTION = 40, 8  # columns
_SPARE_CELLS = 16  # for each column, beyond which a term's coding is too large

Readings = Mapping[Any, Any]
"""On some rows: each factor's slots, and each covariate's columns."""


@record
class Term:
    predictors: tuple[Predictor, ...]
    bases: Mapping[Categorical, Basis]
    start: int
    width: int

    @cached_property
    def label(self) -> str:
        return ":".join(predictor.label for predictor in self.predictors) or "(Intercept)"

    @cached_property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.width)

    @property
    def factors(self) -> tuple[Categorical, ...]:
        return tuple(self.bases)

    @cached_property
    def covariates(self) -> tuple[Covariate, ...]:
        return tuple(p for p in self.predictors if isinstance(p, Covariate))

    @property
    def has_covariate(self) -> bool:
        return len(self.bases) < len(self.predictors)

    @cached_property
    def members(self) -> frozenset[Predictor]:
        return frozenset(self.predictors)

    @cached_property
    def slope(self) -> frozenset[Predictor]:
        """Its covariates."""
        return frozenset(self.covariates)

    def encode(self, readings: Readings) -> Floats | float:
        """(width, rows), with the first predictor's columns varying fastest, as in R."""
        columns = None
        for predictor in self.predictors:
            part = readings[predictor]
            if isinstance(predictor, Categorical):
                part = self.matrices[predictor].take(part, axis=1)
            if columns is not None:
                part = part[:, None] * columns
                part = part.reshape(part.shape[0] * part.shape[1], part.shape[2])
            columns = part
        return 1.0 if columns is None else columns

    @cached_property
    def column_labels(self) -> list[str | None]:
        """None for a column that pads a parent with fewer children than the others."""
        if not self.predictors:
            return [self.label]
        widths = [
            self.bases[p].width if isinstance(p, Categorical) else p.width for p in self.predictors
        ]
        each = np.unravel_index(np.arange(self.width), widths, order="F")
        places = dict(zip(self.predictors, each, strict=True))
        parts = [self._part_labels(predictor, places) for predictor in self.predictors]
        return [":".join(own) if all(own) else None for own in zip(*parts, strict=True)]

    def _part_labels(self, predictor: Predictor, places: Mapping[Predictor, Ints]) -> list[str]:
        """`places` says which of each predictor's columns goes into each of the term's."""
        label, own = predictor.label, places[predictor]
        if isinstance(predictor, Covariate):
            return list(map(predictor.column_labels().__getitem__, own.tolist()))
        if (slots := self.bases[predictor].named_levels()) is None:
            return [f"{label}[{place + 1}]" for place in own.tolist()]
        levels = np.array(slots, np.intp)[own]
        if predictor.nesting and predictor.nesting.renumbered:
            parents = predictor.parents  # always coded by indicators, so a place is a slot
            family = cell_index(parents, [places[parent] for parent in parents])
            levels = predictor.nesting.members[family, levels]
        return [f"{label}[{predictor.levels[i]}]" if i >= 0 else "" for i in levels.tolist()]

    @cached_property
    def matrices(self) -> dict[Categorical, Floats]:
        return {factor: basis.matrix() for factor, basis in self.bases.items()}

    @property
    def n_cells(self) -> int:
        return prod(factor.size for factor in self.bases)


@record
class Design:
    terms: tuple[Term, ...]
    """With the intercept, if there is one, first."""
    predictors: tuple[Predictor, ...]
    offsets: tuple[Covariate, ...] = ()

    @classmethod
    def of(
        cls,
        terms: Iterable[tuple[Predictor, ...]],
        predictors: Sequence[Predictor],
        offsets: Sequence[Covariate] = (),
    ) -> "Design":
        """Code a factor by contrasts where an earlier term spans the rest of its term."""
        built: list[Term] = []
        earlier: dict[frozenset[Predictor], list[frozenset[Predictor]]] = {}
        start = 0
        for term in terms:
            covariates = [p for p in term if isinstance(p, Covariate)]
            factors = [p for p in term if isinstance(p, Categorical)]
            peers = earlier.setdefault(frozenset(covariates), [])
            bases = {}
            for factor in factors:
                rest = set(factors) - {factor}
                bases[factor] = factor.basis(contrasts=any(rest <= peer for peer in peers))
            width = prod(c.width for c in covariates) * prod(b.width for b in bases.values())
            built.append(Term(term, bases, start, width))
            peers.append(frozenset(factors))
            start += width
            limits.DESIGN_COLUMNS.check(start, "The model")
        return cls(tuple(built), tuple(predictors), tuple(offsets))

    @cached_property
    def width(self) -> int:
        return self.terms[-1].columns.stop if self.terms else 0

    @cached_property
    def has_intercept(self) -> bool:
        return bool(self.terms) and not self.terms[0].predictors

    @cached_property
    def factor_terms(self) -> list[Term]:
        """Those without a covariate, whose columns are constant within a cell."""
        return [term for term in self.terms if not term.has_covariate]

    @cached_property
    def factor_width(self) -> int:
        return sum(term.width for term in self.factor_terms)

    @property
    def term_of_mean(self) -> Term | None:
        """The intercept, or else the first term of factors, whose columns then span it."""
        return next(iter(self.factor_terms), None)

    @cached_property
    def factors(self) -> dict[str, Categorical]:
        return {p.name: p for p in self.predictors if isinstance(p, Categorical)}

    @cached_property
    def n_cells(self) -> int:
        """Observed or not."""
        return prod(len(factor.levels) for factor in self.factors.values())

    @cached_property
    def covariates(self) -> list[Covariate]:
        return [p for p in self.predictors if isinstance(p, Covariate)]

    @cached_property
    def covariate_columns(self) -> list[str]:
        return list(dict.fromkeys(name for c in self.covariates for name in c.columns))

    @cached_property
    def interacting(self) -> set[Predictor]:
        return {p for term in self.terms if len(term.predictors) > 1 for p in term.predictors}

    @cached_property
    def numeric_columns(self) -> list[str]:
        """The columns behind the covariates and offsets."""
        return list(dict.fromkeys(n for c in (*self.covariates, *self.offsets) for n in c.columns))

    def recall(self, key: Hashable | None, derive: Callable[[], _T]) -> _T:
        """For what follows from a small design alone, whatever its rows hold."""
        return derive() if self._memo is None else self._memo.recall(key, derive)

    @cached_property
    def _memo(self) -> Memo | None:
        return Memo(16) if self.width <= SHARED_WIDTH else None

    def column_labels(self) -> list[str | None]:
        return [label for term in self.terms for label in term.column_labels]

    def encode(self, frame: Frame, out: Floats | None = None, less: Floats | None = None) -> Floats:
        """The design matrix, transposed: (columns, rows). `less` is taken from each column."""
        out = np.empty((self.width, frame.n_rows)) if out is None else out
        if less is None and frame.n_rows <= KEPT_ROWS:
            out[:] = frame.derived.recall(self, lambda: self._encode(frame, np.empty_like(out)))
            return out
        return self._encode(frame, out, less)

    def _encode(self, frame: Frame, out: Floats, less: Floats | None = None) -> Floats:
        readings = {predictor: predictor.read(frame) for predictor in self.predictors}
        for term in self.terms:
            if less is None:
                out[term.columns] = term.encode(readings)
            else:
                np.subtract(term.encode(readings), less[term.columns, None], out=out[term.columns])
        return out

    @cached_property
    def parts(self) -> "DesignParts":
        """For products with a vector, in which a factor's codes always beat its columns."""
        return self._parts(0)

    @cached_property
    def wide_parts(self) -> "DesignParts":
        """For products with a matrix, in which only a wide term is quicker as codes."""
        return self._parts(_WIDE_FACTOR)

    def _parts(self, wider_than: int) -> "DesignParts":
        def is_coded(term: Term) -> bool:
            if len(term.predictors) == len(term.bases) == 1:
                return term.width > wider_than
            is_wide = term.width > max(wider_than, _WIDE_INTERACTION, term.n_cells / _SPARE_CELLS)
            return is_wide and all(own.width == 1 for own in term.covariates)

        others = [term for term in self.terms if not is_coded(term)]
        coded = [Coded(*own) for own in under_widest(filter(is_coded, self.terms)).items()]
        return DesignParts(coded, self.subset(others), np.array(columns_of(others), np.intp))

    def offset(self, frame: Frame) -> Floats | float:
        return sum((offset.values(frame) for offset in self.offsets), 0.0)

    def subset(self, terms: Iterable[Term]) -> "Design":
        """Other terms, each keeping the coding that it has."""
        kept: list[Term] = []
        for term in terms:
            start = kept[-1].columns.stop if kept else 0
            kept.append(Term(term.predictors, term.bases, start, term.width))
        used = dict.fromkeys(predictor for term in kept for predictor in term.predictors)
        return Design(tuple(kept), tuple(used), self.offsets)


@record
class Coded:
    """Terms whose columns depend on the cell of the widest alone, but for its covariates."""

    widest: Term
    terms: Sequence[Term]

    @cached_property
    def columns(self) -> Ints:
        return np.array(columns_of(self.terms), np.intp)

    @cached_property
    def matrix(self) -> Floats:
        """(columns, cells), with the covariates at 1."""
        factors = self.widest.factors
        if len(factors) == 1:
            return self.widest.matrices[factors[0]]
        grid = np.indices([factor.size for factor in factors]).reshape(len(factors), -1)
        readings = dict.fromkeys(self.widest.slope, np.ones((1, self.widest.n_cells)))
        readings |= zip(factors, grid, strict=True)
        return np.vstack([term.encode(readings) for term in self.terms])

    def cells(self, frame: Frame) -> Ints:
        """Each row's."""
        factors = self.widest.factors
        return cell_index(factors, [factor.read(frame) for factor in factors])

    def scaled(self, values: Floats, frame: Frame) -> Floats:
        """Times the covariates, each of one column. `values` end in an axis of rows."""
        for covariate in self.widest.covariates:
            values = values * covariate.read(frame)[0]
        return values


class DesignParts(NamedTuple):
    coded: list[Coded]
    rest: Design
    places: Ints
    """Of the rest's columns in the whole."""


@record
class RandomTerm:
    """Correlated effects, drawn anew for each cell of some factors."""

    label: str
    cells: Cells
    effects: Design


def under_widest(terms: Iterable[Term]) -> dict[Term, list[Term]]:
    """Each term that no other of its slope contains, with the terms that its cells span."""
    groups: dict[Term, list[Term]] = {}
    for term in sorted(terms, key=lambda term: -len(term.predictors)):
        wider = (own for own in groups if term.members < own.members and term.slope == own.slope)
        groups.setdefault(next(wider, term), []).append(term)
    return groups


def columns_of(terms: Iterable[Term]) -> list[int]:
    return [column for term in terms for column in range(term.start, term.start + term.width)]
