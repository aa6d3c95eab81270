"""The map side of a shuffle: buffers the records of one task, and partitions them into blocks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from dask_pairs.engine.executors.tasks import TaskContext
from dask_pairs.engine.shuffle.base import (
    BlockLostError,
    FileBlock,
    MemoryBlock,
    PartitionSpec,
    ShuffleBlock,
    ShuffleData,
)
from dask_pairs.records.group_by import aggregate_records
from dask_pairs.records.partitioning import hash_partition
from dask_pairs.records.serialization import concatenate_blocks, group_by_byte_limit
from dask_pairs.records.word_format import NO_WORDS, Words

# Equal records are combined once they take this many times `max_combined_bytes`.
_COMPACTION_FACTOR = 1.5
# Blocks of this many segments are large enough for huge pages.
_MIN_SEGMENTS_PER_BLOCK = 256


class ShuffleWriter:
    """Writes blocks to the shuffle memory until it is full, and then to the task's file.

    With `combine`, blocks stay in the task's own memory for as long as adding up equal records
    keeps them small. A table with few cells therefore needs no disk, whatever its row count.
    """

    def __init__(self, context: TaskContext, spec: PartitionSpec, combine: bool = False) -> None:
        self._context, self._spec, self._is_combining = context, spec, combine
        stream_count = len(spec.field_counts)
        self._stored_blocks: list[list[ShuffleBlock]] = [[] for _ in range(stream_count)]
        self._stored_word_counts = np.zeros((stream_count, spec.shard_count), np.int64)
        self._task_blocks: list[list[MemoryBlock]] = [[] for _ in range(stream_count)]
        self._task_bytes = 0
        self._buffers, self._buffer_sizes = [NO_WORDS] * stream_count, [0] * stream_count
        self._partition_buffer = NO_WORDS

    def add_records(self, stream_index: int, records: Words) -> None:
        """Copy `records` into the stream."""
        start = self._buffer_sizes[stream_index]
        if start + len(records) > len(self._buffers[stream_index]):
            self._flush_buffer(stream_index)
            start, capacity = 0, self._get_buffer_capacity()
            if len(records) > capacity // 2:
                self._partition_records(stream_index, records)
                return
            if len(self._buffers[stream_index]) < capacity:
                self._buffers[stream_index] = np.empty(capacity, np.int64)
        self._buffers[stream_index][start : start + len(records)] = records
        self._buffer_sizes[stream_index] = start + len(records)

    def add_data(self, parts: Sequence[ShuffleData]) -> None:
        """Take ownership of the blocks of other tasks, as a merge does."""
        if any(part.has_overflowed for part in parts):
            self._stop_combining()
        task_blocks = []
        for part in parts:
            self._stored_word_counts += part.word_counts
            for stream_index, blocks in enumerate(part.blocks):
                for block in blocks:
                    if isinstance(block, MemoryBlock) and not block.is_reserved:
                        self._stored_word_counts[stream_index] -= np.diff(block.offsets)
                        task_blocks.append((stream_index, block))
                    else:
                        self._stored_blocks[stream_index].append(block)
        # Blocks from a checkpoint are in files, but may still be few enough to combine.
        self._add_task_bytes(sum(part.nbytes for part in parts if part.file_paths))
        for stream_index, block in task_blocks:
            # A merge is serial, so it leaves the combining to the shards if it can.
            is_reserved = self._context.backend.reserve_memory(block.words, 0.5)
            self._add_block(stream_index, block._replace(is_reserved=is_reserved))

    def close(self) -> ShuffleData:
        """Return all blocks."""
        for stream_index in range(len(self._buffers)):
            self._flush_buffer(stream_index)
        context, has_overflowed = self._context, not self._is_combining
        # As part of the stored result, large blocks would be written again by a merge in each run.
        if context.output_file.is_checkpointed and self._task_bytes > context.config.min_task_bytes:
            self._stop_combining()
        for stream_index, blocks in enumerate(self._task_blocks):
            for block in blocks:
                self._stored_blocks[stream_index].append(block)
                self._stored_word_counts[stream_index] += np.diff(block.offsets)
        return ShuffleData(
            self._spec, self._stored_blocks, self._stored_word_counts, has_overflowed
        )

    def _get_buffer_capacity(self) -> int:
        segment_count = max(_MIN_SEGMENTS_PER_BLOCK, self._spec.shard_count)
        max_bytes = self._context.budget.max_shard_bytes // (2 if self._is_combining else 1)
        preferred_bytes = segment_count * self._context.config.segment_bytes
        return min(preferred_bytes, max_bytes // len(self._buffers)) // 8

    def _flush_buffer(self, stream_index: int) -> None:
        if word_count := self._buffer_sizes[stream_index]:
            self._buffer_sizes[stream_index] = 0
            self._partition_records(stream_index, self._buffers[stream_index][:word_count])

    def _partition_records(self, stream_index: int, records: Words) -> None:
        output = np.empty(len(records), np.int64)
        is_reserved = not self._is_combining and self._context.backend.reserve_memory(output)
        if not (self._is_combining or is_reserved):
            # The block is spilled, so reusing an array avoids the page faults of a new one.
            if len(self._partition_buffer) < len(records):
                capacity = max(len(records), self._get_buffer_capacity())
                self._partition_buffer = np.empty(capacity, np.int64)
            output = self._partition_buffer[: len(records)]
        spec = self._spec
        field_count, key_count = (
            spec.field_counts[stream_index],
            spec.key_field_counts[stream_index],
        )
        _, offsets = hash_partition(
            records, field_count, key_count, spec.shard_count, spec.seed, output
        )
        block = MemoryBlock(output, offsets, is_reserved)
        (self._add_block if self._is_combining else self._store_block)(stream_index, block)

    def _add_block(self, stream_index: int, block: MemoryBlock) -> None:
        if block.is_reserved or not self._is_combining:
            is_reserved = block.is_reserved or self._context.backend.reserve_memory(block.words)
            self._store_block(stream_index, block._replace(is_reserved=is_reserved))
            return
        self._task_blocks[stream_index].append(block)
        self._add_task_bytes(block.words.nbytes)

    def _add_task_bytes(self, byte_count: int) -> None:
        self._task_bytes += byte_count
        max_bytes = _COMPACTION_FACTOR * self._context.budget.max_combined_bytes
        if self._is_combining and self._task_bytes > max_bytes:
            # A lost block is an error only if a later stage reads it.
            with suppress(BlockLostError):
                if self._combine_blocks():
                    return
            self._stop_combining()

    def _store_block(self, stream_index: int, block: MemoryBlock) -> None:
        self._stored_word_counts[stream_index] += np.diff(block.offsets)
        stored_block = block if block.is_reserved else self._context.output_file.write_block(block)
        self._stored_blocks[stream_index].append(stored_block)

    def _stop_combining(self) -> None:
        self._is_combining = False
        for stream_index, blocks in enumerate(self._task_blocks):
            while blocks:
                self._add_block(stream_index, blocks.pop())

    def _combine_blocks(self) -> bool:
        """Sum equal records, shard by shard. Returns False once they are projected not to fit."""
        max_bytes, shard_count = self._context.budget.max_combined_bytes, self._spec.shard_count
        backend = self._context.backend
        shards: list[list[Words]] = [[] for _ in self._task_blocks]
        input_bytes = output_bytes = 0
        file_blocks = [
            [block for block in blocks if isinstance(block, FileBlock)]
            for blocks in self._stored_blocks
        ]
        for shard_index in range(shard_count):
            for stream_index, blocks in enumerate(self._task_blocks):
                indices = range(shard_index, shard_index + 1)
                word_count = int(self._stored_word_counts[stream_index, shard_index])
                loaded_segments = backend.read_segments(
                    file_blocks[stream_index], indices, word_count
                )
                segments = [block.get_segment(indices) for block in blocks]
                segments += (part.words for part in loaded_segments)
                records = concatenate_blocks([*self._aggregate_segments(stream_index, segments)])
                shards[stream_index].append(records)
                input_bytes += sum(segment.nbytes for segment in segments)
                output_bytes += records.nbytes
            # Shards have similar sizes, so the first few show whether all will fit.
            fraction = max((shard_index + 1) / shard_count, input_bytes / self._task_bytes)
            if output_bytes > max_bytes * min(1.0, max(1 / 16, 1.25 * fraction)):
                return False
        if any(file_blocks):  # Under a checkpoint, all stored blocks are in files.
            self._stored_blocks = [[] for _ in shards]
            self._stored_word_counts[:] = 0
        self._task_blocks, self._task_bytes = [[] for _ in shards], output_bytes
        for blocks, segments in zip(self._task_blocks, shards, strict=True):
            offsets = np.cumsum([0, *map(len, segments)])
            blocks.append(MemoryBlock(np.concatenate(segments), offsets))
        return True

    def _aggregate_segments(self, stream_index: int, segments: list[Words]) -> Iterator[Words]:
        for group in group_by_byte_limit(segments, self._context.budget.max_combined_bytes):
            yield from aggregate_records(group, self._spec.field_counts[stream_index])
