"""Every format gives the same table, and each one's own features are read as they are meant."""

import datetime as dt
import io
import json
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import xlwt
from odf import table
from odf.opendocument import OpenDocumentSpreadsheet

from service.files import (
    ROOT,
    WELLS,
    analyse,
    assert_refused,
    columns,
    parquet,
    stored,
    upload,
    workbook,
    written,
)

FRAME = pd.read_csv(io.BytesIO(WELLS))[["well", "season", "nitrate", "sulfate"]]
MODEL = {"formula": "nitrate ~ well * season + sulfate"}


def arrow(open_writer):
    def write(out):
        table = pa.table(FRAME)
        with open_writer(out, table.schema) as writer:
            writer.write_table(table, max_chunksize=7)

    return written(write)


def xls():
    book = xlwt.Workbook()
    sheet = book.add_sheet("wells")
    for i, row in enumerate([list(FRAME), *FRAME.to_numpy().tolist()]):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell if cell == cell else None)
    return written(book.save)


def package(write, folder, frame=FRAME, **options):
    write(frame, folder / "table", **options)
    return (folder / "table").read_bytes()


FORMATS = {
    "csv german": lambda _: FRAME.to_csv(sep=";", decimal=",").encode("cp1252"),
    "csv utf-16": lambda _: FRAME.to_csv(sep="\t", lineterminator="\r").encode("utf-16"),
    "xlsx": lambda _: (ROOT / "examples/wells.xlsx").read_bytes(),
    "xls": lambda _: xls(),
    "ods": lambda _: written(lambda out: FRAME.to_excel(out, engine="odf")),
    "spss": lambda folder: package(pyreadstat.write_sav, folder),
    "spss compressed": lambda folder: package(pyreadstat.write_sav, folder, compress=True),
    "stata": lambda folder: package(pyreadstat.write_dta, folder),
    "stata 114": lambda _: written(lambda out: FRAME.to_stata(out, version=114)),
    "sas transport": lambda folder: package(pyreadstat.write_xport, folder),
    "parquet": lambda _: parquet(FRAME, row_group_size=5),
    "arrow file": lambda _: arrow(pa.ipc.new_file),
    "arrow stream": lambda _: arrow(pa.ipc.new_stream),
    "json records": lambda _: (ROOT / "examples/wells.json").read_bytes(),
    "json columns with NaN": lambda _: json.dumps(FRAME.to_dict("list")).encode(),
    "json from pandas": lambda _: FRAME.to_json().encode(),
    "json lines": lambda _: FRAME.to_json(orient="records", lines=True).encode(),
}


@pytest.mark.parametrize("form", FORMATS)
def test_a_file_gives_the_result_of_its_inline_columns(client, tmp_path, form):
    inline = {"columns": json.loads(FRAME.to_json(orient="columns"))}
    inline["columns"] = {name: list(cells.values()) for name, cells in inline["columns"].items()}
    expected = client.post("/v1/anova", json=MODEL | {"data": inline}).json()["tables"]
    content = FORMATS[form](tmp_path)
    info = stored(client, content)
    direct = analyse(client, content, **MODEL).json()
    by_id = client.post("/v1/anova", json=MODEL | {"data": {"dataset": info["id"]}}).json()
    assert info["format"] == form.split()[0]
    assert direct["tables"] == expected
    assert by_id == direct


@pytest.mark.parametrize(
    "form",
    [
        "xlsx",
        "xls",
        "ods",
        "spss",
        "stata",
        "parquet",
        "arrow file",
        "arrow stream",
        "json records",
    ],
)
def test_a_truncated_file_is_refused(client, tmp_path, form):
    content = FORMATS[form](tmp_path)
    assert_refused(upload(client, content[: len(content) * 2 // 3 + 1]), "unreadable_file")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n ,\n", "empty"),
        (b"%PDF-1.4\n", "PDF"),
        (b"\x1f\x8b\x08", "compressed"),
        (b"<html><table>", "HTML"),
        (bytes(range(128)), "binary"),
        (b"[1, 2]", "not a table"),
        (b'{"a": 1}\n{"a": 2,}', "line 2"),
        (b"[" * 100_000, "nested"),
    ],
    ids=range(9),
)
def test_what_is_no_table_is_named(client, content, cause):
    assert_refused(upload(client, content), "unreadable_file", cause)


def test_arrow_types(client):
    moments = [dt.datetime(2025, 3, 1), dt.datetime(2025, 3, 1, 8, 30, 10, 250_000)]
    found = columns(
        client,
        parquet(
            {
                "single": pa.array([0.1, None], pa.float32()),
                "id": [2**53 + 1, 7],
                "flag": [True, False],
                "money": [Decimal("1.250"), Decimal("0.100")],
                "day": [dt.date(2025, 3, 1), None],
                "moment": moments,
                "zoned": pa.array(moments, pa.timestamp("ms", "UTC")),
                "wait": [dt.timedelta(minutes=1), None],
                "nested": [[1], [2]],
            }
        ),
    )
    assert "list" in found.pop("nested")
    assert found == {
        "single": [0.1, None],
        "id": ["9007199254740993", "7"],
        "flag": ["true", "false"],
        "money": [1.25, 0.1],
        "day": ["2025-03-01", None],
        "moment": ["2025-03-01", "2025-03-01T08:30:10.25"],
        "zoned": ["2025-03-01T00:00:00Z", "2025-03-01T08:30:10.25Z"],
        "wait": [60, None],
    }


def test_only_a_categorical_column_keeps_its_order(client):
    cells = ["low", "high", "mid"]
    frame = pd.DataFrame({"plain": cells, "dose": pd.Categorical(cells, ["low", "mid", "high"])})
    found = stored(client, parquet(frame, row_group_size=2))["columns"]
    assert [column["levels"] for column in found] == [
        ["high", "low", "mid"],
        ["low", "mid", "high"],
    ]


def test_value_labels_and_missing_codes(client, tmp_path):
    frame = pd.DataFrame(
        {"arm": [2.0, 1, 3, 9] * 10, "score": [5.5, 99, 7, 8] * 10, "age": [*range(20, 59), 999]}
    )
    labels = {
        "arm": {1: "placebo", 2: "drug", 9: "lost"},
        "score": {99: "absent"},
        "age": {999: "refused"},
    }
    missing = {"arm": [9], "score": [99]}
    content = package(
        pyreadstat.write_sav, tmp_path, frame, variable_value_labels=labels, missing_ranges=missing
    )
    arm, score, _ = stored(client, content)["columns"]
    assert (arm["levels"], arm["missing"]) == (["placebo", "drug", "3"], 10)
    assert (score["type"], score["missing"]) == ("number", 10)
    assert_refused(analyse(client, content, formula="score ~ age"), "invalid_data", "refused")


def test_stata_floats_keep_their_decimals(client):
    frame = pd.DataFrame({"dose": [0.1, 2.7]}, dtype="float32")
    content = written(lambda out: frame.to_stata(out, write_index=False))
    assert columns(client, content) == {"dose": [0.1, 2.7]}


def test_merged_cells_of_an_open_document(client):
    def cell(value=None, **attributes):
        if value is None:
            return table.TableCell(**attributes)
        return table.TableCell(valuetype="float", value=value, **attributes)

    def sheet(name, *rows):
        made = table.Table(name=name)
        made.addElement(table.TableRow(numberrowsrepeated=3))
        for cells in rows:
            made.addElement(row := table.TableRow())
            for own in cell(numbercolumnsrepeated=2), *cells:
                row.addElement(own)
        return made

    book, covered = OpenDocumentSpreadsheet(), table.CoveredTableCell
    header = [cell(1), cell(2)]
    rows = [cell(7, numberrowsspanned=2), cell(0.5)], [covered(), cell(1.5)], [cell(), cell(2.5)]
    book.spreadsheet.addElement(sheet("before", [cell(1, numberrowsspanned=4)]))
    book.spreadsheet.addElement(sheet("trial", header, *rows))
    found = columns(client, written(book.write), sheet="trial")
    assert found == {"1": [7, 7, None], "2": [0.5, 1.5, 2.5]}


def test_a_sheet_with_a_title_merged_cells_and_errors(client):
    def merge(sheet):
        sheet.merge_cells("B1:D1")
        sheet.merge_cells("B4:B5")

    content = workbook(
        [None, "Trial"],
        [],
        [None, "site", "y", "day"],
        [None, "north", 1.125, dt.date(2025, 3, 1)],
        [None, None, "#DIV/0!", True],
        [None, " south ", "2,5"],
        change=merge,
    )
    assert columns(client, content) == {
        "site": ["north", "north", "south"],
        "y": ["1.125", "#DIV/0!", "2.5"],
        "day": ["2025-03-01", "true", None],
    }
    assert stored(client, content)["read"]["header_row"] == 3


def test_sheets_are_chosen_by_name_or_number(client):
    def add(sheet):
        data = sheet.parent.create_sheet("data")
        data.append(["y"])
        data.append([4])

    content = workbook(["Notes"], ["none"], change=add)
    assert columns(client, content, sheet="data") == columns(client, content, sheet=2) == {"y": [4]}
    assert_refused(upload(client, content, read={"sheet": "date"}), "unreadable_file", "'data'")
    assert_refused(
        analyse(client, content, formula="y ~ 1"), "unknown_column", "read.sheet", "'data'"
    )


def test_json_lines_with_late_keys_and_changing_types(client, monkeypatch):
    monkeypatch.setattr("estimable_app.reading.documents.BATCH_CELLS", 1)
    found = columns(client, '{"a": 1.5}\n\n{"a": "x", "b": 2, "c": 1, "c": 2}\n{"b": 3}\n')
    assert "more than once" in found.pop("c")
    assert found == {"a": ["1.5", "x", None], "b": [None, 2, 3]}


def test_a_short_json_column_fails_alone(client):
    found = columns(client, '{"a": [1, 2], "b": [3, 4], "c": [5]}')
    assert found["a"] == [1, 2]
    assert "has 1 values" in found["c"]


@pytest.mark.parametrize("record", [r'{"a\ud83d": 1}', r'{"a": "\uDE00"}', r'{"\\\ud83d": 1}'])
def test_half_of_a_surrogate_pair_is_located(client, record):
    assert_refused(upload(client, f"[\n{record}]"), "unreadable_file", "line 2", "surrogate")


def test_a_whole_surrogate_pair_is_a_character(client):
    assert columns(client, r'[{"\ud83d\uDE00": "\\ud83d"}]') == {"😀": [r"\ud83d"]}


def test_a_very_long_name_is_just_no_sheet(client):
    reply = analyse(client, workbook(["y"], [1]), formula="y ~ 1", read={"sheet": "x" * 140_000})
    assert_refused(reply, "unreadable_file", "no sheet")


def both_ways(client, content, name, **fields):
    """The tables, which must not depend on whether the file was stored first."""
    sent = analyse(client, content, name, **fields).json()
    data = {"dataset": stored(client, content)["id"]}
    assert (
        client.post(f"/v1/{name}", json=fields | {"data": data}).json()["tables"] == sent["tables"]
    )
    return sent["tables"]


def test_a_header_of_two_rows_is_no_observation(client):
    def merge(sheet):
        sheet.merge_cells("A1:A2")
        sheet.merge_cells("B1:C1")

    content = workbook(["arm", "yield"], [None, 2023, 2024], ["a", 5, 6], change=merge)
    assert_refused(upload(client, content), "unreadable_file", "rows 1 to 2", "`read.header_row`")
    assert columns(client, content, header_row=2) == {"arm": ["a"], "2023": [5], "2024": [6]}
    three = workbook(
        ["arm", "yield"],
        [None, "early", "late"],
        [None, 2023, 2024],
        ["a", 5, 6],
        change=lambda sheet: sheet.merge_cells("A1:A3"),
    )
    assert_refused(upload(client, three), "unreadable_file", "rows 1 to 3")
    noted = workbook(
        ["y", None, "Weighed wet"], [1], [2], [3], change=lambda sheet: sheet.merge_cells("C1:D3")
    )
    assert columns(client, noted)["y"] == [1, 2, 3]
    roomy = workbook(["arm", "yield"], [], ["a", 5], change=merge)
    assert columns(client, roomy) == {"arm": ["a"], "yield": [5]}


def test_an_empty_sheet_points_to_the_others(client):
    content = workbook(change=lambda sheet: sheet.parent.create_sheet("data").append(["y"]))
    assert_refused(upload(client, content), "unreadable_file", "`read.sheet`", "'data'")


@pytest.mark.parametrize(("sheet", "n"), [("later", 4), (2, 4), ("Sheet", 2), (1, 2)])
def test_the_rows_of_an_upload_belong_to_its_sheet(client, sheet, n):
    def add(first):
        first.parent.copy_worksheet(first).title = "later"

    content = workbook(["y"], [1], [2], [3], [4], change=add)
    data = {"dataset": stored(client, content, read={"rows": 2})["id"]}
    reply = client.post(
        "/v1/describe", json={"data": data, "columns": "y", "read": {"sheet": sheet}}
    )
    assert reply.json()["tables"]["descriptives"][0]["n"] == n


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
@pytest.mark.parametrize("missing", [[9, 999], ["9.0", "999"], ["lost", "refused"]])
@pytest.mark.parametrize("ages", [13, 40])
def test_a_labelled_code_can_be_missing(client, tmp_path, write, missing, ages):
    frame = pd.DataFrame({"arm": [1.0, 2, 9] * 20, "age": [20.0 + i % ages for i in range(60)]})
    frame["y"], frame.loc[0, "age"] = [i * 7 % 11 + 0.5 for i in range(60)], 999
    labels = {"arm": {1: "a", 2: "b", 9: "lost"}, "age": {999: "refused"}}
    content = package(write, tmp_path, frame, variable_value_labels=labels)
    found = both_ways(client, content, "anova", formula="y ~ arm + age", missing=missing)
    assert [row["df"] for row in found["anova"]] == [1, 1, 1, 39 - 3]


def test_labelled_codes_stay_missing_when_stacked(client, tmp_path):
    frame = pd.DataFrame({"before": [1.0, 2, 9], "after": [3.0, 9, 7]})
    labels = {name: {9: "skipped"} for name in frame}
    content = package(pyreadstat.write_sav, tmp_path, frame, variable_value_labels=labels)
    stack = {"columns": list(frame), "names_to": "time", "values_to": "y"}
    found = both_ways(client, content, "describe", columns="y", stack=stack, missing=[9])
    assert found["descriptives"][0]["mean"] == 3.25


def test_a_categorical_of_numbers_is_a_factor_in_parquet_too(client):
    frame = pd.DataFrame({"block": pd.Categorical([12 - i % 12 for i in range(35)] + [None])})
    frame["y"] = [i * 7 % 11 + 0.5 for i in range(36)]
    content = parquet(frame, row_group_size=5)
    assert stored(client, content)["columns"][0]["levels"] == list(map(str, range(1, 13)))
    expected = both_ways(client, written(frame.to_feather), "anova", formula="y ~ block")
    assert both_ways(client, content, "anova", formula="y ~ block") == expected


def test_times_go_on_past_a_day(client, tmp_path):
    hours, expected = [2, 12, 36, 0.5], {"t": ["02:00:00", "12:00:00", "36:00:00", "00:30:00"]}
    frame = pd.DataFrame({"t": [3600.0 * hour for hour in hours]})
    spss = package(pyreadstat.write_sav, tmp_path, frame, variable_format={"t": "TIME8"})
    sheet = workbook(["t"], *([dt.timedelta(hours=hour)] for hour in hours))
    assert columns(client, spss) == columns(client, sheet) == expected


def test_a_failed_formula_is_no_level(client):
    content = workbook(["g", "y"], *zip(["a", "a", "b", "b", "#REF!"], range(5), strict=True))
    assert_refused(analyse(client, content, formula="y ~ g"), "ambiguous_missing", "#REF!", "row 5")
    assert (
        both_ways(client, content, "anova", formula="y ~ g", missing=["#REF!"])["fit"][0]["n"] == 4
    )


def test_periods_are_not_taken_for_numbers(client):
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M"), "y": [1, 2]})
    found = columns(client, parquet(frame))
    assert "pandas periods" in found["month"] and found["y"] == [1, 2]
