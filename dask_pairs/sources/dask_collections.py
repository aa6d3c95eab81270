"""Dask arrays, series and dataframes, whose blocks are the dependencies of partitions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise, product
from math import isnan, prod
from typing import TYPE_CHECKING, Any, Self

import dask
import numpy as np
import pyarrow as pa

from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.labels import LabelType
from dask_pairs.sources.arrays.array_likes import LabelInput, convert_to_label_input, detect_library
from dask_pairs.sources.arrays.array_partition import ArrayPartition, ArrowView, LazyArrayView
from dask_pairs.sources.arrays.array_reader import open_non_dask_arrays, validate_shapes
from dask_pairs.sources.arrays.on_disk import convert_memmap_to_view
from dask_pairs.sources.arrays.python_objects import get_numpy_column_info
from dask_pairs.sources.arrays.regions import get_region_shape
from dask_pairs.sources.base import ColumnInfo, Dataset, TaskScheduler, Values
from dask_pairs.sources.dataframes import find_key
from dask_pairs.sources.index_order import (
    IndexChecksum,
    compute_checksum,
    concatenate_checksums,
    get_pandas_indexes,
    validate_checksums,
)
from dask_pairs.sources.positional import zip_datasets

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

# A partition's length is unknown until it is computed. This estimate gives each its own task.
_PARTITION_ROWS = 1 << 22
_WIDENING_CASTS = (LabelType.INT, LabelType.UINT), (LabelType.TEXT, LabelType.BYTES)


@dataclass(frozen=True)
class _DaskPartition:
    column_infos: tuple[ColumnInfo, ...]
    dependencies: Sequence[object]
    row_count: int
    has_exact_row_count: bool

    @property
    def source_names(self) -> Sequence[str]:
        return ("",) * len(self.column_infos)

    def split(self, row_count: int) -> Sequence[Self]:
        return [self]

    def _read_views(
        self, views: Sequence[np.ndarray | LazyArrayView], shape: tuple[int, ...]
    ) -> Iterator[Sequence[Values]]:
        names = tuple(column_info.name for column_info in self.column_infos)
        return ArrayPartition(tuple(views), names, shape, (1,) * len(shape)).read()

    def __getstate__(self) -> dict[str, object]:
        # A task receives the values. Pickling their graph would copy it into every partition.
        return self.__dict__ | {"dependencies": (None,) * len(self.dependencies)}


@dataclass(frozen=True)
class _ArrayBlock(_DaskPartition):
    """One region of the Dask arrays, and of the other arrays of the dataset."""

    shape: tuple[int, ...]
    views: tuple[np.ndarray | LazyArrayView | None, ...]
    """None for each column that is a dependency."""

    def read(self, *dependency_values: np.ndarray) -> Iterator[Sequence[Values]]:
        blocks, views = iter(dependency_values), []
        for column_info, view in zip(self.column_infos, self.views, strict=True):
            if view is None:
                view = np.asanyarray(next(blocks))
                if view.shape != self.shape:
                    raise InputError(
                        f"A block of {column_info.name!r} has shape {view.shape}, but its "
                        f"chunks declare {self.shape}. Correct the chunks of the Dask array."
                    )
                block = LabelInput(
                    get_numpy_column_info(view.dtype, column_info.name), view, self.shape
                )
                view = _cast_to_declared_type(column_info, block)
            views.append(view)
        return self._read_views(views, self.shape)


@dataclass(frozen=True)
class _DataFramePartition(_DaskPartition):
    keys: tuple[object, ...]

    def read(self, *dependency_values: pd.DataFrame) -> Iterator[Sequence[Values]]:
        (frame,) = dependency_values
        if not len(frame):
            return iter(())
        views = tuple(
            _cast_to_declared_type(
                column_info, convert_to_label_input(column_info.name, frame[key])
            )
            for column_info, key in zip(self.column_infos, self.keys, strict=True)
        )
        return self._read_views(views, (len(frame),))


def _cast_to_declared_type(
    column_info: ColumnInfo, block: LabelInput
) -> np.ndarray | LazyArrayView:
    """Return the values of `block` as `column_info.label_type`. Raises InputError on a mismatch."""
    values, label_types = block.values, (block.column_info.label_type, column_info.label_type)
    if block.column_info.label_type is column_info.label_type or label_types in _WIDENING_CASTS:
        return values
    if isinstance(values, ArrowView) and values.column.null_count == len(values.column):
        return ArrowView(pa.chunked_array([pa.nulls(len(values.column))]))
    if column_info.label_type is LabelType.MIXED:
        items = values.column.to_pylist() if isinstance(values, ArrowView) else list(values.flat)
        return np.fromiter(items, object, len(items)).reshape(getattr(values, "shape", -1))
    raise InputError(
        f"Dask declares {column_info.name!r} to hold {column_info.label_type.value} labels, but a "
        f"block of it holds {block.column_info.label_type.value} labels. Correct its meta or dtype."
    )


def open_dask_dataframe(frame: Any, columns: Sequence[str]) -> Dataset:
    """Return a dataset of `columns` of `frame`, without computing it."""
    if not hasattr(type(frame), "dtypes") or frame.ndim != 2:
        raise InputError(
            t"{OptionName('data')} must be a table, not a Dask {type(frame).__name__}."
        )
    if (index := frame.index.name) in columns and index not in frame.columns:
        frame = frame.reset_index()
    keys = [find_key(list(frame.columns), column) for column in columns]
    column_infos = tuple(
        _infer_column_info(name, frame[key]) for name, key in zip(columns, keys, strict=True)
    )
    return _create_frame_dataset(frame[list(dict.fromkeys(keys))], column_infos, keys)


def _create_frame_dataset(
    frame: dd.DataFrame,
    column_infos: tuple[ColumnInfo, ...],
    keys: Sequence[object],
    lengths: Sequence[int] = (),
) -> Dataset:
    dependencies = frame.to_delayed()
    is_exact = len(lengths) == len(dependencies)
    sizes = lengths if is_exact else [_PARTITION_ROWS] * len(dependencies)
    partitions = [
        _DataFramePartition(column_infos, (dependency,), row_count, is_exact, tuple(keys))
        for dependency, row_count in zip(dependencies, sizes, strict=True)
    ]
    return Dataset(column_infos, partitions, "Dask dataframe")


def _infer_column_info(name: str, series: dd.Series) -> ColumnInfo:
    import pandas as pd

    dtype = series.dtype
    if dtype.name == "category" and not series.cat.known:
        return ColumnInfo(name, LabelType.MIXED)
    if (dtype.categories.dtype if dtype.name == "category" else dtype) == np.dtype(object):
        return ColumnInfo(name, LabelType.MIXED)
    return replace(
        convert_to_label_input(name, pd.Series([], dtype=dtype)).column_info, is_all_null=False
    )


def open_collections(
    arrays: Sequence[tuple[str, Any]], scheduler: TaskScheduler, by_position: bool = True
) -> Dataset:
    """Open `arrays`, some of them Dask collections, aligned by position across chunkings."""
    series = {index: array for index, (_, array) in enumerate(arrays) if _is_series(array)}
    if not series:
        arrays = [(name, _resolve_chunk_sizes(array, scheduler)) for name, array in arrays]
        return _open_blocks([convert_to_label_input(name, array) for name, array in arrays])
    # A Dask Index is a column of labels that has no index of its own.
    series_with_index = [index for index in series if not hasattr(series[index], "to_series")]
    series |= {index: series[index].to_series() for index in series.keys() - series_with_index}
    column_infos = {index: _infer_column_info(arrays[index][0], series[index]) for index in series}
    pandas_indexes = get_pandas_indexes(arrays)
    checks_order = not by_position and len(series_with_index) + len(pandas_indexes) > 1
    if len(series) == len(arrays) and len({array.npartitions for array in series.values()}) == 1:
        compared_indices = series_with_index if checks_order else []
        if shared_lengths := _compute_shared_lengths(series, compared_indices, scheduler):
            return _zip_series(list(series.values()), tuple(column_infos.values()), shared_lengths)
    checksums = _compute_partition_checksums(series, checks_order, scheduler)
    if checks_order:
        validate_checksums(
            [(name, compute_checksum(index)) for name, index in pandas_indexes]
            + [
                (column_infos[index].name, concatenate_checksums(checksums[index]))
                for index in series_with_index
            ]
        )
    lengths = {index: [checksum.row_count for checksum in checksums[index]] for index in series}
    if len(series) == len(arrays) and all(
        other_lengths == lengths[0] for other_lengths in lengths.values()
    ):
        return _zip_series(list(series.values()), tuple(column_infos.values()), lengths[0])
    datasets, shapes = [], []
    for index, (name, array) in enumerate(arrays):
        if index in series:
            dataset = _zip_series([series[index]], (column_infos[index],), lengths[index])
        elif detect_library(array) == "dask":
            dataset = open_collections([(name, array)], scheduler)
        else:
            dataset = open_non_dask_arrays([(name, array)])
        datasets.append(dataset)
        shapes.append(
            (name, array.shape if getattr(array, "ndim", 1) > 1 else (dataset.row_count,))
        )
    validate_shapes(shapes)
    return replace(reduce(zip_datasets, datasets), name="Dask collections")


def _compute_shared_lengths(
    series: Mapping[int, dd.Series], compared_indices: Sequence[int], scheduler: TaskScheduler
) -> list[int] | None:
    """Return the partition lengths that all `series` have, or None if they differ.

    Also returns None if the series at `compared_indices` have unequal indexes. They are compared in
    one graph, since a shuffle's row order varies between runs.
    """
    import dask.dataframe as dd
    import pandas as pd

    def get_shared_length(*partitions: pd.Series) -> pd.Series:
        indexes = [partitions[index].index for index in compared_indices]
        is_aligned = len(set(map(len, partitions))) == 1
        is_aligned = is_aligned and all(index.equals(indexes[0]) for index in indexes[1:])
        return pd.Series([len(partitions[0]) if is_aligned else -1])

    graph = dd.map_partitions(
        get_shared_length, *series.values(), meta=(None, int), align_dataframes=False
    )
    lengths = scheduler.compute_collections(graph)[0].tolist()
    return None if -1 in lengths else lengths


def _compute_partition_checksums(
    series: Mapping[int, dd.Series], hashes_index: bool, scheduler: TaskScheduler
) -> dict[int, list[IndexChecksum]]:
    """Return a checksum for each partition, which without `hashes_index` has only the length."""
    import pandas as pd

    def get_checksum(partition: pd.Series) -> pd.Series:
        if hashes_index:
            return pd.Series([compute_checksum(partition.index)], dtype=object)
        return pd.Series([IndexChecksum(len(partition), 0, 0)], dtype=object)

    graphs = (array.map_partitions(get_checksum, meta=(None, object)) for array in series.values())
    return dict(zip(series, map(list, scheduler.compute_collections(*graphs)), strict=True))


def _is_series(array: Any) -> bool:
    # A Delayed has every attribute, so test its class.
    return detect_library(array) == "dask" and hasattr(type(array), "to_frame") and array.ndim == 1


def _zip_series(
    series: Sequence[dd.Series], column_infos: tuple[ColumnInfo, ...], lengths: list[int]
) -> Dataset:
    """Zip `series` in one graph, so that a shared shuffle gives them one row order."""
    import dask.dataframe as dd
    import pandas as pd

    meta = _combine_series(*(pd.Series([], dtype=column.dtype) for column in series))
    frame = dd.map_partitions(
        _combine_series, *series, meta=meta, align_dataframes=False, enforce_metadata=False
    )
    return _create_frame_dataset(frame, column_infos, list(meta.columns), lengths)


def _combine_series(*series: pd.Series) -> pd.DataFrame:
    import pandas as pd

    validate_shapes([("a partition of one Dask series", column.shape) for column in series])
    columns = {str(index): column.reset_index(drop=True) for index, column in enumerate(series)}
    return pd.DataFrame(columns, copy=False)


def _resolve_chunk_sizes(array: Any, scheduler: TaskScheduler) -> Any:
    """Return `array`, with its chunk sizes computed if it is a Dask array that lacks them."""
    is_dask_array = detect_library(array) == "dask" and hasattr(type(array), "chunks")
    if not is_dask_array or not any(map(isnan, array.shape)):
        return array
    (shapes,) = scheduler.compute_collections(
        [dask.delayed(np.shape)(block) for block in array.to_delayed().flat]
    )
    shape_grid = np.reshape(shapes, (*array.numblocks, array.ndim))
    chunks = tuple(
        tuple(np.moveaxis(shape_grid[..., axis], axis, 0).reshape(block_count, -1)[:, 0].tolist())
        for axis, block_count in enumerate(array.numblocks)
    )
    return type(array)(array.dask, array.name, chunks, meta=array)


def _open_blocks(columns: Sequence[LabelInput]) -> Dataset:
    validate_shapes([(column.column_info.name, column.shape) for column in columns])
    column_infos = tuple(column.column_info for column in columns)
    dask_arrays = [column.values for column in columns if detect_library(column.values) == "dask"]
    other_arrays = [
        None if detect_library(column.values) == "dask" else convert_memmap_to_view(column.values)
        for column in columns
    ]
    chunks = max(dask_arrays, key=lambda array: array.npartitions).chunks
    # Optimizing the graphs separately would compute shared dependencies once per array.
    blocks = [array.rechunk(chunks).to_delayed(optimize_graph=False).flat for array in dask_arrays]
    axis_slices = (
        [slice(*bounds) for bounds in pairwise(accumulate(sizes, initial=0))] for sizes in chunks
    )
    partitions = []
    for region, *dependencies in zip(product(*axis_slices), *blocks, strict=True):
        if row_count := prod(shape := get_region_shape(region)):
            views = tuple(None if array is None else array[region] for array in other_arrays)
            partitions.append(
                _ArrayBlock(column_infos, dependencies, row_count, True, shape, views)
            )
    return Dataset(column_infos, partitions, "Dask arrays")
