"""Writes the description of a plan, for `score --dry-run`."""

from typing import TextIO

from dask_pairs.model.plan_description import PlanDescription
from dask_pairs.output.display_table import DisplayTable
from dask_pairs.output.json_format import format_json
from dask_pairs.output.tabular_format import format_csv
from dask_pairs.output.value_formatting import format_byte_size, format_count
from dask_pairs.output.view import write_chunks

_STAGE_KEYS = ("name", "task_count", "scratch_bytes")
_PLAN_KEYS = (
    *("row_count", "has_exact_row_count", "file_count", "scheduler", "thread_count"),
    *("memory_limit_bytes", "max_shard_bytes", "shuffle_memory_bytes", "stages"),
    *("task_count", "scratch_bytes"),
)


def write_plan(plan: PlanDescription, output_format: str, stream: TextIO) -> None:
    """Write `plan` to `stream` as "table" or "json", or only its stages as "csv"."""
    stages = [{key: getattr(stage, key) for key in _STAGE_KEYS} for stage in plan.stages]
    if output_format == "json":
        text = format_json({key: getattr(plan, key) for key in _PLAN_KEYS} | {"stages": stages})
    elif output_format == "csv":
        text = format_csv(stages)
    else:
        text = _render_plan(plan, stream)
    write_chunks([text], stream)


def _render_plan(plan: PlanDescription, stream: TextIO) -> str:
    from dask_pairs.output.terminal import render_text

    row_count = format_count(plan.row_count, "row")
    lines = (
        f"Input: {'' if plan.has_exact_row_count else 'about '}{row_count} in "
        f"{format_count(plan.file_count, 'file')}",
        f"Scheduler: {plan.scheduler}, with {format_count(plan.thread_count, 'thread')}",
        f"Memory per process: {format_byte_size(plan.memory_limit_bytes)}, in shards of at most "
        f"{format_byte_size(plan.max_shard_bytes)}",
    )
    rows = [
        (name, f"{task_count:,}", format_byte_size(scratch_bytes))
        for name, task_count, scratch_bytes in (
            *plan.stages,
            ("Total", plan.task_count, plan.scratch_bytes),
        )
    ]
    footnote = "Scratch space is for the worst case. A table that fits in memory needs none."
    table = DisplayTable("Stages", ("stage", "tasks", "scratch"), rows, (footnote,))
    return render_text("Dry run", lines, [table], stream)
