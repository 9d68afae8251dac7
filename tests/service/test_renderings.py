"""The html and xlsx renderings."""

import asyncio
import csv
from base64 import b64encode
from hashlib import sha256
from html.parser import HTMLParser
from io import BytesIO

import numpy as np
import pytest
from openpyxl import load_workbook
from python_calamine import CalamineWorkbook

from estimable.catalog import CATALOG
from estimable.core.errors import Refusal
from estimable.core.result import Result
from estimable.inference.groups import GroupMeans
from estimable_app.renderings import Rendering, figures, page, sheets
from estimable_app.submissions import Answer, Provenance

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
    result = Result("anova", {"cells": means(mean=np.zeros(1_048_576))})
    with pytest.raises(Refusal, match=r"`cells` has more than 1,048,575 rows.*parquet") as refused:
        sheets.as_xlsx(Answer(result, Provenance(version="", data_sha256="", request={})))
    assert refused.value.code == "too_large"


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
    assert figures.readable(means(mean=np.array(values)), "mean", 9) == shown


@pytest.mark.parametrize("name", ["html", "xlsx"])
def test_slow_renderings_leave_the_event_loop(client, monkeypatch, name):
    respond, on_the_loop = Rendering.respond, []

    def watched(rendering, answer):
        on_the_loop.append(asyncio._get_running_loop() is not None)
        return respond(rendering, answer)

    monkeypatch.setattr(Rendering, "respond", watched)
    client.post(f"/v1/t-test?format={name}", json=CATALOG["t-test"].example | {"plots": False})
    assert on_the_loop == [False]
