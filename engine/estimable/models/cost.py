"""A rough upper estimate of a fit's seconds, from the formula and the columns' levels alone."""

from collections.abc import Collection
from math import prod

import numpy as np

from estimable.core.columns import TextColumn
from estimable.core.dataset import Dataset
from estimable.core.limits import COMPARISONS, CROSSED_EFFECTS, DESIGN_COLUMNS
from estimable.design.formula import Formula, Variable

HOPELESS_LEVELS = 10 * DESIGN_COLUMNS.most
"""So far past the limit that a rough count of a fixed factor's levels will do."""

# With covariates, going through the cells costs a second pass, which pays only if it spares many
# columns and the cells are far fewer than the rows.
COLUMNS_SPARED, ROWS_PER_CELL = 24, 8

_SECONDS_PER_PRODUCT = 1e-9
_NARROW, _WIDE_SPEEDUP = 50, 10
_SECONDS_PER_ITERATED_TERM = 5e-3
_PER_ENCODED = 10  # products' worth of time, for each value of an interaction's columns
_PER_SLOPE = 200  # a row's work on a column of slopes, in the multiplications of BLAS
_SECONDS_PER_PAIR = 5e-6
_ITERATIONS = 10
_SAMPLED_ROWS, _MOST_REDUCED = 4_096, 65_536


def seconds_to_fit(
    formula: Formula,
    data: Dataset,
    factors: Collection[str],
    by_cells: bool,
    iterated: bool,
    cluster: str | None,
) -> float:
    """`by_cells` if the fit needs no second pass over the rows with all its columns."""
    widths = {variable: _width(variable, data, factors) for variable in formula.variables}
    if any(_is_hopeless(v.column, data) for v, own in widths.items() if own > HOPELESS_LEVELS):
        return 0.0  # the refusal comes before the fit, and should not wait in a queue
    sizes = {term: prod(map(widths.__getitem__, term)) for term in formula.terms}
    columns, rows = min(sum(sizes.values()), DESIGN_COLUMNS.most), data.n_rows
    products: float = rows * columns**2
    if by_cells and not formula.random:
        coded = {variable for variable, width in widths.items() if width > variable.degree}
        slopes = sum(size for term, size in sizes.items() if not coded.issuperset(term))
        cells = min(prod(widths[variable] for variable in coded), rows)
        spared = (columns - slopes) / 2  # at least, since levels count here and not their contrasts
        covariates = sum(width for variable, width in widths.items() if variable not in coded)
        # Only where the fit surely takes that route: with half the slopes, and without products.
        suits = suits_cell_triangles(covariates, slopes // 2, columns, cells, rows)
        if suits and all(len(set(term) - coded) < 2 for term in sizes):
            products = cells * (covariates + 2) * columns**2 + rows * _PER_ENCODED * slopes
        elif not slopes or (spared > COLUMNS_SPARED and cells * ROWS_PER_CELL < rows):
            products = cells * _per_cell(columns) + rows * min(slopes, columns) ** 2
    if cluster is not None:
        encoded = min(sum(size for term, size in sizes.items() if len(term) > 1), columns)
        products += rows * (columns + _PER_ENCODED * encoded) + _levels(cluster, data) * columns**2
    seconds = (products + columns**3) * _SECONDS_PER_PRODUCT
    if not (iterated or formula.random):
        return seconds
    per_iteration = seconds + data.n_rows * 100 * _SECONDS_PER_PRODUCT
    crossed = _crossed_effects(formula, data) ** 3 * _SECONDS_PER_PRODUCT
    return _ITERATIONS * per_iteration + crossed + _SECONDS_PER_ITERATED_TERM * len(formula.terms)


def count_columns(formula: Formula, data: Dataset, factors: Collection[str]) -> int:
    """At most, since levels count here and not their contrasts."""
    sizes = (prod(_width(variable, data, factors) for variable in term) for term in formula.terms)
    return min(sum(sizes), DESIGN_COLUMNS.most)


def suits_cell_triangles(covariates: int, slopes: int, columns: int, cells: int, rows: int) -> bool:
    """Whether to reduce each cell's rows to a triangle. The first three count columns."""
    width = covariates + 2
    is_few = slopes > max(width**2, COLUMNS_SPARED) and 2 * cells * width < min(rows, _MOST_REDUCED)
    return is_few and cells * width * columns**2 < rows * slopes * (slopes + _PER_SLOPE)


def seconds_to_compare(of: Collection[str], by: Collection[str], data: Dataset) -> float:
    """For all pairs of the means of `of`, in each cell of `by`."""
    means, families = (prod(_levels(name, data) for name in names) for names in (of, by))
    return min(families * means * (means - 1) / 2, COMPARISONS.most) * _SECONDS_PER_PAIR


def _per_cell(columns: int) -> float:
    """It joins one cross-product, which BLAS forms the faster the wider it is."""
    return columns * min(columns, _NARROW + columns / _WIDE_SPEEDUP)


def _is_hopeless(name: str | None, data: Dataset) -> bool:
    """By a count, since `_levels` only guesses at numeric codes."""
    if name is None or name not in data.columns:
        return False
    if isinstance(column := data.columns[name], TextColumn):
        return len(column.vocabulary.texts) > HOPELESS_LEVELS
    sample = column.values[:: data.n_rows // (4 * HOPELESS_LEVELS) + 1]
    return len(np.unique(sample)) > HOPELESS_LEVELS


def _crossed_effects(formula: Formula, data: Dataset) -> int:
    """Those outside the largest hierarchy, which share one dense matrix."""
    sizes = [
        min(prod(_levels(str(v.column), data) for v in group), data.n_rows) * len(effects)
        for effects, group in formula.random
    ]
    hierarchies = (
        sum(size for size, term in zip(sizes, formula.random, strict=True) if top in term.group)
        for top in {variable for term in formula.random for variable in term.group}
    )
    return min(sum(sizes) - max(hierarchies, default=0), CROSSED_EFFECTS.most)


def _width(variable: Variable, data: Dataset, factors: Collection[str]) -> int:
    name = variable.column
    if name is None or name not in data.columns:
        return data.n_rows if variable.role == "factor" else variable.degree
    declared = variable.role == "factor" or name in factors
    return _levels(name, data) if declared or isinstance(data.columns[name], TextColumn) else 1


def _levels(name: str, data: Dataset) -> int:
    if name not in data.columns:
        return 1
    if isinstance(column := data.columns[name], TextColumn):
        return len(column.vocabulary.texts)
    sample = column.values[:: data.n_rows // _SAMPLED_ROWS + 1].tolist()
    distinct = len({value for value in sample if value == value})
    return distinct if 4 * distinct <= 3 * len(sample) else data.n_rows
