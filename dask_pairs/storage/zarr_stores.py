"""Zarr stores for URLs with credentials or a query string. Requires the `zarr` extra."""

from typing import Any

from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.core.buffer import Buffer
from zarr.storage import FsspecStore

from dask_pairs.storage.filesystem import RemoteFileSystem


class _ArrowFileSystem(ArrowFSWrapper):
    cachable = False
    # The inherited property exists only for HDFS, and the async wrapper reads every attribute.
    fsid = None


class _QueryStore(FsspecStore):
    """Appends `query` to the URL of each key. Zarr would append the key to the query string."""

    query = ""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Buffer | None:
        return await super().get(key + self.query, *args, **kwargs)


def create_zarr_store(filesystem: RemoteFileSystem, path: str) -> FsspecStore:
    """Return a read-only store at `path` that uses the credentials and query of `filesystem`."""
    if filesystem.is_arrow_native:
        wrapper = AsyncFileSystemWrapper(_ArrowFileSystem(filesystem.arrow), asynchronous=True)
        return FsspecStore(wrapper, read_only=True, path=filesystem.get_arrow_path(path))
    store = _QueryStore.from_url(filesystem.root_url + path, read_only=True)
    assert isinstance(store, _QueryStore)
    store.query = filesystem.query
    return store
