"""Returns the Dask client that the resource options select."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.options import Resources

if TYPE_CHECKING:
    from distributed import Client

IN_PROCESS_SCHEDULERS = ("threads", "sync")


@contextmanager
def connect(resources: Resources) -> Iterator[Client | None]:
    """Yield a client with at least one verified worker, or None for an in-process scheduler.

    A client or cluster that this function creates is closed on exit. The caller's stays open.

    Raises:
        InputError: `resources.scheduler` or `resources.timeout` is invalid.
        LimitError: `resources.memory_limit` is too small for `resources.workers`.
        ClusterError: The cluster is unreachable, has no worker, or runs another version.
    """
    scheduler = resources.scheduler
    if scheduler is None and resources.scheduler_file is None and resources.workers is None:
        scheduler = _get_active_client() or "threads"
    if scheduler in IN_PROCESS_SCHEDULERS:
        yield None
        return

    if (timeout := resources.timeout) is None:
        raise InputError(t"{OptionName('timeout')} must be above 0, not None.")

    # Imported lazily, as importing distributed takes longer than a small run.
    from dask_pairs.deploy import external_cluster, health_checks, local_cluster

    if resources.workers is not None:
        client_context = local_cluster.start_local_cluster(resources.workers, resources)
    else:
        if resources.scheduler_file is not None:
            scheduler = external_cluster.read_scheduler_address(resources.scheduler_file, timeout)
        client_context = external_cluster.open_client(scheduler, timeout)
    with client_context as client, health_checks.verify_cluster(client, timeout):
        yield client


def _get_active_client() -> Client | None:
    """Return Dask's current client, or None if there is none or the caller is a Dask task."""
    if "distributed" not in sys.modules:
        return None
    from distributed import Client, get_worker

    try:
        get_worker()
    except ValueError:
        pass
    else:  # A task that waits for other tasks can deadlock its own cluster.
        return None
    try:
        return Client.current()
    except ValueError:
        return None
