"""The CPUs that this process may use. `dask.system.CPU_COUNT` would import all of Dask."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path

from dask_pairs.deploy.cgroups import MEMBERSHIP_FILE, MOUNT_DIRECTORY, iter_cgroup_directories


@cache
def get_cpu_count() -> int:
    """Return the minimum of the CPU affinity and the quotas of all enclosing cgroups."""
    quotas = iter_cgroup_cpu_quotas(MEMBERSHIP_FILE, MOUNT_DIRECTORY)
    return min([os.process_cpu_count() or 1, *quotas])


def iter_cgroup_cpu_quotas(membership_file: Path, cgroup_root: Path) -> Iterator[int]:
    """Yield the quota of each enclosing cgroup that has one, rounded up to an integer."""
    for version, directory in iter_cgroup_directories("cpu", membership_file, cgroup_root):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(OSError, ValueError):  # The cgroup is not mounted, or its quota is "max".
            fields = " ".join((directory / name).read_text() for name in names).split()
            quota, period = map(int, fields)
            if quota > 0:
                yield ceil(quota / period)
