"""The typed tasks that stages define, and the code that runs one of them."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, NamedTuple

from dask_pairs.engine.config import EngineConfig
from dask_pairs.engine.memory import MemoryBudget
from dask_pairs.engine.shuffle.backend import ShuffleBackend
from dask_pairs.engine.shuffle.base import BlockLostError, FileLocation
from dask_pairs.engine.shuffle.task_file_writer import TaskFileWriter

# The backend and the `report_progress` of a task, which depend on the process that runs it.
type TaskEnvironment = tuple[ShuffleBackend, Callable[[float], None]]


@dataclass
class TaskContext:
    """The resources available to a running task."""

    backend: ShuffleBackend
    report_progress: Callable[[float], None]
    """Takes the completed fraction of the task, and raises TaskCancelled after a failure."""
    budget: MemoryBudget
    config: EngineConfig
    output_file: TaskFileWriter
    dependency_values: Sequence[object]

    def acquire_input[T](self, value: T) -> T:
        """Return an input of a merge, or a copy of it, that the merge may modify."""
        return deepcopy(value) if self.backend.may_rerun_tasks else value


class SharedValue[T]:
    """A large value that many tasks carry. It is pickled once, and then copied as bytes."""

    def __init__(self, value: T) -> None:
        self.__dict__["value"] = value

    @cached_property
    def value(self) -> T:
        return pickle.loads(self._pickled_value)

    @cached_property
    def _pickled_value(self) -> bytes:
        return pickle.dumps(self.value, protocol=5)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_pickled_value": self._pickled_value}


class Reduction[I, R](ABC):
    """Maps inputs of type `I` to results of type `R`, and merges those. It must be picklable."""

    stage_name: ClassVar[str]
    is_reusable: ClassVar[bool] = True
    """Whether a later attempt may take a stored result in place of running `map`."""

    @abstractmethod
    def map(self, context: TaskContext, value: I) -> R: ...

    @abstractmethod
    def merge(self, context: TaskContext, results: Sequence[R]) -> R: ...


def merge_by_key[K, V](results: Sequence[dict[K, V]], merge: Callable[[list[V]], V]) -> dict[K, V]:
    """Call `merge` on the values that `results` have for each key, in order."""
    keys = dict.fromkeys(chain.from_iterable(results))
    return {key: merge([result[key] for result in results if key in result]) for key in keys}


class ListReduction[I, T](Reduction[I, list[T]]):
    """Concatenates the lists that the map tasks return."""

    def merge(self, context: TaskContext, results: Sequence[list[T]]) -> list[T]:
        return list(chain.from_iterable(results))


class TaskInput[I](NamedTuple):
    """The input of one map task."""

    value: I
    identity: object = None
    """Within a stage of a job, tasks whose identities have one `repr` are interchangeable."""
    progress_weight: float = 1.0
    dependencies: Sequence[Any] = ()
    """`Delayed` objects, whose values become `TaskContext.dependency_values`."""


class TaskResult[R](NamedTuple):
    """The value of a task, with totals over the tasks that contributed to it."""

    value: R
    written_bytes: int = 0
    resumed_task_count: int = 0
    """The number of results loaded from a checkpoint."""


@dataclass(frozen=True)
class MapTask[I]:
    """The fields that distinguish one map task from the others of its stage."""

    value: I
    task_index: int
    task_id: str | None
    stored_result: FileLocation | None
    verify_blocks: bool

    def __dask_tokenize__(self) -> int:
        # Task keys are unique already, and Dask would pickle each shard of `value` to hash it.
        return self.task_index


@dataclass(frozen=True)
class TaskRunner[I, R]:
    """Runs the tasks of one reduction in whichever process Dask chooses."""

    reduction: SharedValue[Reduction[I, R]]
    budget: MemoryBudget
    config: EngineConfig
    open_task: Callable[[int], AbstractContextManager[TaskEnvironment]]
    """Takes the index of a map task, or 0 for a merge."""

    def __dask_tokenize__(self) -> int:
        return id(self)

    def run_map(self, task: MapTask[I], *dependency_values: object) -> TaskResult[R]:
        """Load the stored result of `task` if that is intact, and else compute it."""
        with self._open_context(task.task_index, task.task_id, dependency_values) as context:
            if task.stored_result:
                with suppress(BlockLostError):
                    pickled_result = context.backend.read_result(
                        task.stored_result, task.verify_blocks
                    )
                    context.report_progress(1.0)
                    return TaskResult(
                        pickle.loads(pickled_result), 0, int(context.backend.is_checkpoint)
                    )
            value = self.reduction.value.map(context, task.value)
            context.output_file.commit(value)
            context.report_progress(1.0)
            return TaskResult(value, context.output_file.block_bytes)

    def run_merge(self, *results: TaskResult[R]) -> TaskResult[R]:
        """Merge the values of `results`, and sum their totals."""
        values, written_bytes, resumed_task_counts = zip(*results, strict=True)
        with self._open_context(0, None, ()) as context:
            value = self.reduction.value.merge(context, values)
            context.output_file.commit(value)
        total_bytes = sum(written_bytes) + context.output_file.block_bytes
        return TaskResult(value, total_bytes, sum(resumed_task_counts))

    @contextmanager
    def _open_context(
        self, task_index: int, task_id: str | None, dependency_values: Sequence[object]
    ) -> Iterator[TaskContext]:
        with (
            self.open_task(task_index) as (backend, report_progress),
            closing(TaskFileWriter(backend, task_id)) as output_file,
        ):
            yield TaskContext(
                backend, report_progress, self.budget, self.config, output_file, dependency_values
            )
