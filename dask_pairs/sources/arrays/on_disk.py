"""Memory maps, Zarr arrays, HDF5 datasets and TIFF stacks, read by region and opened by path."""

import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import sumprod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dask_pairs.errors import InputError
from dask_pairs.sources.arrays.array_partition import LazyArrayView
from dask_pairs.sources.arrays.regions import (
    Region,
    get_full_region,
    get_region_shape,
    offset_region,
)
from dask_pairs.storage.array_files import create_read_error, open_hdf5_file, open_zarr_array
from dask_pairs.storage.credentials import redact_credentials
from dask_pairs.storage.filesystem import FileFingerprint, Location, parse_location

if TYPE_CHECKING:
    import h5py
    import zarr
    from fsspec import AbstractFileSystem

    from dask_pairs.storage.tiff_stack import TiffStack


@dataclass(frozen=True)
class TiffView(LazyArrayView):
    stack: TiffStack

    def __getitem__(self, region: Region) -> TiffView:
        return TiffView(self.stack.select_region(region))

    def load(self) -> np.ndarray:
        return self.stack.load()


@dataclass(frozen=True)
class MemoryMappedView(LazyArrayView):
    """A view that maps its file only during a read, which bounds the resident pages."""

    file: Location
    fingerprint: FileFingerprint
    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __getitem__(self, region: Region) -> MemoryMappedView:
        byte_offset = int(sumprod((axis.start for axis in region), self.strides))
        return replace(self, offset=self.offset + byte_offset, shape=get_region_shape(region))

    def load(self) -> np.ndarray:
        self.verify_unchanged()  # Accessing the map of a truncated file raises SIGBUS.
        with self.file.translate_errors():
            return self.map_file()

    def verify_unchanged(self) -> None:
        self.file.verify_unchanged(self.fingerprint)

    def map_file(self) -> np.ndarray:
        with open(self.file.path, "rb") as file:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(self.shape, self.dtype, pages, self.offset, self.strides)


def convert_memmap_to_view[T](array: T) -> T | MemoryMappedView:
    """Return a view that pickles by path if `array` maps a file, and otherwise `array`."""
    if not isinstance(array, np.ndarray):
        return array
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not isinstance(root, np.memmap) or hasattr(array, "mask") or not array.size:
        return array
    if not isinstance(root.filename, str | os.PathLike) or root.mode == "c":
        return array
    root.flush()
    file, offset = parse_location(root.filename), root.offset + array.ctypes.data - root.ctypes.data
    try:
        fingerprint = file.filesystem.get_fingerprint(file.path)
        view = MemoryMappedView(file, fingerprint, array.dtype, offset, array.shape, array.strides)
        # The path may name another file by now.
        return view if _are_mapping_same_file(array, view.map_file()) else array
    except OSError, ValueError, TypeError:
        return array


def _are_mapping_same_file(*arrays: np.ndarray) -> bool:
    """Whether memory maps share a device and an inode. Raises OSError without Linux's /proc."""
    addresses, files = [array.ctypes.data for array in arrays], set()
    with open("/proc/self/maps", "rb") as mappings:
        for line in mappings:
            span, _, _, device, inode = line.split(maxsplit=5)[:5]
            start, end = (int(address, 16) for address in span.split(b"-"))
            if any(start <= address < end for address in addresses):
                files.add((device, inode))
    return len(files) == 1


@dataclass(frozen=True)
class ChunkedView(LazyArrayView):
    """A region of a Zarr array or an HDF5 dataset."""

    array: Any
    reopen: Callable[[], Any] | None
    name: str
    region: Region
    verify_file: Callable[[], None] | None = None

    def __getitem__(self, region: Region) -> ChunkedView:
        return replace(self, region=offset_region(self.region, region))

    def verify_unchanged(self) -> None:
        if self.verify_file:
            self.verify_file()

    def load(self) -> np.ndarray:
        self.verify_unchanged()
        try:
            array = self.reopen() if self.array is None and self.reopen else self.array
            return np.asarray(array[self.region])
        except InputError, MemoryError:
            raise
        except Exception as error:
            raise create_read_error(self.name, error) from None

    def __dask_tokenize__(self) -> tuple[object, ...]:
        return self.name, id(self.array), self.region

    def __reduce__(self) -> tuple[object, ...]:
        if self.reopen is None:  # The array exists only in this process.
            return np.asarray, (self.load(),)
        return ChunkedView, (None, self.reopen, self.name, self.region, self.verify_file)


def get_chunk_shape(array: zarr.Array) -> tuple[int, ...]:
    """Return the chunk shape, or for a rectilinear grid the largest size along each axis."""
    try:
        return tuple(array.chunks)
    except NotImplementedError:
        return tuple(max(sizes, default=1) for sizes in array.read_chunk_sizes)


def get_zarr_address(array: Any) -> str | None:
    """Return the path or URL of the store of `array`, or None if it exists only in this process."""
    store = array.store
    if hasattr(store, "root"):
        return os.path.abspath(store.root)
    if hasattr(store, "fs") and "memory" not in store.fs.protocol:
        return redact_credentials(store.fs.unstrip_protocol(store.path))
    return None


def create_zarr_view(array: zarr.Array, name: str) -> ChunkedView:
    if (address := get_zarr_address(array)) is None:
        return ChunkedView(array, None, repr(name), get_full_region(array.shape))
    # By address, since the store's pickle would hold its credentials.
    reopen: Callable[[], object] = partial(_reopen_zarr, address, array.path, _get_layout(array))
    if hasattr(array.store, "root"):
        reopen()  # The array object caches its metadata, which may be stale.
    elif getattr(array.store, "query", "") or not _has_default_options(array.store, address):
        reopen = partial(_reject_storage_options, address)
    return ChunkedView(array, reopen, address, get_full_region(array.shape))


def _get_layout(array: zarr.Array) -> tuple[object, ...]:
    return array.shape, str(array.dtype), get_chunk_shape(array), repr(array.fill_value)


def _reopen_zarr(address: str, path: str, expected_layout: tuple[object, ...]) -> zarr.Array:
    array = open_zarr_array(parse_location(address), path)
    if _get_layout(array) != expected_layout:
        raise InputError(
            f"The Zarr array in {address} was replaced or resized after it was opened. "
            "Open it again."
        )
    return array


def _has_default_options(store: Any, address: str) -> bool:
    """Whether `address` alone gives the same fsspec file system as `store` has."""

    def get_options(filesystem: AbstractFileSystem) -> tuple[object, ...]:
        filesystem = getattr(filesystem, "sync_fs", filesystem)
        options = filesystem.storage_options | {"asynchronous": None, "auto_mkdir": None}
        return type(filesystem), tuple(filesystem.storage_args), options

    try:
        return get_options(store.fs) == get_options(store.from_url(address).fs)
    except Exception:  # Each file system has its own exceptions for missing arguments.
        return False


def _reject_storage_options(address: str) -> NoReturn:
    raise InputError(
        f"{address} was opened with storage_options or with options in its URL, which can hold "
        "credentials and are not sent to workers. Set them in the environment or the fsspec "
        "configuration of every process, wrap the array in dask.array.from_zarr, or use "
        'scheduler="threads".'
    )


def create_hdf5_view(dataset: h5py.Dataset, name: str) -> ChunkedView:
    file = dataset.file
    if file.driver != "sec2" or not _is_reachable_by_path(dataset):
        return ChunkedView(dataset, None, repr(name), get_full_region(dataset.shape))
    if file.mode != "r":
        file.flush()
    location = parse_location(os.path.abspath(file.filename))
    verify_file = partial(location.verify_unchanged, location.get_fingerprint())
    reopen = partial(_reopen_hdf5, location, dataset.name)
    return ChunkedView(dataset, reopen, location.name, get_full_region(dataset.shape), verify_file)


def _reopen_hdf5(file: Location, name: str) -> h5py.Dataset:
    return open_hdf5_file(file)[name]


def _is_reachable_by_path(dataset: h5py.Dataset) -> bool:
    """Whether the file's path and the dataset's name still resolve to the open dataset."""
    file = dataset.file
    try:
        is_same_file = os.path.samestat(os.fstat(file.id.get_vfd_handle()), os.stat(file.filename))
    except OSError:
        return False
    return is_same_file and dataset.name is not None and file.get(dataset.name) == dataset
