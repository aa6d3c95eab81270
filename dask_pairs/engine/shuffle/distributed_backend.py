"""Keeps the blocks of a cluster job in files, which workers open or fetch from each other."""

import asyncio
import os
import pickle
import shutil
import socket
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import NamedTuple

from distributed import Worker, get_worker
from distributed.protocol import Serialize

from dask_pairs.deploy.system_memory import raise_malloc_thresholds, restore_malloc_thresholds
from dask_pairs.engine.config import EngineConfig
from dask_pairs.engine.executors.tasks import TaskEnvironment
from dask_pairs.engine.progress_tracker import TaskCancelled
from dask_pairs.engine.shuffle import task_file
from dask_pairs.engine.shuffle.backend import ShuffleBackend
from dask_pairs.engine.shuffle.base import (
    BlockLostError,
    DiskUsage,
    FileBlock,
    FileLocation,
    LoadedSegments,
)
from dask_pairs.errors import InputError, OptionName

_HANDLER_NAME = "dask_pairs_read"


class BackendSpec(NamedTuple):
    """The backend configuration of one job, for each worker."""

    job_id: str
    client_id: str
    max_task_count: int
    """The number of tasks that fit in the memory of a worker at once."""
    scratch: str | None
    shared_directory: str | None
    """The driver's directory, which a worker uses if it can see it."""
    is_checkpoint: bool
    config: EngineConfig


class DistributedBackend(ShuffleBackend):
    """The backend of one job on one worker. Blocks go to files, which other workers can read."""

    may_rerun_tasks = True

    def __init__(self, worker: Worker, spec: BackendSpec) -> None:
        super().__init__(spec.scratch or worker.local_directory, ExitStack())
        self.spec, self.is_checkpoint, self._worker = spec, spec.is_checkpoint, worker
        self.task_slots = threading.Semaphore(spec.max_task_count)
        self._is_closed = False

    def read_segments(
        self, blocks: Sequence[FileBlock], shards: range, max_word_count: int
    ) -> Iterator[LoadedSegments]:
        blocks_by_worker = defaultdict[str | None, list[FileBlock]](list)
        for block in blocks:
            blocks_by_worker[block.location.worker_address].append(block)
        local_blocks, calls = [], []
        for worker_blocks in blocks_by_worker.values():
            if address := self._get_serving_address(worker_blocks[0].location):
                arguments = worker_blocks, shards, max_word_count
                calls.append(self._call_worker(address, task_file.read_segments, *arguments))
            else:
                local_blocks += worker_blocks
        local_segments = super().read_segments(local_blocks, shards, max_word_count)
        return chain(local_segments, map(Future.result, calls))

    def read_result(self, location: FileLocation, verify_blocks: bool) -> bytes:
        if address := self._get_serving_address(location):
            arguments = location.path, verify_blocks
            return self._call_worker(address, task_file.read_result, *arguments).result()
        return super().read_result(location, verify_blocks)

    def raise_if_closed(self, completed_fraction: float = 0.0) -> None:
        """Raise TaskCancelled if the job has ended."""
        if self._is_closed:
            raise TaskCancelled

    def close(self) -> None:
        """Cancel the running tasks, and remove this worker's own directory."""
        with self._lock:
            self._is_closed = True
            self._cleanup.close()

    def _create_directory(self) -> FileLocation:
        self.raise_if_closed()
        spec, address = self.spec, self._worker.address
        if spec.shared_directory and os.access(spec.shared_directory, os.W_OK | os.X_OK):
            # A checkpoint outlives the address.
            return FileLocation(spec.shared_directory, None if spec.is_checkpoint else address)
        if spec.is_checkpoint:
            raise InputError(
                t"The worker at {address} cannot write to {spec.shared_directory}. Set "
                t"{OptionName('checkpoint')} to a directory that all workers share."
            )
        return super()._create_directory()._replace(worker_address=address)

    def _get_serving_address(self, location: FileLocation) -> str | None:
        """Return the worker that must send the file, or None if this worker can open it."""
        # Directory names are random, so one that exists here is the same directory.
        can_open = location.worker_address == self._worker.address or (
            self.spec.config.read_peer_files and os.access(os.path.dirname(location.path), os.X_OK)
        )
        return None if can_open else location.worker_address

    def _call_worker[T](
        self, address: str, function: Callable[..., T], *arguments: object
    ) -> Future[T]:
        """Start `function(*arguments)` on the worker at `address`, over Dask's connections."""

        config = self.spec.config

        async def send_request() -> T:
            handler = getattr(self._worker.rpc(address), _HANDLER_NAME)
            call = asyncio.ensure_future(handler(request=pickle.dumps((function, arguments))))
            try:
                # Dask retries a connection until its timeout, even to a worker that it has removed.
                while not (await asyncio.wait([call], timeout=config.poll_seconds))[0]:
                    if not await self._worker.scheduler.ncores(workers=[address]):
                        raise ConnectionError("it has left the cluster")
                response = call.result()
            except OSError as error:
                response = f"The worker at {address} is unreachable: {error}"
            finally:
                call.cancel()
            if isinstance(response, str):
                raise BlockLostError(response)
            return response

        loop = self._worker.loop.asyncio_loop  # type: ignore[attr-defined]
        return asyncio.run_coroutine_threadsafe(send_request(), loop)


@contextmanager
def open_task(spec: BackendSpec, task_index: int) -> Iterator[TaskEnvironment]:
    """Wait until the current worker has memory for one more task of the job."""
    worker = get_worker()
    worker.handlers.setdefault(_HANDLER_NAME, _serve_request)
    backend = _get_backends(worker).setdefault(spec, DistributedBackend(worker, spec))
    raise_malloc_thresholds()
    with backend.task_slots:
        yield backend, backend.raise_if_closed


async def close_backends(job_id: str, client_ids: Collection[str], dask_worker: Worker) -> None:
    """Close the backends of `job_id`, and those whose client is no longer among `client_ids`."""
    backends = _get_backends(dask_worker)
    for spec in list(backends):
        if spec in backends and (spec.job_id == job_id or spec.client_id not in client_ids):
            await asyncio.to_thread(backends.pop(spec).close)
    if not backends:
        restore_malloc_thresholds()


def list_worker_results(job_id: str, dask_worker: Worker) -> dict[str, FileLocation]:
    """Return the stored results in the directory that this worker writes to, by task id."""
    backend = _find_writing_backend(job_id, dask_worker)
    return task_file.list_stored_results(backend.get_directory()) if backend else {}


def get_worker_disk_usage(job_id: str, dask_worker: Worker) -> tuple[str, DiskUsage] | None:
    """Return a name for the disk that this worker writes to, and its usage."""
    if (backend := _find_writing_backend(job_id, dask_worker)) is None:
        return None
    path = backend.get_directory().path
    is_shared = path == backend.spec.shared_directory
    disk_name = path if is_shared else f"{socket.gethostname()}:{os.stat(path).st_dev}"
    free_bytes = shutil.disk_usage(path).free
    return disk_name, DiskUsage(os.path.dirname(path), backend.written_bytes, free_bytes)


def _get_backends(worker: Worker) -> dict[BackendSpec, DistributedBackend]:
    return vars(worker).setdefault("dask_pairs_backends", {})


def _find_writing_backend(job_id: str, worker: Worker) -> DistributedBackend | None:
    # The spec of a job changes once, after planning, which writes no files.
    backends = list(_get_backends(worker).values())
    return next(
        (backend for backend in backends if backend.spec.job_id == job_id and backend.directory),
        None,
    )


async def _serve_request(request: bytes) -> object:
    function, arguments = pickle.loads(request)
    try:
        # Pickle sends arrays out of band, so that they are not copied.
        return Serialize(await asyncio.to_thread(function, *arguments))
    except BlockLostError as error:
        return str(error)
