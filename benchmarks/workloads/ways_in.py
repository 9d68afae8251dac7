"""Each way in. What it adds is much the same for every analysis."""

import json
import sqlite3
from contextlib import closing, contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pyreadstat
from python_calamine import load_workbook
from xlsxturbo import df_to_xlsx

from estimable import analyse
from harness import HERE
from racing import then
from workloads.catalog import ENTRIES, race
from workloads.study import MODEL, SIZES, make_frame

FORMULA = MODEL["formula"]
USED = ["y", "x", "a", "b"]
LEAN = {"vcov": "iid", "lean": True, "copy_data": False}


class Kind(NamedTuple):
    """Of file. A reader has its name, and takes a path; R's has `used` for the columns."""

    write: object
    in_python: tuple
    in_r: tuple
    parse: object
    """Our library's work on the path."""


def _arrow_csv(path):
    return pa.csv.read_csv(path, convert_options=pa.csv.ConvertOptions(include_columns=USED))


def _spss(path):
    return pyreadstat.read_sav(path, usecols=USED)[0]


FILES = {
    "csv": Kind(
        lambda frame, path: frame.to_csv(path, index=False),
        ("read_csv", partial(pd.read_csv, engine="pyarrow", usecols=USED)),
        ("fread", "data.table::fread({}, select = used, stringsAsFactors = TRUE, nThread = 2)"),
        _arrow_csv,
    ),
    "parquet": Kind(
        pd.DataFrame.to_parquet,
        ("read_parquet", partial(pd.read_parquet, columns=USED)),
        ("nanoparquet", "nanoparquet::read_parquet({}, col_select = used)"),
        lambda path: pa.parquet.ParquetFile(path).read(USED),
    ),
    "xlsx": Kind(
        df_to_xlsx,
        ("calamine", partial(pd.read_excel, engine="calamine", usecols=USED)),
        ("readxl", "readxl::read_xlsx({})"),
        lambda path: load_workbook(path).get_sheet_by_index(0, load_merged_cells=True),
    ),
    "sav": Kind(
        pyreadstat.write_sav,
        ("pyreadstat", _spss),
        ("haven", "haven::read_sav({}, col_select = tidyselect::all_of(used))"),
        partial(pyreadstat.read_sav, usecols=USED, output_format="dict"),
    ),
}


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

    def multipart(self, analysis, fields, file=None):
        parts = {"data": ("study", file or self.file), "request": (None, orjson.dumps(fields))}
        form = httpx.Request("POST", "/", files=parts)
        kind = form.headers["Content-Type"]
        return partial(self.service.send, f"/v1/{analysis}", form.read(), kind)

    def each(self, analysis, fields):
        return {
            "Python": partial(analyse, analysis, self.frame, **fields),
            "Stored": self.post(analysis, fields, self.stored),
            "Inline JSON": self.post(analysis, fields, self.inline),
            "Multipart": self.multipart(analysis, fields),
            "Job": as_job(self.post(analysis, fields, self.stored)),
        }


def as_job(submit):
    return partial(submit, Prefer="respond-async, wait=600")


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
    return {prefix + name: then(fit, np.sort) for name, fit in fits.items()}


def _r_fits(r, prefix, load):
    code = "local({{ d <- {}; sort({}) }})".format
    fits = ENTRIES["regression"].peers
    return {prefix + name: r.runner(code(load, fit)) for name, fit in fits.items()}


def interfaces(service, r):
    """A regression. The peers decode the same bytes, and store nothing for a job."""
    r.source(HERE / "catalog.R")
    r.run(f"used <- c({json.dumps(USED)[1:-1]}); 0")
    with _empty_workflow(r.folder) as workflow:
        for n in SIZES:
            ways = Ways(service, make_frame(n))
            ours = ways.each("regression", MODEL)
            entries = {
                "Python": (ours["Python"], _python_fits("", lambda ways=ways: ways.frame), None),
                "inline JSON": (ours["Inline JSON"], *_inline(ways, r)),
                "job": (ours["Job"], _forked(ways, r), workflow),
            }
            entries |= {f"multipart {name}": _file(ways, r, name) for name in FILES}
            for way, (own, peers, floor) in entries.items():
                name = f"regression, {way}, {n:,} rows"
                yield race(name, then(own, _statistics), peers, floor=floor)


def _inline(ways, r):
    text, path = orjson.dumps(ways.inline["columns"]), r.folder / "study.json"
    path.write_bytes(text)
    r.run(f"text <- readLines({json.dumps(str(path))}, warn = FALSE); 0")

    def parse():
        columns = orjson.loads(text)
        sha256(orjson.dumps(columns)).digest()  # the provenance has that of the compact JSON
        return [np.array(columns[name], float) for name in ("y", "x")]

    peers = _python_fits("orjson, ", lambda: pd.DataFrame(orjson.loads(text), columns=USED))
    peers |= _r_fits(r, "jsonlite, ", "as.data.frame(jsonlite::fromJSON(text))")
    return peers, parse


def _file(ways, r, ending):
    kind, path = FILES[ending], str(r.folder / f"study.{ending}")
    kind.write(ways.frame, path)
    content = Path(path).read_bytes()
    (python, read), (package, code) = kind.in_python, kind.in_r
    peers = _python_fits(f"{python}, ", partial(read, path))
    peers |= _r_fits(r, f"{package}, ", code.format(json.dumps(path)))
    ours = ways.multipart("regression", MODEL, content)
    return ours, peers, partial(kind.parse, path)


def _forked(ways, r):
    r.load(ways.frame)
    fit = ENTRIES["regression"].peers["lm"]
    return {
        "mcparallel, lm": r.runner(f"sort(parallel::mccollect(parallel::mcparallel({fit}))[[1]])")
    }


@contextmanager
def _empty_workflow(folder):
    """Our queue's round trip, within one process and with nothing to do."""
    from dbos import DBOS

    with closing(sqlite3.connect(path := folder / "empty.sqlite")) as database:
        database.execute("PRAGMA journal_mode=WAL")
    DBOS(config={"name": "empty", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})

    @DBOS.workflow()
    def nothing():
        pass

    def round_trip():
        handle = DBOS.enqueue_workflow("empty", nothing)
        DBOS.wake_queue("empty")
        handle.get_result(polling_interval_sec=0.001)

    DBOS.launch()
    DBOS.register_queue("empty")
    try:
        yield round_trip
    finally:
        DBOS.destroy()
