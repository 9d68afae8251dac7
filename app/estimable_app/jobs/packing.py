"""The stored form of results and parts, from which every rendering comes out the same.

One line of JSON, then the bytes of the arrays that it points to. Tables and columns go by name,
so a later release reads one that it has added as empty or null, and skips one that it has dropped.
"""

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic_core import to_jsonable_python

from estimable.catalog import CATALOG
from estimable.core.errors import Refusal
from estimable.core.factor import Factor
from estimable.core.result import Note, Result, Section
from estimable.core.table import Table
from estimable_app import VERSION
from estimable_app.submissions import Answer, Provenance

FORMAT_VERSION = 1

Json = dict[str, Any]


def pack_answer(answer: Answer) -> bytes:
    packer = _Packer()
    result, provenance = packer.result(answer.result), vars(answer.provenance)
    return packer.whole(result=result, provenance=provenance, file_name=answer.file_name)


def unpack_answer(content: bytes) -> Answer:
    try:
        unpacker = _Unpacker(content)
        document = unpacker.document
        result = unpacker.result(document["result"])
    except (ValueError, TypeError):  # numpy raises either for an array that is cut short
        detail = "The stored result is damaged. Restore it from a backup, or submit the job again."
        raise Refusal("unreadable_file", detail) from None
    provenance = Provenance.model_construct(**document["provenance"])
    return Answer(result, provenance, document.get("file_name"))


def pack_parts(parts: Sequence[Any], count: int) -> bytes:
    packer = _Packer()
    return packer.whole(release=VERSION, count=count, parts=list(map(packer.part, parts)))


def unpack_parts(content: bytes, count: int) -> list[Any]:
    """Nothing of another release's parts: it may have divided or seeded the work otherwise."""
    unpacker = _Unpacker(content)
    if (unpacker.document["release"], unpacker.document["count"]) != (VERSION, count):
        return []
    return list(map(unpacker.part, unpacker.document["parts"]))


class _Packer:
    def __init__(self) -> None:
        self._arrays: list[Any] = []
        self._size = 0

    def whole(self, **fields: Any) -> bytes:
        line = orjson.dumps(
            {"format_version": FORMAT_VERSION} | fields,
            default=to_jsonable_python,
            option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE,
        )
        return b"".join([line, *self._arrays])

    def part(self, part: Any) -> Json:
        if isinstance(part, Result):
            return {"result": self.result(part)}
        return {"refusal": part.args} if isinstance(part, Refusal) else self.array(part)

    def result(self, result: Result) -> Json:
        return {
            "analysis": result.analysis,
            "tables": {
                name: {column: self.column(getattr(table, column)) for column in table.kinds}
                for name, table in result.tables.items()
                if table is not None
            },
            "notes": [[note.code, note.message, note.split] for note in result.notes],
            "plots": result.plots,
            "sections": list(map(self.section, result.sections)),
            "summary": result.summary,
        }

    def section(self, section: Section) -> Json:
        return {
            "title": section.title,
            "question": section.question,
            "result": self.result(section.result),
            "error": section.error and section.error.args,
            "split": section.split,
        }

    def column(self, column: Any) -> Json | None:
        if column is None:
            return None
        if isinstance(column, Factor):
            return {"codes": self.array(column.codes), "levels": column.levels}
        if isinstance(column, np.ndarray):
            if column.dtype.kind in "biuf":
                return self.array(column)
            column = column.tolist()
        is_single = not isinstance(column, list | tuple)
        cells = [column] if is_single else column
        packed = {"cell": column} if is_single else {"cells": column}
        # JSON writes these as null.
        if odd := [i for i, x in enumerate(cells) if isinstance(x, float) and not isfinite(x)]:
            packed["not_finite"] = [odd, self.array(np.array([cells[i] for i in odd]))]
        return packed

    def array(self, array: NDArray[Any]) -> Json:
        """In its own memory order, on which the rounding of a later sum depends."""
        axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        laid_out = array.transpose(axes)
        start, self._size = self._size, self._size + array.nbytes
        self._arrays.append(laid_out.ravel().view(np.uint8).data)
        return {"dtype": array.dtype.str, "shape": laid_out.shape, "axes": axes, "start": start}


class _Unpacker:
    def __init__(self, content: bytes) -> None:
        end = content.index(b"\n") + 1
        self.document: Json = orjson.loads(memoryview(content)[:end])
        self._arrays = memoryview(content)[end:]
        if self.document["format_version"] > FORMAT_VERSION:
            raise Refusal("unsupported", "A newer release stored this job. Upgrade the service.")

    def part(self, packed: Json) -> Any:
        if "result" in packed:
            return self.result(packed["result"])
        return Refusal(*packed["refusal"]) if "refusal" in packed else self.array(packed)

    def result(self, packed: Json) -> Result:
        tables = packed["tables"]
        return Result(
            packed["analysis"],
            {
                name: self.table(table_type, tables[name]) if name in tables else None
                for name, table_type in CATALOG[packed["analysis"]].table_types.items()
            },
            [Note(*note) for note in packed["notes"]],
            packed["plots"],
            list(map(self.section, packed["sections"])),
            packed["summary"],
        )

    def section(self, packed: Json) -> Section:
        result, error = self.result(packed["result"]), packed["error"] and Refusal(*packed["error"])
        return Section(packed["title"], packed["question"], result, error, packed["split"])

    def table(self, table_type: type[Table], packed: Json) -> Table:
        return table_type(**{name: self.column(packed.get(name)) for name in table_type.kinds})

    def column(self, packed: Json | None) -> Any:
        if packed is None:
            return None
        if "codes" in packed:
            return Factor(self.array(packed["codes"]), tuple(packed["levels"]))
        if "dtype" in packed:
            return self.array(packed)
        cells = packed["cells"] if "cells" in packed else [packed["cell"]]
        if "not_finite" in packed:
            places, values = packed["not_finite"]
            for place, value in zip(places, self.array(values).tolist(), strict=True):
                cells[place] = value
        return cells if "cells" in packed else cells[0]

    def array(self, packed: Json) -> NDArray[Any]:
        view: NDArray[Any] = np.ndarray(
            packed["shape"], packed["dtype"], self._arrays, packed["start"]
        )
        return view.copy().transpose(np.argsort(packed["axes"]))
