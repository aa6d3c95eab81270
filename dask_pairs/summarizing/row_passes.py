"""Summarizes all pairs of several columns with one pass for each column, and no tables.

Pass `i` reads records that have every label of a row, rotated so that column `i` is first, by
complete cluster of that column. It finds that column's marginal against each other column.
A record ends with mask fields. They have a bit for each pair of columns, which the earlier pass
sets if its cluster is one cell. If the cluster of the later pass is one cell too, both are equal.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from math import comb

import numpy as np

from dask_pairs.jit import (
    Int32Array,
    Int64Array,
    Int64Matrix,
    MutableInt64Array,
    MutableInt64Matrix,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.model.summary import Side, Summary
from dask_pairs.records.column import Column
from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.group_by import assign_codes
from dask_pairs.records.hashing import TABLE_SEED, map_hash_to_bucket, mix_hash
from dask_pairs.records.serialization import parse_records, serialize_records
from dask_pairs.records.word_format import NO_WORDS, Words, contains_header
from dask_pairs.summarizing.accumulator import SizeHistogram

# A mask is never a header word.
_MASK_BITS = 32
_DENSE_SIZE_LIMIT = 1024
# The cells of a cluster with more rows are found with a hash table.
_MAX_LINEAR_SEARCH_ROWS = 16


def get_mask_count(column_count: int) -> int:
    return -(-comb(column_count, 2) // _MASK_BITS)


class RowPassAccumulator:
    """The statistics of the clusters of one column. Arrays are indexed by field of the record."""

    def __init__(self, column_index: int, column_count: int) -> None:
        self.column_index, self.column_count = column_index, column_count
        self.histogram = SizeHistogram(2 * column_count, _DENSE_SIZE_LIMIT)
        """Row 0 has the cluster sizes, row `field` cell sizes, `column_count + field` squares."""
        self.totals = np.zeros((2, column_count), np.int64)
        """The sums of the largest cells, and the exact match counts."""

    def add_records(self, records: Words) -> Iterable[Words]:
        """Add `records`, which have complete clusters, and return those for the next pass."""
        column_count = self.column_count
        field_count = column_count + get_mask_count(column_count)
        if not contains_header(records):
            return [self._add_rows(records.reshape(-1, field_count), NO_WORDS)[0].ravel()]
        parsed_records = parse_records(records, field_count)
        columns = [
            Column.from_record_fields(parsed_records.get_field(field))
            for field in range(column_count)
        ]
        rows = records[parsed_records.starts.T.copy()]
        for field, column in enumerate(columns):
            if column.label_array is not None:
                rows[:, field] = LabelDictionary().encode_labels(column.label_array)
        output, positions = self._add_rows(rows, parsed_records.weights)
        masks = [Column(output[positions, field]) for field in range(column_count, field_count)]
        return serialize_records([*columns[1:], columns[0], *masks], parsed_records.weights)

    def merge_from(self, other: RowPassAccumulator) -> None:
        self.histogram.merge_from(other.histogram)
        self.totals += other.totals

    def _add_rows(self, rows: Words, weights: Words) -> tuple[Words, Words]:
        """Return the rotated rows in cluster order, and the position of each of `rows` in them."""
        column_count, index = self.column_count, self.column_index
        clusters, labels = assign_codes(rows[:, 0].copy())
        output, positions = np.empty_like(rows), np.empty(len(rows), np.int64)
        ends = np.zeros(len(labels) + 1, np.int64)
        _sort_and_rotate_rows(rows, clusters, column_count, ends, positions, output)
        sorted_weights = np.ones(len(rows), np.int64)
        if len(weights):
            sorted_weights[positions] = weights
        pairs = (sorted((index, (index + field) % column_count)) for field in range(column_count))
        bits = np.array([comb(high, 2) + low for low, high in pairs])
        # A cluster or a cell outside the dense histogram has at least one row and so many items.
        capacity = min(len(rows), int(sorted_weights.sum()) // _DENSE_SIZE_LIMIT) * 2 * column_count
        large_sizes = np.empty((capacity + 1, 3), np.int64)
        large_count = _accumulate_clusters(
            output,
            sorted_weights,
            ends[:-1],
            bits,
            column_count - index,
            np.empty(4 * len(rows), np.int64),
            self.histogram.dense,
            large_sizes,
            self.totals,
        )
        self.histogram.add_large_sizes(*large_sizes[:large_count].T)
        return output, positions


def create_summaries(passes: Sequence[RowPassAccumulator]) -> list[Summary]:
    """Return the summary of each pair of columns, in the order of `itertools.combinations`."""
    column_count, histograms = len(passes), [row_pass.histogram.to_dicts() for row_pass in passes]

    def create_side(index: int, field: int) -> Side:
        maxima = int(passes[index].totals[0, field])
        return Side(histograms[index][0], histograms[index][column_count + field], maxima)

    summaries = []
    for truth, pred in combinations(range(column_count), 2):
        pred_field, truth_field = pred - truth, column_count + truth - pred
        sides = create_side(truth, pred_field), create_side(pred, truth_field)
        exact_count = int(passes[pred].totals[1, truth_field])
        summaries.append(Summary(histograms[truth][pred_field], *sides, exact_count))
    return summaries


@kernel
def _sort_and_rotate_rows(
    rows: Int64Matrix,
    clusters: Int32Array,
    column_count: int,
    ends: MutableInt64Array,
    positions: MutableInt64Array,
    output: MutableInt64Matrix,
) -> None:
    """Counting sort by cluster. `ends` starts as zeros, and has one element more than clusters."""
    for row in range(len(rows)):
        ends[as_unsigned(clusters[row] + 1)] += 1
    for cluster in range(1, len(ends)):
        ends[cluster] += ends[cluster - 1]
    for row in range(len(rows)):
        code = as_unsigned(clusters[row])
        position = as_unsigned(ends[code])
        positions[row] = ends[code]
        ends[code] += 1
        for field in range(1, rows.shape[1]):
            output[position, as_unsigned(field - (field < column_count))] = rows[row, field]
        output[position, as_unsigned(column_count - 1)] = rows[row, 0]


@kernel
def _accumulate_clusters(
    rows: MutableInt64Matrix,
    weights: Int64Array,
    ends: Int64Array,
    bits: Int64Array,
    first_earlier_field: int,
    buffer: MutableInt64Array,
    dense_histogram: MutableInt64Matrix,
    large_sizes: MutableInt64Matrix,
    totals: MutableInt64Matrix,
) -> int:
    """Update the histogram, `totals` and the masks. Return the row count of `large_sizes`."""
    column_count, start, large_count = len(bits), 0, 0
    labels, counts = buffer[: 2 * len(rows)], buffer[2 * len(rows) :]
    for cluster in range(len(ends)):
        stop, size = ends[cluster], 0
        for row in range(start, stop):
            size += weights[as_unsigned(row)]
        large_count = _add_size(dense_histogram, large_sizes, large_count, 0, size, 1)
        for field in range(1, column_count):
            if stop - start <= _MAX_LINEAR_SEARCH_ROWS:
                cell_count = _count_by_search(rows, weights, start, stop, field - 1, labels, counts)
            else:
                cell_count = _count_by_hash(rows, weights, start, stop, field - 1, labels, counts)
            max_cell_size = square_sum = 0
            for cell in range(cell_count):
                count = counts[as_unsigned(cell)]
                max_cell_size, square_sum = max(max_cell_size, count), square_sum + count * count
                if field < first_earlier_field:
                    large_count = _add_size(
                        dense_histogram, large_sizes, large_count, field, count, 1
                    )
            large_count = _add_size(
                dense_histogram, large_sizes, large_count, column_count + field, size, square_sum
            )
            totals[0, field] += max_cell_size
            mask_field = as_unsigned(column_count + bits[field] // _MASK_BITS)
            bit = np.int64(cell_count == 1) << (bits[field] % _MASK_BITS)
            # The clusters are equal only if they share all rows, so any row decides.
            if field >= first_earlier_field:
                totals[1, field] += (rows[as_unsigned(start), mask_field] & bit) != 0
            else:
                for row in range(start, stop):
                    rows[as_unsigned(row), mask_field] |= bit
        start = stop
    return large_count


@inline_kernel
def _add_size(
    dense_histogram: MutableInt64Matrix,
    large_sizes: MutableInt64Matrix,
    large_count: int,
    row: int,
    size: int,
    increment: int,
) -> int:
    if size < _DENSE_SIZE_LIMIT:
        dense_histogram[as_unsigned(row), as_unsigned(size)] += increment
    else:
        large_sizes[large_count, 0] = row
        large_sizes[large_count, 1] = size
        large_sizes[large_count, 2] = increment
        large_count += 1
    return large_count


@inline_kernel
def _count_by_search(
    rows: MutableInt64Matrix,
    weights: Int64Array,
    start: int,
    stop: int,
    field: int,
    labels: MutableInt64Array,
    counts: MutableInt64Array,
) -> int:
    """Write the size of each cell of `rows[start:stop]` to `counts`, and return the cell count."""
    cell_count = 0
    for row in range(start, stop):
        label, cell = rows[as_unsigned(row), as_unsigned(field)], 0
        labels[as_unsigned(cell_count)] = label  # The sentinel ends the search.
        counts[as_unsigned(cell_count)] = 0
        while labels[as_unsigned(cell)] != label:
            cell += 1
        counts[as_unsigned(cell)] += weights[as_unsigned(row)]
        cell_count += cell == cell_count
    return cell_count


@inline_kernel
def _count_by_hash(
    rows: MutableInt64Matrix,
    weights: Int64Array,
    start: int,
    stop: int,
    field: int,
    labels: MutableInt64Array,
    counts: MutableInt64Array,
) -> int:
    """As `_count_by_search`. Weights are positive, so a count of 0 marks a free slot."""
    slot_count, cell_count = 2 * (stop - start), 0
    for slot in range(slot_count):
        counts[slot] = 0
    for row in range(start, stop):
        label = rows[as_unsigned(row), as_unsigned(field)]
        slot = map_hash_to_bucket(mix_hash(TABLE_SEED, label), slot_count)
        while counts[as_unsigned(slot)] != 0 and labels[as_unsigned(slot)] != label:
            slot = slot + 1 if slot + 1 < slot_count else 0
        labels[as_unsigned(slot)] = label
        counts[as_unsigned(slot)] += weights[as_unsigned(row)]
    for slot in range(slot_count):
        count = counts[slot]
        counts[as_unsigned(cell_count)] = count
        cell_count += count != 0
    return cell_count
