"""The directory in which a job keeps its finished tasks, so that a later run can skip them."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dask_pairs import __version__
from dask_pairs.engine.shuffle.task_file import BLOCKS_SUFFIX, PARTIAL_SUFFIX
from dask_pairs.errors import InputError, OptionName
from dask_pairs.storage.scratch import lock_directory, validate_writable_directory


class Checkpoint(NamedTuple):
    directory: str
    max_shard_bytes: int
    """The shard limit of the first run. Shard counts derive from it, so that the blocks match."""


@contextmanager
def open_checkpoint(
    parent: str | os.PathLike[str], job_description: str, max_shard_bytes: int
) -> Iterator[Checkpoint]:
    """Lock the checkpoint of a job under `parent`, and remove it if the block succeeds.

    `job_description` must cover the inputs and every option that affects a task's result. Raises
    InputError if `parent` is not writable, or if another process is using the checkpoint.
    """
    validate_writable_directory(parent, "checkpoint")
    parent = os.path.realpath(parent)  # Stored results refer to blocks by absolute path.
    fingerprint = hashlib.sha256(ascii((__version__, parent, job_description)).encode())
    directory = Path(parent, f"dask-pairs-checkpoint-{fingerprint.hexdigest()[:32]}")
    directory.mkdir(mode=0o700, exist_ok=True)
    # Stored results are pickles, so they must belong to the current user.
    if hasattr(os, "getuid") and directory.lstat().st_uid != os.getuid():
        raise InputError(
            t"{directory} belongs to another user. Set {OptionName('checkpoint')} to your own "
            t"directory."
        )
    with lock_directory(directory) as is_locked:
        if not is_locked:
            raise InputError(
                t"Another process is running this job with {OptionName('checkpoint')} {parent}."
            )
        _remove_files(directory, PARTIAL_SUFFIX)
        limit_file = directory / "max_shard_bytes"
        with suppress(OSError, ValueError):
            max_shard_bytes = max(1, int(limit_file.read_text()))
        limit_file.write_text(str(max_shard_bytes))
        yield Checkpoint(str(directory), max_shard_bytes)
        # This is the slow part. If the process is killed here, the results alone complete the job.
        _remove_files(directory, BLOCKS_SUFFIX)
    shutil.rmtree(directory, ignore_errors=True)


def _remove_files(directory: Path, suffix: str) -> None:
    for path in directory.glob(f"*{suffix}"):
        with suppress(OSError):
            path.unlink()
