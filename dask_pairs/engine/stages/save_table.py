"""Writes the cells of the table as Parquet parts, which the runner then commits."""

from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dask_pairs.engine.counted_tables import CellSource
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import ListReduction, TaskContext, TaskInput
from dask_pairs.engine.job import JobSpec, JobState, Stage, StepEstimate
from dask_pairs.errors import InputError
from dask_pairs.records.group_by import aggregate_records
from dask_pairs.records.serialization import (
    concatenate_and_clear,
    group_by_byte_limit,
    parse_records,
)
from dask_pairs.records.word_format import Words

if TYPE_CHECKING:
    from dask_pairs.storage.staged_dataset import StagedPart
    from dask_pairs.storage.table_format import TableWriter


@dataclass(frozen=True)
class SaveTableStage(Stage, ListReduction[tuple[int, CellSource], "StagedPart"]):
    stage_name = "Saving"
    is_reusable = False  # A failed run removes its staged parts.
    job: JobSpec
    writer: TableWriter
    has_flags: bool
    """Whether any cluster may have a flag instead of a label."""

    def run(self, state: JobState) -> None:
        inputs = [
            TaskInput((task_index, task_input.value), progress_weight=task_input.progress_weight)
            for task_index, task_input in enumerate(state.tables.create_inputs())
        ]
        state.saved_parts[self.writer] = state.tables.executor.map_reduce(self, inputs)

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        return [
            StepEstimate(
                self.stage_name, executor.get_task_count(job.estimated_record_bytes, is_reduce=True)
            )
        ]

    def map(self, context: TaskContext, value: tuple[int, CellSource]) -> list[StagedPart]:
        task_index, source = value
        blocks = chain.from_iterable(
            aggregate_records([records], 2)
            for table_index, records, _ in source.iter_records(context)
            if table_index == 0 and len(records)
        )
        groups = group_by_byte_limit(blocks, context.budget.max_shard_bytes // 2)
        return [
            self.writer.write_part(f"{task_index:05}-{part_index:04}", self._to_columns(group))
            for part_index, group in enumerate(groups)
        ]

    def _to_columns(self, blocks: list[Words]) -> dict[str, pa.Array]:
        cells = parse_records(concatenate_and_clear(blocks), 2)
        columns, flag_columns = {}, {}
        for index, (side, spec) in enumerate(
            (("truth", self.job.truth), ("pred", self.job.preds[0]))
        ):
            columns[side] = cells.get_field(index).to_arrow(spec.label_type)
            if columns[side] is None:
                raise InputError(
                    f"The table cannot be saved: no one Parquet type holds all the labels of "
                    f"{spec.name!r}. Give them one type, such as text."
                )
            if self.has_flags:
                flag_columns[f"{side}_mark"] = _to_arrow(cells.get_field(index).get_flags())
        return columns | {"count": _to_arrow(cells.weights)} | flag_columns


def _to_arrow(values: np.ndarray) -> pa.Array:
    """Unlike `pa.array`, this does not import pandas."""
    arrow_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(arrow_type, len(values), [None, pa.py_buffer(values)])
