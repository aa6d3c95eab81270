"""Validates output paths before a job starts."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from types import MappingProxyType

from dask_pairs.errors import InputError


def validate_output_paths(
    paths_by_flag: Mapping[str, str | None],
    input_paths: Sequence[str],
    directories_by_flag: Mapping[str, str] = MappingProxyType({}),
) -> None:
    """Raise InputError if an output path is unwritable, is an input, or is used by two flags.

    `directories_by_flag` has the directories of saved datasets, which may contain no other file.
    """
    flags_by_path: dict[str, str] = {}
    for flag, path in paths_by_flag.items():
        if path is None:
            continue
        real_path = os.path.realpath(path)
        for directory_flag, directory in directories_by_flag.items():
            if PurePath(real_path).is_relative_to(os.path.realpath(directory)):
                raise InputError(
                    f"{flag} {path} is in {directory_flag} {directory}, which may contain only "
                    "Parquet files. Give each its own path."
                )
        if reason := _get_unwritable_reason(path):
            raise InputError(f"Cannot write {flag} {path}: {reason}. Choose another path.")
        if os.path.isfile(path) and any(_is_input_file(path, source) for source in input_paths):
            raise InputError(
                f"{flag} {path} is among the inputs, and would be overwritten. "
                "Choose a path outside the data."
            )
        if (first_flag := flags_by_path.setdefault(real_path, flag)) != flag:
            raise InputError(f"{first_flag} and {flag} are both {path}. Give each its own path.")


def _get_unwritable_reason(path: str) -> str | None:
    if "://" in path:
        return "it must be a local file"
    if os.path.isdir(path) or not os.path.basename(path):
        return "it names a directory"
    try:
        os.stat(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        return error.strerror
    else:
        if not os.access(path, os.W_OK):
            return "it is read-only"
        if not os.path.isfile(path):  # A pipe or a device is written in place.
            return None
    directory = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(directory):
        return f"the directory {directory} does not exist"
    is_writable = os.access(directory, os.W_OK | os.X_OK)
    return None if is_writable else f"the directory {directory} is read-only"


def _is_input_file(path: str, input_path: str) -> bool:
    """Return whether `input_path`, a file, directory or glob, includes the file `path`."""
    if os.path.isfile(input_path):
        return os.path.samefile(input_path, path)
    if "://" in input_path.removeprefix("file://"):
        return False
    from dask_pairs.storage.discovery import list_files

    # An invalid input is reported when the job opens it.
    with suppress(InputError, OSError):
        return any(os.path.samefile(file.path, path) for file in list_files(input_path))
    return False
