"""Fingerprints of inputs, which differ once the inputs have been modified."""

import json
import os
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

from dask_pairs.errors import InputError
from dask_pairs.sources.arrays.array_likes import detect_library
from dask_pairs.sources.arrays.on_disk import get_zarr_address
from dask_pairs.storage.array_files import open_array_path, open_zarr_node
from dask_pairs.storage.discovery import is_path, is_zarr_path, list_data_files, split_hdf5_path
from dask_pairs.storage.filesystem import parse_location

# The keys of an fsspec listing entry whose values a write changes.
_VERSION_FIELDS = ("name", "size", "mtime", "ETag", "etag")


def compute_input_fingerprint(sources: Iterable[object]) -> str | None:
    """Return the files of `sources` with sizes and modification times, or None if one has none."""
    fingerprints: list[object] = []
    for source in _expand_zarr_lists(sources):
        paths = source if isinstance(source, list | tuple) else [source]
        if not paths or not all(map(is_path, paths)):
            return None
        if (node := _find_zarr_node(source)) is not None:
            if (digest := _hash_zarr_listing(node)) is None:
                return None
            fingerprints.append(digest)
            continue
        if is_path(source) and split_hdf5_path(parse_location(source).path):
            dataset = open_array_path(source)
            if dataset.is_virtual or dataset.external:  # Other files hold its values.
                return None
            fingerprints.append(dataset.name)
            source = dataset.file.filename
        # The path as given is included too, since `key=value` directories are columns.
        files = list_data_files(source)
        fingerprints.append(
            [(file.resolve_path(), file.name, file.get_fingerprint()) for file in files]
        )
    return json.dumps(fingerprints)


class ZarrSnapshot:
    """The file listings of the Zarr arrays among `sources`, for detecting later writes.

    Zarr reads a deleted chunk as fill values, and a write to a chunk does not change the metadata,
    so only a listing of the chunks shows a modification.
    """

    def __init__(self, sources: Iterable[object]) -> None:
        nodes = map(_find_zarr_node, _expand_zarr_lists(sources))
        self._digests = [(node, _hash_zarr_listing(node)) for node in nodes if node is not None]

    def verify_unchanged(self) -> None:
        """Raise InputError if a listing has changed."""
        for array, digest in self._digests:
            if _hash_zarr_listing(array) != digest:
                raise InputError(
                    f"{get_zarr_address(array)} changed while it was being read. "
                    "Run again once nothing writes to it."
                )


def _expand_zarr_lists(sources: Iterable[object]) -> Iterator[object]:
    """Yield `sources`, with each list of Zarr paths replaced by its paths."""
    for source in sources:
        if isinstance(source, list | tuple) and source and all(map(is_zarr_path, source)):
            yield from source
        else:
            yield source


def _find_zarr_node(source: object) -> Any:
    """Return the Zarr array that `source` is or names, its AnnData `obs` group, or None."""
    if is_zarr_path(source):
        node = open_zarr_node(parse_location(source))
        return node if hasattr(node, "shape") else node.get("obs")
    return source if detect_library(source) == "zarr" and hasattr(source, "shape") else None


def _hash_zarr_listing(array: Any) -> int | None:
    """Return a hash of each file's path, size and modification time, or None without a listing."""
    try:
        if hasattr(array.store, "root"):
            return _hash_entries(_iter_local_entries(os.path.join(array.store.root, array.path)))
        if get_zarr_address(array) and "http" not in array.store.fs.protocol:
            from zarr.core.sync import sync

            array.store.fs.invalidate_cache()
            path = f"{array.store.path}/{array.path}".rstrip("/")
            listing = sync(array.store.fs._find(path, detail=True))
            return _hash_entries([*map(entry.get, _VERSION_FIELDS)] for entry in listing.values())
    except OSError:  # No permission to list, or a file was deleted during the listing.
        pass
    return None


def _iter_local_entries(root: str) -> Iterator[tuple[str, int, int]]:
    for directory, _, names in os.walk(os.path.realpath(root)):
        for name in names:
            status = os.stat(path := os.path.join(directory, name))
            yield path, status.st_size, status.st_mtime_ns


def _hash_entries(entries: Iterable[object]) -> int:
    """Return a hash that is independent of the order of `entries` and of the process."""
    return sum(int.from_bytes(sha256(repr(entry).encode()).digest()) for entry in entries)
