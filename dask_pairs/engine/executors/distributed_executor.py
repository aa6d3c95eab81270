"""Runs reductions on a Dask cluster, through a `Client`."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from dask.sizeof import sizeof
from distributed import Client, Future, KilledWorker, Scheduler

from dask_pairs.engine.checkpoint import Checkpoint
from dask_pairs.engine.config import MB, EngineConfig
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.local_executor import LocalExecutor
from dask_pairs.engine.executors.tasks import (
    MapTask,
    Reduction,
    SharedValue,
    TaskInput,
    TaskResult,
    TaskRunner,
)
from dask_pairs.engine.memory import MemoryLimit
from dask_pairs.engine.progress_tracker import ProgressTracker
from dask_pairs.engine.shuffle import distributed_backend
from dask_pairs.engine.shuffle.base import DiskUsage, FileLocation, ShuffleData
from dask_pairs.engine.shuffle.task_file import list_stored_results, remove_files
from dask_pairs.errors import ClusterError, InputError, LimitError, OptionName
from dask_pairs.model.options import Resources, parse_size
from dask_pairs.storage.scratch import create_scratch_directory

if TYPE_CHECKING:
    from dask.typing import Key

# A worker spills results by this size. Only those that hold records or tables are large.
sizeof.register(TaskResult)(lambda result: getattr(result.value, "nbytes", 1024))


class DistributedExecutor(Executor):
    """`cleanup` removes the job's files on the driver and on the workers."""

    name = "distributed"

    def __init__(
        self, client: Client, resources: Resources, config: EngineConfig, cleanup: ExitStack
    ) -> None:
        self._client, self._job_id = client, uuid4().hex
        self._next_disk_poll_time = time.monotonic() + config.poll_seconds
        workers = self._list_workers()
        limits = [
            worker["memory_limit"] or config.default_worker_thread_bytes * worker["nthreads"]
            for worker in workers
        ]
        if resources.memory_limit is not None and resources.workers is None:
            limits.append(parse_size(resources.memory_limit))
        limit_bytes = min(limits, default=config.default_worker_thread_bytes)
        memory_limit = MemoryLimit(limit_bytes, config.worker_reserved_bytes, config)
        if memory_limit.headroom_bytes < 0:
            raise LimitError(
                t"A worker has {limit_bytes / MB:,.0f} MB, and needs at least "
                t"{(limit_bytes - memory_limit.headroom_bytes) / MB:,.0f} MB. Give each worker "
                t"that much memory, and set {OptionName('memory_limit')} no lower."
            )
        thread_counts = [worker["nthreads"] for worker in workers] or [1]
        super().__init__(resources, memory_limit, thread_counts, cleanup)
        self._shared_directory: str | None = None
        if resources.scratch is not None or resources.workers is not None:
            with suppress(InputError):  # The directory may exist on the workers alone.
                self._shared_directory = cleanup.enter_context(
                    create_scratch_directory(resources.scratch)
                )
        cleanup.callback(self._close_backends)

    def open_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._shared_directory = checkpoint.directory
        super().open_checkpoint(checkpoint)

    def get_driver_executor(self) -> Executor:
        return LocalExecutor.continue_job(self, 1)

    def compute_collections(self, *collections: object) -> tuple[Any, ...]:
        import dask

        return dask.compute(*collections, scheduler=self._client)

    def release_files(self, shuffle_data: ShuffleData) -> None:
        """Files on a worker's own disk stay, to recompute the output of a lost worker."""
        paths = [
            path
            for path in shuffle_data.file_paths
            if os.path.dirname(path) == self._shared_directory
        ]
        if paths and not self.checkpoint:
            # Deleting flushed files can take seconds, during which the workers would be idle.
            (thread := Thread(target=remove_files, args=[paths])).start()
            self._cleanup.callback(thread.join)

    def _list_stored_results(self) -> dict[str, FileLocation]:
        stored_results = {}
        if self._shared_directory:
            stored_results = list_stored_results(FileLocation(self._shared_directory))
        if not self.checkpoint:
            for worker_results in self._run_on_workers(distributed_backend.list_worker_results):
                stored_results |= worker_results
        return stored_results

    def _get_disk_usage(self) -> DiskUsage | None:
        if time.monotonic() < self._next_disk_poll_time:
            return None
        # Dask waits for a worker that has just exited, which must not delay the job.
        get_usage, timeout = distributed_backend.get_worker_disk_usage, self.config.poll_seconds
        reports = [*filter(None, self._run_on_workers(get_usage, timeout=timeout))]
        self._next_disk_poll_time = time.monotonic() + self.config.poll_seconds
        if not reports:
            return None
        written_bytes = sum(usage.written_bytes for _, usage in reports)
        free_bytes = sum(usage.free_bytes for usage in dict(reports).values())
        return DiskUsage(reports[0][1].directory, written_bytes, free_bytes)

    def _run_tasks[I, R](
        self,
        reduction: Reduction[I, R],
        tasks: Sequence[MapTask[I]],
        inputs: Sequence[TaskInput[I]],
        tracker: ProgressTracker,
    ) -> TaskResult[R]:
        scratch = self._resources.scratch
        backend_spec = distributed_backend.BackendSpec(
            self._job_id,
            self._client.id,
            self.budget.thread_count,
            None if scratch is None else os.fspath(scratch),
            self._shared_directory,
            self.checkpoint is not None,
            self.config,
        )
        open_task = partial(distributed_backend.open_task, backend_spec)
        runner = TaskRunner(SharedValue(reduction), self.budget, self.config, open_task)
        graph = self._build_graph(runner, tasks, inputs)
        task_indices = {key: index for index, key in enumerate(graph.map_keys)}
        keys = list({*graph.map_keys, graph.root_key})
        futures: dict[Key, Future] = {}
        finished_keys = SimpleQueue[Any]()
        try:
            futures = dict(zip(keys, self._client.get(graph.tasks, keys, sync=False), strict=True))
            for future in futures.values():
                future.add_done_callback(lambda future: finished_keys.put(future.key))
            # An error reaches the root at once. Releasing other results lets the workers free them.
            while (key := self._poll_until_done(finished_keys.get)) != graph.root_key:
                if futures[key].status == "finished":
                    tracker.update_task(task_indices[key], 1.0)
                futures.pop(key).release()
            result = self._fetch_result(futures[key])
            for task_index in task_indices.values():
                tracker.update_task(task_index, 1.0)
            return result
        except KilledWorker as error:
            raise ClusterError(
                f"Workers died {error.allowed_failures + 1} times on the same task, most likely "
                "for lack of memory. Give each worker more memory, or fewer threads."
            ) from error
        except (CancelledError, ConnectionError) as error:
            raise ClusterError(f"The job was cancelled, or lost its scheduler: {error}") from error
        finally:
            for future in futures.values():
                future.release()

    def _fetch_result[R](self, future: Future[R]) -> R:
        """Transfer the result once, however long that takes while the cluster has workers."""

        async def gather_result() -> R:
            return await self._client.gather(future, asynchronous=True)

        loop = self._client.loop.asyncio_loop  # type: ignore[union-attr]
        transfer = asyncio.run_coroutine_threadsafe(gather_result(), loop)
        try:
            self._poll_until_done(transfer.exception)
            return transfer.result()
        finally:
            transfer.cancel()

    def _poll_until_done[T](self, poll: Callable[..., T]) -> T:
        """Call `poll(timeout=...)` until it does not time out.

        Raises ClusterError if no worker is running for `resources.timeout` seconds.
        """
        last_worker_seen_time = time.monotonic()
        while True:
            with suppress(Empty, TimeoutError):
                return poll(timeout=self.config.poll_seconds)
            if any(worker["status"] == "running" for worker in self._list_workers()):
                last_worker_seen_time = time.monotonic()
            elif time.monotonic() - last_worker_seen_time > self._resources.timeout:
                raise ClusterError(
                    t"The cluster has had no workers for {self._resources.timeout:g} s, or only "
                    t"ones that are paused for lack of memory. Check their logs, or raise "
                    t"{OptionName('timeout')}."
                )

    def _list_workers(self) -> list[dict[str, Any]]:
        return list(self._client.scheduler_info(n_workers=-1).get("workers", {}).values())

    def _run_on_workers[T](
        self, function: Callable[..., T], *arguments: object, timeout: float | None = None
    ) -> list[T]:
        """Call `function(job_id, *arguments)` on each worker that responds."""
        options: dict[str, Any] = {
            "on_error": "ignore",
            "callback_timeout": timeout or self._resources.timeout,
        }
        with suppress(OSError):
            return list(self._client.run(function, self._job_id, *arguments, **options).values())
        return []

    def _close_backends(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                client_ids = self._client.run_on_scheduler(
                    _list_client_ids, callback_timeout=self._resources.timeout
                )
                self._run_on_workers(distributed_backend.close_backends, client_ids)


def _list_client_ids(dask_scheduler: Scheduler) -> set[str]:
    return set(dask_scheduler.clients)
