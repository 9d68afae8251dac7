"""A file's format, recognised by its content."""

import re
from collections.abc import Callable
from functools import partial
from zipfile import BadZipFile

import pyarrow as pa

from estimable.core.errors import Refusal
from estimable_app.reading.columnar import read_arrow_file, read_arrow_stream, read_parquet
from estimable_app.reading.delimited import read_delimited
from estimable_app.reading.documents import read_json
from estimable_app.reading.file import File
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.packages import ParserFailed, read_variables, read_workbook
from estimable_app.reading.spool import Spool
from estimable_app.reading.text import as_utf8, undecodable

_Reader = Callable[[File, ReadOptions, Spool], ReadOptions | None]

_SAS_MAGIC = rb"\0{12}\xc2\xea\x81\x60\xb3\x14\x11\xcf"
_BINARY: list[tuple[bytes, str, _Reader]] = [
    (rb"PAR1[\0-\x08\x15-\x1f]", "parquet", lambda file, _, spool: read_parquet(file, spool)),
    (rb"ARROW1\0", "arrow", lambda file, _, spool: read_arrow_file(file, spool)),
    (rb"\xff{4}", "arrow", lambda file, _, spool: read_arrow_stream(file, spool)),
    (rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis", "ods", read_workbook),
    (rb"PK\x03\x04", "xlsx", read_workbook),
    (rb"\xd0\xcf\x11\xe0", "xls", read_workbook),
    (rb"\$FL[23]", "spss", partial(read_variables, "read_sav")),
    (rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "stata", partial(read_variables, "read_dta")),
    (_SAS_MAGIC, "sas", partial(read_variables, "read_sas7bdat")),
    (rb"HEADER RECORD\*{7}LIB", "sas", partial(read_variables, "read_xport")),
]
_NOT_TABLES = [
    (rb"%PDF-", "a PDF document"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image"),
    (rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "compressed"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table)", "HTML or XML"),
]
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*([{\["\]]|[-0-9.]+\s*,))')
_CONTROLS = re.compile("[\0-\x08\x0e-\x19]")
_HEAD_BYTES = 4096


def read_file(file: File, options: ReadOptions, spool: Spool) -> tuple[str, ReadOptions]:
    """Fill the spool. Gives the file's format, and the options by which it was read."""
    with file.open() as content:
        head = content.read(_HEAD_BYTES)
    try:
        for signature, name, reader in _BINARY:
            if re.match(signature, head, re.DOTALL):
                return name, _read_binary(name, reader, file, options, spool) or options
        for signature, what in _NOT_TABLES:
            if re.match(signature, head):
                raise _not_a_table(what)
        with as_utf8(file, options) as (text, encoding):
            return _read_text(text, options.but(encoding=encoding), spool)
    except UnicodeError as error:
        raise undecodable(error) from None


def _read_binary(
    name: str, reader: _Reader, file: File, options: ReadOptions, spool: Spool
) -> ReadOptions | None:
    try:
        return reader(file, options, spool)
    except MemoryError:
        raise Refusal(
            "too_large", "A batch of the file does not fit in memory. Write smaller ones."
        ) from None
    except (pa.ArrowException, OSError, BadZipFile, NotImplementedError, ParserFailed) as error:
        if getattr(error, "errno", None):
            raise  # the disk's fault, not the file's
        cause = file.without_path(str(error)).partition("\n")[0].rstrip(".")[:200]
        raise Refusal(
            "unreadable_file",
            f"The file starts like {name}, but cannot be read as that: {cause}. It may be cut "
            "short, damaged, protected by a password or an archive. Export the table again.",
        ) from None


def _read_text(file: File, options: ReadOptions, spool: Spool) -> tuple[str, ReadOptions]:
    with file.text(errors="replace") as text:
        head = text.read(_HEAD_BYTES)
    if 20 * len(_CONTROLS.findall(head)) > len(head):
        raise _not_a_table("binary, or text that needs `read.encoding`")
    if options.delimiter is None and _JSON.match(head):
        read_json(file, spool)
        return "json", options
    return "csv", read_delimited(file, options, spool)


def _not_a_table(what: str) -> Refusal:
    return Refusal(
        "unreadable_file",
        f"The file is {what}. Send the table itself: as CSV, a spreadsheet, Parquet, Arrow, JSON, "
        "or a file of SPSS, Stata or SAS.",
    )
