"""What a request may say about a factor."""

from collections.abc import Container, Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, quote, unknown_column
from estimable.core.factor import Level
from estimable.core.request import DataRequest, Fields, Names

Coding = Literal["treatment", "sum", "helmert", "polynomial"]


class FactorOptions(Fields):
    levels: list[Level] | None = None
    """Their order. Default: the file's own, or else numbers ascending and text in natural order."""
    coding: Coding = "treatment"
    """Changes the coefficients only, never a test of a term or a mean."""
    reference: Level | None = None
    """The baseline of treatment coding. Default: the first level."""
    scores: list[float] | None = None
    """The spacing of the levels. Default: their values if numeric, else 1, 2, ..."""
    random: bool = False
    """Each term that holds this factor becomes a random intercept."""
    nested_in: Names = []
    """The parent factors. Labels may repeat across parents or not."""
    role: Literal["control", "noise"] | None = None
    """For robust design."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.reference is not None and self.coding != "treatment":
            raise ValueError("`reference` belongs to treatment coding; drop it or `coding`")
        if self.scores and len(set(self.scores)) < len(self.scores):
            raise ValueError("`scores` must all differ")
        if self.scores and self.levels and len(self.scores) != len(self.levels):
            raise ValueError("give one of `scores` for each of `levels`")
        return self


DEFAULT_OPTIONS = FactorOptions()


def _by_name(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return dict.fromkeys(names, DEFAULT_OPTIONS)
    if not isinstance(value, Mapping):
        raise ValueError("give a list of column names, or an object from name to options")
    return value


class FactorRequest(DataRequest):
    factors: Annotated[
        dict[str, FactorOptions],
        BeforeValidator(
            _by_name, json_schema_input_type=dict[str, FactorOptions] | list[str] | str
        ),
    ] = {}
    """The columns that hold groups: a list of names, or an object from name to options."""

    def options_for(self, column: str) -> FactorOptions:
        own = self.factors.get(column, DEFAULT_OPTIONS)
        if self.stack and column == self.stack.names_to and own.levels is None:
            return own.model_copy(update={"levels": self.stack.columns})
        return own

    def require_factors(self, data: Dataset) -> None:
        """A mistyped name would silently leave the levels in their default order."""
        for name in self.factors:
            if name not in data.columns:
                raise unknown_column(name, data.columns)

    def declared_levels(self, column: str) -> list[Level] | None:
        return self.factors.get(column, DEFAULT_OPTIONS).levels

    def refuse_nested(self, names: Iterable[str], kept_apart_by: Container[str] = ()) -> None:
        """For an analysis without a model, which would take equal labels for one level."""
        for name in names:
            if any(parent not in kept_apart_by for parent in self.options_for(name).nested_in):
                raise Refusal(
                    "unsupported",
                    f"This analysis takes the labels of {quote(name)} as they stand, and cannot "
                    "nest them. Give each level a label of its own, and leave out `nested_in`.",
                    "/factors",
                )
