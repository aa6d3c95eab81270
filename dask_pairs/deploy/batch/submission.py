"""Submits the driver job from a login node, and streams its log."""

import json
import os
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

from dask_pairs.deploy.batch import SYSTEMS
from dask_pairs.deploy.batch.base import (
    DRIVER_JOB_NAME,
    BatchSystem,
    JobExitStatus,
    ResourceRequest,
)
from dask_pairs.deploy.batch.job_scripts import JobScriptBuilder
from dask_pairs.errors import ClusterError

_DRIVER_ARGUMENTS = ["submit", "driver"]
_MIN_POLL_INTERVAL_SECONDS = 0.25
_MAX_POLL_INTERVAL_SECONDS = 10.0
_STATUS_TIMEOUT_SECONDS = 120.0


@dataclass(frozen=True)
class BatchJob:
    """The specification of one submission, which the driver script embeds as JSON."""

    system_name: str
    request: ResourceRequest
    score_arguments: dict[str, Any]
    working_directory: str
    log_directory: str
    submission_id: str
    """Distinguishes this submission's worker jobs and files. A requeued driver keeps it."""

    @classmethod
    def create(
        cls,
        system_name: str,
        request: ResourceRequest,
        score_arguments: dict[str, Any],
        output_path: str,
    ) -> Self:
        """Return a job that logs under `log-directory`, if configured, or beside `output_path`.

        Raises the errors of `JobScriptBuilder` for an invalid `request`.
        """
        output_directory, output_name = os.path.split(os.path.abspath(output_path))
        builder = JobScriptBuilder(SYSTEMS[system_name], request)
        parent_directory = builder.get_directory_setting("log-directory") or output_directory
        submission_id = secrets.token_hex(4)
        stem = re.sub(r"[^\w.-]", "_", os.path.splitext(output_name)[0][:50])
        # File discovery skips names with a leading underscore, in case this is an input directory.
        log_directory = os.path.join(parent_directory, f"_{stem}-logs-{submission_id}")
        return cls(system_name, request, score_arguments, os.getcwd(), log_directory, submission_id)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Return the job that a driver script embeds as `text`."""
        fields = json.loads(text)
        return cls(**fields | {"request": ResourceRequest(**fields["request"])})

    @property
    def system(self) -> BatchSystem:
        return SYSTEMS[self.system_name]

    @property
    def script_builder(self) -> JobScriptBuilder:
        return JobScriptBuilder(self.system, self.request)

    @property
    def log_path(self) -> str:
        return os.path.join(self.log_directory, "driver.log")

    @property
    def stdout_path(self) -> str:
        """The file that receives the standard output of `score`."""
        return os.path.join(self.log_directory, "scores.txt")

    @property
    def success_path(self) -> str:
        """The empty file that the driver creates when it succeeds."""
        return os.path.join(self.log_directory, "_SUCCESS")

    @property
    def failed_requirement_path(self) -> str:
        """The empty file that the driver creates instead, when a `--require` fails."""
        return os.path.join(self.log_directory, "_REQUIREMENT_FAILED")

    @property
    def default_scratch_directory(self) -> str:
        return os.path.join(self.log_directory, "scratch")

    def render_driver_script(self) -> str:
        """Return the script of the driver job."""
        job_json = json.dumps(asdict(self), indent=1)
        builder = self.script_builder
        return builder.render_driver_script(_DRIVER_ARGUMENTS, job_json, self.stdout_path)

    def submit_driver(self) -> str:
        """Create the log directory, submit the driver and return its id, or raise ClusterError."""
        script = self.render_driver_script()
        os.makedirs(self.log_directory)
        try:
            return self.system.submit_job(script, DRIVER_JOB_NAME, self.log_path)
        except ClusterError:
            with suppress(OSError):
                os.rmdir(self.log_directory)
            raise

    def stream_log_until_exit(
        self, job_id: str, write_line: Callable[[str], None]
    ) -> JobExitStatus:
        """Pass each line of the driver log to `write_line`, and return the status of `job_id`.

        Raises ClusterError if status queries fail for two minutes.
        """
        poll_interval, log_offset = _MIN_POLL_INTERVAL_SECONDS, 0
        last_response_time = time.monotonic()
        while True:
            exit_status = None
            try:
                exit_status = self.system.get_exit_status(job_id, self.success_path)
                last_response_time = time.monotonic()
            except ClusterError:  # An overloaded controller drops requests.
                if time.monotonic() - last_response_time > _STATUS_TIMEOUT_SECONDS:
                    raise
            with suppress(FileNotFoundError), open(self.log_path, "rb") as log_file:
                log_file.seek(log_offset)
                for line in log_file:
                    if exit_status or line.endswith(b"\n"):
                        log_offset += len(line)
                        write_line(line.decode(errors="replace").rstrip("\n"))
            if exit_status:
                return exit_status
            time.sleep(poll_interval)
            poll_interval = min(poll_interval * 1.1, _MAX_POLL_INTERVAL_SECONDS)
