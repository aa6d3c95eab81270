"""Reads the files of a task: its shuffle blocks, and its result if a later run may reuse it.

A block is an index and then the records. The index has an entry for each shard boundary: the word
offset, and the checksum of all words before it plus the shard number. The difference of two entries
therefore verifies any range of shards. A result file is a CRC-32, and then a pickle of the pickled
result and the list of its blocks.
"""

import os
import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import FileIO
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from dask_pairs.engine.shuffle.base import (
    BlockLostError,
    FileBlock,
    FileLocation,
    LoadedSegments,
)
from dask_pairs.records.checksum import count_corrupt_segments
from dask_pairs.records.word_format import Words

_INDEX_ENTRY_BYTES = 16
CRC_BYTES = 4
RESULT_SUFFIX, BLOCKS_SUFFIX, PARTIAL_SUFFIX = ".result", ".blocks", ".partial"


def list_stored_results(directory: FileLocation) -> dict[str, FileLocation]:
    """Return the result files in `directory` by task id."""
    return {
        entry.name.partition("-")[0]: directory._replace(path=entry.path)
        for entry in os.scandir(directory.path)
        if entry.name.endswith(RESULT_SUFFIX)
    }


def remove_files(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.remove(path)


def read_segments(
    blocks: Sequence[FileBlock], shards: range, max_word_count: int
) -> LoadedSegments:
    """As `ShuffleBackend.read_segments`, for files that this process can open."""
    words, word_count = np.empty(max_word_count, np.int64), 0
    offsets = np.empty((len(blocks), len(shards) + 1), np.int64)
    for path, rows in groupby(enumerate(blocks), lambda row: row[1].location.path):
        with _open_for_reading(path) as file:
            for row_index, block in rows:
                offsets[row_index] = word_count + _read_block(
                    file, block, shards, words[word_count:]
                )
                word_count = int(offsets[row_index, -1])
    return LoadedSegments(shards, words[:word_count], offsets)


def read_result(path: str, verify_blocks: bool) -> bytes:
    """As `ShuffleBackend.read_result`, for a file that this process can open."""
    with _open_for_reading(path) as file:
        checksum, content = file.read(CRC_BYTES), file.readall()
        if zlib.crc32(content).to_bytes(CRC_BYTES) != checksum or not content:
            raise ValueError("its content does not match its checksum")
        result, blocks = pickle.loads(content)
        for block in blocks if verify_blocks else ():
            read_segments([block], range(block.shard_count), block.word_count)
        return result


def _read_block(file: FileIO, block: FileBlock, shards: range, output: Words) -> NDArray[np.int64]:
    """Read and verify `shards` of `block`, and return their boundaries in `output`."""
    index = np.zeros((len(shards) + 1, 2), np.int64)
    file.seek(block.byte_offset + _INDEX_ENTRY_BYTES * shards.start)
    file.readinto(index.data)
    start, end, byte_count = int(index[0, 0]), int(index[-1, 0]), 0
    if 0 <= start < end <= block.word_count:
        file.seek(block.byte_offset + _INDEX_ENTRY_BYTES * (block.shard_count + 1) + 8 * start)
        byte_count = file.readinto(output[: end - start].data)
    if count_corrupt_segments(output[: byte_count // 8], index):
        raise ValueError(f"the block at byte {block.byte_offset} is corrupt")
    return index[:, 0] - start


@contextmanager
def _open_for_reading(path: str) -> Iterator[FileIO]:
    """Open `path`. If it or its blocks are corrupt, remove it so that no attempt reuses it."""
    try:
        with FileIO(path) as file:
            yield file
    except (OSError, ValueError, BlockLostError) as error:
        with suppress(OSError):
            os.remove(path)
        raise BlockLostError(f"Cannot read the shuffle file {path}: {error}") from None
