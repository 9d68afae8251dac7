from estimable.analyses.examples import TRIAL
from estimable.analyses.report.guide import guide
from estimable.analyses.report.request import SECTIONS, ReportRequest
from estimable.analyses.report.sections import Writer
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.table import CountKey, Table, Tables, Text
from estimable.models.fitting import fit_request


class Contents(Table):
    """The report's sections, in order."""

    section: CountKey
    title: Text
    status: Text
    code: Text


class ReportTables(Tables):
    contents: Contents


@analysis(
    "report",
    example={"formula": "yield ~ variety*soil + nitrogen", "data": TRIAL},
    sections=SECTIONS,
)
def report(request: ReportRequest, data: Dataset, context: Context) -> ReportTables:
    """Answer several questions from one fit, with sentences for a lab report."""
    limits.SECTIONS.check(len(request.sections or ()))
    fit, writer = fit_request(request, data, context), Writer(request, data, context)
    if request.sections is None:
        guide(writer, fit)
    for question in request.sections or ():
        writer.ask(
            fit, {name: getattr(question, name) for name in sorted(question.model_fields_set)}
        )
    return ReportTables(
        contents=Contents.of_rows(
            (
                number,
                section.title,
                *(("failed", section.error.code) if section.error else ("ok", None)),
            )
            for number, section in enumerate(context.sections, 1)
        )
    )
