"""Answering one question after another from a fit that is already there."""

from typing import Any

from pydantic import ValidationError

from estimable.analyses.report.request import SECTIONS, ReportRequest
from estimable.analyses.report.sentences import describe, title
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing
from estimable.core.records import cached_property, record
from estimable.core.request import field_errors
from estimable.core.result import Section
from estimable.models.fit import Fit
from estimable.models.request import ModelRequest

_OF_THE_REPORT = {"tables", "responses"}


@record
class Writer:
    request: ReportRequest
    data: Dataset
    context: Context

    def ask(self, fit: Fit, question: dict[str, Any], plots: bool = True) -> Section:
        """Add a section, and its sentences. A refusal stays within the section."""
        analysis, outer = SECTIONS[question["analysis"]], self.context
        heading, asked = title(question), question if plots else question | {"plots": False}
        try:
            if self.request.sections:
                request = self.request.recall(len(outer.sections), lambda: self._request(asked))
            else:  # the guide's questions follow the data
                request = self._request(asked)
            _require_factors(request, fit)
            # The sentences rest on the usual tables, whichever are to be shown.
            shown = analysis.wanted(request)
            context = Context(shown | analysis.usual_tables, outer.host, outer.split, fitted=fit)
            result = analysis.answer(request, self.data, context)
        except Refusal as refusal:
            section = Section(heading, question, analysis.nothing(), refusal.with_traceback(None))
            outer.note("section_failed", f"{heading}: {refusal.detail}")
        else:
            section = Section(
                heading, question, result.only(shown) if request.tables is not None else result
            )
            outer.summary.extend(describe(result, request, fit, self.request.sections is None))
        outer.sections.append(section)
        return section

    def _request(self, question: dict[str, Any]) -> Any:
        request_type = SECTIONS[question["analysis"]].request_type
        fields = self._model | {
            name: value for name, value in question.items() if name != "analysis"
        }
        of_coefficients = question["analysis"] == "contrasts" and not question.get("of")
        if self.request.at and "at" in request_type.model_fields and not of_coefficients:
            fields["at"] = self.request.at | question.get("at", {})
        try:
            request = request_type.model_validate(fields)
        except ValidationError as error:
            faults = " ".join(detail for _, detail in field_errors(error, fields, request_type))
            raise Refusal("invalid_request", faults) from None
        return request

    @cached_property
    def _model(self) -> dict[str, Any]:
        given = self.request.model_fields_set & ModelRequest.model_fields.keys()
        return {name: getattr(self.request, name) for name in given - _OF_THE_REPORT}


def _require_factors(request: ModelRequest, fit: Fit) -> None:
    if absent := [n for n in request.grouping_columns() if n not in fit.model.frame.factors]:
        raise Refusal("invalid_request", f"{listing(absent)} is not a factor of the model.")
