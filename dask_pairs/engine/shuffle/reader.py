"""The reduce side of a shuffle: assigns shards to tasks, and loads their records."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np

from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import SharedValue, TaskContext, TaskInput
from dask_pairs.engine.shuffle.base import (
    BlockLostError,
    FileBlock,
    LoadedSegments,
    MemoryBlock,
    ShuffleData,
)
from dask_pairs.records.serialization import concatenate_blocks, group_by_byte_limit
from dask_pairs.records.word_format import Words


class ShardSet:
    """The output of one round of a shuffle.

    `identity` identifies its records. With `has_partial_clusters`, those are a subset of the
    cells of heavy keys, rather than all the records of each key.
    """

    def __init__(
        self, shuffle_data: ShuffleData, identity: Hashable, has_partial_clusters: bool = False
    ) -> None:
        self._data, self.identity = SharedValue(shuffle_data), identity
        self.has_partial_clusters = has_partial_clusters

    @property
    def data(self) -> ShuffleData:
        return self._data.value

    def list_shards(self) -> list[Shard]:
        sizes = (8 * self.data.word_counts.sum(axis=0)).tolist()
        return [Shard(self, index, byte_count) for index, byte_count in enumerate(sizes)]


class Shard(NamedTuple):
    source: ShardSet
    shard_index: int
    nbytes: int


class ShardRecords(NamedTuple):
    """The records of one stream of a range of shards."""

    stream_index: int
    records: Words
    has_partial_clusters: bool


class ShardGroup(NamedTuple):
    """The shards of one task. Small adjacent ones are read, and then processed, together."""

    shards: Sequence[Shard]

    def iter_records(self, context: TaskContext) -> Iterator[ShardRecords]:
        """Yield every stream of the first shards, then every stream of the next, and so on."""
        total_bytes, loaded_bytes = _sum_bytes(self.shards) or 1, 0
        max_bytes = min(context.config.read_bytes, context.budget.max_shard_bytes)
        ranges = [
            shards
            for adjacent_shards in _split_adjacent_shards(self.shards)
            for shards in group_by_byte_limit(adjacent_shards, max_bytes)
        ]
        prefetched_segments = None
        for shards, next_shards in pairwise([*ranges, []]):
            context.report_progress(loaded_bytes / total_bytes)
            loaded_bytes += _sum_bytes(shards)
            streams = [*map(list, prefetched_segments or _start_reads(context, shards))]
            # Prefetch the next range from other workers, unless it is one large shard.
            should_prefetch = 0 < _sum_bytes(next_shards) <= max_bytes
            prefetched_segments = _start_reads(context, next_shards) if should_prefetch else None
            for group in group_by_byte_limit(shards, context.config.cached_shard_bytes):
                for stream_index, loaded_segments in enumerate(streams):
                    records = _gather_records(group, stream_index, loaded_segments)
                    if group[-1] is shards[-1]:
                        loaded_segments.clear()
                    yield ShardRecords(stream_index, records, group[0].source.has_partial_clusters)


def create_shard_inputs(
    executor: Executor, shards: Sequence[Shard], task_count: int
) -> list[TaskInput[ShardGroup]]:
    """Divide `shards` evenly between at most `task_count` tasks."""
    ends = list(accumulate(shard.nbytes for shard in shards))
    groups: list[list[Shard]] = [[] for _ in range(task_count)]
    for shard, end in zip(shards, ends, strict=True):
        groups[(end - shard.nbytes // 2) * task_count // (ends[-1] + 1)].append(shard)
    return [
        TaskInput(
            ShardGroup(group),
            [
                (run[0].source.identity, _get_index_range(run))
                for run in _split_adjacent_shards(group)
            ],
            _sum_bytes(group),
        )
        for group in groups
        if group
    ]


def iter_segments(
    context: TaskContext, shard: Shard, stream_index: int, block_slice: slice
) -> Iterator[Words]:
    """Yield the records in a slice of the blocks of a shard that is too large to load."""
    indices = _get_index_range([shard])
    for block in shard.source.data.blocks[stream_index][block_slice]:
        if isinstance(block, MemoryBlock):
            yield block.get_segment(indices)
        else:
            (segments,) = context.backend.read_segments([block], indices, block.word_count)
            yield segments.words.copy()


def _start_reads(context: TaskContext, shards: Sequence[Shard]) -> list[Iterator[LoadedSegments]]:
    shuffle_data, indices = shards[0].source.data, _get_index_range(shards)
    return [
        context.backend.read_segments(
            [block for block in blocks if isinstance(block, FileBlock)],
            indices,
            shuffle_data.count_words(stream_index, indices),
        )
        for stream_index, blocks in enumerate(shuffle_data.blocks)
    ]


def _gather_records(
    shards: Sequence[Shard], stream_index: int, loaded_segments: Sequence[LoadedSegments]
) -> Words:
    """Return one stream of adjacent `shards`, from its memory blocks and from `loaded_segments`."""
    shuffle_data, indices = shards[0].source.data, _get_index_range(shards)
    blocks = [
        block for block in shuffle_data.blocks[stream_index] if isinstance(block, MemoryBlock)
    ]
    segments = [block.get_segment(indices) for block in blocks]
    segments += (segment for part in loaded_segments for segment in part.get_segments(indices))
    records = concatenate_blocks(segments)
    if len(records) != (word_count := shuffle_data.count_words(stream_index, indices)):
        raise BlockLostError(f"Shards {indices} have {len(records)} words, expected {word_count}")
    return np.require(records, requirements="A")  # A message buffer may be unaligned.


def _sum_bytes(shards: Sequence[Shard]) -> int:
    return sum(shard.nbytes for shard in shards)


def _split_adjacent_shards(shards: Sequence[Shard]) -> Iterator[list[Shard]]:
    runs = groupby(
        enumerate(shards), lambda entry: (entry[1].source, entry[1].shard_index - entry[0])
    )
    return ([shard for _, shard in run] for _, run in runs)


def _get_index_range(shards: Sequence[Shard]) -> range:
    return range(shards[0].shard_index, shards[-1].shard_index + 1)
