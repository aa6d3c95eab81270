"""The resources that a user requests, and the interface to a batch system."""

import math
import os
import re
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from dask_pairs.deploy.batch.shell import quote_for_shell, split_header
from dask_pairs.errors import ClusterError, InputError, OptionName

DRIVER_JOB_NAME = "dask-pairs"
_COMMAND_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class ResourceRequest:
    """The job options of `submit`. A None field defaults to the jobqueue configuration."""

    jobs: int = 1
    cores: int | None = None
    memory: str | None = None
    processes: int | None = None
    walltime: str | None = None
    queue: str | None = None
    account: str | None = None
    driver_memory: str | None = None
    interface: str | None = None
    host: str | None = None
    directive: Sequence[str] = ()
    prologue: Sequence[str] = ()
    """Shell commands. No other option is interpreted by the shell."""

    def __post_init__(self) -> None:
        # These values appear in directives and command lines, which have no common quoting rule.
        for name in "walltime", "queue", "account", "interface", "host":
            value = getattr(self, name)
            if value is not None and not re.fullmatch(r"\w[\w.,:@+/=-]*", value):
                raise InputError(
                    t"{OptionName(name)} must start with a letter or digit and contain only "
                    t"letters, digits and _.,:@+/=-, not {value!r}."
                )
        for line in self.directive:
            if not line.isprintable():
                raise InputError(t"{OptionName('directive')} must be one line, not {line!r}.")
        if self.host is not None and self.interface is not None:
            raise InputError(
                t"{OptionName('host', self.host)} and {OptionName('interface', self.interface)} "
                t"both set the listen address. Give only one."
            )


class JobExitStatus(NamedTuple):
    """The final state of a job, and an exit code that is 0 only if the job completed."""

    state: str
    exit_code: int


class BatchSystem(ABC):
    """The commands of one batch system. Methods raise ClusterError if a command fails."""

    name: ClassVar[str]
    """The name of the subcommand, the dask-jobqueue module and its configuration section."""
    display_name: ClassVar[str]
    job_class_name: ClassVar[str]
    """The dask-jobqueue class that renders the job scripts."""
    account_keyword: ClassVar[str] = "account"
    """The dask-jobqueue keyword that receives the `account` option."""
    worker_size_settings: ClassVar[Sequence[str]]
    """Configuration keys that set the size of a worker job, and do not apply to the driver."""
    option_variables: ClassVar[Mapping[str, str]] = {}
    """The environment variable that holds an option's default, by option name."""
    setup_commands: ClassVar[Sequence[str]] = ()
    """Shell commands that every job runs before the prologue."""
    walltime_formats: ClassVar[Sequence[str]]
    """The accepted formats, each made of the fields DD, HH, MM and SS."""
    job_id_pattern: ClassVar[str]
    """Captures the job id from a line of the submit command's output."""
    cancel_command: ClassVar[str]

    @abstractmethod
    def build_directives(
        self, user_directives: list[str], core_count: int, memory_bytes: int, is_driver: bool
    ) -> list[str]:
        """Return a job's directives beyond those of dask-jobqueue, including `user_directives`."""

    @abstractmethod
    def build_submit_command(self, job_name: str) -> list[str]:
        """Return the command that submits the script on its standard input as `job_name`."""

    @abstractmethod
    def list_active_jobs(self, job_name: str) -> list[str]:
        """Return the ids of the user's pending and running jobs named `job_name`."""

    def submit_job(self, script: str, job_name: str, log_path: str) -> str:
        """Submit `script` to run in the current directory, and return the job id.

        The job appends its output to `log_path`.
        """
        # Unlike a directive, a redirection accepts any path, and is not buffered until job exit.
        header_lines, body_lines = split_header(script)
        setup_lines = [
            f"exec >>{quote_for_shell(log_path)} 2>&1",
            f"cd {quote_for_shell(os.getcwd())} || exit",
        ]
        script = "\n".join([*header_lines, *setup_lines, *body_lines])
        return self._run_submit_command(self.build_submit_command(job_name), script)

    def cancel_jobs(self, job_name: str) -> None:
        """Cancel all of the user's jobs named `job_name`."""
        if job_ids := self.list_active_jobs(job_name):
            self._run_command(self.cancel_command, *job_ids, ignored_error="finished")

    def get_exit_status(self, driver_job_id: str, success_path: str) -> JobExitStatus | None:
        """Return the status of a driver job, or None while it is pending or running.

        The driver creates `success_path` when it succeeds. Job history is not queried, as sites
        can disable or delay it.
        """
        if driver_job_id in self.list_active_jobs(DRIVER_JOB_NAME):
            return None
        if os.path.exists(success_path):
            return JobExitStatus("COMPLETED", 0)
        return JobExitStatus("FAILED", 1)

    def parse_walltime(self, walltime: str) -> float:
        """Return `walltime` in seconds, with infinity for 0, or raise InputError."""
        unit_seconds = {"DD": 86400, "HH": 3600, "MM": 60, "SS": 1}
        for walltime_format in self.walltime_formats:
            pattern = re.sub(r"\w+", r"(?P<\g<0>>[0-9]+)", walltime_format)
            if match := re.fullmatch(pattern, walltime):
                fields = match.groupdict().items()
                return sum(int(value) * unit_seconds[unit] for unit, value in fields) or math.inf
        formats = " or ".join(self.walltime_formats)
        raise InputError(t"{OptionName('walltime')} must be {formats}, not {walltime!r}.")

    def format_walltime(self, walltime: str) -> str:
        """Return the valid `walltime` in the syntax of the system's directive."""
        return walltime

    def _build_environment(self) -> Mapping[str, str]:
        return os.environ

    def _run_submit_command(self, command: list[str], script: str) -> str:
        output = self._run_command(*command, input_text=script)
        # Site-specific messages may precede the job id.
        job_ids = re.findall(self.job_id_pattern, output, re.MULTILINE)
        if not job_ids:
            raise ClusterError(f"{command[0]} printed no job id. Its output: {output.strip()}")
        return job_ids[-1]

    def _run_command(
        self, *command: str, input_text: str = "", ignored_error: str | None = None
    ) -> str:
        """Return the output of `command`. A failure that prints `ignored_error` is not raised."""
        program = command[0]
        try:
            completed_process = subprocess.run(
                command,
                input=os.fsencode(input_text),
                capture_output=True,
                timeout=_COMMAND_TIMEOUT_SECONDS,
                env=self._build_environment(),
            )
        except FileNotFoundError as error:
            raise ClusterError(
                f"{program} is not on the PATH. Run this on a {self.display_name} login node."
            ) from error
        except subprocess.TimeoutExpired as error:
            raise ClusterError(
                f"{program} did not respond within {_COMMAND_TIMEOUT_SECONDS} s."
            ) from error
        if completed_process.returncode:
            message = os.fsdecode(completed_process.stderr or completed_process.stdout)
            if ignored_error is None or ignored_error not in message:
                lines = message.replace(f"{program}: error: ", "").strip().splitlines()
                raise ClusterError(f"{program} failed: {'; '.join(lines)}")
        return os.fsdecode(completed_process.stdout)
