"""Every operation in the schema, tried without a key and with another owner's."""

import json

import pytest

from estimable.catalog import CATALOG
from service.files import ROOT

PATHS = json.loads((ROOT / "openapi/openapi.json").read_text())["paths"]
OPERATIONS = [(method, path) for path in PATHS for method in PATHS[path]]
ANN, BOB = ({"Authorization": f"Bearer {key}"} for key in ("a-key", "b-key"))
ASYNC = {"Prefer": "respond-async"}


@pytest.fixture
def service(serve):
    client = serve(api_keys="ann:a-key,bob:b-key")
    yield client
    client.app.state.jobs.close()


def test_only_the_probes_answer_without_a_key(service):
    statuses = {
        (m, p): service.request(m, p.format(id="0" * 32)).status_code for m, p in OPERATIONS
    }
    assert {path for (_, path), status in statuses.items() if status != 401} == {
        "/healthz",
        "/readyz",
    }


def naming(path, dataset):
    """Each request to this path that names the data set."""
    if path == "/v1/datasets":
        return []
    analysis = CATALOG.get(path.removeprefix("/v1/"))
    source = {"dataset": dataset}
    if analysis is None or not analysis.takes_data:
        return [analysis.example | {"y": source}] if path == "/v1/matrix" else []
    more = [analysis.example | {"new_data": source}] if path == "/v1/predict" else []
    return [analysis.example | {"data": source}, *more]


def test_no_operation_shows_or_touches_what_another_owns(service):
    example = CATALOG["anova"].example
    ids = {
        "datasets": service.post("/v1/datasets", json=example["data"], headers=ANN).json()["id"],
        "jobs": service.post("/v1/anova", json=example, headers=ANN | ASYNC).json()["id"],
    }
    for method, path in OPERATIONS:
        if "{" in path:
            reply = service.request(method, path.format(id=ids[path.split("/")[2]]), headers=BOB)
            assert reply.status_code == 404, path
        elif bodies := naming(path, ids["datasets"]):
            for body in bodies:
                assert service.post(path, json=body, headers=BOB).status_code == 404, path
        else:
            text = service.request(method, path, headers=BOB).text
            assert not any(known in text for known in [*ids.values(), '"ann"']), path
    assert service.get(f"/v1/datasets/{ids['datasets']}", headers=ANN).status_code == 200
    assert service.get(f"/v1/jobs/{ids['jobs']}", headers=ANN).json()["status"] == "queued"
