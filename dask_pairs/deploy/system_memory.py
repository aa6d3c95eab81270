"""The memory that is available to this process, on the machine and in its cgroups."""

import ctypes
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import psutil

from dask_pairs.deploy.cgroups import MEMBERSHIP_FILE, MOUNT_DIRECTORY, iter_cgroup_directories

# By cgroup version: the limit file, and the key in memory.stat of the unreclaimable memory.
_CGROUP_FILES = {2: ("memory.max", "anon"), 1: ("memory.limit_in_bytes", "total_rss")}
# The parameters of glibc's mallopt, and the largest mmap threshold that glibc would set by itself.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DEFAULT_MMAP_THRESHOLD_BYTES, _MAX_MMAP_THRESHOLD_BYTES = 1 << 17, 1 << 25


def get_available_memory() -> int:
    """Return the bytes available on the machine or under any enclosing cgroup, whichever is least.

    The value is cached for up to a second, as reading it takes longer than scoring a small array.
    """
    return _read_available_memory(int(time.monotonic()))


def release_free_memory() -> None:
    """Return the free pages of the C heap, which Python objects do not reuse, to the system."""
    _call_glibc("malloc_trim", 0)


def raise_malloc_thresholds() -> None:
    """Make glibc reuse freed memory. Under Dask's setting, each temporary array has page faults."""
    _call_glibc("mallopt", _M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD_BYTES)


def restore_malloc_thresholds() -> None:
    """Return to the setting that Dask passes to its workers, if this process has one."""
    if (trim_bytes := os.environ.get("MALLOC_TRIM_THRESHOLD_", "")).isdecimal():
        _call_glibc("mallopt", _M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD_BYTES)
        _call_glibc("mallopt", _M_TRIM_THRESHOLD, int(trim_bytes))
        release_free_memory()


def iter_cgroup_available_bytes(membership_file: Path, cgroup_root: Path) -> Iterator[int]:
    """Yield the unused bytes under the limit of each enclosing cgroup that has one."""
    for version, directory in iter_cgroup_directories("memory", membership_file, cgroup_root):
        limit_file, usage_key = _CGROUP_FILES[version]
        with suppress(OSError, ValueError):  # The cgroup is not mounted, or has no limit.
            statistics = (directory / "memory.stat").read_text().split()
            used_bytes = int(statistics[statistics.index(usage_key) + 1])
            yield int((directory / limit_file).read_text()) - used_bytes


def _call_glibc(function_name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), function_name, None)):
        function(*arguments)


@lru_cache(maxsize=1)
def _read_available_memory(cache_key: int) -> int:
    cgroup_bytes = iter_cgroup_available_bytes(MEMBERSHIP_FILE, MOUNT_DIRECTORY)
    return min([psutil.virtual_memory().available, *cgroup_bytes])
