"""The process that times one tool on one job. It takes a JSON argument and prints JSON."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.job_spec import Answer, JobSpec, find_mismatched_keys
from benchmarks.peak_memory import get_child_peak_bytes, get_process_peak_bytes
from benchmarks.tools import TOOLS

# Short runs are repeated for at least this long, to reduce the noise of their median.
_MIN_TOTAL_SECONDS = 0.1
# Imports and warm-up are a small fraction of a run this long, so it is also the warm sample.
_LONG_RUN_SECONDS = 30


def _time_call(run_tool: Callable[[], Answer]) -> tuple[float, Answer]:
    start_time = time.perf_counter()
    answer = run_tool()
    return time.perf_counter() - start_time, answer


def _time_repeats(
    run_tool: Callable[[], Answer], expected: Answer, repeat_count: int, max_seconds: float
) -> list[float]:
    """Return the run durations. Raises RuntimeError if an answer differs from `expected`."""
    durations: list[float] = []
    while sum(durations) < (max_seconds if len(durations) < repeat_count else _MIN_TOTAL_SECONDS):
        seconds, answer = _time_call(run_tool)
        if mismatched_keys := find_mismatched_keys(expected, answer):
            raise RuntimeError(f"Two runs differ on {', '.join(mismatched_keys)}.")
        durations.append(seconds)
    return durations


def _has_compiled_kernels(job: JobSpec, since_time: float) -> bool:
    """Return whether the kernel cache was written after `since_time`."""
    cache = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(job.checkout_directory, "dask_pairs"))
    paths = (*cache.rglob("*.kernel"), *cache.rglob("*.nbi"))
    return any(path.stat().st_mtime > since_time for path in paths)


def run_trial(
    tool_name: str,
    job: JobSpec,
    spawn_time: float,
    repeat_count: int,
    repeat_seconds: float,
    may_retry: bool,
) -> dict[str, Any]:
    """Return the fields of a `Measurement`, or {"retry": True} if kernels were compiled."""
    tool = TOOLS[tool_name]
    get_peak_bytes = get_child_peak_bytes if tool.is_subprocess else get_process_peak_bytes
    with contextmanager(tool.prepare)(job) as run_tool:
        first_seconds, answer = _time_call(run_tool)
        cold_start_seconds = time.time() - spawn_time - job.metadata.get("cluster_start_seconds", 0)
        cold_start_peak_bytes = get_peak_bytes()
        if may_retry and tool.role == "dask-pairs" and _has_compiled_kernels(job, spawn_time):
            return {"retry": True}
        if tool.is_subprocess:
            remaining_limits = repeat_count - 1, repeat_seconds - first_seconds
            durations = [first_seconds, *_time_repeats(run_tool, answer, *remaining_limits)]
            warm_seconds, cold_start_seconds = None, statistics.median(durations)
        else:
            durations = [first_seconds]
            if first_seconds < _LONG_RUN_SECONDS:
                durations = _time_repeats(run_tool, answer, repeat_count, repeat_seconds)
            warm_seconds = statistics.median(durations)
    worker_bytes = sum(job.metadata.get("worker_peak_bytes", ()))
    return {
        "answer": answer,
        "run_count": len(durations),
        "warm_seconds": warm_seconds,
        "warm_peak_bytes": None if tool.is_subprocess else get_peak_bytes() + worker_bytes,
        "cold_start_seconds": cold_start_seconds,
        "cold_start_peak_bytes": cold_start_peak_bytes + worker_bytes,
        "metadata": job.metadata,
    }


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    job_spec = JobSpec(**request.pop("job"))
    sys.path.insert(0, job_spec.checkout_directory)
    print(json.dumps(run_trial(job=job_spec, **request)))
