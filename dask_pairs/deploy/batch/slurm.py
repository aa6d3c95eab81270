"""The commands of SLURM."""

import math
import os
import re
import shlex
from collections.abc import Mapping
from typing import ClassVar

from dask_pairs.deploy.batch.base import BatchSystem, JobExitStatus
from dask_pairs.deploy.batch.shell import split_header
from dask_pairs.errors import ClusterError

# These variables would filter the job list, make sbatch block, or submit a job array.
_IGNORED_VARIABLES = re.compile(r"SQUEUE_.*|SCANCEL_.*|SBATCH_WAIT|SBATCH_ARRAY_INX")
# Without --all, squeue omits the jobs of hidden partitions.
_SQUEUE_COMMAND = "squeue", "--all", "--noheader"
_FINAL_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


class Slurm(BatchSystem):
    name = "slurm"
    display_name = "SLURM"
    job_class_name = "SLURMJob"
    worker_size_settings = ("job-cpu", "job-mem")
    option_variables: ClassVar[Mapping[str, str]] = {
        "walltime": "SBATCH_TIMELIMIT",
        "queue": "SBATCH_PARTITION",
        "account": "SBATCH_ACCOUNT",
    }
    walltime_formats = ("HH:MM:SS", "MM:SS", "MM", "DD-HH:MM:SS", "DD-HH:MM", "DD-HH")
    job_id_pattern = r"^(\d+)(?:;\S+)?$"
    cancel_command = "scancel"

    def build_directives(
        self, user_directives: list[str], core_count: int, memory_bytes: int, is_driver: bool
    ) -> list[str]:
        return [*(["--requeue"] if is_driver else []), *user_directives]

    def build_submit_command(self, job_name: str) -> list[str]:
        return ["sbatch", "--parsable", f"--job-name={job_name}"]

    def list_active_jobs(self, job_name: str) -> list[str]:
        job_filter = _build_job_filter(job_name)
        return self._run_command(*_SQUEUE_COMMAND, "--format=%i", *job_filter).split()

    def submit_job(self, script: str, job_name: str, log_path: str) -> str:
        # Unlike a shell redirection, --output also captures SLURM's messages, such as a timeout.
        pattern = _escape_filename_pattern(log_path)
        log_options = f"--output={pattern}", f"--error={pattern}", "--open-mode=append"
        program, *options = self.build_submit_command(job_name)
        # SBATCH_* variables override a script's directives, and arguments override both.
        command = [program, *_parse_directives(script), *options, *log_options]
        return self._run_submit_command(command, script)

    def cancel_jobs(self, job_name: str) -> None:
        self._run_command(self.cancel_command, *_build_job_filter(job_name))

    def get_exit_status(self, driver_job_id: str, success_path: str) -> JobExitStatus | None:
        # squeue lists a finished job until MinJobAge, and unlike sacct needs no accounting.
        options = "--states=all", f"--jobs={driver_job_id}", "--Format=State,exit_code"
        fields = self._run_command(*_SQUEUE_COMMAND, *options).split()
        if len(fields) < 2:
            raise ClusterError(f"SLURM no longer lists job {driver_job_id}.")
        state, wait_status = fields[0], int(fields[1])
        if state not in _FINAL_STATES:
            return None
        signal_number = wait_status & 0x7F
        exit_code = 128 + signal_number if signal_number else (wait_status >> 8) & 0xFF
        return JobExitStatus(state, 0 if state == "COMPLETED" else exit_code or 1)

    def parse_walltime(self, walltime: str) -> float:
        if walltime.upper() in ("UNLIMITED", "INFINITE"):
            return math.inf
        return super().parse_walltime(walltime)

    def _build_environment(self) -> dict[str, str]:
        variables = os.environ.items()
        return {name: value for name, value in variables if not _IGNORED_VARIABLES.fullmatch(name)}


def _parse_directives(script: str) -> list[str]:
    """Return the #SBATCH lines in the header of `script` as arguments for sbatch."""
    arguments = []
    header_lines, _ = split_header(script)
    for line in header_lines:
        if line.startswith("#SBATCH "):
            try:
                arguments += shlex.split(line.removeprefix("#SBATCH "), comments=True)
            except ValueError as error:
                raise ClusterError(f"Cannot parse the directive {line!r}: {error}.") from error
    return arguments


def _build_job_filter(job_name: str) -> tuple[str, str]:
    return f"--user={os.getuid()}", f"--name={job_name}"


def _escape_filename_pattern(path: str) -> str:
    # SLURM expands % in a log path, unless the path has a backslash, which it then unescapes.
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")
