"""Assigns the partitions of a dataset to tasks, and reads them as encoded batches."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from math import ceil

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.counting.rules import LabelFlagger
from dask_pairs.counting.run_length import encode_runs
from dask_pairs.deploy.system_memory import release_free_memory
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import TaskContext, TaskInput
from dask_pairs.engine.job import (
    Batch,
    ColumnSpec,
    InputSplit,
    JobSpec,
    JobState,
    Stage,
    StepEstimate,
)
from dask_pairs.errors import InputError
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column import Column
from dask_pairs.records.column_encoder import ColumnEncoder, InvalidValueError, convert_weights
from dask_pairs.sources.base import ColumnRole, FlaggedValues, Partition, Values
from dask_pairs.sources.coalescing import RawBatch, iter_raw_batches
from dask_pairs.sources.schema import format_column_location

# The allocators retain several batches of freed memory. Below this fraction of the preferred shard
# limit, only the reserve for the compiler can hold those, and only if no kernel is compiled.
_LOW_LIMIT_FRACTION = 0.25


@dataclass(frozen=True)
class DatasetSplit:
    """Consecutive partitions of a dataset, with a spec for each of its columns."""

    partitions: Sequence[Partition]
    columns: Sequence[ColumnSpec]

    @property
    def row_count(self) -> int:
        return sum(partition.row_count for partition in self.partitions)

    def iter_batches(self, context: TaskContext) -> Iterator[Batch]:
        """Read and encode the rows. Raises InputError, naming the file, for an invalid value."""
        return map(BatchEncoder(self.columns).encode_batch, self.iter_raw_batches(context))

    def iter_raw_batches(self, context: TaskContext) -> Iterator[RawBatch]:
        """Read the rows, and report the progress."""
        total_rows, rows_read = self.row_count or 1, 0
        preferred_bytes = context.config.preferred_shard_limit
        has_low_limit = context.budget.max_shard_bytes < _LOW_LIMIT_FRACTION * preferred_bytes
        for raw_batch in iter_raw_batches(self.partitions, context.dependency_values):
            context.report_progress(rows_read / total_rows)
            rows_read += raw_batch.row_count
            yield raw_batch
            if has_low_limit and "dask_pairs.jit.compiler" in sys.modules:
                pa.default_memory_pool().release_unused()
                release_free_memory()

    def create_inputs(self, executor: Executor, bytes_per_row: int) -> list[TaskInput[InputSplit]]:
        """Divide the rows evenly. Splits are few, as each ends with a table to merge."""
        row_count = self.row_count
        task_count = executor.get_task_count(row_count * bytes_per_row)
        if any(partition.dependencies for partition in self.partitions):
            # Dask loads all dependencies of a task before it starts.
            max_bytes = executor.budget.max_aggregator_bytes // 2
            task_count = max(task_count, ceil(16 * row_count / max_bytes))
        groups = [self.partitions]
        if task_count > 1:
            split_rows = ceil(row_count / task_count)
            max_rows = split_rows // 8 + 1
            partitions = [
                part
                for partition in self.partitions
                for part in (
                    partition.split(max_rows) if partition.row_count > max_rows else [partition]
                )
            ]
            row_counts = np.array([partition.row_count for partition in partitions])
            task_indices = np.minimum(
                task_count - 1, (row_counts.cumsum() - row_counts // 2) // split_rows
            )
            runs = groupby(
                zip(task_indices.tolist(), partitions, strict=True), lambda pair: pair[0]
            )
            groups = [[partition for _, partition in run] for _, run in runs]
        inputs: list[TaskInput[InputSplit]] = []
        for index, group in enumerate(groups):
            split = DatasetSplit(group, self.columns)
            dependencies = [value for partition in group for value in partition.dependencies]
            identity = self.columns[0].key, index, task_count, split.row_count
            inputs.append(TaskInput(split, identity, split.row_count, dependencies))
        return inputs


@dataclass(frozen=True)
class ScanStage(Stage):
    """Creates the splits of a dataset that holds both clusterings. It runs no task."""

    dataset: DatasetSplit

    def run(self, state: JobState) -> None:
        state.splits = self.dataset.create_inputs(state.executor, state.job.record_bytes_per_row)

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        return []


def _encode_real_column(spec: ColumnSpec, values: Values) -> Column:
    from dask_pairs.records.real_values import encode_item_weights, encode_reals

    values = values.values if isinstance(values, FlaggedValues) else values
    return encode_item_weights(values) if spec.key[0] is ColumnRole.WEIGHT else encode_reals(values)


def _convert_kept_values(spec: ColumnSpec, values: Values) -> Values:
    """Return text for decimals and for Python numbers, which cannot be labels."""
    from dask_pairs.records.real_values import format_real_objects

    if spec.decimal_type is not None and not isinstance(values, FlaggedValues):
        # Readers narrow some batches to integers, and a join compares the text of equal numbers.
        array = values if isinstance(values, pa.Array) else pa.array(values)
        return array.cast(pa.large_string()).cast(spec.decimal_type).cast(pa.large_string())
    has_objects = isinstance(values, np.ndarray) and values.dtype == object
    return format_real_objects(np.asarray(values)) if has_objects else values


class BatchEncoder:
    """Encodes the batches of one task, and flags the labels that a rule names."""

    def __init__(self, columns: Sequence[ColumnSpec]) -> None:
        self._specs = columns
        self._encoders = [ColumnEncoder(spec.label_type) for spec in columns]
        self._flaggers = [LabelFlagger(spec.rule_labels, spec.label_type) for spec in columns]
        self._has_weights = any(spec.key[0] is ColumnRole.COUNT for spec in columns)

    def encode_batch(self, raw_batch: RawBatch) -> Batch:
        """Raises InputError, naming the column and the file, for an invalid value."""
        try:
            return self._encode_values(
                raw_batch, raw_batch.values, raw_batch.segments[0].source_names
            )
        except InputError:
            for segment in raw_batch.segments:  # The first one that fails names its file.
                self._encode_values(raw_batch, segment.values, segment.source_names)
            raise

    def _encode_values(
        self, raw_batch: RawBatch, batch_values: Sequence[Values], source_names: Sequence[str]
    ) -> Batch:
        columns, weights = {}, None
        row_count = item_count = raw_batch.row_count
        if not self._has_weights and (runs := encode_runs(batch_values)):
            batch_values, weights = runs
        for index, (spec, values) in enumerate(zip(self._specs, batch_values, strict=True)):
            try:
                if spec.key[0] is ColumnRole.COUNT:
                    weights, item_count = convert_weights(values)
                elif spec.is_real:
                    columns[spec.key] = _encode_real_column(spec, values)
                elif spec.key[0] is ColumnRole.KEEP:
                    columns[spec.key] = self._encode_column(
                        index, _convert_kept_values(spec, values)
                    )
                else:
                    columns[spec.key] = self._encode_column(index, values)
            except InvalidValueError as error:
                location = format_column_location(spec.name, source_names[index])
                raise InputError(t"{location} {error}") from None
        locate_column = partial(self._locate_column, raw_batch)
        return Batch(columns, weights, item_count, row_count, locate_column)

    def _encode_column(self, index: int, values: Values) -> Column:
        if not isinstance(values, FlaggedValues):
            return self._flaggers[index](self._encoders[index](values))
        if (flag := values.flags.max(initial=0)) > LabelFlag.SINGLETON:
            raise InvalidValueError(f"has the mark {flag}, which no saved table holds.")
        column = self._encode_column(index, values.values)
        rule_flags = 0 if column.flags is None else column.flags
        return column._replace(flags=np.where(values.flags != 0, values.flags, rule_flags))

    def _locate_column(self, raw_batch: RawBatch, spec: ColumnSpec, mask: NDArray[np.bool_]) -> str:
        ends = np.cumsum([segment.row_count for segment in raw_batch.segments])
        segment = raw_batch.segments[int(ends.searchsorted(mask.argmax(), "right"))]
        column_index = [column.key for column in self._specs].index(spec.key)
        return format_column_location(spec.name, segment.source_names[column_index])
