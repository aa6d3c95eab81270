"""The reader for member lists: one cluster on each line, optionally after `name:`."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dask_pairs.errors import InputError
from dask_pairs.sources.arrow_conversion import wrap_integers
from dask_pairs.sources.base import InputSpec, ReadOptions
from dask_pairs.sources.lines import cluster_files
from dask_pairs.sources.lines.cluster_files import ClusterFilePartition
from dask_pairs.sources.lines.cluster_files import create_dataset as create_dataset
from dask_pairs.sources.lines.cluster_kernels import scan_members
from dask_pairs.sources.lines.spans import (
    LINE_FEED,
    Block,
    gather_labels,
    gather_strings,
    iter_line_blocks,
)
from dask_pairs.storage.filesystem import Location

_MIN_SAMPLE_BYTES = 1 << 19
_COMMENT_PATTERN = re.compile(rb"^# .*", re.MULTILINE)
_NAME_PATTERN = re.compile(rb"\s*\S+:\s")
_TAB_BETWEEN_MEMBERS_PATTERN = re.compile(rb"[^:\s] *\t+ *\S")


class MembersPartition(ClusterFilePartition):
    """A partition of member lists. `separators` holds the member delimiter and a tab."""

    def parse_blocks(self, blocks: Iterator[Block]) -> Iterator[tuple[pa.Array, pa.Array]]:
        line_number, has_names = self.preceding_cluster_count + 1, not self.has_numbered_clusters
        is_inside_line, last_name = False, None
        spans = np.empty((3, 0), np.int64)
        for block in blocks:
            line_count = self.count_block_clusters(block)
            if spans.shape[1] < len(block) // 2:
                spans = np.empty((3, len(block)), np.int64)
            name_spans = np.zeros((2, line_count + 1 if has_names else 0), np.int64)
            row_count, error_offset = scan_members(
                block, self.separators[0], is_inside_line, has_names, spans, name_spans
            )
            if error_offset >= 0:
                prefix = "a name and a colon, as in the first line, then " * has_names
                syntax = f"{prefix}members without control characters, and LF or CRLF"
                cluster_files.raise_invalid_line(block, error_offset, syntax)
            starts, ends, line_indices = spans[:, :row_count]
            if has_names:
                names = gather_strings(block, name_spans[0], name_spans[1])
                names = pa.concat_arrays([last_name, names[1:]]) if is_inside_line else names
                indices, last_name = wrap_integers(line_indices.astype(np.int32)), names[-1:]
                clusters = pa.DictionaryArray.from_arrays(indices, names, safe=False)
            else:
                clusters = wrap_integers(line_indices + line_number)
            line_number, is_inside_line = line_number + line_count, bool(block[-1] != LINE_FEED)
            yield gather_labels(block, starts, ends), clusters

    def count_block_clusters(self, block: Block) -> int:
        return int(np.count_nonzero(block == LINE_FEED))


def inspect_file(spec: InputSpec, options: ReadOptions, file: Location) -> MembersPartition | None:
    """Detect the delimiter of `file` and whether its clusters have names, from its first lines."""
    partition = cluster_files.create_partition(MembersPartition, spec, options, file)
    delimiter, sample = (spec.delimiter or "").encode(), b""
    if len(delimiter) > 1:
        raise InputError(
            f"The delimiter of the member list {file.name} must be an ASCII character."
        )
    with partition.open_blocks() as reader:
        for block in iter_line_blocks(reader, options.line_block_bytes, delimiter + b"\t "):
            sample += _COMMENT_PATTERN.sub(b"", block.tobytes())
            if len(sample) > _MIN_SAMPLE_BYTES:
                break
    if sample.lstrip().startswith(b"(mclheader"):
        raise InputError(
            f"{file.name} is an MCL matrix, not a member list. Run mcl with --abc, or convert the "
            "file with mcxdump -icl."
        )
    delimiter = delimiter or (b"\t" if _TAB_BETWEEN_MEMBERS_PATTERN.search(sample) else b" ")
    is_numbered = not _NAME_PATTERN.match(sample)
    partition = replace(partition, separators=delimiter + b"\t", has_numbered_clusters=is_numbered)
    return cluster_files.sample_rows(partition)
