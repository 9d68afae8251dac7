"""What an Arrow file's buffers will unpack to. Arrow tells this only by unpacking them.

The numbers of fields are those of the format's Message.fbs and File.fbs.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from struct import calcsize, iter_unpack, unpack_from

import pyarrow as pa

_MESSAGE_HEADER, _DICTIONARY_DATA, _BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 1, 2, 3
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3
_TRAILER_BYTES = 10  # the footer's length, and "ARROW1"
_OLD_COMPRESSION = b"ARROW:experimental_compression"


@dataclass(frozen=True)
class _Table:
    """A FlatBuffers table."""

    content: bytes
    start: int

    @classmethod
    def at(cls, content: bytes, pointer: int = 0) -> "_Table":
        return cls(content, pointer + unpack_from("<I", content, pointer)[0])

    def child(self, field: int) -> "_Table | None":
        slots = self.start - unpack_from("<i", self.content, self.start)[0]
        if (slot := 4 + 2 * field) >= unpack_from("<H", self.content, slots)[0]:
            return None
        (offset,) = unpack_from("<H", self.content, slots + slot)
        return self.at(self.content, self.start + offset) if offset else None

    def structs(self, field: int, layout: str) -> Iterable[tuple[int, ...]]:
        if (vector := self.child(field)) is None:
            return ()
        size = unpack_from("<I", self.content, vector.start)[0] * calcsize(layout)
        return iter_unpack(layout, self.content[vector.start + 4 : vector.start + 4 + size])


def unpacked_stream_bytes(content: pa.Buffer) -> int:
    return sum(map(_unpacked_bytes, pa.ipc.MessageReader.open_stream(content)))


def unpacked_file_bytes(content: pa.Buffer) -> int:
    end = len(content) - _TRAILER_BYTES
    footer = _Table.at(content[end - unpack_from("<i", content, end)[0] : end].to_pybytes())
    return sum(
        _unpacked_bytes(pa.ipc.read_message(content[offset:]))
        for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES)
        for offset, _, _ in footer.structs(field, "<qi4xq")
    )


def _unpacked_bytes(message: pa.Message) -> int:
    """A compressed buffer starts with its full length, or with -1 if it was left as it is."""
    if message.type == "schema":
        return 0
    metadata, body = message.metadata.to_pybytes(), message.body or b""
    batch = _Table.at(metadata).child(_MESSAGE_HEADER)
    if batch and message.type == "dictionary":
        batch = batch.child(_DICTIONARY_DATA)
    if not (batch and (batch.child(_BATCH_COMPRESSION) or _OLD_COMPRESSION in metadata)):
        return len(body)
    buffers = batch.structs(_BATCH_BUFFERS, "<QQ")
    return sum(max(unpack_from("<q", body, start)[0], size) for start, size in buffers if size)
