"""The reader for the `.uc` files of USEARCH, VSEARCH and Swarm.

A cluster is named by its centroid, since some writers give wrong cluster numbers.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dask_pairs.sources.base import InputSpec, ReadOptions
from dask_pairs.sources.lines import cluster_files
from dask_pairs.sources.lines.cluster_files import ClusterFilePartition
from dask_pairs.sources.lines.cluster_files import create_dataset as create_dataset
from dask_pairs.sources.lines.cluster_kernels import scan_uc
from dask_pairs.sources.lines.spans import Block, gather_labels
from dask_pairs.storage.filesystem import Location

_MIN_LINE_BYTES = 11
_SYNTAX = (
    "ten tab-separated fields: the record type (S, H, N or C) first, the id ninth, and for H the "
    "centroid tenth"
)


class UcPartition(ClusterFilePartition):
    def parse_blocks(self, blocks: Iterator[Block]) -> Iterator[tuple[pa.Array, pa.Array]]:
        for block in blocks:
            spans = np.empty((4, len(block) // _MIN_LINE_BYTES + 1), np.int64)
            row_count, error_offset = scan_uc(block, spans)
            if error_offset >= 0:
                cluster_files.raise_invalid_line(block, error_offset, _SYNTAX)
            id_spans, centroid_spans = spans[:2, :row_count], spans[2:, :row_count]
            yield gather_labels(block, *id_spans), gather_labels(block, *centroid_spans)


def inspect_file(spec: InputSpec, options: ReadOptions, file: Location) -> UcPartition | None:
    partition = cluster_files.create_partition(UcPartition, spec, options, file)
    return cluster_files.sample_rows(partition)
