"""The two passes that summarize a table or one shard of it.

The truth pass reads complete truth clusters and emits a record `(pred, size)` per cell, with the
size negated if the cell is the only one of its truth cluster. The prediction pass reads those
records by complete predicted cluster. Records of a sliced table start with a slice field: its label
in the truth pass, and its index in the prediction pass.

A `KeyedTable` has codes for both sides, so it is summarized without repartitioning.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dask_pairs.counting.keyed_table import KeyedTable
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column import Column
from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.field_column import FieldColumn
from dask_pairs.records.group_by import GroupedCells, assign_codes
from dask_pairs.records.label_array import encode_labels
from dask_pairs.records.serialization import serialize_fields
from dask_pairs.records.skew import iter_cluster_groups
from dask_pairs.records.word_format import MAGIC, SINGLETON_WORD, Words
from dask_pairs.summarizing.accumulator import SummarySpec, TableAccumulator
from dask_pairs.summarizing.cluster_statistics import CellSizes, ClusterAccumulator

_MIN_HEADER = MAGIC << 40
_SINGLETON_CODE = LabelFlag.SINGLETON - 1


class SliceIndex:
    """Finds the index of a slice label in `spec.slice_labels`."""

    def __init__(self, spec: SummarySpec) -> None:
        self._dictionary = None
        if spec.table.by is not None:
            self._dictionary = LabelDictionary()
            self._dictionary.encode_labels(encode_labels(spec.slice_labels, spec.table.by))

    def find_slices(self, keys: Sequence[FieldColumn]) -> NDArray[np.int32]:
        """Return the slice of each row of `keys`, whose first column is that of a sliced table."""
        if self._dictionary is None:
            return np.zeros(len(keys[-1].words), np.int32)
        codes, distinct_words = assign_codes(keys[0].words)
        return self._dictionary.lookup_codes(FieldColumn(distinct_words, keys[0].pool).to_labels())[
            codes
        ]


def summarize_truth(
    cells: GroupedCells, is_partial: bool, slice_index: SliceIndex, accumulator: TableAccumulator
) -> Iterator[Words]:
    """Run the truth pass on `cells`, and return the records for the prediction pass."""
    slices, is_singleton = (
        slice_index.find_slices(cells.keys),
        cells.last_fields.words == SINGLETON_WORD,
    )
    if (is_singleton_cluster := cells.keys[-1].words == SINGLETON_WORD).any():
        is_singleton |= is_singleton_cluster[cells.clusters]
    truth = ClusterAccumulator(cells.keys[-1], slices, is_partial)
    sizes = CellSizes.from_counts(cells.counts, is_singleton)
    truth.add_cell_sizes(cells.clusters, sizes, accumulator.cells)
    truth.add_cells(cells.clusters, sizes)
    signed_sizes = FieldColumn(truth.get_signed_sizes(cells.clusters, sizes.sizes))
    if accumulator.spec.item_count >= _MIN_HEADER:  # A size may need escaping.
        signed_sizes = FieldColumn.from_column(Column.from_integers(signed_sizes.words))
    truth.flush_to(accumulator.sides[0])
    columns = [FieldColumn(slices[cells.clusters].astype(np.int64))] if cells.keys[1:] else []
    return serialize_fields(
        [*columns, cells.last_fields, signed_sizes], sizes.repeats if len(sizes.repeats) else None
    )


def summarize_pred(records: Words, is_partial: bool, accumulator: TableAccumulator) -> None:
    """Run the prediction pass on `records`, which `summarize_truth` returned."""
    field_count = accumulator.spec.table.field_count
    for cells, has_fragments in iter_cluster_groups(records, field_count, is_partial, False):
        *slice_column, labels = cells.keys
        slices = (
            slice_column[0].words.astype(np.int32)
            if slice_column
            else np.zeros(len(labels.words), np.int32)
        )
        signed_sizes = cells.last_fields.words
        if accumulator.spec.item_count >= _MIN_HEADER:
            signed_sizes = cells.last_fields.to_labels().to_integers()
        pred = ClusterAccumulator(labels, slices, has_fragments)
        pred.add_cells(cells.clusters, CellSizes(np.abs(signed_sizes), cells.counts))
        pred.count_exact_matches(
            cells.clusters, signed_sizes, cells.counts, accumulator.exact_counts
        )
        pred.flush_to(accumulator.sides[1])


def summarize_keyed_table(table: KeyedTable, accumulator: TableAccumulator) -> None:
    """Add `table` to `accumulator`. It must have fewer than `SQUARE_OVERFLOW_SIZE` items."""
    *slice_labels, truth_labels, pred_labels = (encoder.get_labels() for encoder in table.encoders)
    slice_count = len(accumulator.spec.slice_labels)
    slice_indices = SliceIndex(accumulator.spec).find_slices(slice_labels) if slice_labels else None
    # Each slice has a cluster for every label.
    truth, pred = (
        ClusterAccumulator(
            FieldColumn(np.tile(labels.words, slice_count), labels.pool),
            np.arange(slice_count, dtype=np.int32).repeat(len(labels.words)),
        )
        for labels in (truth_labels, pred_labels)
    )
    match_candidates = []
    for (*slice_codes, truths, preds), counts in table.iter_coded_cells():
        is_truth_singleton = truths == _SINGLETON_CODE
        cells = CellSizes.from_counts(counts, is_truth_singleton | (preds == _SINGLETON_CODE))
        if slice_indices is not None:
            slices = slice_indices[slice_codes[0]]
            truths += slices * len(truth_labels.words)
            preds += slices * len(pred_labels.words)
        truth.add_cell_sizes(truths, cells, accumulator.cells)
        truth.add_cells(truths, cells)
        pred.add_cells(preds, cells)
        # A cell can be all of its truth cluster only if its neighbors are in other clusters.
        is_boundary = np.concatenate([[True], truths[1:] != truths[:-1], [True]])
        rows = np.flatnonzero(is_boundary[1:] & is_boundary[:-1] | is_truth_singleton)
        repeats = cells.repeats.take(rows) if len(cells.repeats) else cells.repeats
        match_candidates.append((truths.take(rows), preds.take(rows), repeats))
    for truths, preds, repeats in match_candidates:
        signs = truth.get_signed_sizes(truths, np.ones(len(truths), np.int64))
        pred.count_exact_matches(preds, signs, repeats, accumulator.exact_counts)
    truth.flush_to(accumulator.sides[0])
    pred.flush_to(accumulator.sides[1])
