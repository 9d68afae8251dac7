"""`estimable validate`, and results repeated from their provenance."""

import hashlib
from datetime import UTC, datetime

import numpy as np
import pytest
from typer.testing import CliRunner

from estimable.catalog import CATALOG
from estimable.validation import load_topics
from estimable_app.command import command

TOPICS = load_topics()


def test_the_shipped_cases_cover_every_analysis():
    assert {case.analysis for topic in TOPICS.values() for case in topic.cases} == set(CATALOG)


def validate(monkeypatch, case):
    """tests/test_reference.py runs all the cases."""
    topics = {"report": TOPICS["report"].model_copy(update={"cases": [case]})}
    monkeypatch.setattr("estimable_app.evidence.load_topics", lambda: topics)
    monkeypatch.setattr("estimable.numerics.blocks.use_one_blas_thread", lambda: None)
    ran = CliRunner().invoke(command, ["validate"])
    return ran.exit_code, ran.stdout


def test_the_record_is_dated_and_fails_on_a_wrong_value_a_fault_or_a_gap(monkeypatch):
    (case,) = TOPICS["report"].cases
    status, record = validate(monkeypatch, case)
    assert (status, "No case for" in record) == (1, True)

    monkeypatch.setattr("estimable_app.evidence.CATALOG", ["report"])
    year = datetime.now(UTC).year
    status, record = validate(monkeypatch, case)
    assert (status, record.splitlines()[-1][:14]) == (0, "PASSED: 1 of 1")
    assert f", {year}-" in record and f"numpy {np.__version__}" in record

    means = case.tables["2.means"] | {"df": [1.0] * 3}
    for spoiled, shown in [({"2.means": means}, "2.means['a1'].df"), ({"9.means": means}, "Error")]:
        status, record = validate(monkeypatch, case.model_copy(update={"tables": spoiled}))
        assert (status, record.splitlines()[-1][:14]) == (1, "FAILED: 0 of 1")
        assert shown in record


def answer(client, name, body, **query):
    reply = client.post(f"/v1/{name}", json=body, params=query)
    assert reply.status_code == 200, reply.text
    return reply.json()


@pytest.mark.parametrize("name", CATALOG)
def test_provenance_and_the_data_repeat_a_result(client, name):
    analysis = CATALOG[name]
    data = {key: analysis.example[key] for key in ("data", "x", "y") if key in analysis.example}
    if analysis.takes_data:
        data = {"data": data["data"]}
    for query in ({}, {"table": list(analysis.tables_type.types)[-1]}):
        first = answer(client, name, analysis.example, **query)
        assert answer(client, name, first["provenance"]["request"] | data) == first


def stored(client, content, **query):
    return client.post("/v1/datasets", content=content, params=query).json()["id"]


def test_provenance_tells_how_a_stored_file_was_read(client):
    content = b"y;x\n1.250;1\n2.500;2\n2.750;3\n9.000;4\n"
    id = stored(client, content, read='{"decimal": ",", "rows": 3}')
    first = answer(
        client, "regression", {"formula": "y ~ x", "data": {"dataset": id}, "covariates": "x"}
    )
    assert first["tables"]["coefficients"][1]["estimate"] == pytest.approx(750)
    assert first["provenance"]["data_sha256"] == hashlib.sha256(content).hexdigest()
    again = first["provenance"]["request"] | {"data": {"csv": content.decode()}}
    assert answer(client, "regression", again) == first


def test_provenance_of_a_stored_matrix_follows_its_content_and_not_its_id(client):
    content, x = b"gene,a,b,c,d\ng1,1,2,4,4\ng2,5,3,2,2\n", [[1, 0], [1, 1], [1, 2], [1, 3]]

    def on(content, request, **query):
        y = request["y"] | {"dataset": stored(client, content)}
        return answer(client, "matrix", request | {"x": x, "y": y}, **query)

    first = on(content, {"y": {"responses": "rows", "names": "gene"}}, table="coefficients")
    request = first["provenance"]["request"]
    assert on(content, request) == first
    other = on(content.replace(b"5", b"6"), request)
    assert other["provenance"]["data_sha256"] != first["provenance"]["data_sha256"]
