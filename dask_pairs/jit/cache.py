"""Stores object code on disk: one file for each key, holding a checksum and then the code."""

import hashlib
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

# Enough for every kernel in a few dozen combinations of CPU and library versions.
MAX_ENTRY_COUNT = 1024
_SUFFIX = ".kernel"
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def read_entry(key: str) -> bytes | None:
    """The object code stored under `key`, or None if no trusted and intact entry exists."""
    for directory in _list_directories():
        with suppress(OSError):
            if not _is_trusted(directory.stat()):
                continue
            with open(directory / f"{key}{_SUFFIX}", "rb") as file:
                if not _is_trusted(os.fstat(file.fileno())):
                    continue
                checksum, object_code = file.read(_CHECKSUM_SIZE), file.read()
            if checksum == _compute_checksum(key, object_code):
                return object_code
    return None


def write_entry(key: str, object_code: bytes) -> None:
    """Store `object_code` in the first trusted and writable directory, if there is one."""
    for directory in _list_directories():
        with suppress(OSError):
            directory.mkdir(mode=0o755, parents=True, exist_ok=True)
            if _is_trusted(directory.stat()):
                content = _compute_checksum(key, object_code) + object_code
                _write_atomically(directory / f"{key}{_SUFFIX}", content)
                _evict_oldest_entries(directory)
                return


def _list_directories() -> list[Path]:
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(configured_directory, "dask-pairs")]
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    candidates = [Path(__file__).parent / "__pycache__" / "kernels", Path(user_cache, "dask-pairs")]
    # Without a home directory, "~" stays unexpanded.
    return [directory for directory in candidates if directory.is_absolute()]


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only this user, root or the owner of the package's source can write the file."""
    if sys.platform == "win32":  # Access control lists are not reflected in `status`.
        return True
    trusted_owners = (os.geteuid(), 0, os.stat(__file__).st_uid)
    return status.st_uid in trusted_owners and not status.st_mode & 0o022


def _compute_checksum(key: str, object_code: bytes) -> bytes:
    # Including the key invalidates an entry that is renamed.
    return hashlib.sha256(key.encode() + object_code).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    # The suffix makes the temporary file of a killed process subject to eviction.
    temporary_path = path.with_name(f"temporary-{os.urandom(8).hex()}{_SUFFIX}")
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=0o644)) as file:
            file.write(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _evict_oldest_entries(directory: Path) -> None:
    paths = list(directory.glob(f"*{_SUFFIX}"))
    if len(paths) > MAX_ENTRY_COUNT:
        with suppress(FileNotFoundError):  # Another process is evicting concurrently.
            for path in sorted(paths, key=os.path.getmtime)[:-MAX_ENTRY_COUNT]:
                path.unlink()
