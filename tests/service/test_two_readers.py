"""Arrow's reader is a shortcut: it gives what Python's does, refusals included."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from estimable_app.reading import delimited_arrow, grid
from service.files import upload, without_arrow

NAMES = ["g", "y", "x", "", " z ", '"a b"', '"w\n"', '"p,q"', "1"]
CELLS = [
    *["1", "2.5", "-3", "1e3", "01", " 4 ", "+5", '"6"', "1,5", '"1,250"', "1.250", "1" * 17],
    *["2.50", "2.49", "2.05"],
    *["", " ", '""', "NA", "nan", "inf", ".", "<0.5", "a", "b c", '"d;e"', ' "f"', "Total", "é"],
    *['"h\ni"', '"j\r\n\r\nno note"', '"k ""l"" \nm"', '"" ', '"n""" '],
]
OTHER_LINES = ["", " ", ",,", ";", "Source: our own records", "Trial", '"', '"x\ny"']


@st.composite
def files(draw):
    width, delimiter = draw(st.integers(1, 4)), draw(st.sampled_from(",;\t"))
    kinds = [draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3)) for _ in range(width)]
    rows = draw(st.lists(st.tuples(*map(st.sampled_from, kinds)), min_size=1, max_size=6))
    lines = list(map(delimiter.join, [draw(st.permutations(NAMES))[:width], *rows]))
    lines[1:] *= draw(st.sampled_from([1, 1, 25, 120]))
    for line in draw(st.lists(st.sampled_from(OTHER_LINES), max_size=3)):
        lines.insert(draw(st.integers(0, len(lines))), line)
    if draw(st.booleans()):
        lines += ["", *draw(st.lists(st.sampled_from(OTHER_LINES), max_size=3))]
    end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return end.join(lines) + end * draw(st.integers(0, 2))


def reading_of(client, text):
    info = upload(client, text).json()
    if "id" not in info:
        return info["code"], info["detail"]
    rows = client.get(f"/v1/datasets/{info['id']}/rows").json()["rows"]
    return info["columns"], info["read"], info["ignored_rows"], rows


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(files(), st.sampled_from([64, delimited_arrow.BLOCK_BYTES]))
def test_both_readers_agree(client, text, block_bytes):
    with pytest.MonkeyPatch.context() as patch:
        without_arrow(patch)
        expected = reading_of(client, text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited_arrow, "BLOCK_BYTES", block_bytes)
        assert reading_of(client, text) == expected


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_notes_and_cells_of_several_lines_keep_the_shortcut(client, monkeypatch, end):
    monkeypatch.setattr(grid, "add_rows", None)
    monkeypatch.setattr(delimited_arrow, "BLOCK_BYTES", 100)
    lines = ["y,remark", *['1.5,"wet', "", 'so redone"', "2,dry"] * 70, "", "Source: our records"]
    _, _, ignored, rows = reading_of(client, end.join(lines))
    assert ignored == [283]
    assert [row["remark"] for row in rows[:2]] == ["wet\n\nso redone", "dry"]


@pytest.mark.parametrize("blank_rows", [250, 40_000])
def test_a_note_is_found_above_many_blank_rows(client, blank_rows):
    text = "g,y\n" + "1,2\n" * 150 + "\nSource: our records,\n" + ",\n" * blank_rows
    assert reading_of(client, text)[2] == [153]


def test_blanks_go_after_a_closing_mark_but_not_within_a_cell(client):
    rows = reading_of(client, 'a,b\n"""" ,1\n"" ,2\n"c ""d"" , e" ,3\n')[3]
    assert [row["a"] for row in rows] == ['"', None, 'c "d" , e']
