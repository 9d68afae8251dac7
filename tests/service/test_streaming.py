"""A long stored data set gives its pages back as it is streamed."""

import numpy as np

from estimable_app.storage import layout


def test_unloading_changes_no_answer_and_leaves_other_memory_alone(serve, monkeypatch):
    rng = np.random.default_rng(0)
    columns = {
        "y": rng.normal(size=3_000).tolist(),
        "a": rng.integers(40, size=3_000).tolist(),
        "b": [f"b{level}" for level in rng.integers(9, size=3_000)],
        "half": [0, 1] * 1_500,
    }
    request = {"formula": "y ~ (1|a) + (1|b)", "method": "moments", "tables": ["mean", "effects"]}
    monkeypatch.setattr(layout, "RESIDENT_ROWS", 0)
    with serve() as client:
        stored = client.post("/v1/datasets", json={"columns": columns}).json()
        for fields in request, request | {"split_by": "half"}:  # a split's rows are copies
            inline, streamed = (
                client.post("/v1/variance-components", json=fields | {"data": data}).json()
                for data in ({"columns": columns}, {"dataset": stored["id"]})
            )
            assert streamed["tables"] == inline["tables"]
