"""The stored forms, and replay, without any queue."""

import json
from pathlib import Path
from shutil import copytree

import numpy as np
import pytest

from estimable.catalog import CATALOG
from estimable.core.errors import Refusal
from estimable_app import responses, uploads
from estimable_app.bodies import Body
from estimable_app.jobs import mappers, packing
from estimable_app.jobs.computer import perform
from estimable_app.jobs.database import JOB_FORMAT
from estimable_app.jobs.files import JobFiles
from estimable_app.jobs.records import FIRST, Outcome, Task
from estimable_app.renderings import FORMATS, Rendering
from estimable_app.settings import Settings
from estimable_app.sources import Sources
from estimable_app.storage.store import Store
from estimable_app.submissions import prepare
from jobs.work import SHORT, table, timeless

FORMAT_1 = Path(__file__).with_name("format-1")
"""A job as it was first stored. Never rewrite it."""


@pytest.fixture
def files(tmp_path):
    return JobFiles(Settings(data_dir=tmp_path, s3_url=None))


@pytest.mark.parametrize("name", CATALOG)
def test_a_stored_answer_renders_as_the_fresh_one(files, name):
    analysis = CATALOG[name]
    body = analysis.example | {"tables": list(analysis.table_types)}
    try:
        fresh = prepare(analysis, Body(json.dumps(body).encode()), Sources(files.store)).answer()
    except Refusal:  # some tables need more than the example gives
        body = analysis.example
        fresh = prepare(analysis, Body(json.dumps(body).encode()), Sources(files.store)).answer()
    stored = packing.unpack_answer(packing.pack_answer(fresh))
    for form in FORMATS.values():
        for table_name in analysis.table_types if form.one_table else [None]:
            respond = Rendering(analysis, form, table_name).respond
            assert timeless(respond(stored).body) == timeless(respond(fresh).body), form.media_type


def test_arrays_keep_their_bits_and_their_memory_order():
    cube = np.random.default_rng(0).normal(size=(2, 3, 4))
    arrays = [cube.transpose(1, 2, 0), cube[0].T, cube[:0], np.array([np.nan, -np.inf, -0.0])]
    for array, back in zip(
        arrays, packing.unpack_parts(packing.pack_parts(arrays, 4), 4), strict=True
    ):
        assert (back.shape, back.tobytes()) == (array.shape, array.tobytes())
        assert back.flags.writeable
        assert not array.size or back.strides == array.strides


def test_the_first_stored_job_still_runs_and_its_result_still_opens(files, tmp_path):
    copytree(FORMAT_1, tmp_path / "jobs/old")
    old = packing.unpack_answer(files.result("old").read_bytes()).result.tables["coefficients"]
    task = Task("old", "regression", "default", FIRST)
    assert perform(task, files, Store(files.store.settings), lambda _: None) == Outcome()
    new = packing.unpack_answer(files.result("old").read_bytes()).result.tables["coefficients"]
    assert old.cells("term") == new.cells("term") == ["(Intercept)", "x"]
    assert old.cells("estimate") == pytest.approx([0.5, 0.8]) == new.cells("estimate")
    assert JOB_FORMAT == "jobs-1"


def test_the_input_of_a_newer_release_is_not_misread(files, tmp_path):
    copytree(FORMAT_1, tmp_path / "jobs/new")
    (tmp_path / "jobs/new/input/job.json").write_text('{"format_version": 2}')
    task = Task("new", "regression", "default", FIRST)
    outcome = perform(task, files, Store(files.store.settings), lambda _: None)
    assert outcome.error["code"] == "unsupported"


def test_a_result_opens_after_tables_and_columns_have_changed():
    line, _, arrays = (FORMAT_1 / "output/result").read_bytes().partition(b"\n")
    document = json.loads(line)
    tables = document["result"]["tables"]
    tables["since_dropped"] = tables.pop("fit")
    tables["coefficients"]["since_dropped"] = tables["coefficients"].pop("p_value")
    result = packing.unpack_answer(json.dumps(document).encode() + b"\n" + arrays).result
    assert result.tables["fit"] is None
    assert result.tables["coefficients"].cells("p_value") == [None, None]


def test_replay_computes_just_what_it_cannot_trust(files, monkeypatch):
    parts, computed = mappers.Parts(files, "job", lambda _: None), []

    def work(number):
        computed.append(number)
        if number == 5:
            raise Refusal("not_converged", "part 5")
        return np.full(1, number)

    for name in ("0-2", "4-7", "2-4"):
        with monkeypatch.context() as patch, pytest.raises(mappers.PartsStored):
            if name == "2-4":
                patch.setattr(packing, "VERSION", "another release")
            mappers.Range(parts, name)(work, 7)
    computed.clear()
    with pytest.raises(Refusal, match="part 5"):
        mappers.Replay(parts)(work, 7)
    assert computed == [2, 3, 5]


def test_a_job_keeps_the_name_of_its_file(files):
    body, sources = Body(b'{"columns": "y"}', b"y\n1\n2\n", "yields.csv"), Sources(files.store)
    files.write_input("job", body, {}, sources)
    answer = prepare(CATALOG["describe"], files.input("job")[0], sources).answer()
    assert packing.unpack_answer(packing.pack_answer(answer)).file_name == "yields.csv"


def test_what_another_process_parses_or_renders_is_the_same(client, monkeypatch):
    def exchange():
        stored = client.post("/v1/datasets", json={"data": table(9)}).json()
        refused = client.post("/v1/datasets", json={"data": table(9), "colour": "red"})
        body = SHORT | {"data": {"dataset": stored["id"]}}
        answer = client.post("/v1/regression", json=body)
        headers = dict(answer.headers) | {"x-request-id": None}
        return stored["columns"], refused.json() | {"request_id": None}, answer.content, headers

    here = exchange()
    monkeypatch.setattr(uploads, "LONG_JSON_BYTES", 0)
    monkeypatch.setattr(responses, "_cells", lambda *_: 10**9)
    monkeypatch.setattr(responses, "_LARGE_BYTES", 0)
    assert exchange() == here
