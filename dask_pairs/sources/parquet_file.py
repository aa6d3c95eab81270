"""Opens Parquet files with Arrow's reader, and reads the page headers that it does not expose.

The classes are those that `pyarrow.parquet` exports. That module would import every file system,
and its `ParquetFile` wrapper doubles the time to open a file.
"""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
from pyarrow._parquet import ColumnChunkMetaData, FileMetaData, ParquetReader

__all__ = [
    "BUFFER_BYTES",
    "ColumnChunkMetaData",
    "FileMetaData",
    "PageHeader",
    "ParquetReader",
    "open_parquet_reader",
    "read_page_header",
]

BUFFER_BYTES = 1 << 20
# Five i32 fields of up to six bytes each, and one struct tag.
_PAGE_HEADER_PREFIX_BYTES = 31
# In Thrift's compact protocol, a tag has the field id's increment and then the type, 4 bits each.
_NEXT_I32_TAG = 0x15
_STRUCT_TYPE = 0xC


class PageHeader(NamedTuple):
    uncompressed_bytes: int
    compressed_bytes: int
    value_count: int


def open_parquet_reader(source: pa.NativeFile, **options: object) -> ParquetReader:
    """Return a streaming reader of `source`. `options` are keywords of `ParquetReader.open`."""
    reader = ParquetReader()
    reader.open(
        source,
        pre_buffer=False,
        buffer_size=BUFFER_BYTES,
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
        **options,
    )
    return reader


def read_page_header(source: pa.NativeFile, offset: int) -> PageHeader:
    """Parse the header of the page at `offset`. Raises OSError if it is invalid.

    Its fields are the page type, two sizes, an optional checksum, and a struct whose first field
    is the value count.
    """
    header = iter(source.read_at(_PAGE_HEADER_PREFIX_BYTES, offset))
    fields: list[int] = []
    struct_index = None
    for tag in header:
        if tag == _NEXT_I32_TAG:
            fields.append(_read_varint(header))
            if struct_index is not None:
                return PageHeader(fields[1], fields[2], fields[struct_index])
        elif tag & 0xF == _STRUCT_TYPE and struct_index is None and len(fields) >= 3:
            struct_index = len(fields)
        else:
            break
    raise OSError(f"the page header at offset {offset} is invalid")


def _read_varint(byte_iterator: Iterator[int]) -> int:
    """Decode a zigzag varint, ignoring its sign."""
    value = 0
    for index, byte in enumerate(byte_iterator):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            break
    return value >> 1
