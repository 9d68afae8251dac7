"""Plots that are counted from 1.1 to 1.12, in each kind of file that keeps their spelling."""

import json

import pandas as pd
import pyreadstat
import pytest

from estimable_app.reading import delimited_arrow
from service.files import analyse, assert_refused, columns, parquet, stored, workbook

PLOTS = [f"{block}.{plot}" for block in (1, 2) for plot in range(1, 13)]
ASKED = {"columns": "y", "by": "plot"}


def csv(plots, delimiter=","):
    return "".join(
        f"{plot}{delimiter}{y}\n"
        for plot, y in [("plot", "y"), *zip(plots, range(10**6), strict=False)]
    ).encode()


def sav(plots, folder):
    pyreadstat.write_sav(pd.DataFrame({"plot": plots, "y": range(len(plots))}), folder / "a.sav")
    return (folder / "a.sav").read_bytes()


def as_typed(plot):
    """A spreadsheet makes a number of each that its user does not protect."""
    return plot if plot.endswith("0") else float(plot)


FORMS = {
    "csv": lambda plots, _: csv(plots),
    "csv that starts at 2.12": lambda plots, _: csv(plots[::-1]),
    "semicolons": lambda plots, _: csv(plots, ";"),
    "parquet": lambda plots, _: parquet({"plot": plots, "y": range(len(plots))}),
    "json": lambda plots, _: json.dumps({"plot": plots, "y": [*range(len(plots))]}).encode(),
    "xlsx": lambda plots, _: workbook(["plot", "y"], *([as_typed(p), 1] for p in plots)),
    "sav": sav,
}


def groups(reply):
    answer = reply.json()
    sizes = {row["level"]: row["n"] for row in answer["tables"]["descriptives"]}
    return sizes, {note["code"] for note in answer["notes"]}


@pytest.mark.parametrize("form", FORMS)
def test_counted_ids_are_refused_until_the_levels_say_what_they_are(client, tmp_path, form):
    content = FORMS[form](PLOTS * 5, tmp_path)

    def describe(**fields):
        return analyse(client, content, "describe", **ASKED, **fields)

    assert_refused(describe(), "ambiguous_variable", "'plot'", ".10'", "`levels`")
    apart, notes = groups(describe(factors={"plot": {"levels": PLOTS}}))
    assert apart == dict.fromkeys(PLOTS, 5) and "merged_levels" not in notes
    pooled, notes = groups(describe(factors={"plot": {"levels": sorted({*map(float, PLOTS)})}}))
    assert (len(pooled), pooled["1.1"]) == (22, 10) and "merged_levels" in notes


def test_a_stored_data_set_lists_them_as_written(client):
    info = stored(client, csv(PLOTS))
    assert sorted(info["columns"][0]["levels"]) == sorted(PLOTS)
    reply = client.post("/v1/describe", json={"data": {"dataset": info["id"]}, **ASKED})
    assert_refused(reply, "ambiguous_variable", "'1.10'", "'1.1'")


def test_they_are_found_in_different_blocks_of_a_file(client, monkeypatch):
    monkeypatch.setattr(delimited_arrow, "BLOCK_BYTES", 256)
    plots = ["7.0"] * 100 + ["1.1"] * 100 + ["1.9"] * 100 + ["1.10"] * 100
    assert columns(client, csv(plots))["plot"] == plots


def test_a_dose_that_was_typed_in_two_ways_is_one_level(client):
    sizes, _ = groups(analyse(client, csv(["0.5", "0.50", "2.5"] * 5), "describe", **ASKED))
    assert sizes == {"0.5": 10, "2.5": 5}


@pytest.mark.parametrize("stray", ["-99.99", "2.05", "9.99999", "NA"])
@pytest.mark.parametrize("delimiter", ",;")
def test_one_odd_cell_hides_no_ids(client, stray, delimiter):
    reply = analyse(client, csv([stray, *PLOTS * 3], delimiter), "describe", **ASKED)
    assert_refused(reply, "ambiguous_variable")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["a", '"a{}b"'])
@pytest.mark.parametrize("delimiter", ",\t|")
def test_they_are_found_in_any_layout(client, end, name, delimiter):
    rows = [["name", "y", "plot", "z"], *([name.format(delimiter), "2.50", p, "7"] for p in PLOTS)]
    content = end.join(map(delimiter.join, rows))
    found = columns(client, content, delimiter=delimiter)
    assert found["plot"] == PLOTS and found["y"] == [2.5] * len(PLOTS)


def test_the_last_cell_of_a_file_counts(client):
    reply = analyse(client, b"y,plot\n1,1.1\n2,1.9\n3,1.10", "describe", **ASKED)
    assert_refused(reply, "ambiguous_variable")


def test_an_id_that_is_declared_missing_leaves_its_twin(client):
    fields = {"factors": {"plot": {"levels": PLOTS}}, "missing": ["1.10"]}
    sizes, _ = groups(analyse(client, csv(PLOTS * 5), "describe", **ASKED, **fields))
    assert set(PLOTS) - set(sizes) == {"1.10"}


def test_they_can_pair_the_rows_of_a_t_test(client):
    rows = [f"{plot},{t},{i % 5 * (t == 'a')}" for i, plot in enumerate(PLOTS) for t in "ab"]
    fields = {
        "response": "y",
        "group": "t",
        "subject": "plot",
        "factors": {"plot": {"levels": PLOTS}},
    }
    reply = analyse(client, "\n".join(["plot,t,y", *rows]).encode(), "t-test", **fields)
    assert reply.json()["tables"]["test"][0]["df"] == len(PLOTS) - 1


def test_as_measurements_they_are_numbers(client):
    (row,) = analyse(client, csv(PLOTS), "describe", columns="plot").json()["tables"][
        "descriptives"
    ]
    assert row["mean"] == pytest.approx(sum(map(float, PLOTS)) / len(PLOTS))


@pytest.mark.parametrize(
    "cells",
    [
        ["0.25", "0.50", "1.00"],
        ["2", "2.0", "2.5", "2.50"],
        ["1.05", "1.1", "1.10"],
        ["1.1", "1.20"],
    ],
)
def test_other_fractions_stay_a_column_of_numbers(client, cells):
    assert columns(client, csv(cells))["plot"] == list(map(float, cells))
