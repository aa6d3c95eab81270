"""Opens array-likes of equal shape as a dataset."""

from collections.abc import Sequence
from math import lcm, prod

import numpy as np

from dask_pairs.errors import InputError
from dask_pairs.sources.arrays.array_likes import LabelInput, convert_to_label_input
from dask_pairs.sources.arrays.array_partition import ArrayPartition
from dask_pairs.sources.arrays.on_disk import convert_memmap_to_view
from dask_pairs.sources.base import Dataset
from dask_pairs.storage.discovery import format_paths, is_path

# The maximum size of a chunk shape that is aligned with the chunks of several arrays.
_MAX_COMMON_CHUNK_ITEMS = 1 << 22


def open_non_dask_arrays(arrays: Sequence[tuple[str, object]]) -> Dataset:
    """Return a dataset of the named `arrays`, which are in memory or on disk."""
    columns = [convert_to_label_input(name, array) for name, array in arrays]
    partition = _create_partition(columns)
    paths = list(dict.fromkeys(array for _, array in arrays if is_path(array)))
    column_infos = tuple(column.column_info for column in columns)
    name = format_paths(paths) if paths else "arrays"
    return Dataset(column_infos, [partition] if partition.row_count else [], name, len(paths))


def validate_shapes(shapes: Sequence[tuple[str, tuple[int, ...]]]) -> None:
    """Raise InputError unless all named `shapes` are equal."""
    first_name, shape = shapes[0]
    for name, other_shape in shapes:
        if other_shape == shape:
            continue
        if len(shape) == len(other_shape) == 1:
            raise InputError(
                f"{first_name} has {shape[0]:,} labels but {name} has {other_shape[0]:,}. "
                "They must have the same length, with one label for each item."
            )
        raise InputError(
            f"{first_name} has shape {shape} but {name} has shape {other_shape}. They must match."
        )


def _create_partition(columns: Sequence[LabelInput]) -> ArrayPartition:
    validate_shapes([(column.column_info.name, column.shape) for column in columns])
    views, shape = [column.values for column in columns], columns[0].shape
    if len(shape) > 1 and all(isinstance(view, np.ndarray) for view in views):
        views = _transpose_to_memory_order(views)
        shape = views[0].shape
    names = tuple(column.column_info.name for column in columns)
    chunk_shapes = [column.chunks for column in columns if column.chunks]
    chunk_shape = _compute_common_chunk_shape(chunk_shapes, shape)
    return ArrayPartition(tuple(map(convert_memmap_to_view, views)), names, shape, chunk_shape)


def _transpose_to_memory_order(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Transpose all `arrays` to the first one's memory order, and flatten if possible."""
    axes = np.argsort([-abs(stride) for stride in arrays[0].strides], kind="stable")
    arrays = [array.transpose(axes) for array in arrays]
    is_contiguous = all(array.flags.c_contiguous for array in arrays)
    return [array.reshape(-1) for array in arrays] if is_contiguous else arrays


def _compute_common_chunk_shape(
    chunk_shapes: list[tuple[int, ...]], shape: tuple[int, ...]
) -> tuple[int, ...]:
    if not chunk_shapes:
        return (1,) * len(shape)
    # `lcm` splits no chunk, `max` splits each at most once per axis, and the fallback splits any.
    for combine in lcm, max:
        chunk_shape = tuple(
            min(size, combine(1, *chunk_sizes))
            for size, *chunk_sizes in zip(shape, *chunk_shapes, strict=True)
        )
        if prod(chunk_shape) <= _MAX_COMMON_CHUNK_ITEMS:
            return chunk_shape
    return max(chunk_shapes, key=prod)
