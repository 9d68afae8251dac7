"""The HTTP layer: forms of a request, renderings, problem documents and the API page."""

import csv
import hashlib
import io
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.testclient import TestClient

from estimable.analyses.anova import AnovaRequest
from estimable_app.application import create_app
from estimable_app.settings import Settings

COLUMNS = {"y": [1.5, 2, 4, 3, 7, 6, 9, 8.5], "a": list("ppppqqqq"), "b": [1, 2] * 4}
ROWS = list(zip(*COLUMNS.values(), strict=True))
FILE = "y,a,b\n" + "".join(f"{y},{a},{b}\n" for y, a, b in ROWS)
FIELDS = {"response": "y", "factors": ["a", "b"], "ss_type": 2, "confidence": 0.9}
BODY = FIELDS | {"data": {"columns": COLUMNS}}
UPLOAD = {"data": ("trial.csv", FILE)}


def post(client, body=BODY, **options):
    return client.post("/v1/anova", json=body, **options)


def with_levels(*levels):
    columns = {"y": list(range(2 * len(levels))), "a": levels * 2}
    return {"response": "y", "factors": {"a": {"levels": levels}}, "data": {"columns": columns}}


def problem(reply, status, code):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    document = reply.json()
    assert (document["status"], document["code"]) == (status, code)
    assert document["title"] and document["detail"]
    return document


@pytest.mark.parametrize(
    "options",
    [
        {"json": FIELDS | {"data": {"records": [dict(zip("yab", r, strict=True)) for r in ROWS]}}},
        {"json": FIELDS | {"data": {"csv": FILE}}},
        {"files": UPLOAD, "data": FIELDS},
        {"files": UPLOAD, "data": FIELDS | {"factors": '["a", "b"]'}},
        {"files": UPLOAD, "data": FIELDS | {"factors": '{"a": {}, "b": {"coding": "sum"}}'}},
        {"files": UPLOAD, "data": FIELDS | {"terms": ['["a"]', '["b"]', '["a", "b"]']}},
        {"files": UPLOAD, "data": {"request": json.dumps(FIELDS)}},
        {"files": UPLOAD | {"request": ("request.json", json.dumps(FIELDS))}},
    ],
    ids=["records", "csv", "fields", "list", "object", "lists", "request", "request file"],
)
def test_every_form_of_a_request_gives_the_same_tables(client, options):
    reply = client.post("/v1/anova", **options)
    assert reply.status_code == 200, reply.text
    assert reply.json()["tables"]["cells"] == post(client).json()["tables"]["cells"]
    found, expected = (r.json()["tables"]["anova"] for r in (reply, post(client)))
    assert found == [pytest.approx(row) for row in expected]


def test_provenance_repeats_the_result(client):
    first = client.post("/v1/anova", files=UPLOAD, data=FIELDS).json()
    assert first["provenance"]["data_sha256"] == hashlib.sha256(FILE.encode()).hexdigest()
    assert first["provenance"]["request"]["vcov"] == "classical"
    assert post(client, first["provenance"]["request"] | {"data": {"csv": FILE}}).json() == first


def test_tables_that_were_not_asked_for_are_empty(client):
    tables = post(client, BODY | {"tables": "fit"}).json()["tables"]
    assert list(tables) == list(post(client).json()["tables"])
    assert [name for name, rows in tables.items() if rows] == ["fit"]


@pytest.mark.parametrize(
    ("accept", "query", "media_type"),
    [
        ("*/*", {}, "application/json"),
        ("image/png", {}, "application/json"),
        ("text/plain", {}, "text/plain"),
        ("TEXT/CSV; charset=utf-8", {}, "text/csv"),
        ("text/plain;q=0.5, text/csv;q=0.8, */*;q=0.1", {}, "text/csv"),
        ("text/csv, text/plain;q=1.0", {}, "text/csv"),
        ("text/csv;q=0.0", {}, "application/json"),
        ("application/json, text/plain, */*", {}, "application/json"),
        ("text/csv", {"format": "text"}, "text/plain"),
    ],
)
def test_the_rendering_follows_the_query_then_accept(client, accept, query, media_type):
    reply = post(client, headers={"accept": accept}, params=query)
    assert reply.headers["content-type"].partition(";")[0] == media_type


def test_csv_keeps_every_digit_and_carries_the_notes(client):
    body = BODY | {"missing": [9]}
    reply = post(client, body, params={"format": "csv"})
    found = [row["p_value"] for row in csv.DictReader(io.StringIO(reply.text))]
    expected = [row["p_value"] for row in post(client, body).json()["tables"]["anova"]]
    assert [float(cell) if cell else None for cell in found] == expected
    assert reply.headers["estimable-notes"] == "rows_dropped, single_row"


def test_a_spreadsheet_runs_no_level(client):
    risky, harmless = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1"], ["-1.5", 'a,"b"\nc']
    reply = post(client, with_levels(*risky, *harmless), params={"format": "csv", "table": "cells"})
    levels = [row["level"] for row in csv.DictReader(io.StringIO(reply.text))]
    assert levels == [f"'{level}" for level in risky] + harmless


def test_a_terminal_gets_no_control_characters(client):
    body = with_levels("\x1b[31mred", "up\r\nnext", "\x9b2J", "\u202eback")
    body["factors"]["a"]["levels"] += ("\x1b]0;unused\x07",)
    text = post(client, body, params={"format": "text"}).text
    assert r"\x1b[31mred" in text and r"\x1b]0;unused" in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("change", "pointer"),
    [
        ({"ss_typ": 2}, "/ss_typ"),
        ({"ss_type": 4}, "/ss_type"),
        ({"confidence": 95}, "/confidence"),
        ({"vcov": "HC9"}, "/vcov"),
        ({"tables": ["anvoa"]}, "/tables"),
        ({"factors": {"a/b": {"coding": "odd"}}}, "/factors/a~1b/coding"),
        ({"data": {}}, "/data"),
        ({"data": {"columns": COLUMNS, "csv": FILE}}, "/data"),
        ({"data": {"summary": [{"a": "p", "n": 0, "mean": 1}]}}, "/data/summary/0/n"),
    ],
)
def test_a_faulty_field_is_pointed_at(client, change, pointer):
    document = problem(post(client, BODY | change), 422, "invalid_request")
    assert [error["pointer"] for error in document["errors"]] == [pointer]


def test_a_mistyped_column_gets_a_suggestion(client):
    document = problem(post(client, BODY | {"response": "Y"}), 422, "unknown_column")
    assert "'Y'" in document["detail"] and "'y'" in document["detail"]


@pytest.mark.parametrize(
    ("content_type", "content"),
    [
        ("application/json", b""),
        ("application/json", b"[1]"),
        ("application/json", b'{"confidence": NaN}'),
        ("application/json", b'{"formula": "\\ud800"}'),
        ("application/json", b"\xff\xfe{}"),
        ("application/json", b"[" * 5_000),
        ("text/csv", FILE.encode()),
        ("application/x-www-form-urlencoded", b"formula=y~a"),
        ("multipart/form-data", b"no boundary"),
        ("multipart/form-data; boundary=b", b"not a part"),
        ("multipart/form-data; boundary=b", b"--b\r\n\r\nno name\r\n--b--\r\n"),
        ("multipart/form-data; boundary=b", b'--b\r\nContent-Disposition: form-data; name="da'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_body_is_a_problem(client, content_type, content):
    reply = client.post("/v1/anova", content=content, headers={"content-type": content_type})
    problem(reply, 422, "invalid_request")


@pytest.mark.parametrize(
    "options",
    [
        {"files": [("data", ("a.csv", FILE)), ("data", ("b.csv", FILE))], "data": FIELDS},
        {"files": {"data": (None, "trial.csv")}, "data": FIELDS},
        {"files": {"file": ("trial.csv", FILE)}, "data": FIELDS},
        {"files": UPLOAD, "data": {"request": json.dumps(FIELDS), "ss_type": 1}},
        {"files": UPLOAD, "data": {"request": json.dumps(BODY)}},
        {"files": UPLOAD, "data": FIELDS | {"factors": "[" * 300 + "]" * 300}},
    ],
    ids=["two files", "no @", "misnamed", "request and fields", "data twice", "deep field"],
)
def test_a_muddled_form_is_a_problem(client, options):
    problem(client.post("/v1/anova", **options), 422, "invalid_request")


def test_a_deeply_nested_cell_is_a_problem(client):
    cell = json.loads("[" * 300 + "]" * 300)
    reply = post(client, FIELDS | {"data": {"columns": COLUMNS | {"y": [cell] * 8}}})
    assert reply.status_code == 422


def test_summary_counts_too_large_to_add_are_a_problem(client):
    cells = [{"n": 10**15, "mean": 1, "sd": 1}] * 20_000
    reply = post(client, {"formula": "y ~ 1", "data": {"summary": cells}})
    assert reply.status_code in (413, 422)


WORDS = st.sampled_from(["y", "a", "b", "", "levels", "cluster", "columns", "scores", "nested_in"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, 1, -1, 0.5, 1e308, 2**63]) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=200)
@given(field=st.sampled_from([*AnovaRequest.model_fields, "data", "read"]), value=VALUES)
def test_no_value_of_a_field_is_a_server_error(client, field, value):
    assert post(client, BODY | {field: value}).status_code in (200, 404, 422)


def test_unknown_routes_methods_and_renderings_are_problems(client):
    problem(client.post("/v1/anvoa"), 404, "not_found")
    problem(client.get("/v1/anova"), 405, "invalid_request")
    assert client.get("/v1/anova").headers["allow"] == "POST"
    problem(post(client, params={"format": "pdf"}), 422, "invalid_request")
    problem(post(client, params={"ss_type": 1}), 422, "invalid_request")
    problem(post(client, params={"format": "csv", "table": "none"}), 422, "invalid_request")


def test_a_long_body_is_refused_with_or_without_its_length():
    small = TestClient(create_app(Settings(max_body_bytes=100)))
    problem(post(small), 413, "too_large")
    problem(small.post("/v1/anova", content=iter([b" " * 101])), 413, "too_large")


def test_the_api_page_needs_no_other_host(client):
    assert client.get("/healthz").json() == {"status": "ok"}
    page = client.get("/docs").text
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(assets) >= 2 and "//" not in "".join(assets)
    assert [client.get(asset).status_code for asset in assets] == [200] * len(assets)


@pytest.mark.parametrize("name", ["anova", "regression"])
def test_a_download_is_named_after_its_analysis(client, name):
    body = {"formula": "y ~ a", "data": BODY["data"]}
    reply = client.post(f"/v1/{name}?format=xlsx", json=body)
    assert reply.headers["content-disposition"] == f'attachment; filename="{name}.xlsx"'
