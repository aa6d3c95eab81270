"""The reader for the `obs` columns of AnnData, in `.h5ad` files and Zarr stores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from dask_pairs.errors import InputError
from dask_pairs.sources.arrays.array_likes import detect_library
from dask_pairs.sources.arrays.array_partition import ArrayPartition, LazyArrayView
from dask_pairs.sources.arrays.array_reader import validate_shapes
from dask_pairs.sources.arrays.on_disk import ChunkedView, create_hdf5_view, create_zarr_view
from dask_pairs.sources.arrays.regions import Region
from dask_pairs.sources.base import Dataset, InputSpec, ReadOptions, TaskScheduler
from dask_pairs.sources.schema import (
    create_missing_column_error,
    format_column_location,
    unify_types,
)
from dask_pairs.storage.array_files import open_hdf5_file, open_zarr_node
from dask_pairs.storage.filesystem import Location

if TYPE_CHECKING:
    import h5py
    import zarr

type Group = h5py.Group | zarr.Group
type StoredArray = h5py.Dataset | zarr.Array

_INDEX_COLUMN = "obs_names"
_STRING_KINDS = "OSUT"
# The memory of one string while it is converted, as a Python object and in Arrow.
_STRING_BYTES = 160
_MAX_LOADED_STRINGS = 1 << 20


@dataclass(frozen=True)
class ObsColumnView(LazyArrayView):
    """A column that is an array, an array with a null `mask`, or codes of `categories`."""

    values: ChunkedView
    length: int
    value_type: pa.DataType
    mask: ChunkedView | None = None
    categories: ObsColumnView | None = None

    def __getitem__(self, region: Region) -> ObsColumnView:
        return replace(self, values=self.values[region], mask=self.mask and self.mask[region])

    def verify_unchanged(self) -> None:
        self.values.verify_unchanged()

    def load(self) -> pa.ChunkedArray:
        values, mask = self.values.load(), self.mask and self.mask.load()
        try:
            if self.categories:
                dictionary = self.categories.load().chunk(0)
                codes = pa.array(values.astype(np.int32, casting="same_kind"), mask=values == -1)
                return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, dictionary)])
            dtype = object if values.dtype.kind in _STRING_KINDS else values.dtype.newbyteorder("=")
            array = pa.array(values.astype(dtype, copy=False), self.value_type, mask=mask)
            return pa.chunked_array([array])
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"{self.values.name} has an invalid obs column: {error}") from None


class ObsTable(NamedTuple):
    name: str
    views: tuple[ObsColumnView, ...]
    chunk_rows: int


def inspect_file(spec: InputSpec, options: ReadOptions, file: Location) -> ObsTable:
    """Find `spec.columns` in the `.h5ad` `file`."""
    return _open_obs(open_hdf5_file(file), file.name, spec.columns)


def inspect_zarr_store(spec: InputSpec, store: Location) -> ObsTable:
    """Find `spec.columns` in the AnnData `store`."""
    return _open_obs(open_zarr_node(store), store.name, spec.columns)


def create_dataset(
    tables: list[ObsTable], spec: InputSpec, options: ReadOptions, scheduler: TaskScheduler
) -> Dataset:
    """Unify the column types of `tables`, and return one partition per non-empty table."""
    tables = [table for table in tables if table.views[0].length]
    columns = tuple(
        unify_types(name, ((table.views[index].value_type, table.name) for table in tables))
        for index, name in enumerate(spec.columns)
    )
    partitions = [
        ArrayPartition(table.views, spec.columns, (table.views[0].length,), (table.chunk_rows,))
        for table in tables
    ]
    string_count = max((sum(map(_count_strings, table.views)) for table in tables), default=0)
    return Dataset(columns, partitions, reader_bytes=string_count * _STRING_BYTES)


def _count_strings(view: ObsColumnView) -> int:
    """Return the number of strings that one read of `view` loads."""
    if view.value_type != pa.large_string():
        return 0
    return view.categories.length if view.categories else min(view.length, _MAX_LOADED_STRINGS)


def _open_obs(root: Any, name: str, columns: Sequence[str]) -> ObsTable:
    if hasattr(root, "shape"):
        raise InputError(f"{name} is a volume, which has no columns. Omit the column names.")
    obs = root.get("obs")
    if obs is None or obs.attrs.get("encoding-type") != "dataframe":
        raise InputError(f"{name} has no obs dataframe, as AnnData 0.7 and later write it.")
    try:
        keys = _map_column_keys(obs)
        for column in columns:
            if column not in keys:
                raise create_missing_column_error(column, name, list(keys))
        locations = [format_column_location(column, name) for column in columns]
        nodes = [obs[keys[column]] for column in columns]
        views = tuple(map(partial(_create_view, obs), nodes, locations, strict=True))
    except KeyError as error:
        raise InputError(f"The obs dataframe of {name} is incomplete: {error}.") from None
    validate_shapes([(text, (view.length,)) for text, view in zip(locations, views, strict=True)])
    return ObsTable(name, views, min((view.values.array.chunks or (1,))[0] for view in views))


def _map_column_keys(obs: Any) -> dict[str, str]:
    """Return the key in `obs` of each column name, and of the index under `obs_names`."""
    attributes = obs.attrs
    if "_index" in attributes:
        index_key = str(attributes["_index"])
        keys = {str(name): str(name) for name in [index_key, *attributes["column-order"]]}
        return {_INDEX_COLUMN: index_key} | keys
    # Version 0.3.0 of the encoding numbers its columns.
    names = attributes.get("df:columns")
    if names is None:
        names = _create_view(obs, obs["columns"], "The column list").load().to_pylist()
    keys = {str(name): f"column_{index}" for index, name in enumerate(names) if name}
    if (index := attributes.get("df:index")) is not None:
        return {_INDEX_COLUMN: f"column_{index}"} | keys
    return keys


def _create_view(obs: Group, node: Any, location: str) -> ObsColumnView:
    encoding = str(node.attrs.get("encoding-type"))
    if encoding.startswith("nullable-"):
        mask = _create_array_view(node["mask"], location).values
        return replace(_create_array_view(node["values"], location), mask=mask)
    if encoding == "categorical":
        codes, categories = node["codes"], node["categories"]
    elif "categories" in node.attrs:  # Version 0.1.0 of the encoding has a reference to them.
        codes, categories = node, obs[node.attrs["categories"]]
    else:
        return _create_array_view(node, location)
    view = _create_view(obs, categories, location)
    return replace(_create_array_view(codes, location), value_type=view.value_type, categories=view)


def _create_array_view(array: StoredArray, location: str) -> ObsColumnView:
    if len(getattr(array, "shape", ())) != 1 or array.dtype.kind not in f"biuf{_STRING_KINDS}":
        raise InputError(f"{location} is not a column of numbers, strings or categories.")
    create_view = create_zarr_view if detect_library(array) == "zarr" else create_hdf5_view
    is_string = array.dtype.kind in _STRING_KINDS
    value_type = pa.large_string() if is_string else pa.from_numpy_dtype(array.dtype)
    return ObsColumnView(create_view(array, location), array.shape[0], value_type)
