"""Progress and log messages on stderr."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from dask_pairs.cli.error_handling import escape_control_characters
from dask_pairs.model.options import ProgressCallback

_BATCH_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID", "FLUX_JOB_ID")
_LOG_INTERVAL_SECONDS = 10.0


def create_progress_reporter() -> AbstractContextManager[ProgressCallback | None]:
    """Return a progress bar on a terminal, a log reporter in a batch job, and otherwise None."""
    if sys.stderr.isatty():
        return _show_progress_bars()
    in_batch_job = any(name in os.environ for name in _BATCH_JOB_VARIABLES)
    return nullcontext(LogProgressReporter() if in_batch_job else None)


def write_log_line(message: str) -> None:
    """Write `message` to stderr with a timestamp, and with control characters escaped."""
    # print() uses the current sys.stderr, which rich redirects above an active progress bar.
    timestamp = time.strftime("%Y-%m-%d %H:%M:%S")
    print(timestamp, escape_control_characters(message), file=sys.stderr, flush=True)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        write_log_line(self.format(record))


@contextmanager
def enable_verbose_logging() -> Iterator[None]:
    """Write the `dask_pairs` logger's records of level INFO and above to stderr."""
    logger, handler = logging.getLogger("dask_pairs"), _StderrHandler()
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


class LogProgressReporter:
    """Logs the start and end of each stage, and its progress every `_LOG_INTERVAL_SECONDS`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._last_reports: dict[str, tuple[int, float]] = {}

    def __call__(self, stage: str, fraction: float) -> None:
        percent, now = int(fraction * 100), self._clock()
        with self._lock:
            last_percent, last_time = self._last_reports.get(stage, (-1, -float("inf")))
            is_due = percent == 100 or now - last_time >= _LOG_INTERVAL_SECONDS
            if is_due and percent != last_percent:
                self._last_reports[stage] = percent, now
                write_log_line(f"{stage}: {percent}%")


@contextmanager
def _show_progress_bars() -> Iterator[ProgressCallback]:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    lock = threading.Lock()
    task_ids: dict[str, progress.TaskID] = {}

    def update_bar(stage: str, fraction: float) -> None:
        with lock:
            if stage not in task_ids:
                task_ids[stage] = bars.add_task(escape_control_characters(stage), total=1)
            bars.update(task_ids[stage], completed=fraction)

    with bars:
        yield update_bar
