"""Any file is read or refused, and so is each column of one that is read."""

import json
from contextlib import suppress
from datetime import date
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from estimable.catalog import CATALOG
from estimable.core.errors import Refusal
from estimable_app.reading.options import ReadOptions
from fuzz.properties import examples
from service.files import assert_refused, parquet, upload, workbook, written

one_of = st.sampled_from

CELLS = [
    *["1", "2.5", "-3e2", "1,250", "1.250,5", "1e999", "9" * 30, "<0.05", ">", "<1e999", "-0"],
    *["", " ", "NA", ".", "nan", "inf", "true", "y", "é", "٣", "2024-02-30", "5%", "sep=;"],
    *['"', '""', '"a,b"', '"a\nb"', 'a"b', "\0", "\ufeff", "\xa0", "\x1a", "\\"],
]
DELIMITED = st.builds(
    lambda rows, mark, end, encoding: end.join(map(mark.join, rows)).encode(encoding, "replace"),
    st.lists(st.lists(one_of(CELLS) | st.text(max_size=3), min_size=1, max_size=4), max_size=6),
    one_of(",;\t"),
    one_of(["\n", "\r\n", "\r"]),
    one_of(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
OPTIONS = st.just({}) | st.fixed_dictionaries(
    {},
    optional={
        "delimiter": one_of(",;\t |\\."),
        "decimal": one_of(".,"),
        "encoding": one_of(["utf-8", "utf-16", "utf-32", "shift_jis", "utf-7", "cp037"]),
        "header_row": st.integers(1, 4),
        "rows": st.integers(1, 3),
    },
)
SCALARS = st.one_of(one_of([*CELLS, None, True, 10**400, "\ud800"]), st.integers(), st.floats())
VALUES = SCALARS | one_of([[], [1], {}, {"y": 1}, [[None]]])
NAMES = one_of(["y", "a", "", " y", "\0", "é"])
RECORDS = st.lists(st.dictionaries(NAMES, VALUES, max_size=3), max_size=4)
DOCUMENTS = st.one_of(
    RECORDS.map(json.dumps),
    RECORDS.map(lambda records: "\n".join(map(json.dumps, records))),
    st.dictionaries(NAMES, st.lists(VALUES, min_size=2, max_size=3) | VALUES).map(json.dumps),
    st.lists(VALUES, max_size=3).map(json.dumps),
).map(str.encode)
TABLE = pa.table(
    {
        "y": [1.5, None, 3.0],
        "a": ["p", "é", None],
        "level": pa.array(["u", "v", "u"]).dictionary_encode(),
        "day": [date(2024, 1, 1)] * 3,
        "time": pa.array([0, 1, 2], pa.timestamp("ms", "UTC")),
        "price": [Decimal("1.25")] * 3,
        "flag": [True, False, None],
    }
)


def arrow(new, table=TABLE, compression=None):
    def write(out):
        with new(
            out, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
        ) as file:
            file.write_table(table)

    return written(write)


COLUMNAR = {
    "parquet": parquet(TABLE),
    "plain parquet": parquet(TABLE, compression="none", store_schema=False),
    "arrow file": arrow(pa.ipc.new_file),
    "arrow stream": arrow(pa.ipc.new_stream),
    "zstd arrow file": arrow(pa.ipc.new_file, compression="zstd"),
    "lz4 arrow stream": arrow(pa.ipc.new_stream, compression="lz4"),
}


@st.composite
def damaged(draw, content):
    spoiled, random = bytearray(content), draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 3))):
        spoiled[random.randrange(len(content))] = random.choice([0, 1, 255, random.randrange(256)])
    return bytes(spoiled[: draw(one_of([None] * 5 + [random.randrange(len(content))]))])


def read(sources, content, **options):
    describe = CATALOG["describe"]
    with suppress(Refusal):
        data = sources.file(content, ReadOptions(**options)).data
        for name in data.columns:
            for fields in ({"columns": [name]}, {"columns": [name], "split_by": [name]}):
                with suppress(Refusal):
                    result = describe.run(describe.request_type.model_construct(**fields), data)
                    assert sum(result.tables["descriptives"].cells("n")) <= data.n_rows


@examples(100)
@given(DELIMITED | st.binary(max_size=40), OPTIONS)
def test_delimited_text(sources, content, options):
    read(sources, content, **options)


@examples(80)
@given(DOCUMENTS | DOCUMENTS.filter(len).flatmap(damaged))
def test_json(sources, content):
    read(sources, content)


@pytest.mark.parametrize("kind", COLUMNAR)
@examples(25)
@given(st.data())
def test_a_damaged_columnar_file(sources, kind, data):
    read(sources, data.draw(damaged(COLUMNAR[kind])))


@pytest.mark.parametrize("kind", ["xlsx", "sav", "dta", "xport"])
def test_a_damaged_file_of_another_program(sources, kind, tmp_path):
    content = workbook(["y", "a"], [1.5, "p"], [2, "q"])
    if kind != "xlsx":
        frame = pd.DataFrame({"y": [1.5, 2], "a": ["p", "q"]})
        getattr(pyreadstat, f"write_{kind}")(frame, tmp_path / "table")
        content = (tmp_path / "table").read_bytes()

    @examples(2)  # each starts a process
    @given(damaged(content))
    def check(spoiled):
        read(sources, spoiled)

    check()


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("coded", [False, True])
def test_compressed_arrow_is_measured_before_it_is_unpacked(serve, new, coded):
    cells = pa.array(["a" * 1_000_000])
    content = arrow(new, pa.table({"y": cells.dictionary_encode() if coded else cells}), "zstd")
    assert upload(serve(max_unpacked_bytes=1_100_000), content).status_code == 201
    cannot_be_unpacked = content.replace(b"\x28\xb5\x2f\xfd", bytes(4))
    assert_refused(upload(serve(max_unpacked_bytes=900_000), cannot_be_unpacked), "too_large")


@pytest.mark.parametrize("encoding", ["unicode_escape", "raw_unicode_escape", "punycode", "idna"])
def test_a_codec_that_is_no_character_set_is_refused(client, encoding):
    reply = upload(client, b"y,a\n1,\\,\n", read={"encoding": encoding})
    assert_refused(reply, "invalid_request", encoding)
