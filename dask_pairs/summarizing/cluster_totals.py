"""Exact totals of each cluster in a bucket of cells, with 128-bit sums of squares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import Int32Array, Int64Array, MutableInt64Matrix, as_unsigned, kernel
from dask_pairs.jit.intrinsics import likely
from dask_pairs.records.word_format import LOW_32_BITS_MASK, Words
from dask_pairs.summarizing.accumulator import PartialClusterStatistics


class ClusterTotals(NamedTuple):
    """The fields of `PartialClusterStatistics`, with an entry for each cluster."""

    sizes: Words
    cell_counts: Words
    max_cell_sizes: Words
    high_squares: Words
    low_squares: Words
    """The low 64 bits of the sum of squares, which are unsigned."""

    @classmethod
    def from_cells(
        cls, clusters: NDArray[np.int32], counts: Words, part_sizes: Words, cluster_count: int
    ) -> ClusterTotals:
        """Sum cells. An entry represents `counts / part_sizes` cells of size `part_sizes`."""
        totals = np.zeros((cluster_count, len(cls._fields)), np.int64)
        _accumulate_totals(clusters, counts, part_sizes, totals)
        return cls(*np.ascontiguousarray(totals.T))

    @classmethod
    def from_statistics(cls, statistics: Sequence[PartialClusterStatistics]) -> ClusterTotals:
        rows = [(*entry[:3], *divmod(entry.square_sum, 1 << 64)) for entry in statistics]
        totals = np.array(rows, np.uint64).reshape(-1, len(cls._fields)).view(np.int64)
        return cls(*np.ascontiguousarray(totals.T))

    def take(self, rows: NDArray[np.integer]) -> ClusterTotals:
        return ClusterTotals(*(column.take(rows) for column in self))

    def list_statistics(self) -> list[PartialClusterStatistics]:
        return [
            PartialClusterStatistics(size, cell_count, max_cell_size, high << 64 | low % (1 << 64))
            for size, cell_count, max_cell_size, high, low in np.transpose(self).tolist()
        ]


@kernel
def _accumulate_totals(
    clusters: Int32Array, counts: Int64Array, part_sizes: Int64Array, totals: MutableInt64Matrix
) -> None:
    mask, shift = as_unsigned(LOW_32_BITS_MASK), as_unsigned(32)
    for cell in range(len(counts)):
        cluster, count, part_size = np.uint32(clusters[cell]), counts[cell], part_sizes[cell]
        totals[cluster, 0] += count
        totals[cluster, 1] += 1 if likely(count == part_size) else count // max(part_size, 1)
        totals[cluster, 2] = max(totals[cluster, 2], part_size)
        left, right = as_unsigned(count), as_unsigned(part_size)
        low = left * right + as_unsigned(totals[cluster, 4])
        totals[cluster, 3] += low < as_unsigned(totals[cluster, 4])
        totals[cluster, 4] = np.int64(low)
        if not likely(count <= LOW_32_BITS_MASK):
            # Both factors are below 2^63, so `cross_terms` cannot overflow.
            cross_terms = (left >> shift) * (right & mask) + (left & mask) * (right >> shift)
            cross_terms += (left & mask) * (right & mask) >> shift
            totals[cluster, 3] += np.int64(
                (left >> shift) * (right >> shift) + (cross_terms >> shift)
            )
