"""Each limit on data is a 413 that names its setting."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from estimable_app.warm_processes import WarmProcesses
from service.files import WELLS, analyse, assert_refused, parquet, stored, upload, workbook

ZEROS = parquet({"y": np.zeros(100_000)})


@pytest.mark.parametrize(
    ("limit", "most", "content"),
    [
        ("max_upload_bytes", 1000, WELLS),
        ("max_body_bytes", 20, b'[\n{"y": 1},\n{"y": 2},\n{"y": 3}\n]'),
        ("max_rows", 23, WELLS),
        ("max_rows", 99_999, ZEROS),
        ("max_columns", 6, WELLS),
        ("max_unpacked_bytes", 700_000, ZEROS),
        ("max_unpacked_bytes", 30_000, workbook(["y"], ["a" * 30_000])),
        ("max_cells", 1_000, workbook(["y"], [1], change=lambda sheet: sheet.cell(99, 99, 1))),
    ],
    ids=range(8),
)
def test_an_upload_past_a_limit(serve, limit, most, content):
    reply = upload(serve(**{limit: most}), content)
    assert reply.status_code == 413
    assert_refused(reply, "too_large", f"{most:,}", limit.upper())


def test_an_upload_at_the_limits(serve):
    assert stored(serve(max_rows=24, max_columns=7), WELLS)["rows"] == 24


def test_a_body_of_unknown_length_is_counted(serve):
    reply = serve(max_upload_bytes=2000).post("/v1/datasets", content=iter([WELLS, WELLS]))
    assert_refused(reply, "too_large", "MAX_UPLOAD_BYTES")


@pytest.mark.parametrize("limit", ["max_body_bytes", "max_unpacked_body_bytes"])
def test_a_file_too_large_to_send_along_can_be_stored(serve, limit):
    service = serve(**{limit: 500})
    assert_refused(analyse(service, WELLS, formula="nitrate ~ well"), "too_large", "/v1/datasets")
    assert stored(service, WELLS)["rows"] == 24


def test_too_many_levels_fail_only_their_column(serve):
    service = serve(max_levels=2)
    assert analyse(service, WELLS, formula="nitrate ~ season").status_code == 200
    assert_refused(analyse(service, WELLS, formula="nitrate ~ well"), "too_large", "'well'")


def test_a_cell_in_the_far_corner_does_not_take_the_service_down(client):
    content = workbook(["y"], [1], change=lambda sheet: sheet.cell(1_048_576, 16_384, 1))
    assert_refused(upload(client, content), "too_large", "stray")


def test_the_cells_of_a_package_s_file(serve, tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"y": [1.0, 2, 3]}), tmp_path / "table")
    reply = upload(serve(max_cells=2), (tmp_path / "table").read_bytes())
    assert_refused(reply, "too_large", "MAX_CELLS")


def test_an_endless_line(client):
    assert_refused(upload(client, b"a" * 2**24), "too_large", "line")


def test_a_parser_that_never_ends_is_stopped(serve, monkeypatch, tmp_path):
    WarmProcesses.dismiss_all()  # or a real parser at rest would answer
    (program := tmp_path / "endless.py").write_text("import time; time.sleep(600)")
    monkeypatch.setattr("estimable_app.reading.packages.PARSERS.program", str(program))
    reply = upload(serve(max_parser_seconds=0.05), workbook(["y"], [1]))
    assert_refused(reply, "too_large", "MAX_PARSER_SECONDS")
