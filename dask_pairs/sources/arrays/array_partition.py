"""A partition that is one region of several arrays of the same shape."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dask_pairs.sources.arrays.python_objects import convert_to_batch_values
from dask_pairs.sources.arrays.regions import Region, get_region_shape, split_into_regions
from dask_pairs.sources.arrow_conversion import (
    concatenate_chunks,
    split_by_byte_limit,
)
from dask_pairs.sources.base import BATCH_BYTES, BATCH_ROWS, Values

# The number of items loaded from a stored array at once, unless one chunk is larger.
_LOAD_ITEM_COUNT = 1 << 20


class LazyArrayView:
    """A region of an array. Indexing returns a smaller view, and only `load` reads."""

    def __getitem__(self, region: Region) -> LazyArrayView:
        raise NotImplementedError

    def load(self) -> np.ndarray | pa.ChunkedArray:
        raise NotImplementedError

    def verify_unchanged(self) -> None:
        """Raise InputError if the underlying file has changed."""


class ArrowView(LazyArrayView):
    def __init__(self, column: pa.ChunkedArray) -> None:
        self.column = column

    def __getitem__(self, region: Region) -> ArrowView:
        return ArrowView(self.column[region[0]])

    def load(self) -> pa.ChunkedArray:
        return self.column

    def __reduce__(self) -> tuple[object, ...]:
        # The pickle of a slice would hold all of the buffers that it points into.
        return ArrowView, (pa.chunked_array([concatenate_chunks(self.column)]),)


@dataclass(frozen=True, slots=True)
class ArrayPartition:
    views: tuple[np.ndarray | LazyArrayView, ...]
    column_names: tuple[str, ...]
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    """The chunk shape with which regions are aligned."""

    has_exact_row_count: ClassVar[bool] = True
    dependencies: ClassVar[tuple[()]] = ()

    @property
    def source_names(self) -> Sequence[str]:
        return ("",) * len(self.views)

    @property
    def row_count(self) -> int:
        return prod(self.shape)

    def split(self, row_count: int) -> Sequence[ArrayPartition]:
        if self.row_count <= row_count:
            return [self]
        return [
            self.select_region(region)
            for region in split_into_regions(self.shape, self.chunk_shape, row_count)
        ]

    def select_region(self, region: Region) -> ArrayPartition:
        return replace(
            self, views=tuple(view[region] for view in self.views), shape=get_region_shape(region)
        )

    def read(self, *dependency_values: object) -> Iterator[Sequence[Values]]:
        for partition in self.split(_LOAD_ITEM_COUNT):
            arrays = [
                view.load() if isinstance(view, LazyArrayView) else view for view in partition.views
            ]
            yield from _iter_batches(arrays, partition.shape, self.column_names)
            for view in partition.views:
                if isinstance(view, LazyArrayView):
                    view.verify_unchanged()


def _iter_batches(
    arrays: Sequence[np.ndarray | pa.ChunkedArray],
    shape: tuple[int, ...],
    column_names: Sequence[str],
) -> Iterator[Sequence[Values]]:
    """Yield batches of the in-memory NumPy or chunked Arrow `arrays` of this `shape`."""
    item_bytes = max(getattr(array, "itemsize", 8) for array in arrays)
    row_count = max(1, min(BATCH_ROWS, BATCH_BYTES // max(item_bytes, 1)))
    if len(shape) == 1 and shape[0] <= row_count:
        flat_batches: Iterable[list[Values]] = [[_flatten_region(array) for array in arrays]]
    else:
        flat_batches = (
            [_flatten_region(array, region) for array in arrays]
            for region in split_into_regions(shape, (1,) * len(shape), row_count)
        )
    for flat_batch in flat_batches:
        for batch in split_by_byte_limit(flat_batch):
            yield [
                convert_to_batch_values(values, name)
                for values, name in zip(batch, column_names, strict=True)
            ]


def _flatten_region(
    array: np.ndarray | pa.ChunkedArray, region: Region = (slice(None),)
) -> np.ndarray | pa.Array:
    if isinstance(array, np.ndarray):
        return array[region].reshape(-1)
    column = array[region[0]]
    return column.chunk(0) if column.num_chunks == 1 else concatenate_chunks(column)
