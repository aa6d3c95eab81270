"""Runs reductions in this process, on Dask's threaded or synchronous scheduler."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import psutil

from dask_pairs.deploy.system_cpu import get_cpu_count
from dask_pairs.deploy.system_memory import get_available_memory
from dask_pairs.engine.checkpoint import Checkpoint
from dask_pairs.engine.config import EngineConfig
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import (
    MapTask,
    Reduction,
    SharedValue,
    TaskEnvironment,
    TaskInput,
    TaskResult,
    TaskRunner,
)
from dask_pairs.engine.memory import MemoryLimit
from dask_pairs.engine.progress_tracker import ProgressTracker
from dask_pairs.engine.shuffle.backend import ShuffleBackend
from dask_pairs.engine.shuffle.base import DiskUsage, FileLocation, ShuffleData
from dask_pairs.engine.shuffle.task_file import list_stored_results, remove_files
from dask_pairs.model.options import Resources, parse_size
from dask_pairs.storage.scratch import validate_writable_directory

# Once glibc has freed a block of this size, it reuses smaller ones rather than mapping new pages.
_MMAP_THRESHOLD_BYTES = 30_000_000


class LocalExecutor(Executor):
    """An executor whose tasks all run in the current process."""

    @property
    def name(self) -> str:
        return "sync" if self._resources.scheduler == "sync" else "threads"

    @cached_property
    def _backend(self) -> ShuffleBackend:
        return ShuffleBackend(self._resources.scratch, self._cleanup)

    @classmethod
    def continue_job(cls, executor: Executor, thread_count: int) -> Executor:
        """Return an executor with the budget of `executor`, so that both keep the same tables."""
        driver = cls(executor._resources, executor.memory_limit, [thread_count], executor._cleanup)
        driver.budget, driver._reported_fractions = executor.budget, executor._reported_fractions
        return driver

    def set_budget(self, table_count: int, reader_bytes: int, row_count: int) -> None:
        """Give count tables the memory of threads that do not run, if shards need no more."""
        super().set_budget(table_count, reader_bytes, row_count)
        has_preferred_shard_limit = self.budget.max_shard_bytes >= self.config.preferred_shard_limit
        # A checkpointed job may resume with less memory.
        if has_preferred_shard_limit and self._resources.checkpoint is None:
            task_bytes = self.memory_limit.get_task_pool_bytes(self.budget) // self.thread_count
            self.budget = replace(self.budget, task_bytes=task_bytes)

    def open_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._backend.is_checkpoint = True
        self._backend.directory = FileLocation(checkpoint.directory)
        super().open_checkpoint(checkpoint)

    def get_driver_executor(self) -> Executor:
        return self.continue_job(self, self.thread_count) if self.checkpoint else self

    def compute_collections(self, *collections: object) -> tuple[Any, ...]:
        import dask

        return dask.compute(*collections, scheduler=self.name, num_workers=self.thread_count)

    def release_files(self, shuffle_data: ShuffleData) -> None:
        # A driver executor has no checkpoint, but may read the files of one.
        remove_files(() if self._resources.checkpoint else shuffle_data.file_paths)

    def _list_stored_results(self) -> dict[str, FileLocation]:
        return list_stored_results(self._backend.get_directory()) if self.checkpoint else {}

    def _get_disk_usage(self) -> DiskUsage | None:
        if self._backend.directory is None:
            return None
        parent = os.path.dirname(self._backend.directory.path)
        return DiskUsage(parent, self._backend.written_bytes, shutil.disk_usage(parent).free)

    def _run_tasks[I, R](
        self,
        reduction: Reduction[I, R],
        tasks: Sequence[MapTask[I]],
        inputs: Sequence[TaskInput[I]],
        tracker: ProgressTracker,
    ) -> TaskResult[R]:
        np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)
        self._backend.memory_bytes = 0 if self.checkpoint else self.budget.shuffle_bytes

        def open_task(task_index: int) -> nullcontext[TaskEnvironment]:
            return nullcontext((self._backend, partial(tracker.update_task, task_index)))

        runner = TaskRunner(SharedValue(reduction), self.budget, self.config, open_task)
        if len(tasks) == 1 and not inputs[0].dependencies:  # There is nothing to schedule.
            return runner.run_map(tasks[0])
        from concurrent.futures import ThreadPoolExecutor

        import dask.local
        import dask.threaded

        graph = self._build_graph(runner, tasks, inputs)
        if self.name == "sync":
            return dask.local.get_sync(graph.tasks, graph.root_key)
        # The pool is private, so that no task outlives a failed job and writes to its directory.
        with ThreadPoolExecutor(self.thread_count, "dask-pairs") as pool:
            try:
                return dask.threaded.get(graph.tasks, graph.root_key, pool=pool)
            finally:
                tracker.is_cancelled = True


def create_local_executor(
    resources: Resources, config: EngineConfig, cleanup: ExitStack
) -> LocalExecutor:
    """Raises LimitError if the memory limit is too small, and InputError for invalid `scratch`."""
    if resources.scratch is not None:  # An unusable directory must fail before the first stage.
        validate_writable_directory(resources.scratch, "scratch")
    resident_bytes = 0
    if resources.memory_limit is None:
        limit_bytes = int(config.default_memory_fraction * get_available_memory())
    else:
        limit_bytes = parse_size(resources.memory_limit)
        resident_bytes = psutil.Process().memory_info().rss if resources.whole_process else 0
    thread_count = 1 if resources.scheduler == "sync" else resources.threads or get_cpu_count()
    return LocalExecutor(
        resources, MemoryLimit(limit_bytes, resident_bytes, config), [thread_count], cleanup
    )
