"""Converts a completed job to results and their `Run` metadata."""

import os
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import cast

import numpy as np

from dask_pairs.counting.rules import count_affected_items, get_active_rules
from dask_pairs.engine.job import JobState
from dask_pairs.engine.runner import CompletedJob
from dask_pairs.engine.strategy import get_route
from dask_pairs.model.result_data import ResultData, Run
from dask_pairs.model.summary import Table
from dask_pairs.storage.credentials import redact_credentials

# Omitted from `Run.options`: `Run.inputs` names the datasets, and the others are process-local.
_EXCLUDED_OPTIONS = {"data", "pred_data", "progress", "whole_process", "engine_config", "name"}


def create_runs(
    job: CompletedJob, keywords: Mapping[str, object], start_time: float
) -> list[tuple[JobState, Run]]:
    """Return the state and metadata of `job`, or of each of its runs in separate datasets.

    `start_time` is a value of `time.perf_counter`.
    """
    seconds = time.perf_counter() - start_time
    options = {
        name: _convert_to_json_value(value)
        for name, value in keywords.items()
        if name not in _EXCLUDED_OPTIONS and value is not None
    }
    started_at = (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat(timespec="seconds")

    def create_run(state: JobState, input_names: tuple[str, ...], file_count: int) -> Run:
        is_sweep = hasattr(state, "curve")
        return Run(
            truth=state.job.truth.name,
            inputs=input_names,
            files=file_count,
            rows=state.joined_row_count or state.statistics.row_count * len(input_names),
            route="sharded" if is_sweep else get_route(state),
            spilled_bytes=state.executor.spilled_bytes if is_sweep else state.spilled_bytes,
            resumed_tasks=state.executor.resumed_task_count,
            scheduler=state.executor.name,
            threads=state.executor.thread_count,
            seconds=seconds,
            name=cast("str | None", keywords.get("name")),
            started_at=started_at,
            options=options,
        )

    if not job.state.run_states:
        return [(job.state, create_run(job.state, job.inputs.input_names, job.inputs.file_count))]
    truth, *preds = job.inputs.datasets
    return [
        (state, create_run(state, (truth.name, pred.name), truth.file_count + pred.file_count))
        for pred, state in zip(preds, job.state.run_states, strict=True)
    ]


def count_items(state: JobState, candidate_index: int) -> tuple[int, dict[str, int]]:
    """Return the number of scored items, and the number that each active rule affected."""
    job, statistics = state.job, state.statistics
    item_counts = count_affected_items(statistics.flag_pair_counts[candidate_index], job.rules)
    rule_names = get_active_rules(job.rules, state.joined_row_count is not None)
    rule_counts = {name: item_counts[name] for name in rule_names}
    if job.rules.total_items is not None:
        rule_counts["unlisted"] = statistics.count_unlisted_items(job.rules)
    return item_counts["kept"] + rule_counts.get("unlisted", 0), rule_counts


def create_result[R: ResultData](
    result_type: type[R], state: JobState, candidate_index: int, run: Run, table: Table | None
) -> R:
    """Return the result of one candidate. Raises RuntimeError if the engine lost an item."""
    job, tables = state.job, state.result_fields
    expected_count, rule_counts = count_items(state, candidate_index)
    slices = tables[job.get_sliced_table_index(candidate_index)] if job.by else {}
    result = result_type(
        **tables[candidate_index][None],
        run=run,
        rules=rule_counts,
        slices={label: result_type(**fields, run=run) for label, fields in slices.items()},
        table=table,
        intervals=state.intervals[candidate_index] if state.intervals else None,
    )
    if result.n != expected_count:
        raise RuntimeError(f"Bug in dask-pairs: read {expected_count} items, scored {result.n}.")
    return result


def _convert_to_json_value(value: object) -> object:
    """Return an option value as JSON. Arrays, clients and other objects become their type name."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | os.PathLike):
        return redact_credentials(os.fspath(value))
    if isinstance(value, list | tuple | set) and len(value) <= 100:
        return [_convert_to_json_value(element) for element in value]
    return value if value is None or isinstance(value, int | float) else f"<{type(value).__name__}>"
