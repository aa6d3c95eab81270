"""Network and memory defaults of the local and batch clusters that dask-pairs starts."""

from dask_pairs.errors import LimitError, OptionName
from dask_pairs.model.options import parse_size

LOOPBACK_HOST = "127.0.0.1"
# Dask always opens an HTTP port, which TLS does not cover. Bind it to loopback, with no routes.
HTTP_ADDRESS = f"{LOOPBACK_HOST}:0"
NO_DASHBOARD_OPTIONS = {"dashboard": False, "dashboard_address": HTTP_ADDRESS}
NO_HTTP_ROUTES_CONFIG: dict[str, list[str]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
# The imported libraries plus one task. With less, the nanny restarts the worker repeatedly.
MIN_PROCESS_MEMORY_BYTES = 500 * 10**6


def compute_memory_per_process(process_count: int, total_memory: int | str, option: str) -> int:
    """Return `total_memory`, the value of `option`, in bytes divided by `process_count`.

    Raises InputError if it is not a size, and LimitError if the quotient is below the minimum.
    """
    total_bytes = parse_size(total_memory, OptionName(option))
    required_bytes = process_count * MIN_PROCESS_MEMORY_BYTES
    if total_bytes < required_bytes:
        raise LimitError(
            t"{OptionName(option)} must be at least {required_bytes // 10**6}MB, not "
            t"{total_memory!r}: each process needs {MIN_PROCESS_MEMORY_BYTES // 10**6}MB."
        )
    return total_bytes // process_count
