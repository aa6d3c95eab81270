"""The commands of Grid Engine (SGE)."""

import getpass
import math
import os
from xml.etree import ElementTree

from dask_pairs.deploy.batch.base import BatchSystem
from dask_pairs.errors import ClusterError


class GridEngine(BatchSystem):
    name = "sge"
    display_name = "Grid Engine"
    job_class_name = "SGEJob"
    account_keyword = "project"
    worker_size_settings = ("resource-spec",)
    # -notify also sends SIGUSR1 before a suspension, which must not terminate the job.
    setup_commands = ("trap '' USR1",)
    walltime_formats = ("HH:MM:SS", "SS")
    job_id_pattern = r"^(\d+)$"
    cancel_command = "qdel"

    def build_directives(
        self, user_directives: list[str], core_count: int, memory_bytes: int, is_driver: bool
    ) -> list[str]:
        # -V exports the environment, and -notify sends SIGUSR2 before SIGKILL.
        directives = ["-S /bin/bash", "-V", "-notify"]
        # dask-jobqueue requests neither memory, which is per slot, nor slots.
        directives.append(f"-l mem_free={math.ceil(memory_bytes / core_count / 2**20)}M")
        serial_directives = [line for line in user_directives if not line.startswith("-pe ")]
        if is_driver:
            return [*directives, "-r y", *serial_directives]
        if core_count > 1 and serial_directives == user_directives:
            directives.append(f"-pe smp {core_count}")
        return [*directives, *user_directives]

    def build_submit_command(self, job_name: str) -> list[str]:
        return ["qsub", "-terse", "-N", job_name, "-wd", "/", "-j", "y", "-o", os.devnull]

    def list_active_jobs(self, job_name: str) -> list[str]:
        # The text format truncates job names.
        output = self._run_command("qstat", "-xml", "-u", getpass.getuser())
        try:
            jobs = ElementTree.fromstring(output).iter("job_list")
        except ElementTree.ParseError as error:
            raise ClusterError(f"qstat printed invalid XML: {error}.") from error
        # A job in the error state E stays listed, but does not run.
        return [
            job.findtext("JB_job_number", "")
            for job in jobs
            if job.findtext("JB_name") == job_name and "E" not in job.findtext("state", "")
        ]

    def cancel_jobs(self, job_name: str) -> None:
        # Cancelling by name includes jobs in the error state.
        self._run_command(self.cancel_command, job_name, ignored_error="does not exist")
