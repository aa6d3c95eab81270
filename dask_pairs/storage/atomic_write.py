"""Replaces a file atomically. For a directory of files, see `staged_dataset`."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from dask_pairs.errors import InputError

# Encoding copies the text, so a large one is written in chunks.
_WRITE_CHUNK_LENGTH = 1 << 20


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """Replace the file at `path` with `text` in UTF-8, and keep its permissions.

    Raises InputError if the write fails, in which case an existing file is unchanged.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # A pipe or a device, such as /dev/stdout, must not be replaced.
            Path(path).write_text(text, encoding="utf-8")
            return
        target = Path(os.path.realpath(path))
        with TemporaryDirectory(prefix="_dask_pairs-", dir=target.parent) as staging_directory:
            with open(Path(staging_directory, target.name), "x", encoding="utf-8") as stream:
                with suppress(OSError):
                    shutil.copymode(target, stream.name)
                for start in range(0, len(text), _WRITE_CHUNK_LENGTH):
                    stream.write(text[start : start + _WRITE_CHUNK_LENGTH])
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(stream.name, target)
    except OSError as error:
        raise InputError(
            f"Cannot write {os.fspath(path)}: {error.strerror}. Choose another path."
        ) from error
