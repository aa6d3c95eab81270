"""A read of a range of shards returns exactly their records, or detects corruption."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from dask_pairs.engine.shuffle.backend import ShuffleBackend
from dask_pairs.engine.shuffle.base import BlockLostError, MemoryBlock
from dask_pairs.engine.shuffle.task_file import read_segments
from dask_pairs.engine.shuffle.task_file_writer import TaskFileWriter

BLOCKS = [
    MemoryBlock(np.arange(7), np.array([0, 2, 2, 5, 7])),
    MemoryBlock(np.arange(10, 14), np.array([0, 0, 1, 4, 4])),
]


@pytest.fixture
def file_blocks(tmp_path):
    with ExitStack() as cleanup:
        writer = TaskFileWriter(ShuffleBackend(tmp_path, cleanup), None)
        blocks = [writer.write_block(block) for block in BLOCKS]
        writer.commit(None)
        yield blocks


@pytest.mark.parametrize(
    ("shards", "expected"),
    [(range(1, 2), [10]), (range(2, 4), [2, 3, 4, 5, 6, 11, 12, 13]), (range(3, 4), [5, 6])],
)
def test_loaded_range_yields_the_records_of_any_subrange(file_blocks, shards, expected):
    loaded_segments = read_segments(file_blocks, range(1, 4), 9)
    assert np.concatenate(loaded_segments.get_segments(shards)).tolist() == expected


def test_flipped_bit_in_any_byte_raises_block_lost_error(file_blocks):
    path = Path(file_blocks[0].location.path)
    content = path.read_bytes()
    for offset in range(len(content)):
        corrupt_content = bytearray(content)
        corrupt_content[offset] ^= 1 << offset % 8
        path.write_bytes(corrupt_content)
        with pytest.raises(BlockLostError):
            read_segments(file_blocks, range(4), 11)
        assert not path.exists()
