"""Each analysis's example goes through everything that is derived from the catalog."""

import csv
import io
import json
from pathlib import Path

import jsonschema
import pyarrow as pa
import pyarrow.parquet
import pytest

from estimable.catalog import CATALOG
from estimable.core.glossary import GLOSSARY

every_analysis = pytest.mark.parametrize("name", CATALOG)


def answer(client, name, **query):
    reply = client.post(f"/v1/{name}", json=CATALOG[name].example, params=query)
    assert reply.status_code == 200, reply.text
    return reply


@every_analysis
def test_the_example_and_its_answer_fit_the_schema(client, name):
    schema = client.get("/openapi.json").json()
    operation = schema["paths"][f"/v1/{name}"]["post"]
    for part, document in [
        (operation["requestBody"], CATALOG[name].example),
        (operation["responses"]["200"], answer(client, name).json()),
    ]:
        wanted = part["content"]["application/json"]["schema"]
        jsonschema.validate(document, wanted | {"components": schema["components"]})


@every_analysis
def test_every_rendering_holds_the_same_tables(client, name):
    tables = answer(client, name).json()["tables"]
    first = next(iter(tables))
    assert tables[first]
    assert answer(client, name, format="text").text.startswith(f"{first}\n")
    for table, rows in tables.items():
        if rows:
            arrow, parquet, text = (
                answer(client, name, format=form, table=table)
                for form in ("arrow", "parquet", "csv")
            )
            assert pa.ipc.open_stream(arrow.content).read_all().to_pylist() == rows
            assert pyarrow.parquet.read_table(io.BytesIO(parquet.content)).to_pylist() == rows
            header, *lines = csv.reader(io.StringIO(text.text))
            assert (header, len(lines)) == (list(rows[0]), len(rows))


def test_the_glossary_holds_just_the_columns_in_use():
    tables = [table for analysis in CATALOG.values() for table in analysis.table_types.values()]
    assert {column for table in tables for column in table.kinds} == set(GLOSSARY)


def test_the_committed_schema_is_current(client):
    committed = json.loads((Path(__file__).parents[2] / "openapi/openapi.json").read_text())
    assert committed == client.get("/openapi.json").json(), "run `make openapi`"
