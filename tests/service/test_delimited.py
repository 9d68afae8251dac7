"""Delimited text. Each case takes Python's reader, and Arrow's as a small and a large file."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from estimable_app.reading import coding, delimited_arrow, spool
from service.files import analyse, assert_refused, columns, stored, upload, without_arrow


@pytest.fixture(autouse=True, params=["by_python", "small", "large"])
def size(request, monkeypatch):
    if request.param == "by_python":
        without_arrow(monkeypatch)
    if request.param == "large":
        monkeypatch.setattr(delimited_arrow, "BLOCK_BYTES", 48)
        monkeypatch.setattr(spool, "HELD_BYTES", 50)
        monkeypatch.setattr(coding, "_ROWS_PER_MERGE", 2)
        monkeypatch.setattr(coding, "_PARALLEL_ROWS", 2)
        monkeypatch.setattr(coding, "_PARALLEL_TEXTS", 0)


@pytest.mark.parametrize(
    "text",
    [
        "g,y\na,1.5\nb c,2",
        "\ufeffg,y\r\na,1.5\r\n\r\n   \r\n,\r\nb c,2\r\n,,,\r\n",
        "Trial, east\n\nx;g;y;\n1;a;1,5;\n2;b c;2;\n",
        "sep=|\ng|y\na|1,5\nb c|2\n",
        'g, y\n "a" , 1.5\n"b c", "2"\n',
        ",g,y\n1,a,1.5\n2,b c,2\n",
        "g,y\na,1.5,\nb c,2,\n",
        "g\ty\na\t1,5\nb c\t2\n",
        'g,y\na,"1,5"\nb c,2\n',
        '"g\n",y\na,1.5\nb c,2\n\n',
    ],
)
def test_ways_to_save_one_table(client, text):
    found = columns(client, text)
    assert (found["g"], found["y"]) == (["a", "b c"], [1.5, 2])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cells=st.lists(
        st.tuples(st.text('ab ,;\t"\né', max_size=6), st.floats(-1e12, 1e12)),
        min_size=2,
        max_size=12,
    ),
    delimiter=st.sampled_from(",;\t"),
)
def test_what_is_written_is_read(client, cells, delimiter):
    rows = [(f"x{text}x".replace('" ', '"'), number) for text, number in cells]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("g", "y"), *rows])
    found = columns(client, text.getvalue(), decimal=".")
    assert list(zip(found["g"], found["y"], strict=True)) == rows


@pytest.mark.parametrize(
    ("delimiter", "cells", "beside", "expected"),
    [
        (";", ["1,250", "3"], "1", [1.25, 3]),
        (";", ["1.250,5", "1.250", "1 000,5", "−2,5E-1"], "1", [1250.5, 1250, 1000.5, -0.25]),
        (";", ["1,250.5", "1,250"], "1", [1250.5, 1250]),
        (";", ["1.250", "980"], "0,5", [1250, 980]),
        (";", ["1.250", "980"], "0.5", [1.25, 980]),
        (";", ["1.250", "980"], "1", None),
        (";", ["<0,05", "1,5"], "1", ["<0.05", "1.5"]),
        ("\t", ["1,250", "3"], "1", None),
        ("\t", ["1,250", "3"], "0,5", [1.25, 3]),
        ("\t", ["1,250", "3"], "0.5", [1250, 3]),
        ("\t", ["1,250", "1,000,000"], "1", [1250, 1e6]),
        ("\t", ["1,250", "1,5", "2.5"], "1", None),
        ("\t", ["1,5", "2.5"], "1", [1.5, 2.5]),
        ("\t", ["1.250", "3"], "1", [1.25, 3]),
        (",", ["1.250", "3"], '"1,2"', None),
        (",", ['"1,250.5"', "3"], "1", [1250.5, 3]),
        (",", ["10.120.130.140", "a"], "1", ["10.120.130.140", "a"]),
        (",", ["1", "NA", "N/A", "#N/A", "NaN", "null", "."], "1", [1, *[None] * 6]),
        (",", ["1", "nan"], "1", ["1", "nan"]),
        (",", ["NA", "NA"], "1", ["NA", "NA"]),
        (",", ["12345678901234567", "1"], "1", ["12345678901234567", "1"]),
        (",", ["01"] * 30 + ["x"], "1", ["01"] * 30 + ["x"]),
        (",", ["é", "e\u0301"], "1", ["é", "é"]),
    ],
)
def test_spellings(client, delimiter, cells, beside, expected):
    text = f"y{delimiter}x\n" + "".join(f"{cell}{delimiter}{beside}\n" for cell in cells)
    found = columns(client, text)["y"]
    assert found == expected if expected else "read.decimal" in found


def test_a_stated_decimal_mark_settles_a_stored_file_too(client):
    text = "y\tx\n1,250\t1\n2,500\t2\n3,125\t3\n"
    assert columns(client, text, decimal=".")["y"] == [1250, 2500, 3125]
    request = {"formula": "y ~ x", "data": {"dataset": stored(client, text)["id"]}}
    assert_refused(client.post("/v1/regression", json=request), "invalid_data", "1,250", "row 1")
    reply = client.post("/v1/regression", json=request | {"read": {"decimal": ","}})
    assert reply.json()["tables"]["coefficients"][1]["estimate"] == pytest.approx(0.9375)


def test_a_single_column_of_decimal_commas(client):
    assert columns(client, "y\n1,5\n2\n3,25\n") == {"y": [1.5, 2, 3.25]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("g,y,x\na,1,2\nb,3,4\nc,5", ["Line 4", "2 cells"]),
        ("g,y,x\na,1,\nb,3,5,\nc,5,\n", ["Line 3", "4 cells"]),
        ("g,y\na,1,5\nb,3,5\n", ["Line 2", "3 cells"]),
        ('y,g\n1,a\n2,"b\n3,c\n', ["line 3", "quotation"]),
        ('y,g\n1,a\n2,"b\n3,"c\n4,d\n', ["line 3", "quotation"]),
    ],
)
def test_a_broken_row_is_cited(client, text, words):
    assert_refused(upload(client, text), "unreadable_file", *words)


def test_a_row_of_totals_is_not_taken_for_data(client):
    text = "g,y\na,1\nb,2\nTotal,3\n"
    assert_refused(upload(client, text), "invalid_data", "'Total'", "`read.rows` to 2")
    assert columns(client, text, rows=2)["y"] == [1, 2]
    assert columns(client, text, rows=3)["y"] == [1, 2, 3]
    assert columns(client, text + "a,4\nTotal,5\n")["y"] == [1, 2, 3, 4, 5]


def test_overrides(client):
    content = "a:b\nx:y\nłąka:2\n".encode("cp1250")
    read = {"delimiter": ":", "header_row": 2, "encoding": "cp1250"}
    assert columns(client, content, **read) == {"x": ["łąka"], "y": [2]}
    assert_refused(
        upload(client, content, read={"encoding": "utf-8"}), "unreadable_file", "encoding"
    )
    assert_refused(upload(client, content, read={"encoding": "zlib"}), "invalid_request", "zlib")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("text", ["±", "€", "µg", "Ängsö"])
def test_a_lone_accent_after_much_ascii(client, monkeypatch, encoding, text):
    monkeypatch.setattr("estimable_app.reading.text._BLOCK_BYTES", 64)
    content = ("g,y\n" + "a,1\n" * 30 + f"aaa{text},2\n").encode(encoding)
    assert columns(client, content)["g"][-1] == f"aaa{text}"


def test_only_a_used_duplicate_fails_and_rows_count_data(client):
    text = b"y,x,z,z\n1,1,0,0\n\n2,2,0,0\n4,oops,0,0\n"
    assert analyse(client, text, "regression", formula="y ~ 1").status_code == 200
    assert_refused(analyse(client, text, formula="y ~ z"), "invalid_data", "'z'")
    assert_refused(analyse(client, text, formula="y ~ x"), "invalid_data", "row 3")


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ("b,2", [1, 1.5, 2]),
        ("b,nan", ["01", "1.50", "nan"]),
        ("b,<0.05", ["01", "1.50", "<0.05"]),
        ("b,12345678901234567", ["01", "1.50", "12345678901234567"]),
        ("b,NA", [1, 1.5, None]),
    ],
)
def test_a_late_cell_decides_as_an_early_one_would(client, late, expected):
    found = columns(client, ("g,y\na,01\n" + "a,1.50\n" * 20 + late).encode())["y"]
    assert [found[0], found[1], found[-1]] == expected


def test_a_level_called_total_is_no_footer(client):
    assert columns(client, b"g,y\na,1\nb,2\nTotal,3\nTotal,4\n")["y"] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ('"","y"\n"1",12\n"2",15\n', 12),
        ('"";"y"\n"1";1,5\n"7";15\n', 1.5),
        ('"","y"\n"1",NA\n"2",15\n', None),
        (",y\n0,\n1,15.0\n", None),
    ],
)
def test_one_column_beside_unnamed_row_numbers(client, text, first):
    assert columns(client, text) == {"y": [first, 15]}


def test_a_title_in_the_second_of_two_columns(client):
    assert columns(client, ",Trial\n2023,2024\n1,2\n") == {"2023": [1], "2024": [2]}


def test_a_boolean_finds_the_level_as_the_file_spells_it(client):
    text = b"ill,x\nTRUE,1\nFALSE,2\nTRUE,3\nFALSE,5\n"
    fields = {"formula": "x ~ ill", "factors": {"ill": {"reference": True}}}
    found = analyse(client, text, "regression", **fields).json()["tables"]["coefficients"]
    assert found[1]["term"] == "ill[FALSE]"
