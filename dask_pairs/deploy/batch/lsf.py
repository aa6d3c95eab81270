"""The commands of IBM Spectrum LSF."""

import math
import os

from dask_pairs.deploy.batch.base import BatchSystem


class Lsf(BatchSystem):
    name = "lsf"
    display_name = "LSF"
    job_class_name = "LSFJob"
    account_keyword = "project"
    worker_size_settings = ("ncpus", "mem")
    walltime_formats = ("HH:MM:SS", "HH:MM", "MM")
    job_id_pattern = r"^Job <(\d+)>"
    cancel_command = "bkill"

    def build_directives(
        self, user_directives: list[str], core_count: int, memory_bytes: int, is_driver: bool
    ) -> list[str]:
        # -r allows requeuing.
        return [*user_directives, *(["-r"] if is_driver and "-rn" not in user_directives else [])]

    def build_submit_command(self, job_name: str) -> list[str]:
        # Without -o, LSF sends the job report by email.
        return ["bsub", "-J", job_name, "-o", os.devnull]

    def list_active_jobs(self, job_name: str) -> list[str]:
        command = "bjobs", "-noheader", "-o", "jobid job_name"
        output = self._run_command(*command, ignored_error="No unfinished job found")
        rows = (line.split() for line in output.splitlines())
        return [row[0] for row in rows if row[1:] == [job_name]]

    def format_walltime(self, walltime: str) -> str:
        # The -W directive has no seconds field.
        seconds = self.parse_walltime(walltime)
        return walltime if math.isinf(seconds) else str(math.ceil(seconds / 60))
