"""calibration, precision and variance-components, where HTTP adds something."""

import pytest

from estimable.catalog import CATALOG

WIDE = {"mon": [1.0, 1.2, 0.9], "tue": [2.0, 2.3, 2.1], "wed": [1.4, 1.7, 1.5]}


@pytest.mark.parametrize("method", ["anova", "reml"])
@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("precision", {"response": "y", "nesting": "day"}),
        ("variance-components", {"formula": "y ~ (1|day)"}),
    ],
)
def test_stacked_data_answer_as_long_ones_do(client, name, model, method):
    long = {
        "day": [day for day in WIDE for _ in range(3)],
        "y": [y for own in WIDE.values() for y in own],
    }
    stack = {"columns": list(WIDE), "names_to": "day", "values_to": "y"}
    found, expected = (
        client.post(f"/v1/{name}", json=model | own | {"method": method}).json()["tables"]
        for own in ({"data": {"columns": WIDE}, "stack": stack}, {"data": {"columns": long}})
    )
    assert found["components"][0] == pytest.approx(expected["components"][0])


@pytest.mark.parametrize(
    ("name", "value", "is_split", "pointer", "cause"),
    [
        ("claim", {"A": {"repeatability_cv": 2}}, True, "/claim/A/repeatability_cv", "no such"),
        ("claim", {"A": {"within_lab_sd": 0}}, True, "/claim/A/within_lab_sd", "greater than 0"),
        ("claim", {"A": {}}, True, "/claim/A", "claim needs"),
        ("claim", {"A": 0.1}, True, "/claim", "an object for each"),
        ("claim", {"repeatability_cv": 2}, False, "/claim/repeatability_cv", "no such"),
        ("unknowns", {"A": [{"name": "s"}]}, True, "/unknowns/A/0/readings", "required"),
        ("unknowns", {"A": [{"name": "s", "readings": 1}] * 2}, True, "/unknowns/A", "twice"),
        ("unknowns", [{"name": "s", "readings": ["x"]}], False, "/unknowns/0/readings/0", "number"),
    ],
)
def test_only_the_form_that_was_meant_is_faulted(client, name, value, is_split, pointer, cause):
    analysis = "precision" if name == "claim" else "calibration"
    body = CATALOG[analysis].example | {name: value, "split_by": ["analyte"] * is_split}
    (error,) = client.post(f"/v1/{analysis}", json=body).json()["errors"]
    assert error["pointer"] == pointer
    assert cause in error["detail"] and "Or:" not in error["detail"]


def test_the_schema_lists_both_forms_side_by_side(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    forms = schemas["CalibrationRequest"]["properties"]["unknowns"]["anyOf"]
    assert [form["type"] for form in forms] == ["array", "object", "null"]
