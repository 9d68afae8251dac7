"""A raw design matrix and its responses, as a request gives them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Discriminator, Field, PlainValidator, Tag, model_validator

from estimable.core import limits
from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.core.request import Fields, Replicates, Request, Seed
from estimable.core.source import Source
from estimable.inference.weights import Contrasts

_SECONDS_PER_VALUE = 1e-7
_STORED_VALUES = 10_000_000  # a guess, since the data set is not open yet


def _array(value: Any) -> Floats:
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("give numbers, in rows of equal length, with null for missing") from None
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError("give a list of numbers or a list of rows, with at least one number")
    return array.reshape(len(array), -1)


Array = Annotated[
    Any,
    PlainValidator(_array, json_schema_input_type=list[list[float | None]] | list[float | None]),
]


class StoredResponses(Fields):
    dataset: str
    """The id of a stored data set."""
    responses: Literal["columns", "rows"] = "columns"
    """Whether its numeric columns are the responses, or its rows, as in an expression matrix."""
    names: str | None = None
    """With `rows`: the column that labels them."""

    @model_validator(mode="after")
    def _names_label_rows(self) -> Self:
        if self.names is not None and self.responses != "rows":
            raise ValueError('`names` labels rows, so it needs "responses": "rows"')
        return self


class MatrixRequest(Request):
    x: Array = Field(exclude=True)
    """The rows of the design, of any rank. No intercept is added."""
    y: Annotated[
        Annotated[Array, Tag("inline")] | Annotated[StoredResponses, Tag("stored")],
        Discriminator(lambda y: "stored" if isinstance(y, dict | StoredResponses) else "inline"),
    ] = Field(exclude=True)
    """One response, rows of several, or a stored data set."""
    contrasts: Contrasts = []
    """With weights on the columns of `x`, which are named "1", "2", ..."""
    adjust: Literal["none", "bonferroni", "holm", "fdr", "max_t"] = "none"
    """Across responses, for each contrast separately."""
    replicates: Replicates = 9999
    """For max_t: the number of permutations."""
    seed: Seed = 0

    def cost(self, data: Dataset) -> float:
        values = _STORED_VALUES if isinstance(self.y, StoredResponses) else self.y.size
        permutations = self.replicates * len(self.contrasts) if self.adjust == "max_t" else 0
        work = values * (1 + permutations / 500) + self.x.size * self.x.shape[1] / 50
        return float(work * _SECONDS_PER_VALUE)

    def responses(self, context: Context) -> tuple[Floats, Sequence[str]]:
        """(rows, responses), and the responses' names."""
        limits.DESIGN_COLUMNS.check(self.x.shape[1], "`x`")
        y, names = (
            _stored(self.y, context) if isinstance(self.y, StoredResponses) else (self.y, None)
        )
        if len(y) != len(self.x):
            raise Refusal(
                "invalid_data",
                f"`x` has {len(self.x):,} rows, but each response of `y` has {len(y):,} values. "
                "Give a row of `x` for each observation.",
                "/y",
            )
        return y, names or numbered(y.shape[1])


@lru_cache(maxsize=4)
def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(1, count + 1)))


def _stored(stored: StoredResponses, context: Context) -> tuple[Floats, Sequence[str] | None]:
    data = context.host.load(Source(dataset=stored.dataset))
    is_text = {name: data.is_text(name) for name in data.columns if name != stored.names}
    numeric = [name for name in is_text if not is_text[name]]
    if not (numeric and data.n_rows):
        raise Refusal("insufficient_data", "The data set of `y` has no numeric column.", "/y")
    limits.RESPONSE_VALUES.check(len(numeric) * data.n_rows, "`y`")
    if texts := [name for name in is_text if is_text[name]]:
        context.note(
            "columns_ignored",
            f"These columns of `y` are mostly text, and are left out: {listing(texts)}. If one is "
            "a response, empty its cells of text.",
        )
    try:
        values = np.stack([data.numbers(name).values for name in numeric])
    except Refusal as refusal:
        advice = "For `matrix`, which has no `missing` or `censored`, change the file itself."
        raise Refusal(refusal.code, f"{refusal.detail} {advice}", "/y") from None
    if stored.responses == "columns":
        return values.T, numeric
    if stored.names is None:
        return values, None
    labels = data.labels(stored.names)
    if None in labels:
        cell = data.cite(stored.names, labels.index(None))
        detail = f"There is no name in {cell}. Fill it in, or leave out {quote('names')}."
        raise Refusal("invalid_data", detail, "/y/names")
    return values, [label or "" for label in labels]
