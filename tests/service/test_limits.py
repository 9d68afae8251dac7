"""The table of limits, what is refused before it costs, and each caller's share."""

import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, as_completed
from threading import Event, Semaphore

import pytest

from estimable.catalog import CATALOG
from estimable.core import limits
from estimable_app.renderings import sheets
from estimable_app.settings import Settings
from estimable_app.submissions import Submission
from estimable_app.turns import SHARES
from service.files import ROOT

EXAMPLE = CATALOG["anova"].example
KEYS = "ann:a-key,bob:b-key"
ANN, BOB = ({"Authorization": f"Bearer {key}"} for key in ("a-key", "b-key"))
ASYNC = {"Prefer": "respond-async"}
UNITS = {"": 1, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def test_the_table_holds_every_limit_with_its_value():
    page = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|[^|]+\| ([^|]+) \| `(\w+)` \|$", page, re.M)
    documented = {}
    for most, name in rows:
        found = re.match(r"([0-9,]+)(?:\^([0-9]+))? ?([MGT]iB|)", most)
        documented[name] = found and (
            int(found[1].replace(",", "")) ** int(found[2] or 1) * UNITS[found[3]]
        )
    documented["LARGEST_MAGNITUDE"] *= 1.0
    engine = {
        name.lstrip("_"): getattr(limit, "most", limit)
        for name, limit in [*vars(limits).items(), *vars(sheets).items()]
        if isinstance(limit, limits.Limit) or name in ("PLOTTED_SPLITS", "LARGEST_MAGNITUDE")
    }

    settings = {
        f"ESTIMABLE_{name.upper()}": field.default
        for name, field in Settings.model_fields.items()
        if name.startswith(("max_", "job_"))
    }
    assert documented == engine | settings


def test_json_is_read_to_the_stated_depth(client):
    def detail(depth):
        return client.post("/v1/anova", content="[" * depth + "]" * depth).json()["detail"]

    assert "nested too deeply" in detail(1_025) and "nested" not in detail(1_024)


def refusal(client, body, most_bytes):
    tracemalloc.start()
    try:
        reply = client.post("/v1/anova", json=body, headers={"Prefer": "wait=0"})
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()
    assert (reply.status_code, reply.json()["code"]) == (413, "too_large")
    return reply.json()["detail"]


FACTORS = {f"f{number}": list("abab") for number in range(30)}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"formula": "y ~ " + "*".join(FACTORS)}, "terms"),
        ({"formula": f"y ~ ({'+'.join(FACTORS)})^30"}, "terms"),
        ({"response": "y", "factors": list(FACTORS)}, "terms"),
        ({"formula": "y ~ " + ":".join(FACTORS)}, "design columns"),
        ({"formula": "y ~ poly(x, 1e9)"}, "degrees"),
    ],
)
def test_a_vast_model_is_refused_before_it_is_built(client, fields, cause):
    data = {"columns": FACTORS | {"y": [1, 2, 4, 3], "x": [0.5, 1.5, 2.5, 4.5]}}
    assert cause in refusal(client, fields | {"data": data}, 20 * 2**20)


def test_a_million_levels_are_refused_in_memory_of_their_own_size(serve):
    client = serve(direct_seconds=3)  # nor does the refusal wait for a worker
    content = "y,code,text\n" + "".join(f"{row % 7},{row},id{row}\n" for row in range(1_000_000))
    id = client.post("/v1/datasets", content=content).json()["id"]
    for factor in ("code", "text"):
        body = {"response": "y", "factors": factor, "data": {"dataset": id}}
        assert "design columns" in refusal(client, body, 200 * 2**20)


def test_levels_without_a_complete_row_do_not_count(client):
    columns = {"y": [1, 2, 4] + [None] * 50_000, "id": [f"id{row}" for row in range(50_003)]}
    reply = client.post("/v1/anova", json={"formula": "y ~ id", "data": {"columns": columns}})
    assert reply.json()["tables"]["anova"][1]["df"] == 2


def test_each_key_has_its_own_room_to_store(serve):
    def upload(client, key):  # without a length, so that it is measured once it is read
        return client.post("/v1/datasets", content=iter([b"x\n" + b"1\n" * 99]), headers=key)

    first = upload(serve(api_keys=KEYS), ANN).json()
    client = serve(api_keys=KEYS, max_stored_bytes=2 * first["stored_bytes"])
    with ThreadPoolExecutor(3) as threads:
        replies = list(threads.map(upload, [client] * 3, [ANN] * 3))
    assert sorted(reply.status_code for reply in replies) == [201, 413, 413]
    unread = client.post("/v1/datasets", content=b"\0", headers=ANN)
    assert "ESTIMABLE_MAX_STORED_BYTES" in unread.json()["detail"]
    assert upload(client, BOB).status_code == 201
    client.delete(f"/v1/datasets/{first['id']}", headers=ANN)
    assert upload(client, ANN).status_code == 201


def test_one_key_neither_fills_the_queue_nor_keeps_another_behind_its_backlog(serve):
    client = serve(api_keys=KEYS, max_jobs_per_key=3)
    replies = [client.post("/v1/anova", json=EXAMPLE, headers=k | ASYNC) for k in [*[ANN] * 4, BOB]]
    tasks = client.app.state.jobs.ledger.database.queue.list_workflows()
    client.app.state.jobs.close()
    assert [reply.status_code for reply in replies] == [202, 202, 202, 429, 202]
    priority = {task.workflow_id.partition(".")[0]: task.priority for task in tasks}
    assert priority[replies[4].json()["id"]] < priority[replies[1].json()["id"]]


@pytest.mark.parametrize("heavy", [{"plots": True}, {}], ids=["long", "brief"])
def test_a_caller_whose_work_never_ends_holds_up_no_other(serve, monkeypatch, heavy):
    content = {"csv": "y,g\n1,a\n2,a\n3,b\n5,b\n"}
    body, flood = {"formula": "y ~ g", "data": content} | heavy, 50
    answer, started, release = Submission.answer, Semaphore(0), Event()

    def held(self, mapper=None):
        if self.sources.owner == "ann":
            started.release()
            assert release.wait(60)
        return answer(self, mapper)

    monkeypatch.setattr(Submission, "answer", held)
    with (
        serve(api_keys=KEYS, max_open_requests=flood - 1) as client,
        ThreadPoolExecutor(flood) as threads,
    ):
        try:
            sent = [
                threads.submit(client.post, "/v1/anova", json=body, headers=ANN)
                for _ in range(flood)
            ]
            assert next(as_completed(sent, 60)).result().status_code == 429
            for _ in range(SHARES["long" if heavy else "brief"]):
                assert started.acquire(timeout=60)
            assert client.post("/v1/anova", json=body, headers=BOB).status_code == 200
            assert client.get("/v1/datasets", headers=BOB).status_code == 200
            assert not started.acquire(blocking=False)
        finally:
            release.set()
        assert [one.result().status_code for one in sent].count(200) == flood - 1
