"""Notes and summaries below a table, in a sheet and through both readers of text."""

import csv
import io
import json

import pytest

from service.files import (
    WELLS,
    analyse,
    assert_refused,
    columns,
    stored,
    upload,
    without_arrow,
    workbook,
)

TRIAL = [["block", "variety", "y"], *([b, v, b + ord(v) / 8] for b in (1, 2, 3) for v in "ab")]
PAIRS = [row[1:] for row in TRIAL]
BLANK = []


@pytest.fixture(params=["sheet", "by_python", "by_arrow"])
def save(request, monkeypatch):
    if request.param == "by_python":
        without_arrow(monkeypatch)

    def as_text(*rows):
        padded = (row + [None] * (len(rows[0]) - len(row)) for row in rows)
        csv.writer(text := io.StringIO()).writerows(padded)
        return text.getvalue().encode()

    return workbook if request.param == "sheet" else as_text


@pytest.mark.parametrize(
    "label", ["Grand mean", "Trial mean", "Site Mean", "LSD 5%", "LSD (P=0.05)", "CV %", "CV (%)"]
)
def test_a_plain_label_needs_no_other_sign(client, save, label):
    content = save(*PAIRS, [label, 0.4])
    assert_refused(upload(client, content), "invalid_data", label, "`read.rows` to 6")
    assert stored(client, content, read={"rows": 6})["rows"] == 6


@pytest.mark.parametrize(
    "rows",
    [
        [*PAIRS, BLANK, ["SED", 0.4]],
        [*PAIRS, BLANK, ["SD", 0.4], BLANK, ["Yields at 15% moisture"]],
        [*PAIRS, ["SD", 0.4], ["Mean", 7]],
        [*PAIRS, BLANK, *([label, 1] for label in ("Mean", "SD", "SE", "Min", "Max", "df", "n"))],
        [*TRIAL, [None, "s.e.d.", 0.4]],
        [*TRIAL, ["SD", None, 0.4]],
        [*(row[:1] * 3 + row for row in TRIAL), [None] * 4 + ["Trial mean", 7]],
    ],
)
def test_a_label_that_is_set_apart_is_a_summary(client, save, rows):
    assert_refused(upload(client, save(*rows)), "invalid_data", "`read.rows` to 6")


@pytest.mark.parametrize(
    "rows",
    [
        [*PAIRS, ["SD", 3], ["SE", 4]],
        [*TRIAL, [3, "LSD", 4]],
        [*TRIAL, [3, "SD", None]],
        [*PAIRS, BLANK, ["LSD", 3], ["LSD", 4]],
        [*PAIRS, BLANK, ["ND", 3], ["SD", 4]],
        [spaced for row in [*PAIRS, ["SD", 3]] for spaced in (row, BLANK)],
        [[*TRIAL[0], "remark"], *TRIAL[1:], [3, "a", 4, "average"]],
        [*PAIRS, ["lost"]],
        [*PAIRS, BLANK, [None, "ND"], [None, "12 mg"]],
        [spaced for row in [*PAIRS, ["lost", None]] for spaced in (row, BLANK)],
        [*PAIRS, BLANK, ["lost"], ["b", 4]],
        [*TRIAL, BLANK, [4]],
        [["answer", "remark"], ["yes"], ["no"], ["no", "late"], BLANK, ["yes"]],
    ],
)
def test_ordinary_rows_are_kept(client, save, rows):
    assert stored(client, save(*rows))["rows"] == len(list(filter(None, rows))) - 1


@pytest.mark.parametrize(
    "notes", [[["Notes:"], ["* lodged"], BLANK, ["At 15% moisture"]], [[None, "Sown in May"]]]
)
def test_notes_are_no_observations(client, save, notes):
    content = save(*TRIAL, BLANK, *notes)
    assert columns(client, content) == columns(client, save(*TRIAL))
    assert stored(client, content, read={"rows": 7})["rows"] == 7


def ignored(reply):
    return [note["message"] for note in reply.json()["notes"] if note["code"] == "rows_ignored"]


def test_a_note_tells_of_the_rows_that_were_left_out(client, save):
    content, model = save(*TRIAL, BLANK, ["Notes:"], ["* lodged"]), {"formula": "y ~ variety"}
    info = stored(client, content)
    assert info["ignored_rows"] == [9, 10]
    (message,) = ignored(analyse(client, content, **model))
    assert "rows 9 to 10 of the file" in message
    source = {"dataset": info["id"]}
    assert ignored(client.post("/v1/anova", json=model | {"data": source})) == [message]
    assert ignored(analyse(client, save(*TRIAL), **model)) == []
    assert ignored(analyse(client, content, **model, read={"rows": 6})) == []
    (message,) = ignored(analyse(client, save(*TRIAL), "predict", **model, new_data=source))
    assert "of `new_data`" in message


def test_a_manifest_without_ignored_rows_still_opens(serve):
    service = serve()
    info = stored(service, WELLS)
    del info["ignored_rows"], info["columns"]
    key = f"default/{info['id']}"
    service.app.state.store.backend.write(key, "manifest.json", json.dumps(info).encode())
    assert serve().get(f"/v1/datasets/{info['id']}").json()["ignored_rows"] == []


def test_a_level_does_not_hide_the_label_beside_it(client):
    text = "state,county,y\nND,a,1\nND,b,2\nSD,c,3\nSD,d,4\nSD,Total,10\n"
    assert_refused(upload(client, text), "invalid_data", "'Total'")


def test_a_note_in_text_needs_no_empty_cells_after_it(client):
    assert columns(client, "g,y\na,1\nb,2\n\nSown in May\n") == {"g": ["a", "b"], "y": [1, 2]}


def test_a_row_of_units_is_refused_until_it_is_declared_missing(client, save):
    content = save(PAIRS[0], [None, "t/ha"], *PAIRS[1:])
    reply = analyse(client, content, formula="y ~ variety")
    assert_refused(reply, "invalid_data", "'t/ha'", "row 1")
    assert analyse(client, content, formula="y ~ variety", missing=["t/ha"]).status_code == 200
