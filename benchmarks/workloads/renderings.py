"""Each rendering of a long table. What it adds is much the same for every analysis."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from xlsxturbo import dfs_to_xlsx

from harness import HERE
from racing import then
from workloads.catalog import SMALL, race
from workloads.study import MODEL, SIZES, coded, make_frame
from workloads.ways_in import FORMULA, Ways

PAGE = 500  # the rows of a table that our HTML shows


def _predictions(frame):
    """The filled columns of our table."""
    import statsmodels.formula.api as smf

    fit = smf.ols(FORMULA, frame).fit()
    found = fit.get_prediction()
    mean, (low, high), new = found.predicted_mean, found.conf_int().T, found.conf_int(obs=True).T
    columns = {"row": fit.model.data.row_labels + 1, "estimate": mean, "std_error": found.se_mean}
    columns |= {"df": fit.df_resid, "conf_low": low, "conf_high": high}
    columns |= {"mean": mean, "mean_low": low, "mean_high": high}
    return pd.DataFrame(columns | {"pred_low": new[0], "pred_high": new[1]})


def _by_arrow(write, table):
    sink = pa.BufferOutputStream()
    write(pa.Table.from_pandas(table), sink)
    return sink.getvalue()


def _write_stream(table, sink):
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write(table)


def _write_workbook(table):
    dfs_to_xlsx([(table, "sheet")], file := io.BytesIO(), compression_level=2)
    return file.getvalue()


def _read_json(file):
    found = orjson.loads(file.read())
    return pd.DataFrame(found if isinstance(found, list) else found["tables"]["predictions"])


def _read_text(file):
    """Empty columns leave no mark, so `pred_high` is the last number of each row."""
    rows = [line.split() for line in file if line.lstrip()[:1].isdigit()]
    return {"pred_high": [float(row[-1]) for row in rows if len(row) == 11]}


def _read_html(file):
    column = pd.read_html(file, match="(?i)pred.high", encoding="utf-8")[0].iloc[:, -1]
    return {"pred_high": column.astype(str).str.replace("−", "-").astype(float)}


READERS = {
    "json": _read_json,
    "text": _read_text,
    "csv": pd.read_csv,
    "arrow": lambda file: pa.ipc.open_stream(file).read_all(),
    "parquet": pd.read_parquet,
    "xlsx": partial(pd.read_excel, engine="calamine"),
    "html": _read_html,
}
PYTHON_WRITERS = {
    "json": ("to_json", lambda t: t.to_json(orient="records", double_precision=15).encode()),
    "text": ("to_string", lambda t: t.to_string(index=False).encode()),
    "csv": ("pyarrow", partial(_by_arrow, pa.csv.write_csv)),
    "arrow": ("pyarrow", partial(_by_arrow, _write_stream)),
    "parquet": ("pyarrow", partial(_by_arrow, pa.parquet.write_table)),
    "xlsx": ("xlsxturbo", _write_workbook),
    "html": ("to_html", lambda t: t.head(PAGE).to_html(index=False).encode()),
}
R_WRITERS = {
    "csv": ("fwrite", "data.table::fwrite(predictions(d), {}, nThread = 2)"),
    "xlsx": ("writexl", "writexl::write_xlsx(predictions(d), {})"),
}
ROUNDED = {"text": 1e-5, "html": 1e-3}


def renderings(service, r):
    r.source(HERE / "catalog.R")
    for n in SIZES:
        frame = coded(make_frame(n))
        r.load(frame)
        ways = Ways(service, frame)
        for kind in READERS:
            yield _rendering(ways, r, kind)


def _rendering(ways, r, kind):
    """A prediction for each row, without plots, which the peers do not draw."""
    path, peers, n = r.folder / f"predictions.{kind}", {}, len(ways.frame)

    def read(content):
        return np.asarray(READERS[kind](io.BytesIO(content))["pred_high"])

    def in_r(code):
        return replace(r.run(f"{code}; 0"), figures=lambda: read(path.read_bytes()))

    if kind in PYTHON_WRITERS:
        name, write = PYTHON_WRITERS[kind]
        peers[f"statsmodels, {name}"] = then(lambda: write(_predictions(ways.frame)), read)
    if kind in R_WRITERS:
        name, code = R_WRITERS[kind]
        peers[f"lm, {name}"] = partial(in_r, code.format(json.dumps(str(path))))
    ours = ways.post("predict", MODEL | {"plots": False}, ways.stored, f"?format={kind}")
    rounds = 1 if n > SMALL and kind in ("text", "xlsx") else 3  # these two take seconds
    name = f"predict, {kind}, {n:,} rows"
    options = {"tolerance": ROUNDED.get(kind, 1e-6), "floor": _writer_alone(kind, ways.frame)}
    return race(name, then(ours, read), peers, rounds=rounds, **options)


def _writer_alone(kind, frame):
    """Our library on the finished table, where it takes most of the time."""
    table = _predictions(frame)
    if kind == "xlsx":
        return partial(_write_workbook, table)
    if kind != "csv":
        return None
    columns, cores = pa.Table.from_pandas(table), ThreadPoolExecutor(2)
    each = map if len(frame) <= SMALL else cores.map
    halves = columns[: len(table) // 2], columns[len(table) // 2 :]
    return lambda: list(each(lambda half: pa.csv.write_csv(half, pa.MockOutputStream()), halves))
