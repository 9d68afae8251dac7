from collections.abc import Mapping
from math import nan, sqrt
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from estimable.analyses.examples import SITES
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.arrays import EPSILON, Floats
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.core.factor import Cells, Factor
from estimable.core.request import Replicates, Seed
from estimable.core.table import Count, CountKey, Key, Number, Table, Tables
from estimable.inference.samples import CellsRequest, read_cells
from estimable.models.fit import Test
from estimable.models.model import summarize_cells
from estimable.numerics.first_component import reaches_shares
from estimable.numerics.replicates import replicate
from estimable.plots.biplot import biplots

_GAPS_NAMED = 10
_PIVOT_OPERATIONS = 100


class NonadditivityRequest(CellsRequest):
    rows: str
    columns: str
    """`rows` and `columns` are two crossed factors, with data in every cell."""
    components: int | None = Field(None, ge=1)
    """How many bilinear components to return. Default: all."""
    replicates: Replicates = 999
    seed: Seed = 0

    def cost(self, data: Dataset) -> float:
        side = min(sqrt(data.n_rows), limits.BILINEAR_LEVELS.most)
        simulation = self.replicates * (1e-7 * side + 5e-9 * side**2)
        return super().cost(data) + 1e-9 * data.n_rows * side + simulation

    @model_validator(mode="after")
    def _two_factors(self) -> Self:
        if len({self.rows, self.columns, self.response}) < 3:
            raise ValueError("`response`, `rows` and `columns` must be three different columns")
        return self


class TukeyTest(Table):
    """Tukey's one degree of freedom: λ in μ + αᵢ + βⱼ + λαᵢβⱼ."""

    estimate: Number
    sum_sq: Number
    statistic: Number
    df: Count
    df_error: Count
    p_value: Number


class Bilinear(Table):
    """The interaction as a sum of products of a row score and a column score, largest first."""

    component: CountKey
    singular_value: Number
    sum_sq: Number
    percent: Number
    p_value: Number


class Scores(Table):
    """Each component's unit vectors. The row score of the largest size is positive."""

    component: CountKey
    factor: Key
    level: Key
    score: Number


class NonadditivityTables(Tables):
    tukey: TukeyTest
    bilinear: Bilinear | None
    scores: Scores | None


class _TwoWay(NamedTuple):
    factors: Mapping[str, Factor]
    row_effects: Floats
    column_effects: Floats
    interaction: Floats
    noise: float
    """The norm that rounding alone may give to a part of the table."""


@analysis(
    "nonadditivity",
    example={"response": "yield", "rows": "variety", "columns": "site", "data": SITES},
)
def nonadditivity(
    request: NonadditivityRequest, data: Dataset, context: Context
) -> NonadditivityTables:
    """Find structure in the interaction of a two-way table, even with one value in each cell."""
    table = _two_way(request, data, context)
    tukey = _tukey(table, context)
    drawn = request.plots and min(table.interaction.shape) <= limits.BILINEAR_LEVELS.most
    if not (drawn or context.wants("bilinear", "scores")):
        return NonadditivityTables(tukey=tukey, bilinear=None, scores=None)
    count = min(table.interaction.shape) - 1
    limits.BILINEAR_LEVELS.check(count + 1)
    left, values, right = np.linalg.svd(table.interaction, full_matrices=False)
    values, shown = np.where(values > table.noise, values, 0)[:count], slice(request.components)
    if not values[shown].all():
        context.note(
            "perfect_fit",
            f"{np.count_nonzero(values)} components fit the interaction exactly, so the later "
            "ones have no scores and no test.",
        )
    signs = np.sign(left[np.abs(left).argmax(axis=0), np.arange(count + 1)])[:count]
    vectors = np.hstack([left.T, right])[:count] * np.where(values, signs, nan)[:, None]
    if drawn:
        context.plots |= biplots(table.factors, values, vectors)
    return NonadditivityTables(
        tukey=tukey,
        bilinear=_bilinear(table, values, request, context) if context.wants("bilinear") else None,
        scores=_scores(table, vectors[shown]) if context.wants("scores") else None,
    )


def _two_way(request: NonadditivityRequest, data: Dataset, context: Context) -> _TwoWay:
    frame, y = read_cells(request, [request.rows, request.columns], data, context)
    for name, factor in frame.factors.items():
        if len(factor.levels) < 2:
            detail = f"{quote(name)} has one level in the complete rows. An interaction needs two."
            raise Refusal("insufficient_data", detail)
    cells = frame.cells(frame.factors)
    rows, columns = (len(factor.levels) for factor in frame.factors.values())
    if cells.count < rows * columns:
        raise _empty_cells(cells)
    groups = summarize_cells(frame, y, cells)
    means = groups.mean_from(groups.rough_mean[0]).reshape(rows, columns)
    means -= means.mean()
    row_effects, column_effects = means.mean(axis=1), means.mean(axis=0)
    noise = EPSILON * (2 * np.linalg.norm(groups.mean) + 1e3 * np.linalg.norm(means))
    interaction = means - row_effects[:, None] - column_effects
    return _TwoWay(frame.factors, row_effects, column_effects, interaction, float(noise))


def _empty_cells(cells: Cells) -> Refusal:
    rows, columns = cells.factors.values()
    width, size = len(columns.levels), len(rows.levels) * len(columns.levels)
    filled = rows.codes.astype(np.int64) * width + columns.codes
    gaps = np.setdiff1d(np.arange(min(size, cells.count + _GAPS_NAMED)), filled)[:_GAPS_NAMED]
    names = [f"{rows.levels[gap // width]}:{columns.levels[gap % width]}" for gap in gaps.tolist()]
    return Refusal(
        "invalid_design",
        f"{quote(':'.join(cells.factors))} has no rows in {size - cells.count:,} of its {size:,} "
        f"cells, such as {listing(names)}. Fill them, or leave out the levels that lack some.",
    )


def _tukey(table: _TwoWay, context: Context) -> TukeyTest:
    rows, columns = table.interaction.shape
    effects, df_error = (table.row_effects, table.column_effects), (rows - 1) * (columns - 1) - 1
    sizes = [float(np.linalg.norm(own)) for own in effects]
    estimate = sum_sq = f = nan
    if min(sizes[0] * sqrt(columns), sizes[1] * sqrt(rows)) <= table.noise:
        detail = "The rows or the columns all have the same mean"
        context.note("not_estimable", f"{detail}, so Tukey's product of effects is 0 and λ null.")
    else:
        direction = np.outer(effects[0] / sizes[0], effects[1] / sizes[1])
        along = float(np.vdot(direction, table.interaction))
        left = float(np.linalg.norm(table.interaction - along * direction))
        along *= abs(along) > table.noise
        estimate, sum_sq = along / sizes[0] / sizes[1], along**2
        if not df_error:
            detail = "In a 2 × 2 table λ is the whole interaction, so its test is null"
            context.note("no_residual_df", f"{detail}. With replicates, use anova.")
        elif left <= table.noise:
            context.note(
                "perfect_fit", "Tukey's model fits the table exactly, so its test is null."
            )
        else:
            f = (along / left) ** 2 * df_error
    p_value = Test(f, 1, df_error).p_value
    return TukeyTest(
        estimate=estimate, sum_sq=sum_sq, statistic=f, df=1, df_error=df_error, p_value=p_value
    )


def _bilinear(
    table: _TwoWay, values: Floats, request: NonadditivityRequest, context: Context
) -> Bilinear:
    sum_sq, count = values**2, min(request.components or len(values), len(values))
    shares = (sum_sq / sum_sq[::-1].cumsum()[::-1])[: min(count, len(values) - 1)]
    p_value, shape = np.full(count, nan), (len(values), max(table.interaction.shape) - 1)
    if len(shares):
        operations = _PIVOT_OPERATIONS * len(values) * (len(values) + 20)
        limits.REPLICATE_WORK.check(operations * request.replicates)
        limits.REPLICATE_VALUES.check(len(shares) * request.replicates)
        reached = replicate(
            lambda generator, size: reaches_shares(generator, size, shape, shares),
            request.replicates,
            request.seed,
            operations,
            context.host,
        )
        counts = np.where(np.isnan(shares), nan, reached.sum(axis=0))
        p_value[: len(shares)] = (1 + counts) / (1 + request.replicates)
    return Bilinear(
        component=np.arange(count) + 1,
        singular_value=values[:count],
        sum_sq=sum_sq[:count],
        percent=100 * sum_sq[:count] / sum_sq.sum(),
        p_value=p_value,
    )


def _scores(table: _TwoWay, vectors: Floats) -> Scores:
    limits.TABLE_ROWS.check(vectors.size, "The table `scores`")
    names = [(name, level) for name, factor in table.factors.items() for level in factor.levels]
    factors, levels = zip(*names, strict=True)
    return Scores(
        component=np.arange(len(vectors)).repeat(len(names)) + 1,
        factor=factors * len(vectors),
        level=levels * len(vectors),
        score=vectors.ravel(),
    )
