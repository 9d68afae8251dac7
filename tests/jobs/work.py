"""Requests of known length, and the comparison of their answers."""

from io import BytesIO
from zipfile import ZipFile

import numpy as np


def table(rows, groups=3):
    random = np.random.default_rng(rows)
    columns = {name: random.normal(size=rows).round(3).tolist() for name in "xy"}
    return {"columns": columns | {"g": [f"g{row % groups}" for row in range(rows)]}}


def bootstrap(replicates, seed=0):
    fields = {"formula": "y ~ x * g", "scheme": "case", "replicates": replicates, "seed": seed}
    return fields | {"data": table(2_000)}


def timeless(content):
    """A workbook records the second in which it was written."""
    if bytes(content[:2]) != b"PK":
        return bytes(content)
    with ZipFile(BytesIO(content)) as book:
        return {name: book.read(name) for name in book.namelist() if name != "docProps/core.xml"}


SHORT = {"formula": "y ~ x", "data": table(30)}
A_SECOND = bootstrap(40_000)
ENDLESS = bootstrap(1_000_000) | {"data": table(20_000)}
