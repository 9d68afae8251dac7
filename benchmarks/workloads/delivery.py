"""Each way in, and each rendering. What they add is much the same for every analysis."""

import io
import json
import time
from functools import partial

import httpx
import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from estimable import analyse
from harness import HERE, Timed
from workloads.catalog import ENTRIES, SMALL, race
from workloads.study import MODEL, SIZES, coded, make_frame

FORMULA = MODEL["formula"]
USED = ["y", "x", "a", "b"]
LEAN = {"vcov": "iid", "lean": True, "copy_data": False}
PAGE = 500  # the rows of a table that our HTML shows


class Ways:
    """The interfaces to one frame. Bodies are encoded beforehand, so no time is the client's."""

    def __init__(self, service, frame):
        self.service, self.frame = service, frame
        self.file = frame.to_csv(index=False).encode()
        self.stored = service.store(frame)
        self.inline = {"columns": frame.to_dict("list")}

    def post(self, analysis, fields, data, query=""):
        body = orjson.dumps(fields | {"data": data})
        return partial(self.service.send, f"/v1/{analysis}{query}", body)

    def multipart(self, analysis, fields):
        parts = {"data": ("data.csv", self.file), "request": (None, orjson.dumps(fields))}
        form = httpx.Request("POST", "/", files=parts)
        kind = form.headers["Content-Type"]
        return partial(self.service.send, f"/v1/{analysis}", form.read(), kind)

    def each(self, analysis, fields):
        return {
            "Python": partial(analyse, analysis, self.frame, **fields),
            "Stored": self.post(analysis, fields, self.stored),
            "Inline JSON": self.post(analysis, fields, self.inline),
            "Multipart": self.multipart(analysis, fields),
            "Job": partial(as_job, self.service, self.post(analysis, fields, self.stored)),
        }


def as_job(service, submit):
    job = json.loads(submit(Prefer="respond-async"))
    get = partial(service.send, body=None, method="GET")
    while job["status"] in ("queued", "running"):
        time.sleep(0.01)
        job = json.loads(get(f"/v1/jobs/{job['id']}"))
    return get(f"/v1/jobs/{job['id']}/result")


def _then(work, read):
    """Reading the answer is not timed."""
    return lambda: partial(read, work())


def _statistics(answer):
    tables = json.loads(answer)["tables"] if isinstance(answer, bytes) else answer
    return np.sort(pd.DataFrame(tables["coefficients"]).statistic)


def _python_fits(prefix, load):
    """Their coefficients come in different orders."""
    import pyfixest
    import statsmodels.formula.api as smf

    def used():
        return load()[USED].astype({"a": "category", "b": "category"})

    fits = {
        "statsmodels": lambda: smf.ols(FORMULA, used()).fit().tvalues,
        "pyfixest": lambda: pyfixest.feols(FORMULA, used(), **LEAN).tstat(),
    }
    return {prefix + name: _then(fit, np.sort) for name, fit in fits.items()}


def interfaces(service, r):
    r.source(HERE / "catalog.R")
    for n in SIZES:
        yield from _interfaces(Ways(service, make_frame(n)), r)


def _interfaces(ways, r):
    """A regression. The peers decode the same bytes, but are spared HTTP, and a job's storage."""
    r.load(ways.frame)
    text, csv = orjson.dumps(ways.inline["columns"]), r.folder / "study.csv"
    csv.write_bytes(ways.file)
    (r.folder / "study.json").write_bytes(text)
    r.run(f"text <- readLines({json.dumps(str(r.folder / 'study.json'))}, warn = FALSE); 0")
    fits = ENTRIES["regression"].peers

    def r_fits(prefix, load):
        code = "local({{ d <- {}; sort({}) }})".format
        return {prefix + name: r.runner(code(load, fit)) for name, fit in fits.items()}

    options = f"select = c({json.dumps(USED)[1:-1]}), stringsAsFactors = TRUE, nThread = 2"
    fread = f"data.table::fread({json.dumps(str(csv))}, {options})"
    forked = f"sort(parallel::mccollect(parallel::mcparallel({fits['lm']}))[[1]])"
    peers = {
        "Python": _python_fits("", lambda: ways.frame),
        "Inline JSON": _python_fits(
            "orjson, ", lambda: pd.DataFrame(orjson.loads(text), columns=USED)
        )
        | r_fits("jsonlite, ", "as.data.frame(jsonlite::fromJSON(text))"),
        "Multipart": _python_fits(
            "read_csv, ", partial(pd.read_csv, csv, engine="pyarrow", usecols=USED)
        )
        | r_fits("fread, ", fread),
        "Job": {"mcparallel, lm": r.runner(forked)},
    }
    ours, n = ways.each("regression", MODEL), len(ways.frame)
    for way, own in peers.items():
        yield race(f"regression, {way}, {n:,} rows", _then(ours[way], _statistics), own)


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
        return Timed(r.run(f"{code}; 0").seconds, lambda: read(path.read_bytes()))

    if kind in PYTHON_WRITERS:
        name, write = PYTHON_WRITERS[kind]
        peers[f"statsmodels, {name}"] = _then(lambda: write(_predictions(ways.frame)), read)
    if kind in R_WRITERS:
        name, code = R_WRITERS[kind]
        peers[f"lm, {name}"] = partial(in_r, code.format(json.dumps(str(path))))
    ours = ways.post("predict", MODEL | {"plots": False}, ways.stored, f"?format={kind}")
    rounds = 1 if n > SMALL and kind in ("text", "xlsx") else 3  # these two take seconds
    name = f"predict, {kind}, {n:,} rows"
    return race(name, _then(ours, read), peers, rounds=rounds, tolerance=ROUNDED.get(kind, 1e-6))
