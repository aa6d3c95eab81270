"""Reports worker failures of a cluster whose other Dask log output is suppressed."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from distributed import Client

_SPILL_LOGGER_NAME = "distributed.spill"
# These log worker restarts, exceeded memory limits, lost workers and failed writes to disk.
_FAILURE_LOGGER_NAMES = ("distributed.nanny", "distributed.scheduler", _SPILL_LOGGER_NAME)
_logger = logging.getLogger(__name__)


class _ForwardingHandler(logging.Handler):
    """Logs each distinct message once as a dask-pairs warning, without its traceback."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._logged_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.exc_text:  # The last line of a traceback names the exception.
            message += f": {record.exc_text.splitlines()[-1]}"
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            _logger.warning("Dask: %s", message)


@contextmanager
def log_worker_failures(client: Client) -> Iterator[None]:
    """Log worker failures of the cluster of `client`, whose scheduler runs in this process.

    Exit this context before closing the cluster, as a normal shutdown also logs warnings.
    """
    handler = _ForwardingHandler()
    client.forward_logging(_SPILL_LOGGER_NAME, logging.ERROR)
    with ExitStack() as stack:
        for dask_logger in map(logging.getLogger, _FAILURE_LOGGER_NAMES):
            dask_logger.addHandler(handler)
            stack.callback(dask_logger.removeHandler, handler)
        yield
