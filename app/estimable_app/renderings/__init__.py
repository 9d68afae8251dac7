"""The forms in which a result can be sent, and the choice between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import Any

from starlette.responses import Response

from estimable.core.analysis import Analysis
from estimable.core.errors import Refusal, listing, quote, suggestion
from estimable.core.request import Request
from estimable.core.table import Table
from estimable_app.renderings.columnar import as_arrow, as_csv, as_parquet
from estimable_app.renderings.document import as_json
from estimable_app.renderings.page import MOST_ROWS, POLICY, as_html
from estimable_app.renderings.sheets import as_xlsx
from estimable_app.renderings.text import as_text
from estimable_app.submissions import Answer

NOTES_HEADER = "Estimable-Notes"


@dataclass(frozen=True)
class Format:
    """Renders either a whole answer or one of its tables."""

    name: str
    """As in `?format=`."""
    media_type: str
    whole: Callable[[Answer], bytes] | None = None
    one_table: Callable[[Table], bytes | memoryview] | None = None
    is_slow: bool = False
    """Whether even a small answer takes too long to render on the event loop."""
    most_cells: int = 300_000
    """More would keep the interpreter for too long, so another process renders them."""
    most_rows: float = inf
    """How many of each table it shows."""
    shows_plots: bool = False
    is_download: bool = False
    headers: Mapping[str, str] | None = None


_FORMATS = (
    Format("json", "application/json", whole=as_json, most_cells=2_000_000),
    Format("text", "text/plain", whole=as_text),
    Format(
        "html",
        "text/html",
        whole=as_html,
        is_slow=True,
        most_rows=MOST_ROWS,
        shows_plots=True,
        headers={"Content-Security-Policy": POLICY, "X-Content-Type-Options": "nosniff"},
    ),
    Format(
        "xlsx",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        whole=as_xlsx,
        is_slow=True,
        is_download=True,
    ),
    Format("csv", "text/csv", one_table=as_csv),
    Format("arrow", "application/vnd.apache.arrow.stream", one_table=as_arrow),
    Format("parquet", "application/vnd.apache.parquet", one_table=as_parquet),
)
FORMATS = {form.name: form for form in _FORMATS}
_BY_MEDIA_TYPE = {form.media_type: form for form in FORMATS.values()} | {"*/*": FORMATS["json"]}


@dataclass(frozen=True)
class Rendering:
    analysis: Analysis[Any]
    format: Format
    table: str | None

    @classmethod
    def choose(cls, analysis: Analysis[Any], query: Mapping[str, str], accept: str) -> "Rendering":
        name, table = query.get("format"), query.get("table")
        if unknown := [key for key in query if key not in ("format", "table")]:
            detail = f"The query takes `format` and `table`, and not {listing(unknown)}."
            raise Refusal("invalid_request", f"{detail} An analysis has its fields in the body.")
        if name is not None and name not in FORMATS:
            detail = f"There is no format {quote(name)}. {suggestion(name, FORMATS)}"
            raise Refusal("invalid_request", detail)
        if table is not None:
            analysis.check_table(table)
        return cls(analysis, _accepted(accept) if name is None else FORMATS[name], table)

    def focus(self, request: Request) -> Request:
        """`?table=` asks for its table, even one that comes on request only; a page, for plots."""
        if self.format.shows_plots and "plots" not in request.model_fields_set:
            request = request.model_copy(update={"plots": True})
        if self.table is None:
            return request
        return request.model_copy(update={"tables": [self.table]})

    def respond(self, answer: Answer) -> Response:
        if self.format.whole:
            whole, headers = self.format.whole(answer), self.format.headers
            if self.format.is_download:
                file = f"{self.analysis.name}.{self.format.name}"
                headers = {"Content-Disposition": f'attachment; filename="{file}"'}
            return Response(whole, headers=headers, media_type=self.format.media_type)
        assert self.format.one_table
        types, wanted = self.analysis.table_types, answer.provenance.request["tables"]
        name = self.table or next(iter(wanted or types))
        table = answer.result.tables[name] or types[name].concatenate([])
        codes = ", ".join(dict.fromkeys(note.code for note in answer.result.notes))
        content = self.format.one_table(table)
        return Response(content, headers={NOTES_HEADER: codes}, media_type=self.format.media_type)


@lru_cache(maxsize=32)
def _accepted(accept: str) -> Format:
    """The known type of highest quality, and of those the first. Failing any, JSON."""
    best, best_quality = FORMATS["json"], ""
    for entry in accept.lower().replace(" ", "").split(","):
        quality = (entry.partition(";q=")[2] or "1").rstrip("0.")  # these sort correctly as text
        if (form := _BY_MEDIA_TYPE.get(entry.partition(";")[0])) and quality > best_quality:
            best, best_quality = form, quality
    return best
