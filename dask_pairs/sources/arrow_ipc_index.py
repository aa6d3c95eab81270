"""Indexes the record batches of an Arrow IPC file or stream without reading their bodies.

pyarrow does not expose the offset, length or compression of a batch, so these are read from the
FlatBuffers tables that `Message.fbs` and `File.fbs` of the Arrow format define.
"""

from collections.abc import Iterator
from struct import error as StructError
from struct import iter_unpack, unpack_from
from typing import NamedTuple

import pyarrow as pa

FILE_MAGIC = b"ARROW1"

_INVALID_METADATA_REASON = "its Arrow metadata is invalid"
_CONTINUATION_MARKER = -1
_MAX_METADATA_BYTES = 1 << 26
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
# Field indices in the tables Message, RecordBatch and Footer.
_HEADER_TYPE, _HEADER, _BODY_LENGTH = 1, 2, 3
_LENGTH, _BUFFERS, _COMPRESSION = 0, 2, 3
_RECORD_BATCHES = 3


class BatchInfo(NamedTuple):
    offset: int
    row_count: int
    body_offset: int
    body_bytes: int
    is_compressed: bool


class BatchIndex(NamedTuple):
    batches: list[BatchInfo]
    is_stream: bool
    is_seekable: bool
    """False for a stream whose dictionaries change after its first batch."""


class _FlatBuffersTable(NamedTuple):
    """A FlatBuffers table at `offset` in `buffer`."""

    buffer: bytes
    offset: int

    def find_field(self, index: int) -> int:
        """Return the offset of a field, or 0 if it is absent."""
        vtable = self.offset - unpack_from("<i", self.buffer, self.offset)[0]
        if 4 + 2 * index >= unpack_from("<H", self.buffer, vtable)[0]:
            return 0
        field_offset = unpack_from("<H", self.buffer, vtable + 4 + 2 * index)[0]
        return field_offset and self.offset + field_offset

    def read_integer(self, index: int, struct_format: str) -> int:
        offset = self.find_field(index)
        return offset and unpack_from(struct_format, self.buffer, offset)[0]

    def read_table(self, index: int) -> _FlatBuffersTable:
        return _read_table(self.buffer, self.find_field(index))

    def read_vector(self, index: int, item_bytes: int) -> bytes:
        if not self.find_field(index):
            return b""
        start = self.read_table(index).offset + 4
        return self.buffer[
            start : start + item_bytes * unpack_from("<I", self.buffer, start - 4)[0]
        ]


def index_batches(source: pa.NativeFile) -> BatchIndex:
    """Return the index of `source`. Raises OSError if it is truncated or malformed."""
    try:
        if source.read_at(len(FILE_MAGIC), 0) == FILE_MAGIC:
            offsets = _iter_block_offsets(source)
            batches = [
                _create_batch_info(start, *_read_message(source, start)) for start in offsets
            ]
            return BatchIndex(batches, is_stream=False, is_seekable=True)
        return _index_stream(source)
    except StructError:
        raise OSError(_INVALID_METADATA_REASON) from None


def measure_largest_buffer(source: pa.NativeFile, batch: BatchInfo) -> int:
    """Return the decompressed size of the largest buffer of the compressed `batch`."""
    message, _ = _read_message(source, batch.offset)
    assert message
    buffers = iter_unpack("<qq", message.read_table(_HEADER).read_vector(_BUFFERS, 16))
    # A compressed buffer starts with its decompressed size.
    sizes = (
        max(size, unpack_from("<q", source.read_at(8, batch.body_offset + offset))[0])
        for offset, size in buffers
        if size >= 8 and 0 <= offset <= batch.body_bytes - 8
    )
    return max(sizes, default=0)


def _read_table(buffer: bytes, offset: int) -> _FlatBuffersTable:
    return _FlatBuffersTable(buffer, offset + unpack_from("<I", buffer, offset)[0])


def _read_message(source: pa.NativeFile, offset: int) -> tuple[_FlatBuffersTable | None, int]:
    """Return the message at `offset`, or None at the end marker, and the offset of its body."""
    prefix = source.read_at(8, offset)
    prefix_bytes = 8 if unpack_from("<i", prefix)[0] == _CONTINUATION_MARKER else 4
    (size,) = unpack_from("<i", prefix, prefix_bytes - 4)
    if not 0 <= size <= _MAX_METADATA_BYTES:
        raise OSError(_INVALID_METADATA_REASON)
    start = offset + prefix_bytes
    return (_read_table(source.read_at(size, start), 0) if size else None), start + size


def _create_batch_info(
    offset: int, message: _FlatBuffersTable | None, body_offset: int
) -> BatchInfo:
    if message is None:
        raise OSError(_INVALID_METADATA_REASON)
    header = message.read_table(_HEADER)
    if (row_count := header.read_integer(_LENGTH, "<q")) < 0:
        raise OSError(_INVALID_METADATA_REASON)
    body_bytes = message.read_integer(_BODY_LENGTH, "<Q")
    is_compressed = bool(header.find_field(_COMPRESSION))
    return BatchInfo(offset, row_count, body_offset, body_bytes, is_compressed)


def _iter_block_offsets(source: pa.NativeFile) -> Iterator[int]:
    footer_end = source.size() - len(FILE_MAGIC) - 4
    (size,) = unpack_from("<I", source.read_at(4, footer_end))
    footer = _read_table(source.read_at(size, footer_end - size), 0)
    return (block[0] for block in iter_unpack("<qqq", footer.read_vector(_RECORD_BATCHES, 24)))


def _index_stream(source: pa.NativeFile) -> BatchIndex:
    batches: list[BatchInfo] = []
    offset, size, is_seekable = 0, source.size(), True
    while offset < size:
        message, body_offset = _read_message(source, offset)
        if message is None:
            offset = body_offset
            break
        header_type = message.read_integer(_HEADER_TYPE, "<B")
        if header_type == _RECORD_BATCH:
            batches.append(_create_batch_info(offset, message, body_offset))
        elif header_type == _DICTIONARY_BATCH:
            is_seekable = not batches
        elif offset:
            raise OSError("it has a second schema")
        offset = body_offset + message.read_integer(_BODY_LENGTH, "<Q")
    if offset != size:
        raise OSError("it is truncated" if offset > size else "data follows the end of its stream")
    return BatchIndex(batches, is_stream=True, is_seekable=is_seekable)
