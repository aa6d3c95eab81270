"""Times one call in a new process, for the benchmarks that have their own command line."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.measurement import REPOSITORY_ROOT
from benchmarks.peak_memory import get_process_peak_bytes

type Trial = dict[str, Any]


def measure_call(function: Callable[[], object]) -> Trial:
    """Return the times and the peak memory of `function`, and its value as "answer"."""
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    answer = function()
    return {
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": time.process_time() - start_cpu_time,
        "peak_bytes": get_process_peak_bytes(),
        "answer": answer,
    }


def run_trial_process(module_name: str, *arguments: object) -> Trial:
    """Run `module_name` with `--trial` and `arguments`, and parse the JSON that it prints."""
    command = sys.executable, "-m", module_name, "--trial", *map(str, arguments)
    return json.loads(subprocess.check_output(command, cwd=REPOSITORY_ROOT))


def format_trial_row(case: str, tool_name: str, trial: Trial) -> str:
    """Return a Markdown table row with the seconds, CPU seconds and peak GB of `trial`."""
    numbers = trial["seconds"], trial["cpu_seconds"], trial["peak_bytes"] / 1e9
    return f"| {case} | {tool_name} | {' | '.join(f'{number:.2f}' for number in numbers)} |"
