"""The version of a dataset, which differs once the dataset has been modified."""

from collections.abc import Hashable

from dask_pairs.storage.discovery import is_path, list_data_files, list_zarr_stores


def compute_files_version(data: object) -> Hashable | None:
    """The names, sizes and modification times of a dataset's files. None for a table or Zarr."""
    if not (is_path(data) or isinstance(data, list | tuple)) or list_zarr_stores(data):
        return None
    return tuple((file.name, file.get_fingerprint()) for file in list_data_files(data))
