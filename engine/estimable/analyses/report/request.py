"""A report's request: one model, and the questions to put to it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from estimable.analyses.anova import anova
from estimable.analyses.contrasts import contrasts
from estimable.analyses.diagnostics import diagnostics
from estimable.analyses.means import means
from estimable.analyses.posthoc import posthoc
from estimable.analyses.predict import note_strays, predict
from estimable.analyses.regression import regression
from estimable.analyses.trend import trend
from estimable.core import limits
from estimable.core.analysis import Analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable.core.factor import Factor
from estimable.core.request import Fields, OneOrMore, extended
from estimable.models.cost import seconds_to_compare
from estimable.models.request import GroupsRequest, ModelRequest

_ANALYSES: list[Analysis[Any]] = [
    anova,
    regression,
    means,
    posthoc,
    contrasts,
    trend,
    diagnostics,
    predict,
]
SECTIONS = {analysis.name: analysis for analysis in _ANALYSES}

_GUIDED_SECTIONS = 6
_SECONDS_PER_SECTION = 5e-4


def _question_type(analysis: Analysis[Any]) -> type[Fields]:
    """The fields that an analysis has beyond the model."""
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in analysis.request_type.model_fields.items()
        if name == "tables" or name not in ModelRequest.model_fields
    }
    fields["analysis"] = Literal[analysis.name]
    name = analysis.request_type.__name__.replace("Request", "Question")
    return extended(Fields, name, __doc__=analysis.function.__doc__, **fields)


if TYPE_CHECKING:
    Question = Fields
else:
    Question = Annotated[
        reduce(or_, map(_question_type, _ANALYSES)), Field(discriminator="analysis")
    ]


class ReportRequest(GroupsRequest):
    sections: Annotated[list[Question], OneOrMore] | None = Field(None, min_length=1)
    """The analyses wanted. Default: a guided analysis that suits the design."""

    def named_factors(self) -> list[str]:
        return [*super().named_factors(), *self._in_sections("of"), *self._in_sections("by")]

    def named_covariates(self) -> list[str]:
        return [*super().named_covariates(), *self._in_sections("at")]

    def required_columns(self) -> list[str]:
        """A mistyped name in a section fails that section alone."""
        return [*super().named_factors(), *super().named_covariates()]

    def shows_coefficients(self) -> bool:
        return True

    def encodes_rows(self) -> bool:
        is_long = any(
            own["analysis"] in ("predict", "diagnostics") or own.get("interval") == "profile"
            for own in map(vars, self.sections or ())
        )
        return self.plots or is_long or super().encodes_rows()

    def remark_on_splits(self, cells: Mapping[str, Factor], context: Context) -> None:
        for section in self.sections or ():
            if source := vars(section).get("new_data"):
                with suppress(Refusal):  # it fails its own section
                    note_strays(self, source, cells, context)

    def cost(self, data: Dataset) -> float:
        count = len(self.sections or range(_GUIDED_SECTIONS))
        limits.SECTIONS.check(count)
        slow = "dunnett" in self._in_sections("methods") or self.plots or not self.sections
        asked = (own for own in map(vars, self.sections or ()) if own["analysis"] == "posthoc")
        pairs = sum(seconds_to_compare(own["of"], own["by"], data) for own in asked)
        return (super().cost(data) + _SECONDS_PER_SECTION) * count + pairs + 0.05 * slow

    def _in_sections(self, field: str) -> list[str]:
        sections = self.sections or ()
        return self.recall(field, lambda: [n for own in sections for n in vars(own).get(field, ())])
