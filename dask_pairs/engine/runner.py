"""Runs a job: connects, opens the inputs, plans, runs the stages and cleans up."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from typing import NamedTuple

from dask_pairs.deploy.connection import connect
from dask_pairs.engine.checkpoint import open_checkpoint
from dask_pairs.engine.config import EngineConfig
from dask_pairs.engine.executors.base import Executor, logger
from dask_pairs.engine.executors.local_executor import create_local_executor
from dask_pairs.engine.explanation_memory import reserve_explanation_memory
from dask_pairs.engine.job import ColumnSpec, InputStatistics, JobSpec, JobState
from dask_pairs.engine.output_writers import OutputWriters, create_output_writers
from dask_pairs.engine.planner import ExecutionPlan, create_pairwise_plan, create_plan
from dask_pairs.engine.shuffle.base import BlockLostError
from dask_pairs.engine.stages.summarize import ExplainStage, SummarizeStage
from dask_pairs.engine.strategy import create_tables_from_blocks
from dask_pairs.errors import InputError, OptionName, RereadRequired
from dask_pairs.model.edges import EdgeOptions
from dask_pairs.model.labels import LabelType
from dask_pairs.model.options import DATASET_OPTIONS, Options, Resources, Rules
from dask_pairs.records.word_format import Words
from dask_pairs.sources.base import BATCH_BYTES, ColumnRole, ReadOptions
from dask_pairs.sources.inputs import JobInputs, open_inputs
from dask_pairs.storage.scratch import (
    raise_on_termination,
    remove_stale_directories,
)
from dask_pairs.summarizing.accumulator import ResultFields

# Options that specify a location, and those that the plan holds in a parsed form.
_UNDESCRIBED_OPTIONS = {"data", "pred_data", *DATASET_OPTIONS} | {
    f"{side}_{rule}" for side in ("truth", "pred") for rule in ("noise", "ignore")
}


class JobRequest(NamedTuple):
    """The arguments of a public function. `truth` and `preds` are arrays or column names."""

    truth: object
    preds: Mapping[str, object]
    options: Options
    table_only: bool = False
    """Whether to build the table in memory, rather than summarize it."""
    edge_options: EdgeOptions | None = None
    index_pairs: Sequence[tuple[int, int]] = ()
    """For an all-against-all job, the indexes in `[truth, *preds]` of the sides of each table."""


class CompletedJob(NamedTuple):
    inputs: JobInputs
    state: JobState


def run_job(request: JobRequest) -> CompletedJob:
    """Run `request`. Raises InputError, LimitError or ClusterError, and then leaves no output."""
    with ExitStack() as cleanup:
        executor = create_executor(request.options.resources, cleanup)
        try:
            return _run_plan(request, executor, split_text=True)
        except RereadRequired as error:
            logger.info("Retrying with each text file as one partition: %s", error)
        return _run_plan(request, executor, split_text=False)


def summarize_cells(
    blocks: Sequence[Words], item_count: int, label_types: Sequence[LabelType], explain: int
) -> ResultFields:
    """Summarize a table of `item_count` items that is in memory, in this thread."""
    roles = ColumnRole.TRUTH, ColumnRole.PRED
    truth, pred = (
        ColumnSpec((role, 0), role, label_type, {}, 8)
        for role, label_type in zip(roles, label_types, strict=True)
    )
    with ExitStack() as cleanup:
        executor = create_executor(Resources(scheduler="sync"), cleanup)
        state = JobState(JobSpec(truth, [pred], None, Rules(), 0), executor)
        state.statistics = InputStatistics([], item_count=item_count)
        state.tables = create_tables_from_blocks(executor, state.job, blocks)
        for stage in SummarizeStage(explain), *([ExplainStage()] if explain else []):
            stage.run(state)
        return state.result_fields[0][None]


def create_executor(resources: Resources, cleanup: ExitStack) -> Executor:
    """Connect to the scheduler that `resources` selects. `cleanup` closes what this opens."""
    config = resources.engine_config or EngineConfig()
    assert isinstance(config, EngineConfig)
    if (client := cleanup.enter_context(connect(resources))) is None:
        return create_local_executor(resources, config, cleanup)
    from dask_pairs.engine.executors.distributed_executor import DistributedExecutor

    return DistributedExecutor(client, resources, config, cleanup)


def create_writers(request: JobRequest) -> OutputWriters:
    """Return the writers of the datasets to save. Raises InputError if one cannot be written."""
    return create_output_writers(request.truth, request.preds, request.options)


def open_job_inputs(
    request: JobRequest, executor: Executor, split_text: bool = True, align: bool = True
) -> JobInputs:
    """Open the inputs, and fit the budget of `executor` to them."""
    options, candidate_count = request.options, len(request.preds)
    # Candidates evict each other's tables from the cache, so their batches are long if they fit.
    max_scale = max(executor.budget.max_shard_bytes / BATCH_BYTES, 2) / (candidate_count + 1)
    read_options = ReadOptions(
        split_text=split_text,
        batch_scale=min(max_scale, candidate_count, 4),
        max_reader_bytes=executor.memory_limit.headroom_bytes,
        memory_limit=executor.memory_limit.limit_bytes,
    )
    inputs = open_inputs(
        request.truth,
        request.preds,
        options.inputs,
        read_options,
        executor,
        align,
        unmatched=options.rules.unmatched,
        kept_columns=options.outputs.kept_columns,
    )
    table_count = candidate_count * (1 if options.inputs.by is None else 2)
    reader_bytes = max(dataset.reader_bytes for dataset in inputs.datasets)
    row_count = sum(part.row_count for dataset in inputs.datasets for part in dataset.partitions)
    executor.set_budget(table_count, reader_bytes, row_count)
    return inputs


def get_input_fingerprint(inputs: JobInputs) -> str:
    """Return the fingerprint that keys a checkpoint, or raise InputError if there is none."""
    if (fingerprint := inputs.get_fingerprint()) is None:
        raise InputError(
            t"{OptionName('checkpoint')} needs inputs that are given by path, so that a change to "
            t"them is detected. Write the labels to files first."
        )
    return fingerprint


def _run_plan(request: JobRequest, executor: Executor, split_text: bool) -> CompletedJob:
    options, writers = request.options, create_writers(request)
    inputs = open_job_inputs(request, executor, split_text)
    plan = create_plan(
        inputs.datasets, options, writers, request.table_only, edge_options=request.edge_options
    )
    if request.index_pairs:
        plan = create_pairwise_plan(plan, request.index_pairs)
    with ExitStack() as cleanup:
        resources = options.resources
        is_small = plan.job.estimated_record_bytes < executor.config.min_shard_limit
        if any(writers) or resources.scratch is not None or not is_small:
            cleanup.enter_context(raise_on_termination())
            remove_stale_directories(resources.scratch)
        executor.task_id_salt = f"split_text={split_text}"
        if resources.checkpoint is not None:
            description = _describe_job(request, inputs, plan)
            checkpoint = open_checkpoint(
                resources.checkpoint, description, executor.budget.max_shard_bytes
            )
            executor.open_checkpoint(cleanup.enter_context(checkpoint))
        with ExitStack() as on_failure:
            for writer in writers.list_active():
                on_failure.callback(writer.abort)
                writer.prepare()
            state = _run_stages(plan, executor)
            reserve_explanation_memory(state.accumulators, executor.memory_limit)
            inputs.verify_unchanged()
            for writer in writers.list_active():
                writer.commit(state.saved_parts[writer])
            on_failure.pop_all()
    return CompletedJob(inputs, state)


def _run_stages(plan: ExecutionPlan, executor: Executor) -> JobState:
    """Run the stages in order. After a lost block they restart, and reuse stored results."""
    while True:
        state = JobState(plan.job, executor)
        try:
            for stage in plan.stages:
                stage.run(state)
        except BlockLostError as error:
            executor.prepare_recovery(error)
        else:
            return state


def _describe_job(request: JobRequest, inputs: JobInputs, plan: ExecutionPlan) -> str:
    """Return text that differs whenever the result of any task may differ."""
    options = request.options
    option_values = [
        (option.name, getattr(group, option.name))
        for group in (options.inputs, options.rules, options.outputs)
        for option in fields(group)
        if option.name not in _UNDESCRIBED_OPTIONS
    ]
    return ascii((get_input_fingerprint(inputs), option_values, plan.job.truth, plan.job.preds))
