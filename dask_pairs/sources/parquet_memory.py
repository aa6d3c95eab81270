"""Estimates a Parquet reader's memory. Arrow retains the footer and the current pages."""

import threading
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

import pyarrow as pa

from dask_pairs.errors import LimitError, OptionName
from dask_pairs.sources.base import ReadOptions
from dask_pairs.sources.parquet_file import FileMetaData, read_page_header
from dask_pairs.storage.filesystem import Location

# Below these sizes, a footer or a column chunk fits in `batch_bytes_per_thread`.
_SMALL_FOOTER_BYTES = 1 << 20
SMALL_CHUNK_BYTES = 8 << 20
# Peak memory per serialized byte while Arrow parses a footer, as measured.
_FOOTER_EXPANSION = 10
# A page's buffer is reallocated for a larger page, and a dictionary is copied out of it.
_PAGE_EXPANSION = 2
# The bytes of pointer and length for each dictionary entry can exceed those of the entry.
_DICTIONARY_EXPANSION = 3
_LIMIT_STEP_BYTES = 50_000_000

_large_footer_lock = threading.Lock()


def estimate_footer_bytes(source: pa.NativeFile, file_size: int) -> int:
    """Return the peak bytes for parsing the footer, or 0 if it is small or invalid."""
    if file_size <= _SMALL_FOOTER_BYTES:
        return 0
    trailer = source.read_at(8, file_size - 8)
    serialized_bytes = int.from_bytes(trailer[:4], "little")
    is_large = trailer[4:] == b"PAR1" and _SMALL_FOOTER_BYTES < serialized_bytes < file_size
    return _FOOTER_EXPANSION * serialized_bytes if is_large else 0


def lock_large_footer(footer_bytes: int) -> AbstractContextManager[object]:
    """Return a lock if `footer_bytes` is nonzero, as planning precedes the thread count limit."""
    return _large_footer_lock if footer_bytes else nullcontext()


def estimate_page_bytes(
    source: pa.NativeFile,
    metadata: FileMetaData,
    row_groups: Collection[int],
    column_paths: Collection[str],
) -> int:
    """Return the peak bytes for pages, from each column's largest chunk in `row_groups`."""
    page_bytes = 0
    for column_index in range(metadata.num_columns):
        column = metadata.schema.column(column_index)
        if column.path not in column_paths:
            continue
        chunks = (metadata.row_group(index).column(column_index) for index in row_groups)
        chunk = max(chunks, key=lambda chunk: chunk.total_uncompressed_size)
        if chunk.total_uncompressed_size <= SMALL_CHUNK_BYTES:
            continue
        page = read_page_header(source, chunk.data_page_offset)
        page_bytes += _PAGE_EXPANSION * page.uncompressed_bytes + page.compressed_bytes
        if chunk.dictionary_page_offset:
            page = read_page_header(source, chunk.dictionary_page_offset)
            page_bytes += _DICTIONARY_EXPANSION * page.uncompressed_bytes + page.compressed_bytes
    return page_bytes


def validate_reader_bytes(
    file: Location, options: ReadOptions, footer_bytes: int, page_bytes: int
) -> None:
    """Raise LimitError if the footer and pages exceed `options.max_reader_bytes`."""
    reader_bytes = footer_bytes + page_bytes
    if reader_bytes <= options.max_reader_bytes:
        return
    required_bytes = options.memory_limit + reader_bytes - options.max_reader_bytes
    # The extra `_LIMIT_STEP_BYTES` covers the variation of the resident size between runs.
    required_bytes = (required_bytes // _LIMIT_STEP_BYTES + 2) * _LIMIT_STEP_BYTES
    cause, hint = (
        ("footer", "fewer row groups") if footer_bytes > page_bytes else ("pages", "smaller pages")
    )
    raise LimitError(
        t"Reading the {cause} of {file.name} takes about {reader_bytes / 1e6:,.0f} MB, which "
        t"exceeds the memory available for readers. Set {OptionName('memory_limit')} to "
        t"{required_bytes // 10**6} MB or more, or rewrite the file with {hint}."
    )
