"""The html and xlsx renderings, and long tables in the others."""

import asyncio
import csv
import json
from base64 import b64encode
from hashlib import sha256
from html.parser import HTMLParser
from io import BytesIO

import numpy as np
import orjson
import pytest
from openpyxl import load_workbook
from python_calamine import CalamineWorkbook

from estimable.catalog import CATALOG
from estimable.core.errors import Refusal
from estimable.core.factor import Factor
from estimable.core.result import Result, Section
from estimable.inference.groups import GroupMeans
from estimable_app.renderings import Rendering, drawing, figures, page, sheets, text
from estimable_app.renderings.columnar import as_csv
from estimable_app.renderings.document import as_json
from estimable_app.responses import is_large
from estimable_app.submissions import Answer, Provenance
from service.files import ROOT, WELLS

LEVELS = [
    "=1+1",
    "<b>x</b>",
    "<r><t>x</t></r>",
    "a\x01\x1bb",
    "</svg><script>1</script>",
    "w" * 40_000,
]
HOSTILE = {
    "response": "<i>y",
    "factors": ["=g"],
    "data": {"columns": {"=g": LEVELS * 3, "<i>y": [i % 6 * 3 + i % 5 for i in range(18)]}},
}


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        assert response.status_code == 200, response.text
        self.tags, self.attributes, self.texts = [], set(), {}
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        if text.strip():
            self.texts.setdefault(self.tags[-1], []).append(text)


def means(**columns):
    return GroupMeans(**dict.fromkeys(GroupMeans.kinds) | columns)


def answer_of(**columns):
    provenance = Provenance(version="", data_sha256="", request={"tables": None})
    return Answer(Result("anova", {"cells": means(**columns)}), provenance)


def test_a_report_is_one_page_with_plots_that_runs_and_loads_nothing(client):
    response = client.post("/v1/report?format=html", json=HOSTILE)
    found, answer = Page(response), client.post("/v1/report", json=HOSTILE | {"plots": True}).json()
    assert found.tags.count("svg") == sum(len(own["plots"]) for own in answer["sections"]) > 5
    assert answer["summary"][0] in found.texts["li"]
    assert answer["provenance"]["data_sha256"] in found.texts["code"]
    assert {"=1+1", "<b>x</b>", "a\\x01\\x1bb", "</svg><script>1</script>"} <= set(
        found.texts["td"]
    )
    assert "<b>x</b>" in found.texts["text"]
    assert max(map(len, found.texts["td"])) < 250
    assert not {"script", "b", "i", "a", "img", "image", "link"}.intersection(found.tags)
    assert not {"href", "src", "xlink:href", "style"} & found.attributes
    assert "\x01" not in response.text
    style = b64encode(sha256(found.texts["style"][0].encode()).digest()).decode()
    policy = response.headers["content-security-policy"]
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{style}'")


@pytest.mark.parametrize("name", CATALOG)
def test_every_example_renders(client, name):
    body = CATALOG[name].example | {"plots": False}
    found = Page(client.post(f"/v1/{name}", json=body, headers={"Accept": "text/html"}))
    assert "table" in found.tags and "svg" not in found.tags
    book = load_workbook(BytesIO(client.post(f"/v1/{name}?format=xlsx", json=body).content))
    for table, rows in client.post(f"/v1/{name}", json=body).json()["tables"].items():
        if rows:
            heading, *cells = book[table].values
            assert cells == [tuple(row[column] for column in heading) for row in rows]
    assert book.sheetnames[-2:] == ["notes", "provenance"]


def test_a_page_says_where_it_cuts_a_table(client):
    x = np.arange(page.MOST_ROWS + 7.0)
    body = {"formula": "y ~ x", "data": {"columns": {"x": x.tolist(), "y": np.sin(x).tolist()}}}
    response = client.post("/v1/predict?format=html", json=body | {"plots": False})
    assert "The first 500 of 507 rows" in response.text
    assert Page(response).tags.count("tr") == page.MOST_ROWS + 1


def test_rows_that_a_page_leaves_out_do_not_make_it_large():
    figures = dict.fromkeys(
        ["n", "mean", "sd", "std_error", "conf_low", "conf_high"], np.ones(10**5)
    )
    result = Result("anova", {"cells": GroupMeans(level="a", **figures)})
    answer = Answer(result, Provenance(version="", data_sha256="", request={}))
    forms = (Rendering.choose(CATALOG["anova"], {"format": name}, "") for name in ("html", "text"))
    assert [is_large(answer, form) for form in forms] == [False, True]


@pytest.mark.parametrize(
    ("name", "fields", "heading"),
    [
        ("anova", {"formula": "`Yield (t/ha)` ~ g"}, "ANOVA: Yield (t/ha)"),
        ("compare", {"formulas": ["log(a) ~ 1", "log(a) ~ g"]}, "Compare: log(a)"),
        ("precision", {"responses": ["a", "b"], "nesting": "g"}, "Precision: a, b"),
        ("describe", {"columns": [*"abcde"]}, "Describe: a and 4 more"),
    ],
)
def test_a_page_names_its_analysis_and_response(client, name, fields, heading):
    columns = dict.fromkeys(["Yield (t/ha)", *"abcde"], (1, 2, 4, 7)) | {"g": list("ppqq")}
    body = fields | {"data": {"columns": columns}, "plots": False}
    texts = Page(client.post(f"/v1/{name}?format=html", json=body)).texts
    assert texts["h1"] == texts["title"] == [heading]
    assert "`" not in texts["dd"][0]


def test_a_page_names_the_file_and_the_sheet(client):
    path = ROOT / "examples/wells.xlsx"
    sheet = load_workbook(path).sheetnames[0]
    fields = {"columns": "nitrate", "plots": "false", "read": json.dumps({"sheet": sheet})}
    response = client.post(
        "/v1/describe?format=html", files={"data": ("<b>é.xlsx", path.read_bytes())}, data=fields
    )
    texts = Page(response).texts
    assert (texts["dt"][:2], texts["dd"][:2]) == (["File", "Sheet"], ["<b>é.xlsx", sheet])


def test_a_page_names_the_file_of_a_stored_data_set(client):
    id = client.post("/v1/datasets", files={"data": ("wells.csv", WELLS)}).json()["id"]
    body = {"columns": "nitrate", "plots": False, "data": {"dataset": id}}
    assert Page(client.post("/v1/describe?format=html", json=body)).texts["dd"][0] == "wells.csv"


def test_a_page_of_many_splits_opens_with_each_note_once_and_then_the_results(client):
    x, names = [1, 1, 2, 2, 4, 4], list("abcd")
    columns = dict.fromkeys(names, (1.1, 0.9, 2.2, 1.9, 4.1, 3.8)) | {"x": x}
    high, low = {"name": "high", "readings": 9}, {"name": "low", "readings": 0.5}
    unknowns = {name: [high, low] if name < "c" else [high] for name in names}
    body = {"responses": names, "concentration": "x", "unknowns": unknowns}
    response = client.post(
        "/v1/calibration?format=html", json=body | {"data": {"columns": columns}}
    )
    found = Page(response)
    assert found.texts["b"][::2] == ["a; b:", "All 4 splits:"]
    assert [name.strip() for name in found.texts["h3"][:2]] == ["unknowns", "limits"]
    assert found.tags.count("svg") == 8
    assert "table" not in found.tags[found.tags.index("svg") :]
    assert "in one row" not in response.text and "assumptions" not in response.text


def test_plots_that_take_too_long_leave_the_tables(client, monkeypatch):
    monkeypatch.setattr(drawing, "_MOST_SECONDS", 0.001)
    found = Page(client.post("/v1/anova?format=html", json=CATALOG["anova"].example))
    assert "table" in found.tags and "svg" not in found.tags
    assert any("too long to draw" in text for text in found.texts["p"])


def test_a_failed_section_shows_its_error(client):
    body = CATALOG["report"].example | {"sections": [{"analysis": "means", "of": "typo"}]}
    assert "Not answered" in client.post("/v1/report?format=html", json=body).text
    book = load_workbook(BytesIO(client.post("/v1/report?format=xlsx", json=body).content))
    assert book["notes"]["B2"].value == "section_failed"


def test_levels_stay_text_in_spreadsheets(client):
    content = client.post("/v1/anova?format=xlsx", json=HOSTILE).content
    cells = (
        CalamineWorkbook.from_filelike(BytesIO(content))
        .get_sheet_by_name("cells", load_merged_cells=False)
        .to_python()
    )
    assert {row[0] for row in cells[1:]} == {*LEVELS[:-1], "w" * 32_766 + "…"}
    book = load_workbook(BytesIO(content))
    assert {cell.data_type for sheet in book for row in sheet for cell in row} == {"s", "n"}
    lines = client.post("/v1/anova?format=csv&table=cells", json=HOSTILE).text.splitlines()
    assert "'=1+1" in {row["level"] for row in csv.DictReader(lines)}


def test_the_splits_of_a_section_share_its_sheets(client):
    body = CATALOG["report"].example | {"formula": "yield ~ variety", "split_by": "soil"}
    book = load_workbook(BytesIO(client.post("/v1/report?format=xlsx", json=body).content))
    title, heading, *rows = book["1 anova"].values
    assert (title[0], heading[:2]) == ("Tests of terms", ("split", "term"))
    assert [row[0] for row in rows] == ["clay"] * 3 + ["sand"] * 3
    assert book["summary"]["A2"].value.startswith("clay: The effect of variety")


def test_a_table_longer_than_a_sheet_is_refused():
    with pytest.raises(Refusal, match=r"`cells` has more than 1,048,575 rows.*parquet") as refused:
        sheets.as_xlsx(answer_of(mean=np.zeros(1_048_576)))
    assert refused.value.code == "too_large"


@pytest.mark.parametrize("in_memory", [0, 10**6])
def test_a_workbook_keeps_every_digit_text_and_format(monkeypatch, in_memory):
    monkeypatch.setattr(sheets, "_CELLS_IN_MEMORY", in_memory)
    levels = ["<r><</r>", "<r><t>x</t></r>", "12", "2024-01-01", "_x0041_", " a ", "TRUE"]
    values = [0.1 + 0.2, 1 / 3, 5e-324, 1.2345678901234567e-300, 1e300, np.inf, np.nan]
    answer = answer_of(level=levels, mean=np.array(values), sd=[1.25] * 7, n=np.full(7, 2**60))
    section = Section("<r><</r>", {}, answer.result)
    content = sheets.as_xlsx(Answer(Result("report", {}, sections=[section]), answer.provenance))
    book = CalamineWorkbook.from_filelike(BytesIO(content))
    title, heading, *rows = book.get_sheet_by_name("1 cells", load_merged_cells=False).to_python()
    found = dict(zip(heading, map(list, zip(*rows, strict=True)), strict=True))
    assert (title[0], found["level"]) == ("<r><</r>", levels)
    assert (found["mean"], found["n"]) == ([*values[:5], "", ""], [2.0**60] * 7)
    styled = load_workbook(BytesIO(content))["1 cells"]
    formats = {
        name.value: cell.number_format for name, cell in zip(styled[2], styled[5], strict=True)
    }
    assert (formats["level"], formats["sd"], styled.freeze_panes) == ("@", "0.000", "A3")


def test_a_long_table_is_written_as_its_rows():
    size, random = 70_001, np.random.default_rng(0)
    values = random.normal(size=size) * 10.0 ** random.integers(-20, 20, size)
    values[:6] = np.nan, -np.inf, -0.0, 999_999.7, 1e6, 1e15
    levels = Factor(np.arange(size) % 2, ("a,b", 'c"%s'))
    answer = answer_of(level=levels, mean=values, n=np.arange(size), sd=[0.5] * size, split="x")
    table = answer.result.tables["cells"]
    assert json.loads(as_json(answer))["tables"]["cells"] == json.loads(orjson.dumps(table.rows()))
    rows = list(csv.DictReader(as_csv(table).decode().splitlines()))
    assert [row["level"] for row in rows] == levels.names()
    assert [row["mean"] and float(row["mean"]) for row in rows] == ["", "", *values[2:]]
    cell_by_cell = answer_of(**{name: table.cells(name) for name in table.kinds})
    assert text.as_text(answer) == text.as_text(cell_by_cell)


def test_a_large_workbook_is_written_the_same(client, monkeypatch):
    def cells():
        content = client.post("/v1/anova?format=xlsx", json=HOSTILE).content
        return (
            CalamineWorkbook.from_filelike(BytesIO(content))
            .get_sheet_by_name("cells", load_merged_cells=False)
            .to_python()
        )

    small = cells()
    monkeypatch.setattr(sheets, "_CELLS_IN_MEMORY", 0)
    assert cells() == small


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([12.3456, -0.5, 1234.5, np.nan], ["12.35", "−0.50", "1,234.50", ""]),
        ([1e9 + 0.11, 1e9 + 0.13], ["1,000,000,000.110", "1,000,000,000.130"]),
        ([2.5e-9, 0.0], ["2.500e−09", "0"]),
        ([310.5, 295.5, 0.00042], ["310.5", "295.5", "0.00042"]),
    ],
)
def test_figures_are_readable(values, shown):
    assert figures.readable(means(mean=np.array(values)), "mean") == shown


@pytest.mark.parametrize("name", ["html", "xlsx"])
def test_slow_renderings_leave_the_event_loop(client, monkeypatch, name):
    respond, on_the_loop = Rendering.respond, []

    def watched(rendering, answer):
        on_the_loop.append(asyncio._get_running_loop() is not None)
        return respond(rendering, answer)

    monkeypatch.setattr(Rendering, "respond", watched)
    client.post(f"/v1/t-test?format={name}", json=CATALOG["t-test"].example | {"plots": False})
    assert on_the_loop == [False]
