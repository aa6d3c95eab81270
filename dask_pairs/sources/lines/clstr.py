"""The reader for CD-HIT's `.clstr` files.

Clusters are numbered from 0 in order, as CD-HIT numbers them. The numbers in the headers are not
used, since they repeat in concatenated files and in the files of one dataset.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dask_pairs.sources.arrow_conversion import wrap_integers
from dask_pairs.sources.base import InputSpec, ReadOptions
from dask_pairs.sources.lines import cluster_files
from dask_pairs.sources.lines.cluster_files import ClusterFilePartition
from dask_pairs.sources.lines.cluster_files import create_dataset as create_dataset
from dask_pairs.sources.lines.cluster_kernels import scan_clstr
from dask_pairs.sources.lines.spans import LINE_FEED, Block, gather_labels
from dask_pairs.storage.filesystem import Location

_MIN_LINE_BYTES = len("0, >a... *\n")
_SYNTAX = r"'>Cluster 0', followed by members such as '0\t90aa, >id... *'"


class ClstrPartition(ClusterFilePartition):
    def parse_blocks(self, blocks: Iterator[Block]) -> Iterator[tuple[pa.Array, pa.Array]]:
        cluster_count = self.preceding_cluster_count
        for block in blocks:
            spans = np.empty((3, len(block) // _MIN_LINE_BYTES + 1), np.int64)
            row_count, error_offset = scan_clstr(block, spans)
            starts, ends, header_counts = spans[:, :row_count]
            has_header = not self.is_first or cluster_count > self.preceding_cluster_count
            if row_count and not has_header and not header_counts[0]:
                error_offset = block[: starts[0]].tobytes().rfind(b"\n") + 1
            if error_offset >= 0:
                cluster_files.raise_invalid_line(block, error_offset, _SYNTAX)
            clusters = wrap_integers(header_counts + (cluster_count - 1))
            yield gather_labels(block, starts, ends), clusters
            cluster_count += self.count_block_clusters(block)

    def count_block_clusters(self, block: Block) -> int:
        is_header_start = block == ord(">")
        is_header_start[1:] &= block[:-1] == LINE_FEED
        return int(np.count_nonzero(is_header_start))


def inspect_file(spec: InputSpec, options: ReadOptions, file: Location) -> ClstrPartition | None:
    partition = cluster_files.create_partition(ClstrPartition, spec, options, file)
    return cluster_files.sample_rows(replace(partition, has_numbered_clusters=True))
