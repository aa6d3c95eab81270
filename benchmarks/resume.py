"""Time a checkpointed command, kill it at 80% of that time, and time the run that resumes it."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.datasets import DATASETS, ensure_dataset
from benchmarks.measurement import REPOSITORY_ROOT, warm_page_cache

_KILL_FRACTION = 0.8
_MAX_ATTEMPTS_PER_REPEAT = 3


class ResumeTrial(NamedTuple):
    full_seconds: float
    resume_seconds: float
    resumed_task_count: int


def _run_command(command: Sequence[str], timeout: float | None = None) -> tuple[float, Any]:
    """Return the duration and the JSON output. After `timeout` seconds the process gets SIGKILL."""
    start_time = time.perf_counter()
    output = subprocess.check_output(command, cwd=REPOSITORY_ROOT, timeout=timeout)
    return time.perf_counter() - start_time, json.loads(output)


def measure_resume(command: Sequence[str]) -> ResumeTrial:
    """Raises RuntimeError if the counts differ, or if every run ends before it is killed."""
    for _ in range(_MAX_ATTEMPTS_PER_REPEAT):
        full_seconds, expected = _run_command(command)
        with suppress(subprocess.TimeoutExpired):
            _run_command(command, _KILL_FRACTION * full_seconds)
            continue
        resume_seconds, actual = _run_command(command)
        if actual["pairs"] != expected["pairs"]:
            raise RuntimeError(
                f"The resumed run returned {actual['pairs']}, expected {expected['pairs']}."
            )
        return ResumeTrial(full_seconds, resume_seconds, actual["resumed_tasks"])
    raise RuntimeError("The durations vary too much: each run ended before it was killed.")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.resume", description=__doc__)
    add_argument = parser.add_argument
    add_argument("names", nargs="*", default=["many", "join"], metavar="DATASET")
    add_argument("--data", type=Path, default=Path(__file__).parent / "data", help="dataset cache")
    add_argument("--rows", type=int, help="rows per dataset")
    add_argument("--repeats", type=int, default=3, help="trials per dataset (default: 3)")
    arguments = parser.parse_args(argv)
    if unknown_names := set(arguments.names) - DATASETS.keys():
        parser.error(f"unknown dataset: {', '.join(sorted(unknown_names))}")
    print("| dataset | rows | full run | resumed run | fraction | resumed tasks |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in arguments.names:
        dataset = DATASETS[name]
        row_count = arguments.rows or dataset.workload.row_count
        directory = ensure_dataset(dataset, arguments.data.resolve(), row_count)
        warm_page_cache(directory)
        with tempfile.TemporaryDirectory(prefix="_checkpoint-", dir=directory.parent) as checkpoint:
            command = [sys.executable, "-m", "dask_pairs", "score"]
            command += dataset.workload.get_score_arguments(directory)
            command += f"--checkpoint={checkpoint}", "--memory-limit=2GB", "--format=json"
            trials = [measure_resume(command) for _ in range(arguments.repeats)]
        full_seconds, resume_seconds, task_count = map(statistics.median, zip(*trials, strict=True))
        print(
            f"| `{name}` | {row_count:,} | {full_seconds:.2f} s | {resume_seconds:.2f} s "
            f"| {resume_seconds / full_seconds:.0%} | {task_count:.0f} |"
        )


if __name__ == "__main__":
    main()
