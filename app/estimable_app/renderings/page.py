"""A result as one printable HTML file that needs nothing else, and runs nothing."""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files
from inspect import cleandoc
from typing import TYPE_CHECKING, Any, NamedTuple

from estimable.core.errors import quote
from estimable.core.glossary import GLOSSARY
from estimable.core.result import Result
from estimable.core.table import Table
from estimable_app.renderings import heading
from estimable_app.renderings.drawing import draw
from estimable_app.renderings.figures import readable
from estimable_app.renderings.text import format_cell, printable
from estimable_app.submissions import Answer

if TYPE_CHECKING:
    from jinja2 import Template

MOST_ROWS = 500
"""Of a table, and of a list of sentences or notes."""
MOST_SECTIONS = 200
MOST_PLOTS = 100

_STYLE = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
_STYLE_HASH = b64encode(sha256(_STYLE.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; form-action 'none'"
)

_FEW_SPLITS = 3
"""The plots of more would push the tables out of sight."""
_LEADING = ("unknowns", "limits", "precision")
"""Tables that answer the question, though a result lists their workings first."""
_PRINTED_COLUMNS = 11
_LABEL_LENGTH = 200
_HEADINGS = {
    "p_value": "p",
    "p_gg": "p (GG)",
    "p_hf": "p (HF)",
    "epsilon_gg": "ε (GG)",
    "epsilon_hf": "ε (HF)",
    "std_error": "SE",
    "conf_low": "CI low",
    "conf_high": "CI high",
    "sum_sq": "SS",
    "mean_sq": "MS",
    "eta_sq": "η²",
    "partial_eta_sq": "partial η²",
    "omega_sq": "ω²",
    "r_squared": "R²",
    "adj_r_squared": "adjusted R²",
    "cohens_d": "Cohen's d",
    "hedges_g": "Hedges' g",
} | {name: name.upper() for name in ("sd", "cv", "aic", "bic", "iqr", "gvif", "lod", "loq")}


class _Column(NamedTuple):
    heading: str
    meaning: str
    is_text: bool
    cells: list[str]


class _Grid(NamedTuple):
    name: str
    description: str
    length: int
    parts: list[list[_Column]]
    """A wide table is cut into parts that fit a page, each with the columns that name a row."""


class _Remark(NamedTuple):
    code: str
    message: str
    splits: str


def as_html(answer: Answer) -> bytes:
    request, results = answer.provenance.request, [answer.result]
    results += [section.result for section in answer.result.sections]
    plots = [plot for result in results for plot in result.plots.values()]
    drawings = dict(zip(map(id, plots), draw(plots[:MOST_PLOTS]), strict=False))
    split_count = len(answer.result.tables.get("splits") or ())
    page = _template().render(
        result=answer.result,
        provenance=answer.provenance,
        title=heading.title(answer.result.analysis, request),
        facts=heading.facts(request, answer.file_name),
        request=json.dumps(request, ensure_ascii=False),
        grids=lambda result: _grids(result.tables, "levels" in (request["tables"] or ())),
        svg=lambda plot: drawings.get(id(plot)),
        remarks=lambda result: _remarks(result, split_count),
        plot_count=len(plots),
        is_undrawn=bool(plots) and not drawings,
        plots_last=split_count > _FEW_SPLITS and len(results) == 1,
        names_plots=bool(request.get("split_by") or request.get("responses")) and len(results) == 1,
    )
    return page.encode()


@cache
def _template() -> "Template":
    from jinja2 import Environment, StrictUndefined
    from markupsafe import Markup

    def plain(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = Environment(
        autoescape=True,
        finalize=plain,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    source = files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
    limits = {"MOST_ROWS": MOST_ROWS, "MOST_SECTIONS": MOST_SECTIONS, "MOST_PLOTS": MOST_PLOTS}
    return environment.from_string(source, limits | {"style": Markup(_STYLE), "policy": POLICY})


def _remarks(result: Result, split_count: int) -> list[_Remark]:
    """Each note once, with the splits that have it."""
    grouped: dict[tuple[str, str], list[str]] = {}
    for note in result.notes:
        own = [] if note.split is None else [note.split]
        message = note.message.removeprefix(f"{quote(own[0])}: ") if own else note.message
        grouped.setdefault((note.code, message), []).extend(own)

    def named(splits: list[str]) -> str:
        if len(splits) == split_count > _FEW_SPLITS:
            return f"All {split_count:,} splits"
        return "; ".join(map(_short, splits))

    return [_Remark(*note, named(splits)) for note, splits in grouped.items()]


def _grids(tables: Mapping[str, Table | None], with_levels: bool) -> Iterator[_Grid]:
    for name in dict.fromkeys([*_LEADING, *tables]):
        table = tables.get(name)
        if not table or name == "contents" or (name == "levels" and not with_levels):
            continue
        shown = table.take(slice(MOST_ROWS))
        columns = {own: _column(shown, own) for own in table.kinds}
        filled = [own for own, column in columns.items() if any(column.cells)]
        keys = [columns[own] for own in filled if table.kinds[own].is_key]
        figures = [columns[own] for own in filled if not table.kinds[own].is_key]
        pieces = max(-(-len(figures) // max(_PRINTED_COLUMNS - len(keys), 1)), 1)
        each = -(-len(figures) // pieces)
        parts = [keys + figures[i * each : (i + 1) * each] for i in range(pieces)]
        description = cleandoc(type(table).__doc__ or "").partition("\n\n")[0]
        yield _Grid(name, " ".join(description.replace("`", "").split()), len(table), parts)


def _column(table: Table, name: str) -> _Column:
    kind = table.kinds[name].cell
    if kind is float:
        cells = readable(table, name)
    else:
        cells = [_short(format_cell(cell)) for cell in table.cells(name)]
    label = _HEADINGS.get(name, name.replace("_", " "))
    return _Column(label, GLOSSARY.get(name, ""), kind is str, cells)


def _short(text: str) -> str:
    half = _LABEL_LENGTH // 2
    return text if len(text) <= _LABEL_LENGTH else f"{text[:half]}…{text[-half:]}"
