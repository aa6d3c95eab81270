"""Runs a trial in a subprocess, enforces its timeout, and samples its scratch usage."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.cases import Case
from benchmarks.job_spec import JobSpec

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
_POLL_INTERVAL_SECONDS = 0.25


@dataclass(frozen=True)
class RunLimits:
    repeat_count: int
    repeat_seconds: float
    """No further repeat starts once the repeats have taken this long."""
    timeout_seconds: float


def get_core_count() -> int:
    """Return the number of cores that this process may use, which `taskset` can restrict."""
    return os.process_cpu_count() or 1


def warm_page_cache(directory: Path) -> None:
    """Read all files in `directory`, so that the first tool's time excludes disk reads."""
    buffer = bytearray(1 << 20)
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def create_job(
    case: Case, data_directory: Path, row_count: int, checkout: Path = REPOSITORY_ROOT
) -> JobSpec:
    """Return the job for `case`. Its scratch directory is the parent of `data_directory`."""
    workload = case.dataset.workload
    return JobSpec(
        data_directory=str(data_directory),
        layout=workload.layout,
        row_count=row_count,
        score_arguments=workload.get_score_arguments(data_directory),
        pred_columns=case.pred_columns,
        options=case.options,
        thread_count=case.thread_count or get_core_count(),
        scratch_directory=str(data_directory.parent),
        checkout_directory=str(checkout),
    )


def measure_tool(tool_name: str, job: JobSpec, limits: RunLimits) -> dict[str, Any]:
    """Return the fields of a `Measurement`. A failure or timeout sets its `error`."""
    # A trial that compiled kernels is not representative, so it is repeated once.
    for may_retry in (True, False):
        with tempfile.TemporaryDirectory(prefix="_scratch-", dir=job.scratch_directory) as scratch:
            request = {
                "tool_name": tool_name,
                "job": asdict(job) | {"scratch_directory": scratch},
                "spawn_time": time.time(),
                "repeat_count": limits.repeat_count,
                "repeat_seconds": limits.repeat_seconds,
                "may_retry": may_retry,
            }
            fields = _spawn_trial(request, limits.timeout_seconds)
        if "retry" not in fields:
            break
    return fields


def _spawn_trial(request: dict[str, Any], timeout_seconds: float) -> dict[str, Any]:
    deadline, job, scratch_peak_bytes = request["spawn_time"] + timeout_seconds, request["job"], 0
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.trial", json.dumps(request)],
        cwd=REPOSITORY_ROOT,
        env=os.environ | {"POLARS_MAX_THREADS": str(job["thread_count"])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            while time.time() < deadline:
                try:
                    stdout, stderr = process.communicate(timeout=_POLL_INTERVAL_SECONDS)
                    break
                except subprocess.TimeoutExpired:
                    used_bytes = _get_disk_usage(job["scratch_directory"])
                    scratch_peak_bytes = max(scratch_peak_bytes, used_bytes)
            else:
                return {"error": f"timed out after {timeout_seconds:g} s", "timed_out": True}
        finally:
            if process.returncode is None:
                # The process group includes any workers that the trial started.
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        print(stderr, file=sys.stderr)
        last_line = stderr.strip().rpartition("\n")[2]
        return {"error": f"exit status {process.returncode}: {last_line[:200]}"}
    return json.loads(stdout.splitlines()[-1]) | {"scratch_peak_bytes": scratch_peak_bytes}


def _get_disk_usage(directory: str) -> int:
    total_bytes = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                total_bytes += os.stat(os.path.join(parent, name)).st_blocks * 512
    return total_bytes
