"""The commands of OpenPBS and PBS Professional."""

import getpass
import os

from dask_pairs.deploy.batch.base import BatchSystem


class Pbs(BatchSystem):
    name = "pbs"
    display_name = "PBS"
    job_class_name = "PBSJob"
    worker_size_settings = ("resource-spec",)
    walltime_formats = ("HH:MM:SS", "MM:SS", "SS")
    job_id_pattern = r"^(\d+)(?:\.\S+)?$"
    cancel_command = "qdel"

    def build_directives(
        self, user_directives: list[str], core_count: int, memory_bytes: int, is_driver: bool
    ) -> list[str]:
        # -V exports the environment, and "-r y" allows requeuing.
        return ["-S /bin/bash", "-V", *(["-r y"] if is_driver else []), *user_directives]

    def build_submit_command(self, job_name: str) -> list[str]:
        return ["qsub", "-N", job_name, "-j", "oe", "-o", os.devnull]

    def list_active_jobs(self, job_name: str) -> list[str]:
        output = self._run_command("qselect", "-u", getpass.getuser(), "-N", job_name)
        # Commands differ in how much of the server name they append to the sequence number.
        return [job_id.partition(".")[0] for job_id in output.split()]
