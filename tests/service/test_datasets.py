"""Stored data sets, on a folder and in a bucket."""

import errno
import json
import shutil
import time
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from obstore.exceptions import GenericError

from estimable.core.errors import Refusal
from estimable_app.sources import Sources
from estimable_app.storage import bucket, store, writer
from service.files import WELLS, analyse, assert_refused, parquet, stored, upload

MODEL = {"formula": "lead ~ well", "censored": "half_limit", "missing": [0.04]}


@pytest.fixture(params=["folder", "s3"])
def place(request):
    return {"s3_url": request.getfixturevalue("s3_url")} if request.param == "s3" else {}


@pytest.fixture
def service(serve, place):
    return serve(**place)


def listed(service, **query):
    return [found["id"] for found in service.get("/v1/datasets", params=query).json()["datasets"]]


def traces(service):
    """Whatever the service holds, listed or not."""
    kept = service.app.state.store
    files = [path for path in kept.settings.data_dir.rglob("*") if path.is_file()]
    return files + (kept.backend._store.list().collect() if kept.settings.s3_url else [])


def test_the_life_of_a_data_set(serve, service, place, tmp_path):
    info = stored(service, WELLS)
    path, request = f"/v1/datasets/{info['id']}", MODEL | {"data": {"dataset": info["id"]}}
    assert (info["rows"], info["sha256"]) == (24, sha256(WELLS).hexdigest())
    assert (info["read"]["delimiter"], info["format_version"]) == (",", 1)
    by_name = {column["name"]: column for column in info["columns"]}
    assert by_name["season"]["levels"] == ["autumn", "spring"]
    assert (by_name["nitrate"]["type"], by_name["nitrate"]["missing"]) == ("number", 1)

    other = serve(**place | ({"data_dir": tmp_path / "elsewhere"} if place else {}))
    assert other.get(path).json() == info
    assert other.get(f"{path}/file").content == WELLS
    assert [r["sample"] for r in other.get(f"{path}/rows?offset=22").json()["rows"]] == [123, 124]
    reply = other.post("/v1/anova", json=request)
    assert (reply.status_code, reply.json()) == (200, analyse(other, WELLS, **MODEL).json())

    assert service.delete(path).status_code == 204
    for reply in other.post("/v1/anova", json=request), other.get(path), other.delete(path):
        assert_refused(reply, "not_found", info["id"])
    other.app.state.store.sweep()
    assert traces(service) == traces(other) == []


def test_pages_run_from_the_newest(service):
    ids = [stored(service, WELLS)["id"] for _ in range(3)][::-1]
    page = service.get("/v1/datasets?limit=2").json()
    assert [found["id"] for found in page["datasets"]] == ids[:2]
    assert listed(service, after=page["next"]) == ids[2:]
    assert_refused(service.get("/v1/datasets?limit=0"), "invalid_request", "limit")


def test_expiry(service):
    kept, asked, forgotten = (stored(service, WELLS, expires_in=s)["id"] for s in (3600, 0.2, 0.2))
    time.sleep(0.2)
    assert_refused(service.get(f"/v1/datasets/{asked}"), "not_found")
    service.app.state.store.sweep()
    assert not any(asked in str(trace) or forgotten in str(trace) for trace in traces(service))
    assert listed(service) == [kept]


def test_owners_are_apart(service):
    id, kept = stored(service, WELLS)["id"], service.app.state.store
    assert list(kept.manifests("other")) == []
    for name in (id, f"../default/{id}"):
        with pytest.raises(Refusal, match="not_found"):
            Sources(kept, "other").stored(name)


def test_a_full_disk_or_a_bad_file_leaves_nothing(service, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert upload(service, b"a,b\n1,2\n3").status_code == 422
    monkeypatch.setattr(writer._Writer, "add_codes", fill)
    assert_refused(upload(service, WELLS), "too_large", "disk is full")
    assert traces(service) == []


def test_what_a_crash_leaves_is_unseen_and_then_swept(service, place, monkeypatch):
    kept = service.app.state.store
    (kept.new_draft() / "file").write_bytes(WELLS)
    if place:  # the last object of an upload never arrived
        kept.backend._store.delete(f"default/{stored(service, WELLS)['id']}/manifest.json")
    kept.sweep()
    assert listed(service) == []
    assert traces(service), "an upload may still be under way"
    monkeypatch.setattr(store, "ABANDONED_SECONDS", -1)
    kept.sweep()
    assert traces(service) == []


def test_columns_are_narrow_read_only_views(service, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 1)
    cells = {
        "y": np.arange(300.0),
        "few": ["a", "b", None] * 100,
        "many": [f"n{i}" for i in range(300)],
    }
    id = stored(service, parquet(cells))["id"]
    data = Sources(service.app.state.store).stored(id).loaded.data
    y, few, many = data.columns.values()
    assert (few.codes.dtype, many.codes.dtype) == (np.int8, np.int16)
    assert not (y.values.flags.writeable or y.values.flags.owndata)
    assert y.values.tolist() == cells["y"].tolist()
    assert [data.labels(name) for name in ("few", "many")] == [cells["few"], cells["many"]]


def test_the_cache_fetches_what_is_used_and_stays_bounded(serve, s3_url, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 1)
    monkeypatch.setattr(bucket, "JUST_OPENED_SECONDS", -1)
    service = serve(s3_url=s3_url, cache_bytes=20_000)
    id = stored(service, parquet({f"y{i}": np.full(1000, i) for i in range(6)}))["id"]
    data = Sources(service.app.state.store).stored(id).loaded.data
    assert data.columns["y4"].values.sum() == 4000
    assert [path.name for path in tmp_path.rglob("columns-*")] == ["columns-4"]
    assert [column.values.sum() for column in data.columns.values()] == list(range(0, 6000, 1000))
    assert sum(path.stat().st_size for path in tmp_path.glob("data/cache/*/*/*")) <= 20_000
    assert data.columns["y4"].values.sum() == 4000


def test_a_failing_bucket_is_worth_a_retry(serve, s3_url, monkeypatch):
    service = serve(s3_url=s3_url)
    backend = service.app.state.store.backend
    real = backend._store

    class Failing:
        def __getattr__(self, name):
            return getattr(real, name)

        def put(self, name, *arguments, **options):
            if name.endswith("manifest.json"):
                raise GenericError("connection reset")
            return real.put(name, *arguments, **options)

    monkeypatch.setattr(backend, "_store", Failing())
    reply = upload(service, WELLS)
    assert (reply.status_code, reply.headers["Retry-After"]) == (429, "5")
    assert traces(service) == []


@pytest.mark.parametrize(
    "source",
    [
        {"columns": {"g": ["NA", "NA", "b", "b"], "y": [1, 2, 4, 7]}},
        {"records": [{"g": g, "y": y} for g, y in zip("aabb", [1, 2, 4, 7], strict=True)]},
        {"csv": "g;y\nä;1,5\nä;2\nb;4\nb;7\n"},
        {
            "summary": [
                {"g": "a", "n": 5, "mean": 1, "sd": 1},
                {"g": "b", "n": 5, "mean": 2, "sd": 1},
            ]
        },
    ],
)
def test_inline_sources_are_stored_with_their_meaning(client, source):
    direct = client.post("/v1/anova", json={"formula": "y ~ g", "data": source})
    assert direct.status_code == 200
    for body in {"data": source, "expires_in": 60}, source:
        data = {"dataset": client.post("/v1/datasets", json=body).json()["id"]}
        assert (
            client.post("/v1/anova", json={"formula": "y ~ g", "data": data}).json()
            == direct.json()
        )


def test_true_is_no_lifetime(client):
    reply = client.post("/v1/datasets", json={"data": {"columns": {"y": [1]}}, "expires_in": True})
    assert_refused(reply, "invalid_request", "number of seconds")


def test_a_raw_body_takes_its_fields_from_the_query(client):
    query = {"read": json.dumps({"rows": 3}), "expires_in": 60}
    reply = client.post("/v1/datasets", content=WELLS, params=query)
    assert (reply.json()["rows"], reply.json()["expires_at"] is None) == (3, False)
    assert client.get(reply.headers["Location"]).json() == reply.json()
    assert client.post("/v1/datasets", json={"data": [1, 2], "csv": [3, 4]}).json()["rows"] == 2
    assert_refused(client.post("/v1/datasets?expire=1", content=WELLS), "invalid_request", "expire")


def test_broken_multipart_bodies(client):
    head = b'--b\r\nContent-Disposition: form-data; name="data"%s\r\n\r\n'
    for body, cause in [
        (head % b'; filename="a"' + WELLS, "cut short"),
        (head % b"" + b"wells.csv\r\n--b--\r\n", "@"),
        (head.replace(b'data"', b'x"') % b"" + b"1\r\n--b--\r\n", "one file"),
        (b"--b\r\n\x00 no header\r\n", "broken"),
    ]:
        headers = {"Content-Type": "multipart/form-data; boundary=b"}
        assert_refused(
            client.post("/v1/datasets", content=body, headers=headers), "invalid_request", cause
        )


def test_a_data_set_of_the_first_release_opens_whole(serve, tmp_path):
    frozen = Path(__file__).with_name("format-1")
    id = json.loads((frozen / "manifest.json").read_bytes())["id"]
    shutil.copytree(frozen, tmp_path / "data/datasets/default" / id)
    service, original = serve(), (frozen / "file").read_bytes()
    assert service.get(f"/v1/datasets/{id}/file").content == original
    fresh = stored(service, original)["id"]
    question = {"columns": ["yield", "lead"], "by": "soil", "censored": "limit"}
    old, new = (
        service.post("/v1/describe", json=question | {"data": {"dataset": own}}).json()["tables"]
        for own in (id, fresh)
    )
    assert old == new
    assert [row["mean"] for row in old["descriptives"]] == pytest.approx([5, 6.5, 0.7 / 3, 0.3])


def test_a_newer_format_is_not_misread(serve, tmp_path):
    service = serve()
    info = stored(service, WELLS)
    (path,) = tmp_path.rglob("manifest.json")
    path.write_text(json.dumps(info | {"format_version": 2}))
    assert_refused(service.get(f"/v1/datasets/{info['id']}"), "unsupported", "newer")


@pytest.mark.parametrize("damage", [b"", b"[]", b"{}", b'{"format_version": 1}'])
def test_a_damaged_manifest_harms_only_its_own_data_set(serve, place, caplog, damage):
    first = serve(**place)
    damaged, sound = stored(first, WELLS)["id"], stored(first, WELLS)["id"]
    first.app.state.store.backend.write(f"default/{damaged}", "manifest.json", damage)
    service, path = serve(**place), f"/v1/datasets/{damaged}"
    expired = stored(service, WELLS, expires_in=1e-6)["id"]
    service.app.state.store.sweep()
    assert not any(expired in str(trace) for trace in traces(service))
    assert listed(service) == [sound]
    assert damaged in caplog.text
    assert_refused(service.get(path), "unreadable_file", "damaged")
    assert service.delete(path).status_code == 204
    assert not any(damaged in str(trace) for trace in traces(service))


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/plain", None])
def test_json_without_its_content_type(client, kind):
    def post(body):
        headers = {"Content-Type": kind} if kind else {}
        return client.post("/v1/datasets", content=json.dumps(body), headers=headers)

    source = {"csv": "g,y\na,1\nb,2\n"}
    for body in {"data": source}, source, {"data": {"g": ["a", "b"], "y": [1, 2]}}:
        assert [column["name"] for column in post(body).json()["columns"]] == ["g", "y"]
    assert_refused(post({"data": {"cvs": "g,y"}}), "invalid_request", "cvs")


def test_rows_show_every_column_of_a_repeated_name(client):
    id = stored(client, "a,a,a (2),a\n1,2,3,4\n")["id"]
    (row,) = client.get(f"/v1/datasets/{id}/rows").json()["rows"]
    assert row == {"a": 1, "a (3)": 2, "a (2)": 3, "a (4)": 4}


def test_pages_of_rows_share_one_reading_of_the_texts(client, monkeypatch):
    path = f"/v1/datasets/{stored(client, WELLS)['id']}/rows"
    first = client.get(path).json()
    monkeypatch.delattr("estimable_app.storage.layout.Vocabulary")
    assert client.get(path).json() == first


def test_matrix_names_the_columns_that_it_cannot_use(client):
    def answer(text):
        y = {"dataset": stored(client, text)["id"]}
        return client.post("/v1/matrix", json={"x": [1, 1, 1], "y": y})

    (note,) = answer("zinc,lead\n1,n.d.\n2,n.d.\n4,5\n").json()["notes"]
    assert (note["code"], "'lead'" in note["message"]) == ("columns_ignored", True)
    assert_refused(answer("zinc,lead\n1,<2\n2,3\n4,5\n"), "censored_values", "change the file")
