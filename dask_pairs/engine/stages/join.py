"""Joins two datasets by id: shuffles both, and presents each group of shards as a split."""

from collections import ChainMap, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import Reduction, TaskContext, TaskInput, merge_by_key
from dask_pairs.engine.job import (
    Batch,
    ColumnKey,
    ColumnSpec,
    InputSplit,
    InputStatistics,
    JobSpec,
    JobState,
    Stage,
    StepEstimate,
)
from dask_pairs.engine.shuffle.base import PartitionSpec, ShuffleData
from dask_pairs.engine.shuffle.coordinator import create_partition_spec, fit_shards
from dask_pairs.engine.shuffle.reader import ShardGroup, create_shard_inputs
from dask_pairs.engine.shuffle.writer import ShuffleWriter
from dask_pairs.engine.stages.join_spec import JoinSpec
from dask_pairs.engine.stages.scan import BatchEncoder, DatasetSplit
from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.labels import LabelFlag, LabelType
from dask_pairs.records.id_packing import IdPacker
from dask_pairs.records.label_array import LabelArray, encode_labels
from dask_pairs.records.word_format import Words
from dask_pairs.sources.coalescing import iter_raw_batches


class _ShuffledSide(NamedTuple):
    """The rows of one dataset. The stream of the other dataset is empty."""

    records: ShuffleData
    row_count: int
    example_id: str | None
    """An id of this side, formatted for error messages."""
    null_locations: dict[ColumnKey, str]
    """A file with nulls for each column that has any. The rules apply to them after the join."""


type _SidesByIndex = dict[int, _ShuffledSide]


class TruthCache(dict[tuple[LabelType, ...], tuple[IdPacker | None, _ShuffledSide]]):
    """The shuffled truth for each encoding of its columns, which depends on the other side."""


@dataclass(frozen=True)
class JoinStage(Stage):
    sides: Sequence[DatasetSplit]
    dataset_names: Sequence[str]
    truth_cache: TruthCache | None = None
    keeps_ids: bool = False
    """Whether the batches of the splits include the id columns."""

    def run(self, state: JobState) -> None:
        executor = state.executor
        columns = [side.columns for side in self.sides]
        join_spec = JoinSpec(columns, self.dataset_names, state.job.rules, keeps_ids=self.keeps_ids)
        cache_key = tuple(column.label_type for column in columns[0])
        id_packer, truth = (self.truth_cache or TruthCache()).get(cache_key, (None, None))
        if truth:
            join_spec = replace(join_spec, id_packer=id_packer)
        elif join_spec.id_column_count > 1 and not self.keeps_ids:
            join_spec = replace(join_spec, id_packer=self._create_id_packer(join_spec, executor))
        key_field_counts = [join_spec.id_field_count] * 2
        spec = create_partition_spec(
            executor, join_spec.field_counts, key_field_counts, self._estimate_record_bytes()
        )
        if truth:
            spec = truth.records.spec._replace(field_counts=spec.field_counts)
        elif join_spec.id_packer:
            # The spec identifies stored tasks, whose shards depend on the encoding of the ids.
            spec = spec._replace(seed=spec.seed ^ join_spec.id_packer.compute_checksum())
        inputs = [
            TaskInput((side_index, split), (side_index, identity, spec), weight, dependencies)
            for side_index, side in enumerate(self.sides)
            if side_index or not truth
            for split, identity, weight, dependencies in side.create_inputs(
                executor, _get_row_bytes(side)
            )
        ]
        shuffled_sides = executor.map_reduce(_ShuffleSides(join_spec, spec), inputs)
        truth, pred = truth or shuffled_sides[0], shuffled_sides[1]
        if self.truth_cache is not None:
            self.truth_cache[cache_key] = join_spec.id_packer, truth
        records, total_row_count, _, null_locations = _merge_parts([pred, truth])
        shards = fit_shards(executor, records, partial(_validate_sample, join_spec))
        row_count = max(truth.row_count, pred.row_count)
        total_bytes = sum(shard.nbytes for shard in shards)
        task_count = executor.get_task_count(row_count * state.job.record_bytes_per_row)
        splits: list[TaskInput[InputSplit]] = []
        for group, identity, byte_count, _ in create_shard_inputs(executor, shards, task_count):
            split_row_count = int(row_count * byte_count / (total_bytes or 1)) + 1
            split = _JoinSplit(join_spec, group, split_row_count, null_locations)
            splits.append(TaskInput(split, identity, byte_count))
        state.splits, state.joined_row_count = splits, total_row_count

        # A closure over `state` would be a reference cycle that keeps the blocks after the job.
        sources = set() if state.job.rereads_splits else {shard.source for shard in shards}

        def finish_join(statistics: InputStatistics) -> None:
            for source in sources:
                is_cached = self.truth_cache is not None and source.data is records
                executor.release_files(pred.records if is_cached else source.data)
            _validate_overlap(join_spec, truth.example_id, pred.example_id, statistics)

        state.on_splits_counted = finish_join

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        task_count = sum(
            len(side.create_inputs(executor, _get_row_bytes(side))) for side in self.sides
        )
        return [StepEstimate(_ShuffleSides.stage_name, task_count, self._estimate_record_bytes())]

    def _create_id_packer(self, join_spec: JoinSpec, executor: Executor) -> IdPacker | None:
        """Sample the ids at intervals, as the rows may be sorted. Return None for a small input."""
        truth, config = self.sides[0], executor.config
        sample_count, sample_rows = config.id_sample_count, slice(config.id_sample_row_count)
        if truth.row_count * _get_row_bytes(truth) < sample_count * config.min_task_bytes:
            return None
        max_rows = truth.row_count // sample_count + 1
        partitions = [
            part
            for partition in truth.partitions
            if not partition.dependencies
            for part in (
                partition.split(max_rows) if partition.row_count > max_rows else [partition]
            )
        ]
        batches = (
            BatchEncoder(truth.columns).encode_batch(raw_batch)
            for partition in partitions[:: len(partitions) // sample_count or 1]
            for raw_batch in islice(iter_raw_batches([partition], ()), 1)
        )
        return IdPacker.from_samples(
            [column.take(sample_rows) for column in join_spec.get_id_columns(0, batch)]
            for batch in batches
        )

    def _estimate_record_bytes(self) -> int:
        return sum(side.row_count * _get_row_bytes(side) for side in self.sides)


def _get_row_bytes(side: DatasetSplit) -> int:
    return sum(column.label_bytes for column in side.columns)


@dataclass(frozen=True)
class _ShuffleSides(Reduction[tuple[int, InputSplit], _SidesByIndex]):
    stage_name = "Sharding ids"
    join_spec: JoinSpec
    spec: PartitionSpec

    def map(self, context: TaskContext, value: tuple[int, InputSplit]) -> _SidesByIndex:
        side_index, split = value
        join_spec, writer = self.join_spec, ShuffleWriter(context, self.spec)
        row_count, example_id, null_locations = 0, None, dict[ColumnKey, str]()
        for batch in split.iter_batches(context):
            row_count += batch.row_count
            for records in join_spec.serialize_batch(side_index, batch):
                writer.add_records(side_index, records)
            if example_id is None:
                example_id = join_spec.format_id(join_spec.get_id_columns(side_index, batch), 0)
            for spec in join_spec.columns[side_index]:
                column = batch.columns.get(spec.key)
                if spec.key in null_locations or not column or column.flags is None:
                    continue
                if (is_null := column.flags == LabelFlag.NULL).any():
                    null_locations[spec.key] = batch.locate_column(spec, is_null)
        return {side_index: _ShuffledSide(writer.close(), row_count, example_id, null_locations)}

    def merge(self, context: TaskContext, results: Sequence[_SidesByIndex]) -> _SidesByIndex:
        return merge_by_key(results, _merge_parts)


def _merge_parts(parts: Sequence[_ShuffledSide]) -> _ShuffledSide:
    return _ShuffledSide(
        ShuffleData.concatenate([part.records for part in parts]),
        sum(part.row_count for part in parts),
        next((part.example_id for part in parts if part.example_id), None),
        dict(ChainMap(*(part.null_locations for part in parts))),
    )


@dataclass(frozen=True)
class _JoinSplit:
    join_spec: JoinSpec
    shards: ShardGroup
    row_count: int
    null_locations: Mapping[ColumnKey, str]

    def iter_batches(self, context: TaskContext) -> Iterator[Batch]:
        for sides in batched(self.shards.iter_records(context), 2, strict=True):
            for joined_sides in self.join_spec.join_records([side.records for side in sides]):
                columns = self.join_spec.gather_columns(joined_sides)
                weights, item_count = self.join_spec.extract_weights(joined_sides, columns)
                row_count = len(joined_sides[0].offsets)
                yield Batch(columns, weights, item_count, row_count, self._locate_column)

    def _locate_column(self, spec: ColumnSpec, mask: NDArray[np.bool_]) -> str:
        return self.null_locations[spec.key]


def _validate_sample(join_spec: JoinSpec, samples: list[Words]) -> list[LabelArray]:
    """Return no heavy keys, or raise InputError for an id with conflicting rows.

    Only such an id makes a shard that cannot shrink, as repartitioning combines equal records.
    """
    deque(join_spec.join_records(samples), maxlen=0)
    return [encode_labels([], LabelType.INT)] * 2


def _validate_overlap(
    join_spec: JoinSpec, truth_id: str | None, pred_id: str | None, statistics: InputStatistics
) -> None:
    """Raise InputError if both datasets have rows, but no id in common."""
    flag_pairs = statistics.flag_pair_counts[0]
    if truth_id and pred_id and all(LabelFlag.ABSENT in flags for flags in +flag_pairs):
        truth_location, pred_location = map(join_spec.format_id_location, (0, 1))
        raise InputError(
            t"No id is in both datasets. {truth_location} has ids such as {truth_id}. "
            t"{pred_location} has ids such as {pred_id}. Check that "
            t"{OptionName('on')} and {OptionName('pred_on')} name columns with the same ids."
        )
