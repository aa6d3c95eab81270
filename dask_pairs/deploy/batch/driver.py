"""Starts the scheduler, with temporary mutual TLS, and the worker jobs from the driver job."""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import dask.config
from distributed import Client, Scheduler, Security, SpecCluster

from dask_pairs.deploy.batch.job_scripts import CERTIFICATE_FILE, KEY_FILE, JobScriptBuilder
from dask_pairs.deploy.batch.submission import BatchJob
from dask_pairs.deploy.defaults import NO_DASHBOARD_OPTIONS, NO_HTTP_ROUTES_CONFIG
from dask_pairs.deploy.failure_logging import log_worker_failures
from dask_pairs.deploy.tls import EofTolerantSecurity
from dask_pairs.errors import ClusterError, OptionName

_SCHEDULER_POLL_INTERVAL_SECONDS = 0.1
# The batch system is shared between users, so it is polled less often.
_QUEUE_POLL_INTERVAL_SECONDS = 3.0
# The run starts without the pending jobs, this long after the last worker connected.
_STRAGGLER_TIMEOUT_SECONDS = 10.0
_THREAD_JOIN_TIMEOUT_SECONDS = 10.0
_MAX_RESUBMISSIONS_PER_JOB = 3


@contextmanager
def start_batch_cluster(
    job: BatchJob, timeout: float, log: Callable[[str], None]
) -> Iterator[Client]:
    """Yield a client of a new scheduler and the worker jobs of `job`, passing progress to `log`.

    The worker jobs, TLS files and default scratch directory are removed on exit, and also on
    entry, as a requeued driver may have been killed before it removed them. Raises ClusterError if
    the scheduler does not start, or if no worker connects within `timeout` seconds.
    """
    builder = job.script_builder
    security = EofTolerantSecurity.temporary()
    tls_parent = builder.get_directory_setting("shared-temp-directory") or job.log_directory
    tls_directory = os.path.join(tls_parent, f"tls-{job.submission_id}")
    with ExitStack() as stack:
        for directory in tls_directory, job.default_scratch_directory:
            shutil.rmtree(directory, ignore_errors=True)
            os.makedirs(directory, 0o700)
            stack.callback(shutil.rmtree, directory, ignore_errors=True)
        _write_private_file(os.path.join(tls_directory, CERTIFICATE_FILE), security.tls_worker_cert)
        _write_private_file(os.path.join(tls_directory, KEY_FILE), security.tls_worker_key)
        cluster = stack.enter_context(_start_scheduler(builder, security, tls_directory))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        address = cluster.scheduler.contact_address or cluster.scheduler_address
        log(f"The scheduler is at {address}")

        def render_script(worker_name: str) -> str:
            scratch = job.score_arguments.get("scratch")
            return builder.render_worker_script(address, worker_name, tls_directory, scratch)

        worker_jobs = _WorkerJobManager(job, client, render_script, log)
        worker_jobs.cancel_jobs()
        stack.callback(worker_jobs.cancel_jobs)
        stack.enter_context(log_worker_failures(client))
        for _ in range(job.request.jobs):
            worker_jobs.submit_job()
        worker_jobs.wait_for_workers(timeout)
        stack.enter_context(worker_jobs.resubmit_failed_jobs())
        yield client


def _write_private_file(path: str, text: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)


def _start_scheduler(
    builder: JobScriptBuilder, security: Security, temporary_directory: str
) -> SpecCluster:
    options = builder.build_scheduler_options() | NO_DASHBOARD_OPTIONS
    options |= {"protocol": "tls", "security": security}
    try:
        with dask.config.set(NO_HTTP_ROUTES_CONFIG, temporary_directory=temporary_directory):
            return SpecCluster(
                scheduler={"cls": Scheduler, "options": options},
                security=security,
                silence_logs=logging.CRITICAL,
            )
    except RuntimeError as error:
        option = "host" if options.get("host") else "interface"
        raise ClusterError(
            t"The scheduler did not start: {str(error.__cause__ or error).rstrip('.')}. Check "
            t"{OptionName(option)}, which is {options.get(option)!r}, on the compute nodes."
        ) from error


class _WorkerJobManager:
    """Submits, monitors and cancels the worker jobs of one submission.

    The jobs share one name, so that a job whose id was never received is also cancelled.
    """

    def __init__(
        self,
        job: BatchJob,
        client: Client,
        render_script: Callable[[str], str],
        log: Callable[[str], None],
    ) -> None:
        builder = job.script_builder
        self._system = job.system
        self._job_name = f"{builder.get_setting('name') or 'dask-worker'}-{job.submission_id}"
        self._requested_job_count = job.request.jobs
        self._requested_worker_count = builder.worker_count
        self._log_directory = job.log_directory
        self._client, self._render_script, self._log = client, render_script, log
        self._submission_count = 0
        self._job_ids: set[str] = set()
        self._connected_count = 0

    def submit_job(self) -> None:
        """Submit one worker job, or raise ClusterError."""
        self._submission_count += 1
        script = self._render_script(f"worker-{self._submission_count}")
        log_path = self._get_log_path(self._submission_count)
        job_id = self._system.submit_job(script, self._job_name, log_path)
        self._job_ids.add(job_id)
        self._log(f"Submitted worker job {job_id}")

    def wait_for_workers(self, timeout: float) -> None:
        """Wait for all workers, or for at least one and then the straggler timeout.

        Raises ClusterError if every job exits, or no worker connects within `timeout` seconds.
        """
        start_time = last_change_time = last_poll_time = time.monotonic()
        connected_count = 0
        first_log_path = self._get_log_path(1)
        while connected_count < self._requested_worker_count:
            time.sleep(_SCHEDULER_POLL_INTERVAL_SECONDS)
            now = time.monotonic()
            if (current_count := self._count_connected_workers()) != connected_count:
                connected_count, last_change_time = current_count, now
            if connected_count:
                if now - last_change_time > _STRAGGLER_TIMEOUT_SECONDS:
                    break
            elif now - start_time > timeout:
                raise ClusterError(
                    t"No worker joined within {timeout:g} s. If the jobs were still pending, "
                    t"increase {OptionName('timeout')} or request fewer resources. If they ran, "
                    t"see {first_log_path} and check {OptionName('interface')}."
                )
            elif now - last_poll_time > _QUEUE_POLL_INTERVAL_SECONDS:
                last_poll_time = now
                if self._count_missing_jobs() == self._requested_job_count:
                    raise ClusterError(
                        f"Every worker job exited before it joined. {first_log_path} ends: "
                        f"{_read_last_line(first_log_path)}"
                    )
        self._log(f"{connected_count} of {self._requested_worker_count} workers have joined")

    @contextmanager
    def resubmit_failed_jobs(self) -> Iterator[None]:
        """Replace worker jobs that exit while the context is active, up to a limit."""
        stop_event = threading.Event()
        thread = threading.Thread(target=self._monitor_jobs, args=(stop_event,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join(_THREAD_JOIN_TIMEOUT_SECONDS)  # A submission may be in progress.

    def cancel_jobs(self) -> None:
        """Cancel all worker jobs. A failure is only logged, so that the result is not lost."""
        try:
            self._system.cancel_jobs(self._job_name)
        except ClusterError as error:
            self._log(f"{error} Remaining workers exit when their scheduler is unreachable.")

    def _monitor_jobs(self, stop_event: threading.Event) -> None:
        max_submissions = self._requested_job_count * (1 + _MAX_RESUBMISSIONS_PER_JOB)
        while not stop_event.wait(_QUEUE_POLL_INTERVAL_SECONDS):
            if not (remaining_submissions := max_submissions - self._submission_count):
                return
            with suppress(ClusterError, OSError):
                if self._count_connected_workers() < self._requested_worker_count:
                    for _ in range(min(self._count_missing_jobs(), remaining_submissions)):
                        if not stop_event.is_set():
                            self._log(f"A worker job exited early. See {self._log_directory}")
                            self.submit_job()

    def _count_connected_workers(self) -> int:
        with suppress(OSError):  # A failed poll returns the previous count.
            self._connected_count = len(self._client.nthreads())
        return self._connected_count

    def _count_missing_jobs(self) -> int:
        try:
            active_ids = self._system.list_active_jobs(self._job_name)
        except ClusterError:  # An overloaded controller drops requests.
            return 0
        # Cancelled jobs from before a requeue may still be listed.
        return self._requested_job_count - len(self._job_ids.intersection(active_ids))

    def _get_log_path(self, job_number: int) -> str:
        return os.path.join(self._log_directory, f"worker-{job_number}.log")


def _read_last_line(path: str) -> str:
    with suppress(OSError, IndexError), open(path, errors="replace") as file:
        return file.read().strip().splitlines()[-1]
    return "(no output)"
