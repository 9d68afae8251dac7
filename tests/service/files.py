"""Making files, and asking the service what it reads in them."""

import io
import json
from pathlib import Path
from unittest.mock import Mock

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from estimable_app.reading import delimited, delimited_arrow

ROOT = Path(__file__).parents[2]
WELLS = (ROOT / "examples/wells.csv").read_bytes()


def upload(client, content, **fields):
    content = content.encode() if isinstance(content, str) else content
    files = {"data": ("table", content)}
    return client.post("/v1/datasets", files=files, data={"request": json.dumps(fields)})


def stored(client, content, **fields):
    reply = upload(client, content, **fields)
    assert reply.status_code == 201, reply.text
    return reply.json()


def columns(client, content, **read):
    """The cells by column; for an unreadable column, its problem."""
    info = stored(client, content, read=read)
    rows = client.get(f"/v1/datasets/{info['id']}/rows?limit=10000").json()["rows"]
    return {c["name"]: c["problem"] or [row[c["name"]] for row in rows] for c in info["columns"]}


def analyse(client, content, name="anova", **fields):
    files = {"data": ("table", content)}
    return client.post(f"/v1/{name}", files=files, data={"request": json.dumps(fields)})


def assert_refused(reply, code, *words):
    problem = reply.json()
    assert problem.get("code") == code, reply.text[:500]
    assert all(word in problem["detail"] for word in words), problem["detail"]


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet(cells, **options):
    return written(lambda out: pq.write_table(pa.table(cells), out, **options))


def workbook(*rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    return written(book.save)


def without_arrow(monkeypatch):
    monkeypatch.setattr(delimited, "add_clean", Mock(side_effect=delimited_arrow.NotClean))
