"""Verifies that a cluster has workers, and that its processes run this version of dask-pairs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakKeyDictionary

from distributed import Client
from distributed.comm import CommClosedError

from dask_pairs import __version__
from dask_pairs.errors import ClusterError, OptionName

_SCHEDULER_KEY = "scheduler"
# Each process is verified once, so a later call with the same client costs one round trip.
_verified_addresses: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


@contextmanager
def verify_cluster(client: Client, timeout: float) -> Iterator[None]:
    """Verify the cluster of `client` on entry, and the workers that joined since then on exit.

    Raises ClusterError if the client is closed, if the cluster has no worker or does not respond
    within `timeout` seconds, or if a process has another version of dask-pairs.
    """
    if client.status != "running":
        raise ClusterError(f"The Client is {client.status}. Connect a new one.")
    try:
        if not (worker_addresses := _get_worker_addresses(client, timeout)):
            _wait_for_first_worker(client, timeout)
            worker_addresses = _get_worker_addresses(client, timeout)
        _verify_versions(client, worker_addresses, timeout)
    except OSError as error:
        raise ClusterError(
            t"The cluster at {client.scheduler.address} did not respond within {timeout:g} s. "
            t"Check its logs, or increase {OptionName('timeout')}."
        ) from error
    try:
        yield
    except ClusterError:
        raise
    except Exception:
        _verify_new_workers(client, timeout)  # A version mismatch may be the root cause.
        raise
    _verify_new_workers(client, timeout)


def _get_worker_addresses(client: Client, timeout: float) -> set[str]:
    with suppress(CommClosedError):  # The retry opens a new connection.
        return set(client.nthreads(callback_timeout=timeout))
    return set(client.nthreads(callback_timeout=timeout))


def _wait_for_first_worker(client: Client, timeout: float) -> None:
    # An adaptive cluster starts no worker until it has a task.
    scale_up_future = client.submit(int, pure=False)
    try:
        client.wait_for_workers(1, timeout=timeout)
    except TimeoutError as error:
        raise ClusterError(
            t"No worker joined the scheduler at {client.scheduler.address} within {timeout:g} s. "
            t"Start workers and check their logs, or increase {OptionName('timeout')}."
        ) from error
    finally:
        scale_up_future.release()


def _verify_new_workers(client: Client, timeout: float) -> None:
    if client.status == "running":
        with suppress(OSError):
            _verify_versions(client, _get_worker_addresses(client, timeout), timeout)


def _verify_versions(client: Client, worker_addresses: set[str], timeout: float) -> None:
    # Client.get_versions reads package metadata, which can differ from the imported code.
    # A nested function is pickled by value, so it also runs where the package is missing.
    def get_imported_version() -> str | None:
        try:
            from dask_pairs import __version__ as version
        except ImportError:
            return None
        return version

    verified_addresses = _verified_addresses.setdefault(client, set())
    versions = {}
    if new_addresses := sorted(worker_addresses - verified_addresses):
        # A worker that exits during the call is omitted from the result.
        versions = client.run(
            get_imported_version, workers=new_addresses, on_error="ignore", callback_timeout=timeout
        )
    if _SCHEDULER_KEY not in verified_addresses:  # The scheduler unpickles the task graph.
        versions[_SCHEDULER_KEY] = client.run_on_scheduler(
            get_imported_version, callback_timeout=timeout
        )
    for address, version in versions.items():
        if version != __version__:
            process = "The scheduler" if address == _SCHEDULER_KEY else f"The worker at {address}"
            mismatch = f"has dask-pairs {version}" if version else "cannot import dask-pairs"
            raise ClusterError(
                f"{process} {mismatch}, and this process has {__version__}. "
                "Install the same version on the scheduler and on every worker."
            )
    verified_addresses.update(versions)
