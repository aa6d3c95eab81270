"""Checks a job, or describes its plan, without counting."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from math import ceil

from dask_pairs.engine.checkpoint import Checkpoint
from dask_pairs.engine.job import ColumnKey
from dask_pairs.engine.planner import create_dataset_splits, create_plan
from dask_pairs.engine.runner import (
    JobRequest,
    create_executor,
    create_writers,
    get_input_fingerprint,
    open_job_inputs,
)
from dask_pairs.engine.stages.scan import BatchEncoder, DatasetSplit
from dask_pairs.errors import RereadRequired
from dask_pairs.model.options import Resources, parse_size
from dask_pairs.model.plan_description import PlanDescription, StageDescription
from dask_pairs.sources.base import ColumnRole
from dask_pairs.sources.coalescing import iter_raw_batches

_SAMPLED_PARTITION_COUNT = 4
# Repartitioning a heavy key writes its records a second time.
_REPARTITION_FACTOR = 2
# A login node is shared, and these threads mostly wait for the file system.
_METADATA_THREAD_COUNT = 8


def validate_job(request: JobRequest) -> None:
    """Check the paths and columns of a job that will run elsewhere. Only metadata is read."""
    if (memory_limit := request.options.resources.memory_limit) is not None:
        parse_size(memory_limit)
    create_writers(request)
    # The memory of this machine is unrelated to that of the job.
    resources = Resources(scheduler="threads", threads=_METADATA_THREAD_COUNT, memory_limit=2**60)
    with ExitStack() as cleanup:
        inputs = open_job_inputs(request, create_executor(resources, cleanup), align=False)
    if request.options.resources.checkpoint is not None:
        get_input_fingerprint(inputs)


def describe_job(request: JobRequest) -> PlanDescription:
    """Plan `request` from metadata and a few batches. Raises as `run_job` does before counting."""
    options = request.options
    with ExitStack() as cleanup:
        # An executor creates `scratch`, and a dry run must write nothing.
        executor = create_executor(replace(options.resources, scratch=None), cleanup)
        writers = create_writers(request)
        inputs = open_job_inputs(request, executor)
        if options.resources.checkpoint is not None:
            get_input_fingerprint(inputs)
            executor.checkpoint = Checkpoint("", executor.budget.max_shard_bytes)
        label_bytes = _measure_labels(create_dataset_splits(inputs.datasets, options.rules, {}))
        plan = create_plan(
            inputs.datasets, options, writers, request.table_only, label_bytes, request.edge_options
        )
        partitions = [partition for dataset in inputs.datasets for partition in dataset.partitions]
        job, row_count = plan.job, sum(partition.row_count for partition in partitions)
        if options.rules.unmatched == "singleton":  # Each row of either dataset may be an item.
            job = replace(job, estimated_row_count=row_count)
        steps = [step for stage in plan.stages for step in stage.estimate_steps(job, executor)]
    merge_ratio = executor.config.merge_fan_in - 1
    return PlanDescription(
        row_count=row_count,
        has_exact_row_count=all(partition.has_exact_row_count for partition in partitions),
        file_count=inputs.file_count,
        scheduler=executor.name,
        thread_count=executor.thread_count,
        memory_limit_bytes=executor.memory_limit.limit_bytes,
        max_shard_bytes=executor.budget.max_shard_bytes,
        shuffle_memory_bytes=executor.budget.shuffle_bytes,
        stages=[
            StageDescription(
                name,
                task_count + ceil((task_count - 1) / merge_ratio),
                _REPARTITION_FACTOR * scratch_bytes,
            )
            for name, task_count, scratch_bytes in steps
        ],
    )


def _measure_labels(sides: Sequence[DatasetSplit]) -> dict[ColumnKey, int]:
    """Return the largest mean label size of each column in the first batch of some partitions."""
    label_bytes: dict[ColumnKey, int] = {}
    for side in sides:
        if side.columns[-1].key[0] is ColumnRole.SIMILARITY:  # Its values are not labels.
            continue
        for partition in side.partitions[
            :: ceil(len(side.partitions) / _SAMPLED_PARTITION_COUNT) or 1
        ]:
            if partition.dependencies:
                break
            with suppress(RereadRequired, StopIteration):
                raw_batch = next(iter_raw_batches([partition], ()))
                for key, column in (
                    BatchEncoder(side.columns).encode_batch(raw_batch).columns.items()
                ):
                    words = column.get_dictionary().words if column.label_array else column.values
                    mean_words = len(words) / len(column.label_array or column.values)
                    label_bytes[key] = max(label_bytes.get(key, 8), ceil(8 * mean_words))
    return label_bytes
