"""The data types of a shuffle: its partitioning, its blocks and their locations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.records.word_format import Words


class BlockLostError(Exception):
    """A shuffle file is missing or corrupt, so the task that wrote it must run again."""


class PartitionSpec(NamedTuple):
    """Assigns each record to a shard by the hash of its first fields.

    A shuffle carries several streams of records, such as the two sides of a join.
    """

    field_counts: tuple[int, ...]
    """For each stream."""
    key_field_counts: tuple[int, ...]
    shard_count: int
    seed: int


class MemoryBlock(NamedTuple):
    """Records ordered by shard. Shard `i` is `words[offsets[i]:offsets[i + 1]]`."""

    words: Words
    offsets: NDArray[np.int64]
    is_reserved: bool = False
    """Whether it counts against the shuffle memory, rather than the memory of a task."""

    def get_segment(self, shards: range) -> Words:
        """Return the records of `shards`, as a view."""
        return self.words[self.offsets[shards.start] : self.offsets[shards.stop]]


class FileLocation(NamedTuple):
    """A file or directory, and the address of a worker that can read it if others cannot."""

    path: str
    worker_address: str | None = None


class FileBlock(NamedTuple):
    """A block that starts at `byte_offset` in a task file."""

    location: FileLocation
    byte_offset: int
    shard_count: int
    word_count: int


type ShuffleBlock = MemoryBlock | FileBlock


class LoadedSegments(NamedTuple):
    """The records of a range of shards from several blocks, one block after the other."""

    shards: range
    words: Words
    offsets: NDArray[np.int64]
    """The shard boundaries in `words`, with a row for each block."""

    def get_segments(self, shards: range) -> list[Words]:
        """Return views that together hold the records of `shards`."""
        if shards == self.shards:
            return [self.words]
        columns = [shards.start - self.shards.start, shards.stop - self.shards.start]
        return [self.words[start:end] for start, end in self.offsets[:, columns].tolist()]


@dataclass(frozen=True)
class ShuffleData:
    """The blocks that a set of map tasks wrote."""

    spec: PartitionSpec
    blocks: Sequence[Sequence[ShuffleBlock]]
    """For each stream."""
    word_counts: NDArray[np.int64]
    """By stream and shard."""
    has_overflowed: bool
    """Whether any task stopped combining equal records, as there were too many distinct ones."""

    @property
    def nbytes(self) -> int:
        return 8 * int(self.word_counts.sum())

    @property
    def file_paths(self) -> set[str]:
        return {
            block.location.path
            for blocks in self.blocks
            for block in blocks
            if isinstance(block, FileBlock)
        }

    def count_words(self, stream_index: int, shards: range) -> int:
        return int(self.word_counts[stream_index, shards.start : shards.stop].sum())

    @staticmethod
    def concatenate(parts: Sequence[ShuffleData]) -> ShuffleData:
        """Return the blocks of all `parts`, which must have one spec."""
        streams = zip(*(part.blocks for part in parts), strict=True)
        return ShuffleData(
            parts[0].spec,
            [[block for blocks in stream for block in blocks] for stream in streams],
            np.sum([part.word_counts for part in parts], axis=0),
            any(part.has_overflowed for part in parts),
        )


class DiskUsage(NamedTuple):
    """The bytes that a job has written under `directory`, and those still free there."""

    directory: str
    written_bytes: int
    free_bytes: int
