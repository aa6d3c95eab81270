"""Peak resident memory in bytes, as recorded by the operating system."""

import resource
import sys
from pathlib import Path

_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def get_process_peak_bytes() -> int:
    """Return the peak of the current process."""
    status_path = Path("/proc/self/status")
    if not status_path.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT_BYTES
    # On Linux, ru_maxrss is inherited from the parent process, and VmHWM is not.
    return int(status_path.read_text().partition("VmHWM:")[2].split()[0]) * 1024


def get_child_peak_bytes() -> int:
    """Return the largest peak among the terminated child processes."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * _MAXRSS_UNIT_BYTES
