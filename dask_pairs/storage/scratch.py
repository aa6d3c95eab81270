"""Private scratch directories, which are removed even after their owner was killed."""

import os
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

from dask_pairs.errors import InputError, LimitError, OptionName
from dask_pairs.model.options import Path

_DIRECTORY_PREFIX = "dask-pairs-"
_OWNER_FILE, _LOCK_FILE = "owner", "lock"
_RAM_FILE_SYSTEMS = {"tmpfs", "ramfs"}
_TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def create_scratch_directory(scratch: Path | None) -> Iterator[str]:
    """Yield a new directory under `scratch`, and remove it on success, error and signal.

    Raises InputError if `scratch` is not writable, and LimitError if it is None and every
    temporary directory is in RAM.
    """
    parent = get_scratch_parent(scratch)
    validate_writable_directory(parent, "scratch")
    remove_stale_directories(parent)
    with (
        raise_on_termination(),
        tempfile.TemporaryDirectory(
            "", _DIRECTORY_PREFIX, parent, ignore_cleanup_errors=True
        ) as path,
        lock_directory(path),
    ):
        with open(os.path.join(path, _OWNER_FILE), "w") as file:
            file.write(socket.gethostname())
        yield os.path.abspath(path)


def remove_stale_directories(scratch: Path | None) -> None:
    """Remove this host's scratch directories under `scratch` whose owner process has exited."""
    for parent in _list_temporary_directories() if scratch is None else [scratch]:
        with suppress(OSError), os.scandir(parent) as entries:
            for entry in entries:
                if entry.name.startswith(_DIRECTORY_PREFIX) and _is_stale(entry.path):
                    shutil.rmtree(entry.path, ignore_errors=True)  # It does not follow links.


def validate_writable_directory(path: Path, option: str) -> None:
    """Create `path` if it is missing. Raises InputError, naming `option`, if it is not writable."""
    with suppress(OSError):
        os.makedirs(path, exist_ok=True)
    if not (os.path.isdir(path) and os.access(path, os.W_OK | os.X_OK)):
        raise InputError(
            t"Cannot use {os.fspath(path)} as {option} space: it is not a directory that you can "
            t"write to. Choose another with {OptionName(option)}."
        )


@contextmanager
def lock_directory(path: Path) -> Iterator[bool]:
    """Yield False if another process or job holds the lock. Process exit releases it."""
    import locket

    with ExitStack() as stack:
        is_available = True
        try:
            stack.enter_context(locket.lock_file(os.path.join(path, _LOCK_FILE), timeout=0))
        except locket.LockError:
            is_available = False
        yield is_available


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Convert SIGTERM and SIGHUP to SystemExit, so that cleanup runs. Other handlers are kept."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in _TERMINATION_SIGNALS:
                if signal.getsignal(signal_number) is signal.SIG_DFL:
                    signal.signal(signal_number, _raise_system_exit)
                    stack.callback(signal.signal, signal_number, signal.SIG_DFL)
        yield


def get_scratch_parent(scratch: Path | None) -> str:
    """Return `scratch`, or the first temporary directory that is on a disk."""
    if scratch is not None:
        return os.fspath(scratch)
    for directory in _list_temporary_directories():
        # Spilling to RAM would silently exceed the memory limit.
        if _get_file_system_type(directory) not in _RAM_FILE_SYSTEMS:
            return directory
    raise LimitError(
        t"This job needs scratch space, but the temporary directories are all in RAM. "
        t"Set {OptionName('scratch')} to a directory on a disk."
    )


def _is_stale(path: str) -> bool:
    # Locks on a network file system may be local to each host.
    with suppress(OSError, ValueError), open(os.path.join(path, _OWNER_FILE)) as file:
        if file.read(256) == socket.gethostname():
            with lock_directory(path) as is_available:
                return is_available
    return False


def _raise_system_exit(signal_number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + signal_number)


def _list_temporary_directories() -> list[str]:
    import dask.config

    directories = dask.config.get("temporary-directory", None), tempfile.gettempdir(), "/var/tmp"
    return [str(directory) for directory in directories if directory]


def _get_file_system_type(path: str) -> str:
    import psutil

    directory = os.path.join(os.path.realpath(path), "")
    mount_types = {
        mount.mountpoint: mount.fstype
        for mount in psutil.disk_partitions(all=True)
        if directory.startswith(os.path.join(mount.mountpoint, ""))
    }
    return mount_types[max(mount_types, key=len)] if mount_types else ""
