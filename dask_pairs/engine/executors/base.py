"""Builds the task graph of a reduction: one map task per input, and a tree of merge tasks."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import batched
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

from dask_pairs.engine.checkpoint import Checkpoint
from dask_pairs.engine.config import MB
from dask_pairs.engine.executors.tasks import (
    ListReduction,
    MapTask,
    Reduction,
    TaskContext,
    TaskInput,
    TaskResult,
    TaskRunner,
)
from dask_pairs.engine.memory import MemoryLimit
from dask_pairs.engine.progress_tracker import ProgressTracker
from dask_pairs.engine.shuffle.base import BlockLostError, DiskUsage, FileLocation, ShuffleData
from dask_pairs.errors import LimitError, OptionName
from dask_pairs.model.options import Resources

if TYPE_CHECKING:
    from dask.typing import Key

logger = logging.getLogger("dask_pairs")


class ReductionGraph(NamedTuple):
    tasks: dict[Key, object]
    map_keys: list[Key]
    root_key: Key


class Executor(ABC):
    """Runs the reductions of one job."""

    def __init__(
        self,
        resources: Resources,
        memory_limit: MemoryLimit,
        process_thread_counts: Sequence[int],
        cleanup: ExitStack,
    ) -> None:
        """`memory_limit` applies to each process. `cleanup` removes the files of the job."""
        self.config, self.memory_limit = memory_limit.config, memory_limit
        self.budget = memory_limit.compute_budget(max(process_thread_counts))
        self.spilled_bytes = self.resumed_task_count = self._recovery_count = 0
        self.checkpoint: Checkpoint | None = None
        self.task_id_salt = ""
        """Distinguishes tasks that have the same stage and identity, but different results."""
        self._resources, self._cleanup = resources, cleanup
        self._process_thread_counts = process_thread_counts
        self._reported_fractions: dict[str, float] = {}
        self._stored_results: dict[str, FileLocation] = {}

    @property
    def thread_count(self) -> int:
        """The thread count, summed over all processes."""
        return sum(min(count, self.budget.thread_count) for count in self._process_thread_counts)

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def get_driver_executor(self) -> Executor:
        """Return an executor for data that is in the memory of this process."""

    @abstractmethod
    def compute_collections(self, *collections: object) -> tuple[Any, ...]:
        """As `dask.compute`, on the scheduler of the job."""

    @abstractmethod
    def release_files(self, shuffle_data: ShuffleData) -> None:
        """Delete the files of `shuffle_data`, unless the job may need them to recover."""

    @abstractmethod
    def _list_stored_results(self) -> dict[str, FileLocation]: ...

    @abstractmethod
    def _get_disk_usage(self) -> DiskUsage | None:
        """Return None if the job has written nothing, or before the next poll is due."""

    @abstractmethod
    def _run_tasks[I, R](
        self,
        reduction: Reduction[I, R],
        tasks: Sequence[MapTask[I]],
        inputs: Sequence[TaskInput[I]],
        tracker: ProgressTracker,
    ) -> TaskResult[R]: ...

    def set_budget(self, table_count: int, reader_bytes: int, row_count: int) -> None:
        """Fit `budget` to the inputs. The arguments are those of `compute_budget`."""
        max_count = max(self._process_thread_counts)
        self.budget = self.memory_limit.compute_budget(
            max_count, table_count, reader_bytes, row_count
        )
        if self.budget.thread_count < max_count:
            message = "Lowering the thread count from %d to %d to stay within the memory limit"
            logger.info(message, max_count, self.budget.thread_count)

    def open_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Write all task files to `checkpoint`, and reuse the results that it holds."""
        self.checkpoint = checkpoint
        self._stored_results = self._list_stored_results()
        logger.info("The checkpoint holds %d finished tasks", len(self._stored_results))

    def prepare_recovery(self, error: BlockLostError) -> None:
        """Make the next attempt verify and reuse the remaining files, or raise LimitError."""
        self._recovery_count += 1
        if self._recovery_count > self.config.max_recovery_count:
            raise LimitError(
                t"Shuffle files were lost {self._recovery_count} times. {error}. Set "
                t"{OptionName('scratch')} to a reliable directory that all workers share."
            ) from error
        logger.info("Retrying the tasks whose output was lost: %s", error)
        self._stored_results = self._list_stored_results()
        self.resumed_task_count = 0

    def get_task_count(self, byte_count: float, is_reduce: bool = False) -> int:
        """Return how many tasks should share `byte_count` bytes of records.

        Tasks over shards (`is_reduce`) are smaller, which balances them: they cost more for each
        byte than tasks over the input, and leave no table to merge.
        """
        config = self.config
        tasks_per_thread = config.reduce_tasks_per_thread if is_reduce else 1
        # A checkpointed job may resume on other hardware, so its tasks depend on the data alone.
        task_count_step = config.checkpoint_task_count if self.checkpoint else self.thread_count
        preferred_count = task_count_step * (1 if self.checkpoint else tasks_per_thread)
        if (min_count := ceil(byte_count / config.max_task_bytes)) > preferred_count:
            return ceil(min_count / task_count_step) * task_count_step
        return max(
            1,
            min_count,
            min(preferred_count, int(byte_count * tasks_per_thread / config.min_task_bytes)),
        )

    def map_reduce[I, R](self, reduction: Reduction[I, R], inputs: Sequence[TaskInput[I]]) -> R:
        """Run a map task for each of `inputs`, which must not be empty, and merge the results."""
        stage_name, tasks = reduction.stage_name, []
        for task_index, (value, identity, _, _) in enumerate(inputs):
            task_id = None
            if reduction.is_reusable:
                description = f"{self.task_id_salt} {stage_name} {identity!r}"
                task_id = hashlib.sha256(description.encode()).hexdigest()[:32]
            stored_result = self._stored_results.get(task_id or "")
            tasks.append(
                MapTask(value, task_index, task_id, stored_result, self._recovery_count > 0)
            )
        weights = [task_input.progress_weight for task_input in inputs]
        tracker = ProgressTracker(weights, partial(self._monitor_stage, stage_name))
        result = self._run_tasks(reduction, tasks, inputs, tracker)
        self.spilled_bytes += result.written_bytes
        self.resumed_task_count += result.resumed_task_count
        if result.written_bytes:
            logger.info("%s spilled %.1f MB to disk", stage_name, result.written_bytes / MB)
        return result.value

    def map_items[T, U](self, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """Call the picklable `function` on each item in a task, and keep the order."""
        if len(items) < 2:  # A round trip to a cluster takes longer than most such calls.
            return list(map(function, items))
        return self.map_reduce(_MapItems(function), [*map(TaskInput, items)])

    def _monitor_stage(self, stage_name: str, completed_fraction: float) -> None:
        """Report the progress of a stage, and raise LimitError if it would fill the disk."""
        # A stage may run again, in a recovery or a further round, but its progress is monotonic.
        progress = self._resources.progress
        if progress and completed_fraction > self._reported_fractions.get(stage_name, -1):
            self._reported_fractions[stage_name] = completed_fraction
            progress(stage_name, completed_fraction)
        if not 0 < completed_fraction < 1 or (usage := self._get_disk_usage()) is None:
            return
        stage_bytes = usage.written_bytes - self.spilled_bytes
        required_bytes = stage_bytes / completed_fraction
        available_bytes = stage_bytes + usage.free_bytes
        # The first rows may be atypical, so the extrapolation needs a sample and a margin.
        if stage_bytes > available_bytes / 10 and required_bytes > 1.5 * available_bytes:
            raise LimitError(
                t"At {completed_fraction:.0%} of the stage {stage_name!r}, the job is expected to "
                t"need {required_bytes / MB:,.0f} MB of scratch space, but {usage.directory} has "
                t"{available_bytes / MB:,.0f} MB. Set {OptionName('scratch')} or "
                t"{OptionName('checkpoint')} to a directory with more free space."
            )

    def _build_graph[I, R](
        self, runner: TaskRunner[I, R], tasks: Sequence[MapTask[I]], inputs: Sequence[TaskInput[I]]
    ) -> ReductionGraph:
        from dask.task_spec import Task, TaskRef

        graph: dict[Key, object] = {}
        token = uuid4().hex

        def add_task(name: str, function: Callable[..., object], *arguments: object) -> Key:
            key = f"{name}-{token}", len(graph)
            graph[key] = Task(key, function, *arguments)
            return key

        name = runner.reduction.value.stage_name.lower().replace(" ", "_")
        level = map_keys = [
            add_task(
                name,
                runner.run_map,
                task,
                *(TaskRef(value.key) for value in task_input.dependencies),
            )
            for task, task_input in zip(tasks, inputs, strict=True)
        ]
        while len(level) > 1:
            level = [
                add_task("merge", runner.run_merge, *map(TaskRef, keys)) if keys[1:] else keys[0]
                for keys in batched(level, self.config.merge_fan_in, strict=False)
            ]
        # The partitions of a collection share one graph, which is added once.
        dependency_graphs = (
            value.__dask_graph__() for task_input in inputs for value in task_input.dependencies
        )
        for dependency_graph in {
            id(collection_graph): collection_graph for collection_graph in dependency_graphs
        }.values():
            graph.update(dependency_graph)
        return ReductionGraph(graph, map_keys, level[0])


@dataclass(frozen=True)
class _MapItems[T, U](ListReduction[T, U]):
    stage_name = "Planning"
    is_reusable = False
    function: Callable[[T], U]

    def map(self, context: TaskContext, value: T) -> list[U]:
        return [self.function(value)]
