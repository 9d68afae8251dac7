"""Stored data sets whose files have been damaged."""

import errno

import pytest

from estimable_app.storage import store
from service.files import WELLS, assert_refused, stored

MODEL = {"formula": "nitrate ~ well"}


def replace(old, new):
    return lambda path: path.write_bytes(path.read_bytes().replace(old, new))


def fill(content):
    return lambda path: path.write_bytes(content)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": fill(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "no entries": fill(b"[]"),
    "an object": fill(b"{}"),
    "no places": replace(b'"start"', b'"stare"'),
    "unknown type": replace(b'"number"', b'"numbed"'),
    "codes without texts": replace(b"\x01\x01", b"\x71\x71"),
}
ANY_PART = ["missing", "empty", "cut short", "a folder"]


def damaged(serve, tmp_path, part, damage):
    """A restarted service, and the id of its damaged data set."""
    id = stored(serve(), WELLS)["id"]
    DAMAGE[damage](tmp_path / "data/datasets/default" / id / part)
    return serve(), id


def assert_damaged(reply, id, part):
    assert reply.status_code == 422
    assert_refused(reply, "unreadable_file", "damaged", part, f"DELETE /v1/datasets/{id}")


def assert_listed_until_deleted(service, id):
    service.app.state.store.sweep()
    assert [found["id"] for found in service.get("/v1/datasets").json()["datasets"]] == [id]
    assert service.delete(f"/v1/datasets/{id}").status_code == 204
    assert service.get("/v1/datasets").json()["datasets"] == []


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        *((part, damage) for part in ("columns.json", "columns-0") for damage in ANY_PART),
        *(("columns.json", d) for d in ("no entries", "an object", "no places", "unknown type")),
        ("columns-0", "codes without texts"),
    ],
)
def test_damaged_columns_are_refused_and_leave_the_original(serve, tmp_path, caplog, part, damage):
    service, id = damaged(serve, tmp_path, part, damage)
    assert_damaged(service.post("/v1/anova", json=MODEL | {"data": {"dataset": id}}), id, part)
    assert_damaged(service.get(f"/v1/datasets/{id}/rows"), id, part)
    assert service.get(f"/v1/datasets/{id}").status_code == (422 if part == "columns.json" else 200)
    assert service.get(f"/v1/datasets/{id}/file").content == WELLS
    assert f"{id} is damaged" in caplog.text
    assert_listed_until_deleted(service, id)


@pytest.mark.parametrize("damage", ANY_PART)
def test_a_damaged_original_is_refused_and_leaves_the_columns(serve, tmp_path, damage):
    service, id = damaged(serve, tmp_path, "file", damage)
    body = MODEL | {"data": {"dataset": id}}
    assert_damaged(service.get(f"/v1/datasets/{id}/file"), id, "'file'")
    assert_damaged(service.post("/v1/anova", json=body | {"read": {"rows": 20}}), id, "'file'")
    assert service.post("/v1/anova", json=body).status_code == 200
    assert_listed_until_deleted(service, id)


def test_a_part_that_a_bucket_has_lost(serve, s3_url, tmp_path):
    id = stored(serve(s3_url=s3_url), WELLS)["id"]
    service = serve(s3_url=s3_url, data_dir=tmp_path / "without-cache")
    service.app.state.store.backend._store.delete(f"default/{id}/columns.json")
    assert_damaged(service.get(f"/v1/datasets/{id}"), id, "columns.json")
    assert_listed_until_deleted(service, id)


@pytest.mark.parametrize("damage", ["missing", "a folder"])
def test_the_sweep_keeps_a_folder_without_its_manifest(
    serve, tmp_path, caplog, monkeypatch, damage
):
    monkeypatch.setattr(store, "ABANDONED_SECONDS", -1)
    service, id = damaged(serve, tmp_path, "manifest.json", damage)
    service.app.state.store.sweep()
    original = tmp_path / "data/datasets/default" / id / "file"
    assert original.read_bytes() == WELLS
    assert f"{id} is damaged" in caplog.text
    other = stored(service, WELLS)["id"]
    assert service.delete(f"/v1/datasets/{id}").status_code == 204
    assert not original.exists()
    assert_listed_until_deleted(service, other)


def test_a_folder_that_may_not_be_written_is_named(serve, monkeypatch, caplog):
    def deny(*_):
        raise PermissionError(errno.EACCES, "Permission denied", "datasets/default")

    id = stored(service := serve(), WELLS)["id"]
    monkeypatch.setattr("pathlib.Path.rename", deny)
    for reply in service.post("/v1/datasets", content=WELLS), service.delete(f"/v1/datasets/{id}"):
        assert_refused(reply, "overloaded", "ESTIMABLE_DATA_DIR")
    assert "datasets/default" in caplog.text
