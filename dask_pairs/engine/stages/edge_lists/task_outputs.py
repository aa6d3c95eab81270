"""The result type of all edge list tasks: shuffled streams, stored arrays and totals."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from uuid import uuid4

import numpy as np

from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import Reduction, TaskContext, TaskInput
from dask_pairs.engine.shuffle.base import MemoryBlock, PartitionSpec, ShuffleData
from dask_pairs.engine.shuffle.reader import Shard, ShardGroup, ShardSet, iter_segments
from dask_pairs.engine.shuffle.writer import ShuffleWriter
from dask_pairs.graph.record_columns import pack_columns
from dask_pairs.records.column import Column
from dask_pairs.records.serialization import concatenate_blocks, group_by_byte_limit
from dask_pairs.records.word_format import NO_WORDS, Words

# A byte of ids costs about this many times as much as a byte that is counted.
_TASK_COST_FACTOR = 4


@dataclass
class TaskOutputs:
    """The outputs of one or more tasks. An unwritten stream is empty."""

    streams: dict[Hashable, ShuffleData] = field(default_factory=dict)
    counts: Counter[Hashable] = field(default_factory=Counter)
    examples: dict[Hashable, str] = field(default_factory=dict)
    """Text for error messages. A merge keeps the first value of each key."""
    token: int = field(default_factory=lambda: uuid4().int)
    """Differs whenever a task ran again. Node numbers depend on the order of records, which may
    then differ too, so the token is part of the identity of every task that reads these outputs."""

    @property
    def nbytes(self) -> int:
        return sum(shuffle_data.nbytes for shuffle_data in self.streams.values())

    @staticmethod
    def combine(parts: Sequence[TaskOutputs]) -> TaskOutputs:
        streams, outputs = defaultdict[Hashable, list[ShuffleData]](list), TaskOutputs(token=0)
        for part in parts:
            outputs.counts.update(part.counts)
            outputs.examples = part.examples | outputs.examples
            outputs.token += part.token
            for key, shuffle_data in part.streams.items():
                streams[key].append(shuffle_data)
        for key, values in streams.items():
            outputs.streams[key] = ShuffleData.concatenate(values) if values[1:] else values[0]
        return outputs

    def store_words(
        self, context: TaskContext, key: Hashable, words: Words, offsets: Words | None = None
    ) -> None:
        """Append `words` to a stream, as one shard or as the shards that `offsets` delimits."""
        if not len(words):
            return
        offsets = np.array([0, len(words)]) if offsets is None else offsets
        is_reserved = context.backend.reserve_memory(words)
        block = MemoryBlock(words, offsets, is_reserved)
        blocks = [block if is_reserved else context.output_file.write_block(block)]
        spec = PartitionSpec((1,), (1,), len(offsets) - 1, 0)
        shuffle_data = ShuffleData(spec, [blocks], np.diff(offsets)[np.newaxis], True)
        previous_data = self.streams.get(key)
        self.streams[key] = (
            ShuffleData.concatenate([previous_data, shuffle_data])
            if previous_data
            else shuffle_data
        )

    def get_shard_bytes(self, key: Hashable, shard_index: int) -> int:
        shuffle_data = self.streams.get(key)
        return 8 * int(shuffle_data.word_counts[0, shard_index]) if shuffle_data else 0

    def load_shard(self, context: TaskContext, key: Hashable, shard_index: int = 0) -> Words:
        """Return one shard of a stream, which may be a view of a block and must not be modified."""
        if not (byte_count := self.get_shard_bytes(key, shard_index)):
            return NO_WORDS
        first_block, *other_blocks = self.streams[key].blocks[0]
        if isinstance(first_block, MemoryBlock) and not other_blocks:  # Saves the reader's set-up.
            return first_block.get_segment(range(shard_index, shard_index + 1))
        shard = Shard(ShardSet(self.streams[key], key), shard_index, byte_count)
        return next(ShardGroup([shard]).iter_records(context)).records

    def iter_chunks(self, context: TaskContext, key: Hashable, shard_index: int) -> Iterator[Words]:
        """Yield one shard in chunks of about the shard limit, even if it has a heavy key."""
        byte_count = self.get_shard_bytes(key, shard_index)
        if byte_count > (max_bytes := context.budget.max_shard_bytes):
            shard = Shard(ShardSet(self.streams[key], key), shard_index, byte_count)
            segments = iter_segments(context, shard, 0, slice(None))
            for group in group_by_byte_limit(filter(len, segments), max_bytes // 2):
                context.report_progress(0.0)
                yield concatenate_blocks(group)
        elif byte_count:
            yield self.load_shard(context, key, shard_index)

    def release_files(self, executor: Executor) -> None:
        for shuffle_data in self.streams.values():
            executor.release_files(shuffle_data)

    def release_streams(self, executor: Executor) -> None:
        """Remove the files of all streams, and drop their blocks in memory."""
        self.release_files(executor)
        self.streams.clear()

    def select_streams(self, keys: Iterable[Hashable]) -> TaskOutputs:
        """Return a copy with only the streams `keys`, so that the others can be freed."""
        return replace(
            self, streams={key: self.streams[key] for key in keys if key in self.streams}
        )


class OutputsReduction[I](Reduction[I, TaskOutputs]):
    def merge(self, context: TaskContext, results: Sequence[TaskOutputs]) -> TaskOutputs:
        return TaskOutputs.combine(results)


@dataclass
class ColumnWriter:
    """Shuffles rows by their first column, with the shard count and the seed of `spec`."""

    context: TaskContext
    spec: PartitionSpec
    field_count: int

    @cached_property
    def _writer(self) -> ShuffleWriter:
        return ShuffleWriter(self.context, self.spec._replace(field_counts=(self.field_count,)))

    def add_columns(self, columns: Sequence[Column]) -> None:
        for records in pack_columns(columns) if len(columns[0].values) else ():
            self.add_records(records)

    def add_records(self, records: Words) -> None:
        self._writer.add_records(0, records)

    def close(self) -> ShuffleData:
        return self._writer.close()


def get_range_task_count(executor: Executor, byte_count: int) -> int:
    """Return how many tasks should share the shards of `byte_count` bytes."""
    # The factor gives a small input more threads, but must not split a large one further.
    small_bytes = min(_TASK_COST_FACTOR * byte_count, executor.config.max_task_bytes)
    return executor.get_task_count(max(byte_count, small_bytes))


def create_range_inputs(
    executor: Executor, shard_count: int, byte_count: int, identity: object
) -> list[TaskInput[range]]:
    """Divide the indices of `shard_count` shards, of `byte_count` bytes in all, between tasks."""
    task_count = min(shard_count, get_range_task_count(executor, byte_count))
    bounds = [shard_count * index // task_count for index in range(task_count + 1)]
    shard_ranges = [range(start, stop) for start, stop in pairwise(bounds)]
    return [TaskInput(shards, (identity, shards), len(shards)) for shards in shard_ranges]


def iter_with_progress[T](context: TaskContext, values: Sequence[T]) -> Iterator[T]:
    for index, value in enumerate(values):
        context.report_progress(index / len(values))
        yield value
