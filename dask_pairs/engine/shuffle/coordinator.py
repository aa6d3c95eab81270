"""Chooses the shard count of a shuffle, and repartitions the shards that exceed the limit."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import ceil
from typing import NamedTuple

from dask_pairs.engine.executors.base import Executor, logger
from dask_pairs.engine.executors.tasks import (
    ListReduction,
    Reduction,
    TaskContext,
    TaskInput,
    merge_by_key,
)
from dask_pairs.engine.shuffle.base import PartitionSpec, ShuffleData
from dask_pairs.engine.shuffle.reader import Shard, ShardSet, iter_segments
from dask_pairs.engine.shuffle.writer import ShuffleWriter
from dask_pairs.errors import LimitError, OptionName
from dask_pairs.records.group_by import aggregate_records
from dask_pairs.records.hashing import derive_seed
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.serialization import concatenate_blocks, group_by_byte_limit
from dask_pairs.records.skew import find_heavy_keys, split_heavy_keys
from dask_pairs.records.word_format import Words
from dask_pairs.summarizing.accumulator import TableSpec

# Takes a sample of each stream of a shard, and returns the keys that hashing cannot divide.
type HeavyKeyDetector = Callable[[list[Words]], list[LabelArray]]


def create_partition_spec(
    executor: Executor,
    field_counts: Sequence[int],
    key_field_counts: Sequence[int],
    byte_count: float,
    round_index: int = 0,
) -> PartitionSpec:
    """Choose the shard count for about `byte_count` bytes of records."""
    config = executor.config
    max_shard_bytes = executor.budget.max_shard_bytes
    if executor.checkpoint and round_index == 0:  # Later rounds must fit the present budget.
        max_shard_bytes = executor.checkpoint.max_shard_bytes
    shard_count = max(
        int(byte_count / (config.shard_fill_fraction * max_shard_bytes)) + 1,
        min(config.max_cached_shard_count, int(byte_count / config.cached_shard_bytes)),
        1
        if round_index
        else 1 + config.shards_per_task * (executor.get_task_count(byte_count) - 1),
    )
    shard_count = min(shard_count, config.max_shard_count)
    return PartitionSpec(
        tuple(field_counts), tuple(key_field_counts), shard_count, derive_seed(round_index)
    )


def create_cluster_spec(
    executor: Executor, tables: Sequence[TableSpec], byte_count: int
) -> PartitionSpec:
    """Return a spec with a stream for each table, keyed by all but the last field."""
    field_counts = [table.field_count for table in tables]
    key_field_counts = [count - 1 for count in field_counts]
    return create_partition_spec(executor, field_counts, key_field_counts, byte_count)


def fit_cluster_shards(executor: Executor, shuffle_data: ShuffleData) -> list[Shard]:
    """As `fit_shards`, for data with a spec from `create_cluster_spec`."""
    return fit_shards(
        executor, shuffle_data, partial(_find_heavy_clusters, shuffle_data.spec.field_counts)
    )


def _find_heavy_clusters(field_counts: Sequence[int], samples: list[Words]) -> list[LabelArray]:
    return list(map(find_heavy_keys, samples, field_counts, strict=True))


def fit_shards(
    executor: Executor, shuffle_data: ShuffleData, detect_heavy_keys: HeavyKeyDetector
) -> list[Shard]:
    """Return the shards of `shuffle_data`, after repartitioning until each fits in a task.

    The records of a heavy key are partitioned by all their fields. Raises LimitError if a single
    record exceeds the shard limit.
    """
    max_bytes = executor.budget.max_shard_bytes
    fitting_shards, shards = list[Shard](), ShardSet(shuffle_data, shuffle_data.spec).list_shards()
    for round_index in range(1, executor.config.max_repartition_rounds):
        fitting_shards += (shard for shard in shards if shard.nbytes <= max_bytes)
        if not (shards := [shard for shard in shards if shard.nbytes > max_bytes]):
            return fitting_shards
        logger.info("Repartitioning %d shards that exceed %d bytes", len(shards), max_bytes)
        shards = _repartition_shards(executor, shards, detect_heavy_keys, round_index)
    raise LimitError(
        t"Some labels are too long to count in shards of {max_bytes:,} bytes. "
        t"Raise {OptionName('memory_limit')}."
    )


class _RepartitionInput(NamedTuple):
    shard_number: int
    shard: Shard
    block_slice: slice
    heavy_keys: list[LabelArray]
    specs: list[PartitionSpec]
    """For the regular records and, if there are heavy keys, for heavy key records."""


def _repartition_shards(
    executor: Executor, shards: list[Shard], detect_heavy_keys: HeavyKeyDetector, round_index: int
) -> list[Shard]:
    samples = [TaskInput(shard, (shard.source.identity, shard.shard_index)) for shard in shards]
    heavy_keys_by_shard = executor.map_reduce(_SampleHeavyKeys(detect_heavy_keys), samples)
    inputs, total_bytes = [], sum(shard.nbytes for shard in shards)
    for shard_number, (shard, heavy_keys) in enumerate(
        zip(shards, heavy_keys_by_shard, strict=True)
    ):
        field_counts, key_field_counts, _, _ = shard.source.data.spec
        keys = [key_field_counts]
        if any(map(len, heavy_keys)) and not shard.source.has_partial_clusters:
            keys.append(field_counts)
        specs = [
            create_partition_spec(executor, field_counts, key, shard.nbytes, round_index)
            for key in keys
        ]
        task_count = ceil(executor.get_task_count(total_bytes) * shard.nbytes / total_bytes)
        for task_index in range(task_count):
            value = _RepartitionInput(
                shard_number, shard, slice(task_index, None, task_count), heavy_keys, specs
            )
            inputs.append(TaskInput(value, progress_weight=shard.nbytes / task_count))
    smaller_shards = []
    for (shard_number, spec_index), shuffle_data in executor.map_reduce(
        _Repartition(), inputs
    ).items():
        shard = shards[shard_number]
        digest = hashlib.sha256(
            b"|".join(keys.words.tobytes() for keys in heavy_keys_by_shard[shard_number])
        )
        identity = shard.source.identity, shard.shard_index, digest.hexdigest(), shuffle_data.spec
        is_partial = shard.source.has_partial_clusters or spec_index > 0
        smaller_shards += ShardSet(shuffle_data, identity, is_partial).list_shards()
    return smaller_shards


@dataclass(frozen=True)
class _SampleHeavyKeys(ListReduction[Shard, list[LabelArray]]):
    stage_name = "Sampling"
    detect_heavy_keys: HeavyKeyDetector

    def map(self, context: TaskContext, value: Shard) -> list[list[LabelArray]]:
        samples, stream_count = [], len(value.source.data.blocks)
        for stream_index in range(stream_count):
            segments, remaining_bytes = [], context.budget.max_shard_bytes // 4 // stream_count
            # A stride spreads the sample over the input, which may be sorted.
            stride = min(64, 1 + value.nbytes // max(1, remaining_bytes))
            for segment in chain.from_iterable(
                iter_segments(context, value, stream_index, slice(start, None, stride))
                for start in range(stride)
            ):
                segments.append(segment)
                if (remaining_bytes := remaining_bytes - segment.nbytes) <= 0:
                    break
            samples.append(concatenate_blocks(segments))
        return [self.detect_heavy_keys(samples)]


type _RepartitionOutput = dict[tuple[int, int], ShuffleData]


class _Repartition(Reduction[_RepartitionInput, _RepartitionOutput]):
    stage_name = "Repartitioning"
    is_reusable = False  # Which records a slice of blocks holds differs between attempts.

    def map(self, context: TaskContext, value: _RepartitionInput) -> _RepartitionOutput:
        writers = [ShuffleWriter(context, spec) for spec in value.specs]
        for stream_index, field_count in enumerate(value.specs[0].field_counts):
            segments = iter_segments(context, value.shard, stream_index, value.block_slice)
            for group in group_by_byte_limit(segments, context.budget.max_shard_bytes // 2):
                context.report_progress(0.0)
                # Aggregating equal records is what shrinks a shard that one cell dominates.
                for records in aggregate_records(group, field_count):
                    heavy_keys = value.heavy_keys[stream_index]
                    parts = (
                        split_heavy_keys(records, field_count, heavy_keys)
                        if writers[1:]
                        else [records]
                    )
                    for writer, part in zip(writers, parts, strict=True):
                        writer.add_records(stream_index, part)
        return {(value.shard_number, index): writer.close() for index, writer in enumerate(writers)}

    def merge(
        self, context: TaskContext, results: Sequence[_RepartitionOutput]
    ) -> _RepartitionOutput:
        return merge_by_key(results, ShuffleData.concatenate)
