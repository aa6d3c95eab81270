"""Renders job scripts with dask-jobqueue and the user's jobqueue configuration."""

import ipaddress
import os
import shlex
import sys
from typing import TYPE_CHECKING, Any

import dask.config
from dask.utils import parse_bytes

from dask_pairs.deploy import defaults, tls
from dask_pairs.deploy.batch.base import DRIVER_JOB_NAME, BatchSystem, ResourceRequest
from dask_pairs.deploy.batch.shell import quote_for_shell
from dask_pairs.errors import InputError, OptionName, import_extra

if TYPE_CHECKING:
    from dask_jobqueue.core import Job

CERTIFICATE_FILE = "certificate.pem"
KEY_FILE = "key.pem"
# The driver runs the scheduler, and may summarize a merged table of about 250 MB.
_DRIVER_BASE_MEMORY_BYTES = 2 * 10**9
_DRIVER_MEMORY_BYTES_PER_WORKER = 10 * 10**6
_DISABLE_HTTP_ROUTES_COMMAND = "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"


class JobScriptBuilder:
    """Renders the job scripts of `request`, with defaults from the jobqueue configuration.

    Construction raises InputError for a missing or invalid option, LimitError for too little
    memory, and MissingExtraError if dask-jobqueue is not installed.
    """

    def __init__(self, system: BatchSystem, request: ResourceRequest) -> None:
        purpose = f"Submitting to {system.display_name}"
        jobqueue_module = import_extra(f"dask_jobqueue.{system.name}", "batch", purpose)
        self._job_class = getattr(jobqueue_module, system.job_class_name)
        self._system, self._request = system, request

        self._core_count = request.cores or self.get_setting("cores")
        memory = request.memory or self.get_setting("memory")
        # The kernels release the GIL, so threads are as fast as processes, and share memory.
        self._process_count = request.processes or self.get_setting("processes") or 1
        if not (self._core_count and memory):
            raise InputError(
                t"The size of a worker job is required, as in: "
                t"{OptionName('cores', '8')} {OptionName('memory', '32GB')}"
            )
        if self._process_count > self._core_count:
            raise InputError(
                t"{OptionName('processes')} must be at most {OptionName('cores')}, which is "
                t"{self._core_count}, not {self._process_count}."
            )
        self.worker_count = request.jobs * self._process_count

        walltime = str(request.walltime or self._get_option_default("walltime") or "")
        self.walltime_seconds = system.parse_walltime(walltime or "0")
        self._walltime = system.format_walltime(walltime) if walltime else None

        defaults.compute_memory_per_process(self._process_count, memory, "memory")
        self._worker_job_bytes = parse_bytes(memory)
        driver_memory = request.driver_memory or (
            _DRIVER_BASE_MEMORY_BYTES + self.worker_count * _DRIVER_MEMORY_BYTES_PER_WORKER
        )
        self._driver_bytes = defaults.compute_memory_per_process(1, driver_memory, "driver_memory")

    def get_setting(self, key: str) -> Any:
        """Return the value of `key` in the system's jobqueue configuration, or None."""
        return dask.config.get(f"jobqueue.{self._system.name}.{key}", None)

    def get_directory_setting(self, key: str) -> str | None:
        """Return the setting `key` as an absolute path, with `~` and variables expanded."""
        path = self.get_setting(key)
        return path and os.path.abspath(os.path.expanduser(os.path.expandvars(path)))

    def render_driver_script(self, arguments: list[str], stdin_json: str, stdout_path: str) -> str:
        """Return a script that runs `dask-pairs` with `arguments` and redirected streams."""
        job = self._create_job(
            is_driver=True,
            core_count=1,
            memory_bytes=self._driver_bytes,
            job_name=DRIVER_JOB_NAME,
            processes=1,
        )
        command = f"{self._get_python_command()} -m dask_pairs {shlex.join(arguments)}"
        # The shell expands nothing in a quoted here-document, and no JSON line is a directive.
        exec_line = f"exec {command} >{quote_for_shell(stdout_path)} <<'END'"
        setup_lines = [job.shebang, "", job.job_header, *self._build_prologue()]
        return "\n".join([*setup_lines, exec_line, stdin_json, "END\n"])

    def render_worker_script(
        self, scheduler_address: str, worker_name: str, tls_directory: str, scratch: str | None
    ) -> str:
        """Return a script whose workers connect with the certificate and key in `tls_directory`.

        Dask's local directory is created under `scratch`, if given, and removed at job exit.
        """
        tls_arguments, tls_commands = _build_tls_settings(tls_directory)
        arguments = [
            *(self.get_setting("worker-extra-args") or ()),
            *tls_arguments,
            *("--preload-nanny", tls.__name__),
            *("--no-dashboard", "--dashboard-address", defaults.HTTP_ADDRESS),
        ]
        local_directory, directory_commands = _build_local_directory_settings(scratch)
        host = self._request.host
        if host is not None and _is_loopback(host):
            arguments += ["--host", host]
        job = self._create_job(
            is_driver=False,
            core_count=self._core_count,
            memory_bytes=self._worker_job_bytes,
            scheduler=quote_for_shell(scheduler_address),
            name=worker_name,
            processes=self._process_count,
            protocol="tls",
            interface="" if "--host" in arguments else self._request.interface,
            local_directory=local_directory,
            worker_extra_args=arguments,
            job_script_prologue=[
                *self._build_prologue(),
                *tls_commands,
                *directory_commands,
                _DISABLE_HTTP_ROUTES_COMMAND,
            ],
            python=self._get_python_command(),
        )
        return job.job_script() + "\n"

    def build_scheduler_options(self) -> dict[str, object]:
        """Return the configured scheduler options, overridden by `host` and `interface`."""
        options = dict(self.get_setting("scheduler-options") or {})
        host, interface = self._request.host, self._request.interface
        if host or interface:
            options.pop("contact_address", None)
            options.update(host=host, interface=interface)
        elif not options.get("host"):
            options.setdefault("interface", self.get_setting("interface"))
        return options

    def _get_option_default(self, option: str) -> str | None:
        """Return the system's environment variable for `option`, or else the configured value."""
        variable = self._system.option_variables.get(option)
        return (variable and os.environ.get(variable)) or self.get_setting(option)

    def _create_job(
        self, *, is_driver: bool, core_count: int, memory_bytes: int, **keywords: object
    ) -> Job:
        system, request = self._system, self._request
        keywords[system.account_keyword] = request.account or self._get_option_default("account")
        user_directives = [*(self.get_setting("job-extra-directives") or ()), *request.directive]
        # The log path is set at submission.
        ignored_keys = ["log-directory", *(system.worker_size_settings if is_driver else ())]
        with dask.config.set({f"jobqueue.{system.name}.{key}": None for key in ignored_keys}):
            return self._job_class(
                cores=core_count,
                memory=memory_bytes,
                queue=request.queue or self._get_option_default("queue"),
                walltime=self._walltime,
                job_extra_directives=system.build_directives(
                    user_directives, core_count, memory_bytes, is_driver
                ),
                **keywords,
            )

    def _build_prologue(self) -> list[str]:
        configured_commands = self.get_setting("job-script-prologue") or ()
        return [*self._system.setup_commands, *configured_commands, *self._request.prologue]

    def _get_python_command(self) -> str:
        return self.get_setting("python") or quote_for_shell(sys.executable)


def _build_tls_settings(tls_directory: str) -> tuple[list[str], list[str]]:
    """Return a worker's TLS arguments, and the shell commands to run before it starts."""
    certificate, key = (
        quote_for_shell(os.path.join(tls_directory, name)) for name in (CERTIFICATE_FILE, KEY_FILE)
    )
    if "\n" not in os.path.realpath(tls_directory):
        return ["--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key], []
    # Dask interprets a path that contains a newline as PEM data, so pass the file contents.
    paths = {"CA_FILE": certificate, "WORKER__CERT": certificate, "WORKER__KEY": key}
    prefix = "export DASK_DISTRIBUTED__COMM__"
    commands = [f'{prefix}TLS__{name}="$(cat {path})"' for name, path in paths.items()]
    return [], [*commands, f"{prefix}REQUIRE_ENCRYPTION=True"]


def _build_local_directory_settings(scratch: str | None) -> tuple[str | None, list[str]]:
    """Return a worker's local directory, and the shell commands that create and remove it."""
    if scratch is None:
        return None, []
    parent = quote_for_shell(os.path.abspath(scratch))
    return '"$local_directory"', [
        f"mkdir -p {parent} && local_directory=$(mktemp -d {parent}/dask-worker-XXXXXXXX) || exit",
        """trap 'rm -rf "$local_directory"' EXIT""",
        "trap : TERM  # Wait for the worker to exit before removing its directory.",
    ]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
