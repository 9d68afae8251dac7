"""Text files of any encoding, as UTF-8."""

import codecs
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from charset_normalizer import from_bytes

from estimable.core.errors import Refusal, quote
from estimable_app.reading.file import File
from estimable_app.reading.options import ReadOptions

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BLOCK_BYTES = 2**20
_CONTINUATIONS = range(0x80, 0xC0)


@contextmanager
def as_utf8(file: File, options: ReadOptions) -> Iterator[tuple[File, str]]:
    """The file, or a copy of it in UTF-8; and the encoding that it had."""
    encoding = codecs.lookup(options.encoding or _encoding_of(file)).name
    if encoding == "utf-8":
        yield file, encoding
        return
    copy = file.folder() / "utf-8"
    with (
        file.text(encoding, newline="") as text,
        copy.open("w", encoding="utf-8", newline="") as out,
    ):
        shutil.copyfileobj(text, out, _BLOCK_BYTES)
    yield File(copy, file.folder, file.owner), encoding
    copy.unlink()


def undecodable(error: UnicodeError) -> Refusal:
    place = ""
    if isinstance(error, UnicodeDecodeError):
        before = error.object[max(error.start - 30, 0) : error.start]
        place = f" after {quote(before.decode(error.encoding, errors='replace'))}"
    return Refusal(
        "unreadable_file",
        f"The text cannot be decoded{place}. Save it as UTF-8, or set `read.encoding`.",
    )


def _encoding_of(file: File) -> str:
    with file.open() as content:
        # Plain ASCII tells nothing, however long it goes on.
        while (sample := content.read(_BLOCK_BYTES)).isascii():
            if not sample:
                return "utf_8"
        if not sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            # The block may end inside a character.
            sample += bytes(takewhile(_CONTINUATIONS.__contains__, content.read(3)))
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=float("inf"))
    # The library's own best match can be mojibake, where UTF-8 has a lone ± or €.
    possible = {name for match in matches for name in match.could_be_from_charset}
    return next((name for name in _ENCODINGS if name in possible), "utf_8")
