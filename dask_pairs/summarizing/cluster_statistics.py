"""Accumulates cells into per-cluster statistics, and those into a `MarginalAccumulator`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int32Array,
    Int64Array,
    Int64Matrix,
    MutableInt64Array,
    MutableInt64Matrix,
    as_unsigned,
    kernel,
)
from dask_pairs.jit.intrinsics import likely
from dask_pairs.records.field_column import FieldColumn
from dask_pairs.records.word_format import NO_WORDS, SINGLETON_WORD, Words
from dask_pairs.summarizing.accumulator import (
    MarginalAccumulator,
    PartialClusterStatistics,
    SizeHistogram,
)
from dask_pairs.summarizing.top_k import ExactIntegers

# From this cluster size, the sum of squared cell sizes may overflow int64.
SQUARE_OVERFLOW_SIZE = 2**31


class CellSizes(NamedTuple):
    """Cell sizes. Each entry represents `repeats` cells, or one cell if `repeats` is empty."""

    sizes: Words
    repeats: Words = NO_WORDS

    @classmethod
    def from_counts(cls, counts: Words, is_singleton: NDArray[np.bool_]) -> CellSizes:
        """Convert `counts`. Where `is_singleton` is true, a count is that many cells of size 1."""
        if not is_singleton.any():
            return cls(counts)
        extra_cells = (counts - 1) * is_singleton
        return cls(counts - extra_cells, extra_cells + 1)


class ClusterAccumulator:
    """The columns of `PartialClusterStatistics` for each of `labels`.

    `slices` has the slice index of each. If `is_partial`, every cluster has several cells, some of
    them in other shards. The label SINGLETON represents as many clusters as it has cells.
    """

    def __init__(
        self, labels: FieldColumn, slices: NDArray[np.int32], is_partial: bool = False
    ) -> None:
        self._labels, self._slices, self._is_partial = labels, slices, is_partial
        self._statistics: ExactIntegers = np.zeros((len(slices), 4), np.int64)
        self._exact_statistics: ExactIntegers | None = None

    def add_cells(self, clusters: NDArray[np.int32], cells: CellSizes) -> None:
        """Add `cells` to `clusters`. One of `SQUARE_OVERFLOW_SIZE` items must come in one call."""
        if _accumulate_cells(clusters, *cells, self._statistics) < SQUARE_OVERFLOW_SIZE:
            return
        may_overflow = self._statistics[:, 0] * self._statistics[:, 2].astype(float) >= 2.0**62
        rows = np.flatnonzero(may_overflow[clusters])
        self._exact_statistics = self._statistics.astype(object)
        self._exact_statistics[may_overflow, 3] = 0
        squares = cells.sizes[rows].astype(object) ** 2 * (
            cells.repeats[rows] if len(cells.repeats) else 1
        )
        np.add.at(self._exact_statistics[:, 3], clusters[rows], squares)

    def add_cell_sizes(
        self, clusters: NDArray[np.int32], cells: CellSizes, histogram: SizeHistogram
    ) -> None:
        """Count `cells` in `histogram`, each in the slice of its cluster."""
        rows = np.empty(len(clusters), np.int64)
        rows = rows[: _count_cell_sizes(clusters, self._slices, *cells, histogram.dense, rows)]
        if len(rows):  # Only cells of size 1 repeat.
            histogram.add_large_sizes(
                self._slices[clusters[rows]], cells.sizes[rows], np.ones_like(rows)
            )

    def get_signed_sizes(self, clusters: NDArray[np.int32], sizes: Words) -> Words:
        """Return `sizes`, negated where the cell is the only one of its cluster."""
        signed_sizes = np.empty(len(clusters), np.int64)
        _negate_singleton_sizes(
            clusters,
            sizes,
            self._labels.words,
            self._statistics,
            not self._is_partial,
            signed_sizes,
        )
        return signed_sizes

    def count_exact_matches(
        self, clusters: NDArray[np.int32], signed_sizes: Words, repeats: Words, exact_counts: Words
    ) -> None:
        """Add to each slice its cells that are alone here, and negated in `signed_sizes` too."""
        signed_sizes = self.get_signed_sizes(clusters, np.abs(signed_sizes)) & signed_sizes
        _count_negative_cells(clusters, self._slices, signed_sizes, repeats, exact_counts)

    def flush_to(self, side: MarginalAccumulator) -> None:
        """Add the statistics to `side`. This accumulator must not be used afterwards."""
        statistics = self._statistics if self._exact_statistics is None else self._exact_statistics
        for row in np.flatnonzero(self._labels.words == SINGLETON_WORD).tolist():
            singleton_count, slice_index = self._statistics[row, 1], self._slices[row]
            side.sizes.dense[slice_index, 1] += singleton_count
            side.squares.dense[slice_index, 1] += singleton_count
            side.maxima[slice_index] += singleton_count
            statistics[row] = self._statistics[row] = 0
        if self._is_partial:
            keys = zip(
                self._slices.tolist(), self._labels.to_labels().decode(side.label_type), strict=True
            )
            for key, row in zip(keys, statistics.tolist(), strict=True):
                if row[0]:
                    side.add_fragment(key, PartialClusterStatistics(*row))
            return
        rows = np.empty(len(statistics), np.int64)
        rows = rows[
            : _count_cluster_sizes(
                self._statistics,
                self._slices,
                side.sizes.dense,
                side.squares.dense,
                side.maxima,
                rows,
            )
        ]
        if len(rows):
            side.sizes.add_large_sizes(self._slices[rows], statistics[rows, 0], np.ones_like(rows))
            side.squares.add_large_sizes(
                self._slices[rows], statistics[rows, 0], statistics[rows, 3]
            )
        side.add_top_clusters(self._slices, self._labels, statistics)


@kernel
def _accumulate_cells(
    clusters: Int32Array, sizes: Int64Array, repeats: Int64Array, statistics: MutableInt64Matrix
) -> int:
    """Add the cells to `statistics`, and return the maximum cluster size."""
    max_size = 0
    for cell in range(len(sizes)):
        cluster, size = np.uint32(clusters[cell]), sizes[cell]
        repeat = repeats[cell] if len(repeats) else 1
        total = statistics[cluster, 0] + size * repeat
        max_size = max(max_size, total)
        statistics[cluster, 0] = total
        statistics[cluster, 1] += repeat
        statistics[cluster, 2] = max(statistics[cluster, 2], size)
        statistics[cluster, 3] += np.int64(as_unsigned(size * repeat) * as_unsigned(size))
    return max_size


@kernel
def _negate_singleton_sizes(
    clusters: Int32Array,
    sizes: Int64Array,
    labels: Int64Array,
    statistics: Int64Matrix,
    is_complete: bool,
    signed_sizes: MutableInt64Array,
) -> None:
    for cell in range(len(sizes)):
        cluster = np.uint32(clusters[cell])
        is_singleton = is_complete & (statistics[cluster, 1] == 1) | (
            labels[cluster] == SINGLETON_WORD
        )
        signed_sizes[cell] = (sizes[cell] ^ -np.int64(is_singleton)) + is_singleton


@kernel
def _count_negative_cells(
    clusters: Int32Array,
    slices: Int32Array,
    signed_sizes: Int64Array,
    repeats: Int64Array,
    counts: MutableInt64Array,
) -> None:
    for cell in range(len(clusters)):
        repeat = repeats[cell] if len(repeats) else 1
        counts[np.uint32(slices[np.uint32(clusters[cell])])] += repeat & signed_sizes[cell] >> 63


@kernel
def _count_cell_sizes(
    clusters: Int32Array,
    slices: Int32Array,
    sizes: Int64Array,
    repeats: Int64Array,
    histogram: MutableInt64Matrix,
    large_rows: MutableInt64Array,
) -> int:
    """Fill `histogram`. List the cells that are too large for it, and return their number."""
    large_count = 0
    for cell in range(len(sizes)):
        if likely(sizes[cell] < histogram.shape[1]):
            slice_index = np.uint32(slices[np.uint32(clusters[cell])])
            histogram[slice_index, as_unsigned(sizes[cell])] += repeats[cell] if len(repeats) else 1
        else:
            large_rows[large_count] = cell
            large_count += 1
    return large_count


@kernel
def _count_cluster_sizes(
    statistics: Int64Matrix,
    slices: Int32Array,
    sizes: MutableInt64Matrix,
    squares: MutableInt64Matrix,
    maxima: MutableInt64Array,
    large_rows: MutableInt64Array,
) -> int:
    """As `_count_cell_sizes`, for the clusters that are not empty."""
    large_count = 0
    for cluster in range(len(slices)):
        slice_index, size = np.uint32(slices[cluster]), statistics[cluster, 0]
        maxima[slice_index] += statistics[cluster, 2]
        if likely(size < sizes.shape[1]):
            sizes[slice_index, as_unsigned(size)] += size > 0
            squares[slice_index, as_unsigned(size)] += statistics[cluster, 3]
        else:
            large_rows[large_count] = cluster
            large_count += 1
    return large_count
