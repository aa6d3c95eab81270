"""`dask-pairs submit`: runs `score` as a batch job."""

import json
import os
import signal
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dask_pairs.cli.error_handling import escape_control_characters
from dask_pairs.cli.flags import (
    COMMON_FLAGS,
    POSITIVE_INTEGER,
    SectionedCommand,
    create_flag,
    create_section,
)
from dask_pairs.cli.progress import LogProgressReporter, write_log_line
from dask_pairs.deploy.batch import SYSTEMS
from dask_pairs.deploy.batch.base import ResourceRequest

if TYPE_CHECKING:
    from dask_pairs.deploy.batch.submission import BatchJob

_MAX_DEFAULT_TIMEOUT_SECONDS = 24 * 3600.0

JOB_FLAGS = create_section(
    "Jobs (the defaults come from your jobqueue configuration)",
    create_flag(
        "--jobs N", "Number of worker jobs.", type=POSITIVE_INTEGER, default=1, show_default=True
    ),
    create_flag("--cores N", "Cores per worker job.", type=POSITIVE_INTEGER),
    create_flag("--memory SIZE", "Memory per worker job, such as 32GB."),
    create_flag("--processes N", "Worker processes per job. [default: 1]", type=POSITIVE_INTEGER),
    create_flag("--walltime TIME", "The time limit of every job, such as 02:00:00."),
    create_flag("--queue NAME", "The queue or partition."),
    create_flag("--account NAME", "The account or project to charge."),
    create_flag("--driver-memory SIZE", "Driver job memory. [default: 2GB + 10MB per worker]"),
    create_flag("--interface NAME", "The network interface to use, such as ib0."),
    create_flag("--host ADDRESS", "The scheduler's address. 127.0.0.1 also binds the workers."),
    create_flag("--directive TEXT", "An extra directive, such as --qos=long.", multiple=True),
    create_flag("--prologue LINE", "A shell command to run first in every job.", multiple=True),
    create_flag("--wait", "Stream the job's log, print its result, and exit with its status."),
    create_flag("--dry-run", "Print the job scripts without submitting them."),
)


@click.group("submit")
def submit_group() -> None:
    """Score on a batch system."""


def _submit_job(system_name: str, wait: bool, dry_run: bool, **arguments: Any) -> None:
    from dask_pairs.cli.score_runner import ScoreRunner
    from dask_pairs.deploy.batch.submission import BatchJob

    job_options = {field.name: arguments.pop(field.name) for field in fields(ResourceRequest)}
    request = ResourceRequest(**job_options)
    if (output_path := arguments["output"]) is None:
        raise click.UsageError("A batch job needs a result file. Pass --output FILE.")
    if (checkpoint := arguments["checkpoint"]) and "://" not in checkpoint:
        arguments["checkpoint"] = os.path.abspath(checkpoint)
    job = BatchJob.create(system_name, request, arguments, output_path)
    ScoreRunner(arguments).validate_for_submission()
    if dry_run:
        _print_scripts(job)
        return

    job_id = job.submit_driver()
    if arguments["format"] == "json" and not wait:
        click.echo(json.dumps({"job": job_id, "log": job.log_path, "output": output_path}))
        return
    for line in f"Submitted job {job_id}", f"Log: {job.log_path}", f"Result: {output_path}":
        click.echo(escape_control_characters(line), err=wait and arguments["format"] != "table")
    if wait:
        _wait_for_job(job, job_id)


def _print_scripts(job: BatchJob) -> None:
    worker_script = job.script_builder.render_worker_script(
        "tls://SCHEDULER:PORT", "worker-1", "TLS_DIRECTORY", job.score_arguments["scratch"]
    )
    click.echo(job.render_driver_script())
    click.echo(f"# The driver submits {job.request.jobs} of these, with its address and TLS files:")
    click.echo(worker_script, nl=False)


def _wait_for_job(job: BatchJob, job_id: str) -> None:
    """Stream the driver log to stderr, then print the scores or exit with the job's exit code."""
    from dask_pairs.cli.output_options import FAILED_REQUIREMENT_STATUS

    try:
        exit_status = job.stream_log_until_exit(
            job_id, lambda line: click.echo(escape_control_characters(line), err=True)
        )
    except KeyboardInterrupt:
        cancel_command = f"{job.system.cancel_command} {job_id}"
        click.echo(f"The job is still active. To cancel it: {cancel_command}", err=True)
        raise
    # Only Slurm reports the exit code of a job, so the driver also records it as a file.
    has_failed_requirement = os.path.exists(job.failed_requirement_path)
    if exit_status.exit_code and not has_failed_requirement:
        click.echo(f"Job {job_id} ended as {exit_status.state}.", err=True)
        sys.exit(exit_status.exit_code)
    click.echo(Path(job.stdout_path).read_bytes(), nl=False)
    if has_failed_requirement:
        sys.exit(FAILED_REQUIREMENT_STATUS)


@submit_group.command("driver", hidden=True)
def run_driver() -> None:
    """Run the job whose JSON is on stdin. The driver script calls this command."""
    from dask_pairs.cli.score_runner import ScoreRunner
    from dask_pairs.deploy.batch.driver import start_batch_cluster
    from dask_pairs.deploy.batch.submission import BatchJob

    # LSF and Grid Engine send SIGUSR2 before they kill a job.
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
    job = BatchJob.from_json(sys.stdin.read())
    os.chdir(job.working_directory)
    for path in job.success_path, job.failed_requirement_path:
        Path(path).unlink(missing_ok=True)
    arguments = job.score_arguments
    default_timeout = min(job.script_builder.walltime_seconds / 2, _MAX_DEFAULT_TIMEOUT_SECONDS)
    timeout = arguments["timeout"] or default_timeout
    scratch = arguments["scratch"] or job.default_scratch_directory
    runner = ScoreRunner(arguments | {"timeout": timeout, "scratch": scratch})
    try:
        with start_batch_cluster(job, timeout, write_log_line) as client:
            result = runner.compute_result(LogProgressReporter(), scheduler=client)
    except SystemExit:
        write_log_line("Cancelled, requeued or timed out. The worker jobs were cancelled.")
        raise
    write_log_line(f"Saved the result in {arguments['output']}")
    runner.write_output(result)
    write_log_line(f"The scores are in {job.stdout_path}")
    has_failed = runner.output_settings.has_failed_requirement(result)
    Path(job.failed_requirement_path if has_failed else job.success_path).touch()
    runner.output_settings.exit_on_failed_requirement(result)


for _system in SYSTEMS.values():
    submit_group.add_command(
        SectionedCommand(
            _system.name,
            params=[*JOB_FLAGS, *COMMON_FLAGS],
            callback=partial(_submit_job, _system.name),
            help=f"""Score DATA in a job on {_system.display_name}.

            Validates the arguments of `score`, submits a driver job and returns. The driver
            submits the worker jobs, computes the scores, writes --output and cancels the workers.
            """,
        )
    )
