"""Starts worker processes on this machine, on loopback and with temporary mutual TLS."""

import logging
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

import dask.config
from distributed import Client, LocalCluster

from dask_pairs.deploy import defaults
from dask_pairs.deploy.failure_logging import log_worker_failures
from dask_pairs.deploy.system_cpu import get_cpu_count
from dask_pairs.deploy.system_memory import get_available_memory
from dask_pairs.deploy.tls import EofTolerantSecurity
from dask_pairs.errors import ClusterError, LimitError, OptionName
from dask_pairs.model.options import Resources
from dask_pairs.storage.scratch import create_scratch_directory


@contextmanager
def start_local_cluster(worker_count: int, resources: Resources) -> Iterator[Client]:
    """Yield a client of `worker_count` new processes, which are stopped on exit.

    The processes share `resources.threads` and `resources.memory_limit`, which defaults to the
    available memory. Raises LimitError if that is too small, and ClusterError if they do not start.
    """
    worker_memory = _compute_worker_memory(worker_count, resources.memory_limit)
    environment = dask.config.get("distributed.nanny.pre-spawn-environ")
    with ExitStack() as stack:
        scratch_directory = stack.enter_context(create_scratch_directory(resources.scratch))
        # Dask sets these variables in this process, for the workers to inherit.
        stack.enter_context(_restore_environment_on_exit([*environment, "PYTHONHASHSEED"]))
        stack.enter_context(
            dask.config.set(defaults.NO_HTTP_ROUTES_CONFIG, temporary_directory=scratch_directory)
        )

        def create_cluster() -> LocalCluster:
            _block_sigint_in_thread()
            cluster = LocalCluster(
                n_workers=worker_count,
                threads_per_worker=max(1, (resources.threads or get_cpu_count()) // worker_count),
                memory_limit=worker_memory,
                local_directory=scratch_directory,
                host=defaults.LOOPBACK_HOST,
                security=EofTolerantSecurity.temporary(),
                scheduler_kwargs=defaults.NO_DASHBOARD_OPTIONS,
                worker_dashboard_address=defaults.HTTP_ADDRESS,
                silence_logs=logging.CRITICAL,
                death_timeout=resources.timeout,
            )
            return stack.enter_context(cluster)

        try:
            # Signals interrupt only the main thread. A partly started cluster cannot be closed.
            with ThreadPoolExecutor(1) as executor:
                cluster = executor.submit(create_cluster).result()
        except (RuntimeError, OSError) as error:
            raise ClusterError(
                t"The worker processes did not start: {str(error).rstrip('.')}. In a script, "
                t'use {OptionName("workers")} only under `if __name__ == "__main__":`.'
            ) from error
        client = stack.enter_context(Client(cluster, set_as_default=False))
        stack.enter_context(log_worker_failures(client))
        yield client


def _compute_worker_memory(worker_count: int, memory_limit: int | str | None) -> int:
    if memory_limit is not None:
        return defaults.compute_memory_per_process(worker_count, memory_limit, "memory_limit")
    available_bytes = get_available_memory()
    if available_bytes < worker_count * defaults.MIN_PROCESS_MEMORY_BYTES:
        raise LimitError(
            t"{OptionName('workers')} is {worker_count}, and each process needs "
            t"{defaults.MIN_PROCESS_MEMORY_BYTES // 10**6}MB, but only "
            t"{available_bytes // 10**6}MB of memory is available."
        )
    return available_bytes // worker_count


def _block_sigint_in_thread() -> None:
    """Block SIGINT in this thread and its child processes, so that only the parent gets Ctrl-C."""
    if hasattr(signal, "pthread_sigmask"):
        resource_tracker.ensure_running()  # Starting the tracker later would unblock SIGINT.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


@contextmanager
def _restore_environment_on_exit(variable_names: list[str]) -> Iterator[None]:
    original_values = {name: os.environ.get(name) for name in variable_names}
    try:
        yield
    finally:
        for name, value in original_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
