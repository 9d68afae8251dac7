"""JSON (records, or an object of columns) and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

from estimable.core.errors import Refusal, quote
from estimable.core.source import from_columns
from estimable_app.reading.cells import chunk_of_values
from estimable_app.reading.file import File
from estimable_app.reading.grid import BATCH_CELLS
from estimable_app.reading.spool import Spool

_NOT_A_TABLE = (
    "The JSON is not a table. Send a list of records, an object with a list for each column, or "
    "a record on each line."
)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(?P<lone>ud[89a-f])|.)", re.IGNORECASE)


def read_json(file: File, spool: Spool) -> None:
    """By the standard library: unlike orjson it takes NaN, and shows long ids and repeated keys."""
    repeated: set[str] = set()

    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            repeated.update(key for key, n in Counter(key for key, _ in pairs).items() if n > 1)
        return found

    decoder = json.JSONDecoder(object_pairs_hook=build)
    with file.text() as text:
        is_lines = _has_record_lines(_lines(text, spool))
        text.seek(0)
        if is_lines:
            lines = enumerate(_lines(text, spool))
            _add_records(spool, (_decode(decoder, line, i) for i, line in lines if line.strip()))
        else:
            spool.settings.check("max_body_bytes", file.size, "A JSON document")
            _add_document(spool, _decode(decoder, text.read(), 0))
    for place, name in enumerate(spool.names):
        if name in repeated:
            detail = f"An object has the key {quote(name)} more than once. Rename all but one."
            spool.faults[place] = Refusal("invalid_data", detail)


def _lines(text: IO[str], spool: Spool) -> Iterator[str]:
    while line := text.readline(spool.settings.max_body_bytes + 1):
        spool.settings.check("max_body_bytes", len(line), "A line of JSON")
        yield line


def _has_record_lines(lines: Iterable[str]) -> bool:
    filled = filter(None, map(str.strip, lines))
    first = next(filled, "")
    return first.startswith("{") and first.endswith("}") and next(filled, "").startswith("{")


def _decode(decoder: json.JSONDecoder, text: str, lines_above: int) -> Any:
    try:
        if _SURROGATE.search(text):  # the decoder lets a lone one through, which is no character
            for escape in _ESCAPE.finditer(text):
                if escape["lone"]:
                    raise json.JSONDecodeError("half of a surrogate pair", text, escape.start())
        return decoder.decode(text.rstrip())
    except json.JSONDecodeError as error:
        fault = f"at line {lines_above + error.lineno:,}, character {error.colno:,}: {error.msg}"
    except (RecursionError, ValueError):
        fault = "by values that are nested too deeply, or a number with too many digits"
    raise Refusal("unreadable_file", f"The JSON is broken {fault}. Correct it, or export it again.")


def _add_document(spool: Spool, document: Any) -> None:
    if isinstance(document, dict) and len(document) == 1:
        ((key, inner),) = document.items()
        if key in ("data", "records", "columns") and inner and _holds_containers(inner):
            return _add_document(spool, inner)
    if isinstance(document, list):
        return _add_records(spool, document)
    if not isinstance(document, dict) or not document:
        raise Refusal("unreadable_file", _NOT_A_TABLE)
    kinds = set(map(type, document.values()))
    if kinds == {list}:
        return _add_columns(spool, document)
    if kinds == {dict}:  # as pandas writes it: each column maps a row's label to its cell
        labels = dict.fromkeys(chain.from_iterable(document.values()))
        spool.settings.check("max_cells", len(labels) * len(document))
        return _add_columns(spool, {n: list(map(c.get, labels)) for n, c in document.items()})
    if kinds & {list, dict}:
        raise Refusal("unreadable_file", _NOT_A_TABLE)
    return _add_records(spool, [document])


def _holds_containers(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(item, list) for item in value.values())
    return isinstance(value, list) and isinstance(value[0], dict)


def _add_columns(spool: Spool, columns: dict[str, list[Any]]) -> None:
    data = from_columns(columns)
    spool.add_columns(list(columns))
    for place, (name, cells) in enumerate(columns.items()):
        if len(cells) != data.n_rows:
            try:
                data.columns[name]
            except Refusal as ragged:
                spool.faults[place] = ragged
    spool.add_rows(data.n_rows, list(columns.values()), chunk_of_values)


def _add_records(spool: Spool, records: Iterable[Any]) -> None:
    keys: dict[str, Any] = {}
    batch: list[dict[str, Any]] = []

    def flush() -> None:
        spool.add_columns(list(keys)[len(spool.names) :])
        spool.add_rows(
            len(batch), [[row.get(key) for row in batch] for key in keys], chunk_of_values
        )
        batch.clear()

    for count, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise Refusal("unreadable_file", _NOT_A_TABLE)
        keys |= record
        batch.append(record)
        if len(batch) * len(keys) >= BATCH_CELLS:
            spool.expect(count, len(keys))
            flush()
    flush()
