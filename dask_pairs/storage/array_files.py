"""Opens arrays by path: `.npy` files, TIFF stacks, Zarr arrays and HDF5 datasets."""

import os
from collections.abc import Iterable
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from dask_pairs.errors import InputError, import_extra
from dask_pairs.storage.credentials import redact_credentials
from dask_pairs.storage.discovery import is_zarr_path, split_hdf5_path
from dask_pairs.storage.filesystem import Location, RemoteFileSystem, parse_location

if TYPE_CHECKING:
    import h5py

_ZARR_CONFIG_LOCK = Lock()
_MAX_LISTED_ARRAYS = 10


def open_array_path(path: str | os.PathLike[str]) -> Any:
    """Open the array at `path` without reading it. Raises InputError."""
    location = parse_location(path)
    if hdf5_path := split_hdf5_path(location.path):
        return _open_hdf5_dataset(location._replace(path=hdf5_path[0]), hdf5_path[1])
    if is_zarr_path(path):
        return open_zarr_array(location)
    _validate_local(location)
    if not location.path.lower().endswith(".npy"):
        from dask_pairs.storage.tiff_stack import open_tiff_stack

        return open_tiff_stack(location)
    with location.translate_errors():
        try:
            return np.lib.format.open_memmap(location.path, mode="r")
        except ValueError as error:
            raise InputError(
                f"Cannot read {location.name}: {str(error).rstrip('.')}. "
                "It must be a complete .npy file of numbers or strings, as numpy.save writes."
            ) from None


def open_zarr_node(location: Location, path: str = "") -> Any:
    """Open the Zarr array or group at `path` in the store at `location`. Raises InputError."""
    zarr = import_extra("zarr", "zarr", "Reading a Zarr array")
    store: object = location.name
    filesystem = location.filesystem
    try:
        if isinstance(filesystem, RemoteFileSystem) and filesystem.has_url_options:
            from dask_pairs.storage.zarr_stores import create_zarr_store

            store = create_zarr_store(filesystem, location.path)
        try:
            return zarr.open(store, path=path, mode="r")
        except ValueError:
            # Zarr opens a rectilinear chunk grid only under this process-wide setting.
            with _ZARR_CONFIG_LOCK, zarr.config.set({"array.rectilinear_chunks": True}):
                return zarr.open(store, path=path, mode="r")
    except Exception as error:  # Each store and each codec has exceptions of its own.
        raise create_read_error(location.name, filesystem.redact_secrets(str(error))) from None


def open_zarr_array(location: Location, path: str = "") -> Any:
    """Open a Zarr array. Raises InputError, listing its arrays at any depth, for a group."""
    node = open_zarr_node(location, path)
    if not hasattr(node, "shape"):
        # Listing can fail, for example on an HTTP server.
        with location.translate_errors("list the arrays of the Zarr group"):
            names = [key for key, member in node.members(None) if hasattr(member, "shape")]
        arrays = _format_members(location.name, names)
        raise InputError(f"{location.name} is a Zarr group. Name one of its arrays: {arrays}.")
    return node


def open_hdf5_file(file: Location) -> h5py.File:
    """Open the local HDF5 `file` for reading. Raises InputError."""
    h5py = import_extra("h5py", "hdf5", "Reading an HDF5 file")
    _validate_local(file)
    file.get_fingerprint()  # Rejects a missing file, and a pipe, where opening would block.
    with file.translate_errors():
        try:
            return h5py.File(file.path, "r")
        except OSError:  # The caller holds it open for writing.
            return h5py.File(file.path, "r", locking=False)


def create_read_error(name: str, error: Exception | str) -> InputError:
    reason = redact_credentials(str(error)).rstrip(".")
    return InputError(
        f"Cannot read {name}: {reason}. Check that it is complete, and accessible to all workers."
    )


def _open_hdf5_dataset(file: Location, name: str) -> h5py.Dataset:
    root = open_hdf5_file(file)
    if hasattr(dataset := root.get(name or "/"), "shape"):
        return dataset
    names: list[str] = []
    root.visititems(lambda key, node: names.append(key) if hasattr(node, "shape") else None)
    reason = f"has no dataset {name!r}" if name else "is an HDF5 file"
    raise InputError(
        f"{file.name} {reason}. Name one of its datasets: {_format_members(file.name, names)}."
    )


def _format_members(parent: str, names: Iterable[str]) -> str:
    return ", ".join(f"{parent}/{name}" for name in sorted(names)[:_MAX_LISTED_ARRAYS]) or "none"


def _validate_local(file: Location) -> None:
    if file.is_remote:
        raise InputError(f"{file.name} is remote. Copy it to a local disk, or store it as Zarr.")
