"""Finds the largest overlaps of the clusters with the most pair errors."""

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.explanation import MAX_OVERLAP_COUNT
from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.field_column import FieldColumn
from dask_pairs.records.group_by import group_records, split_into_buckets
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.partitioning import build_bloom_filter, filter_records
from dask_pairs.records.serialization import concatenate_blocks
from dask_pairs.records.word_format import SINGLETON_WORD, Words
from dask_pairs.summarizing.accumulator import TableAccumulator
from dask_pairs.summarizing.passes import SliceIndex
from dask_pairs.summarizing.top_k import TopK


class OverlapSearch:
    """Searches the cells of a table for those of the top clusters in `accumulator`."""

    def __init__(self, accumulator: TableAccumulator) -> None:
        self._spec, self._slice_index = accumulator.spec, SliceIndex(accumulator.spec)
        self._targets = [
            _TargetClusters(*side.top_clusters.get_labels())
            for side in accumulator.sides
            if side.top_clusters
        ]
        fields = [targets.dictionary.label_array.words for targets in self._targets]
        self._filter_bits = build_bloom_filter(concatenate_blocks(fields))

    def create_overlaps(self) -> list[TopK]:
        """Return an empty result for each side, with a group for each of its top clusters."""
        other_types = self._spec.table.pred, self._spec.table.truth
        return [
            TopK(MAX_OVERLAP_COUNT, len(targets.order), label_type)
            for targets, label_type in zip(self._targets, other_types, strict=True)
        ]

    def scan_records(self, records: Words, overlaps: list[TopK]) -> None:
        """Add the matching cells to `overlaps`. No cell may be partly in `records`."""
        field_count = self._spec.table.field_count
        matches = filter_records(records, field_count, self._filter_bits)
        for bucket in split_into_buckets(matches, field_count, field_count):
            cells = group_records(bucket, field_count)
            slices = self._slice_index.find_slices(cells.keys)[cells.clusters]
            labels = cells.keys[-1].take(cells.clusters), cells.last_fields
            for side, other_labels in enumerate(labels[::-1]):
                rows, groups = self._targets[side].find_clusters(slices, labels[side])
                # A singleton count is that many cells of size 1.
                is_singleton = other_labels.words[rows] == SINGLETON_WORD
                repeats = np.where(
                    is_singleton, np.minimum(cells.counts[rows], MAX_OVERLAP_COUNT), 1
                )
                sizes = np.where(is_singleton, 1, cells.counts[rows]).repeat(repeats)
                overlaps[side].add_entries(
                    groups.repeat(repeats), other_labels.take(rows.repeat(repeats)), sizes
                )


class _TargetClusters:
    """A lookup from a slice and a label to their index among `slices` and `labels`."""

    def __init__(self, slices: NDArray[np.integer], labels: LabelArray) -> None:
        self.dictionary = LabelDictionary()
        keys = slices.astype(np.int64) << 32 | self.dictionary.encode_labels(labels)
        self.order = keys.argsort()
        self._sorted_keys = np.append(keys[self.order], np.iinfo(np.int64).max)

    def find_clusters(
        self, slices: NDArray[np.int32], labels: FieldColumn
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the rows that name a target, and the index of that target."""
        codes = self.dictionary.lookup_codes(labels.to_labels())
        rows = np.flatnonzero(codes >= 0)
        keys = slices[rows].astype(np.int64) << 32 | codes[rows]
        positions = self._sorted_keys.searchsorted(keys)
        is_target = self._sorted_keys[positions] == keys
        return rows[is_target], self.order[positions[is_target]]
