"""The fields that all analyses share."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    model_validator,
)

from estimable.core import limits
from estimable.core.context import Context
from estimable.core.dataset import Censored, Dataset
from estimable.core.errors import Refusal, listing, quote, suggestion
from estimable.core.factor import Factor, Level
from estimable.core.memo import Memo

Alternative = Literal["two_sided", "less", "greater"]
Measurement = Annotated[float, Field(ge=-limits.LARGEST_MAGNITUDE, le=limits.LARGEST_MAGNITUDE)]
"""A number on the data's scale, within the range that the data must keep to."""

_SECONDS_PER_ROW = 2e-7
_MOST_ERRORS = 20
_T = TypeVar("_T")
_Model = TypeVar("_Model", bound=BaseModel)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float | dict) else value


def distinct(names: list[str]) -> list[str]:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"{quote(name)} is listed twice")
        seen.add(name)
    return names


def require_apart(first: list[str], second: list[str], fields: str) -> None:
    if both := set(first).intersection(second):
        raise ValueError(f"{listing(sorted(both))} cannot be in both {fields}")


OneOrMore = BeforeValidator(_listed)
Names = Annotated[
    list[str],
    AfterValidator(distinct),
    BeforeValidator(_listed, json_schema_input_type=list[str] | str),
]


def _few_enough(replicates: int) -> int:
    limits.REPLICATES.check(replicates)
    return replicates


Replicates = Annotated[int, Field(ge=1), AfterValidator(_few_enough)]
Seed = Annotated[int, Field(ge=0, lt=2**63, description="The same seed gives the same result.")]


class Fields(BaseModel):
    """Any object in a request: unknown fields are refused, and numbers are finite."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def __init_subclass__(cls, **options: Any) -> None:
        """Empty defaults become factories, or pydantic would deep-copy each for every request."""
        for name in vars(cls).get("__annotations__", ()):
            if type(default := vars(cls).get(name)) in (list, dict) and not default:
                setattr(cls, name, Field(default_factory=type(default)))
        super().__init_subclass__(**options)


def extended(base: type[_Model], name: str, /, **fields: Any) -> type[_Model]:
    """A subclass with no source, for which pydantic would otherwise search every module."""
    config = ConfigDict(use_attribute_docstrings=False)
    return create_model(name, __base__=base, __config__=config, **fields)


class Request(Fields):
    confidence: float = Field(0.95, ge=1e-6, lt=1)
    """The level of every interval."""
    tables: Names | None = None
    """The tables wanted. Default: all but those that come on request only."""
    plots: bool = False
    """Whether to fill `plots`, for the analyses that have any."""

    def cost(self, data: Dataset) -> float:
        """A rough upper estimate of the work, in seconds."""
        return data.n_rows * _SECONDS_PER_ROW

    def recall(self, key: Hashable, derive: Callable[[], _T]) -> _T:
        """For what follows from the request alone. A server puts one request to many data."""
        return self._memo.recall(key, derive)

    @cached_property
    def _memo(self) -> Memo:
        return Memo(256)

    def __copy__(self) -> Self:
        copy = super().__copy__()
        vars(copy).pop("_memo", None)  # `model_copy` is about to change it
        return copy


class Stack(Fields):
    """Makes wide data long."""

    columns: Names = Field(min_length=1)
    """The columns to put under one another."""
    names_to: str
    """The new factor that holds their names."""
    values_to: str
    """The new column that holds their values."""
    id_to: str | None = None
    """A new factor that numbers the wide rows."""


class DataRequest(Request):
    """An analysis of a table of data."""

    split_by: Names = []
    """Run once for each cell of these columns."""
    responses: Names = []
    """In place of `response`: run once for each of these columns."""
    missing: Annotated[list[Level], OneOrMore] = []
    """Further marks for a missing value, such as "NA" or -999."""
    censored: Censored | None = None
    """What to do with values such as <0.05. By default they are refused."""
    stack: Stack | None = None

    keyed_by_split: ClassVar[tuple[str, ...]] = ()
    """The fields that hold a value for each split."""

    def declared_levels(self, column: str) -> list[Level] | None:
        """The order that the request gives to a factor's levels."""
        return None

    def for_split(self, split: str, response: str | None) -> Self:
        """The request that one split answers."""
        own = {name: (getattr(self, name) or {}).get(split) for name in self.keyed_by_split}
        return self.model_copy(update=own | ({"response": response} if response else {}))

    def remark_on_splits(self, cells: Mapping[str, Factor], context: Context) -> None:
        """What no single split can see. `cells` are those of `split_by`."""

    def check_splits(self, splits: Collection[str]) -> None:
        for name in self.keyed_by_split:
            for key in getattr(self, name) or ():
                if key not in splits:
                    detail = (
                        f"`{name}` has {quote(key)}, which is no split. {suggestion(key, splits)}"
                    )
                    raise Refusal("unknown_level", detail, f"/{name}")

    @model_validator(mode="after")
    def _keyed_when_split(self) -> Self:
        is_split = bool(self.split_by or self.responses)
        for name in self.keyed_by_split:
            if (value := getattr(self, name)) and isinstance(value, dict) != is_split:
                raise ValueError(
                    f"`{name}` must be an object keyed by split with `split_by` or `responses`, "
                    "and only then"
                )
        return self

    @model_validator(mode="after")
    def _responses_replace_response(self) -> Self:
        if self.responses and "response" not in type(self).model_fields:
            raise ValueError("this analysis has no single response, so it takes no `responses`")
        if self.responses and getattr(self, "response", None) is not None:
            raise ValueError("give `response` or `responses`, not both")
        if "" in (vars(self).get("response"), *self.responses):
            raise ValueError("a response needs a name: give its column a header")
        return self


class ResponseRequest(DataRequest):
    """An analysis of one column that takes no formula."""

    response: str | None = None
    """The measured column."""

    @property
    def measured(self) -> str:
        assert self.response is not None, "`responses` is split before an analysis runs"
        return self.response

    @model_validator(mode="after")
    def _has_response(self) -> Self:
        if self.response is None and not self.responses:
            raise ValueError("name the measured column in `response`")
        return self


def field_errors(
    error: ValidationError, body: Any, model: type[BaseModel]
) -> list[tuple[str, str]]:
    """A JSON pointer into the body and a sentence, for each field at fault."""
    found: dict[str, list[str]] = {}
    for fault in error.errors(include_url=False, include_input=False)[:_MOST_ERRORS]:
        pointer, place = "", body
        for step in fault["loc"]:  # pydantic's path also names the branches of unions
            in_list = isinstance(place, list) and isinstance(step, int) and step < len(place)
            absent = fault["type"] == "missing" and step == fault["loc"][-1]
            if in_list or (isinstance(place, dict) and step in place) or absent:
                pointer += "/" + str(step).replace("~", "~0").replace("/", "~1")
                place = None if absent else place[step]
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            message = "There is no such field"
            if len(fault["loc"]) == 1:
                message += ". " + suggestion(str(fault["loc"][0]), _field_names(model))
        stop = "" if message.endswith((".", "?")) else "."
        found.setdefault(pointer, []).append(message[0].upper() + message[1:] + stop)
    return [(pointer, " Or: ".join(dict.fromkeys(messages))) for pointer, messages in found.items()]


def _field_names(model: type[BaseModel]) -> Iterator[str]:
    """With those of the objects that it always holds, such as `read.sheet`."""
    for name, field in model.model_fields.items():
        yield name
        if isinstance(field.default, BaseModel):
            yield from (f"{name}.{inner}" for inner in _field_names(type(field.default)))
