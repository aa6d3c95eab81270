"""Joins one truth with each of several runs, which are in separate datasets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dask_pairs.counting.keyed_table import KeyedTable
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.job import JobSpec, JobState, Stage, StepEstimate
from dask_pairs.engine.stages.join import JoinStage, TruthCache
from dask_pairs.errors import InputError


@dataclass(frozen=True)
class RunSequenceStage(Stage):
    """Runs the plan that each run has on its own. The joins share the shuffled truth."""

    plans: Sequence[tuple[JobSpec, Sequence[Stage]]]

    def run(self, state: JobState) -> None:
        executor, truth_cache = state.executor, TruthCache()
        salt, table_bytes = executor.task_id_salt, 0
        try:
            for run_index, (job, stages) in enumerate(self.plans):
                executor.task_id_salt = f"{salt} run={run_index}"
                run_state = JobState(job, executor)
                join = stages[0]
                assert isinstance(join, JoinStage)
                try:
                    for stage in replace(join, truth_cache=truth_cache), *stages[1:]:
                        stage.run(run_state)
                except InputError as error:
                    raise InputError(t"In the run of {join.dataset_names[1]}: {error}") from None
                release_shuffle_data(run_state)
                # The tables of all runs share the memory that one job has for its tables.
                table_bytes += get_table_bytes(run_state)
                if run_index and table_bytes > executor.budget.max_combined_bytes:
                    run_state.cells = None
                state.run_states.append(run_state)
        finally:
            executor.task_id_salt = salt

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        return [
            step._replace(name=f"Run {run_number}: {step.name}")
            for run_number, (run_job, stages) in enumerate(self.plans, 1)
            for stage in stages
            for step in stage.estimate_steps(run_job, executor)
        ]


def release_shuffle_data(state: JobState) -> None:
    for source in {shard.source for shard in state.tables.shards}:
        state.tables.executor.release_files(source.data)
    state.tables = replace(state.tables, keyed_tables=(), shards=())
    state.splits = ()


def get_table_bytes(state: JobState) -> int:
    return sum(
        table.nbytes if isinstance(table, KeyedTable) else sum(block.nbytes for block in table)
        for table in state.cells or ()
    )
