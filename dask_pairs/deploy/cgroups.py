"""Locates the Linux control groups that enclose this process."""

from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP_FILE = Path("/proc/self/cgroup")
MOUNT_DIRECTORY = Path("/sys/fs/cgroup")


def iter_cgroup_directories(
    controller: str, membership_file: Path, cgroup_root: Path
) -> Iterator[tuple[int, Path]]:
    """Yield the version (1 or 2) and directory of each cgroup of `controller`, and its ancestors.

    Batch systems set their limits on ancestor cgroups.
    """
    for line in membership_file.read_text().splitlines() if membership_file.exists() else ():
        _, controllers, cgroup_name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            version, mount_name = (1, controller) if controllers else (2, "")
            cgroup_path = Path(cgroup_name.lstrip("/"))
            for ancestor in cgroup_path, *cgroup_path.parents:
                yield version, cgroup_root / mount_name / ancestor
