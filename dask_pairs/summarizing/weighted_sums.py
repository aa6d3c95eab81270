"""Mergeable sums over cells whose counts are fixed-point item weights.

Each term depends on one cell or one complete cluster, and is rounded to an integer before it is
added, so the sums do not depend on the partitioning.

Items that a rule made singletons share a label only if they have equal weights: the label is
`_SINGLETON_HEADER` and the weight. The count of such a cell is thus a multiple of its label.
"""

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.labels import Label, LabelFlag, LabelType
from dask_pairs.model.weighted_summary import WeightedSide, WeightedSums
from dask_pairs.records.column import Column
from dask_pairs.records.field_column import REFERENCE, FieldColumn
from dask_pairs.records.group_by import GroupedCells
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.word_format import CONTROL, LOW_32_BITS_MASK, Words
from dask_pairs.summarizing.accumulator import PartialClusterStatistics
from dask_pairs.summarizing.cluster_totals import ClusterTotals

# The weights of a table sum to at most 2^TOTAL_BITS units.
TOTAL_BITS = 62
# The header of a field of two words, which no label has.
_SINGLETON_HEADER = CONTROL | 5 << 32
# The rows of `SliceSums.values`: the sums of the weight, its square, the entropy term, the B-cubed
# term and the largest cell.
_WEIGHT, _SQUARES, _ENTROPY, _OVERLAP, _MAXIMA = _SUM_INDEXES = range(5)


def label_singletons(column: Column, weights: Words) -> Column:
    """Replace each `LabelFlag.SINGLETON` of `column` by a label that holds the row's weight."""
    if column.flags is None or not len(rows := np.flatnonzero(column.flags == LabelFlag.SINGLETON)):
        return column
    labels = column.get_dictionary()
    starts = labels.starts.copy() if column.label_array is None else labels.starts[column.values]
    starts[rows] = len(labels.words) + 2 * np.arange(len(rows))
    fields = np.stack([np.full(len(rows), _SINGLETON_HEADER), weights[rows]], axis=1)
    flags = column.flags.copy()
    flags[rows] = LabelFlag.NONE
    labels = LabelArray(np.append(labels.words, fields), starts)
    return Column.from_label_array(labels)._replace(flags=flags)


class SliceSums:
    """For each slice, sums over groups of items: single items, cells or clusters."""

    def __init__(self, slice_count: int) -> None:
        # Python integers, which cannot overflow.
        self.values = np.zeros((len(_SUM_INDEXES), slice_count), object)

    def add_groups(self, slices: NDArray[np.int32], totals: Words, weights: Words) -> None:
        """Add `totals / weights` groups for each entry, to the weight, squares and entropy."""
        self.add_squares(slices, totals, weights)
        terms = _compute_entropy_terms(totals, weights)
        high_terms = np.floor(terms / 2**32)
        self.values[_ENTROPY] += self._sum_by_slice(slices, high_terms) << 32
        self.values[_ENTROPY] += self._sum_by_slice(slices, np.rint(terms - high_terms * 2**32))

    def add_squares(self, slices: NDArray[np.int32], totals: Words, weights: Words) -> None:
        """As `add_groups`, for the weight and the squares only."""
        sums = ClusterTotals.from_cells(slices, totals, weights, self.values.shape[1])
        sizes, _, _, squares = np.array(sums.list_statistics(), object).T
        self.values[_WEIGHT] += sizes
        self.values[_SQUARES] += squares

    def add_singletons(self, slices: NDArray[np.int32], totals: Words, weights: Words) -> None:
        self.add_groups(slices, totals, weights)
        self.values[[_OVERLAP, _MAXIMA]] += self._sum_by_slice(slices, totals)

    def add_clusters(self, slices: NDArray[np.int32], clusters: ClusterTotals) -> None:
        sizes = clusters.sizes
        squares = clusters.high_squares * 2.0**64 + clusters.low_squares.view(np.uint64)
        overlaps = np.minimum(np.rint(squares / sizes).astype(np.int64), clusters.max_cell_sizes)
        self.add_groups(slices, sizes, sizes)
        self.values[_OVERLAP] += self._sum_by_slice(
            slices, np.where(clusters.cell_counts == 1, sizes, overlaps)
        )
        self.values[_MAXIMA] += self._sum_by_slice(slices, clusters.max_cell_sizes)

    def _sum_by_slice(
        self, slices: NDArray[np.int32], terms: NDArray[np.number]
    ) -> NDArray[np.object_]:
        sums = np.zeros(self.values.shape[1], np.int64)
        if len(sums) == 1:
            sums += terms.astype(np.int64, copy=False).sum()
        else:
            np.add.at(sums, slices, terms.astype(np.int64, copy=False))
        return sums.astype(object)


class SideSums:
    """The sums over the clusters of one side of a table, and over their cells."""

    def __init__(self, slice_count: int, label_type: LabelType) -> None:
        self.clusters, self.cells = SliceSums(slice_count), SliceSums(slice_count)
        self._label_type = label_type
        self._fragments: dict[tuple[int, Label], PartialClusterStatistics] = {}

    def add_cells(
        self,
        cells: GroupedCells,
        slices: NDArray[np.int32],
        is_partial: bool,
        should_sum_cells: bool,
    ) -> None:
        """Add `cells`, whose clusters are in `slices`. One side sums the cells for both."""
        labels, counts = cells.keys[-1], cells.counts
        singleton_weights = _get_singleton_weights(labels)
        weights = np.maximum(
            singleton_weights.take(cells.clusters), _get_singleton_weights(cells.last_fields)
        )
        weights = np.where(weights, weights, counts)
        if should_sum_cells:
            self.cells.add_groups(slices.take(cells.clusters), counts, weights)
        totals = ClusterTotals.from_cells(cells.clusters, counts, weights, len(slices))
        if singleton_weights.any():
            rows = np.flatnonzero(singleton_weights.take(cells.clusters))
            self.clusters.add_singletons(slices[cells.clusters[rows]], counts[rows], weights[rows])
            rows = np.flatnonzero(singleton_weights == 0)
            labels, slices, totals = labels.take(rows), slices[rows], totals.take(rows)
        if is_partial:
            keys = zip(slices.tolist(), labels.to_labels().decode(self._label_type), strict=True)
            self._add_fragments(dict(zip(keys, totals.list_statistics(), strict=True)))
        else:
            self.clusters.add_clusters(slices, totals)

    def merge_from(self, other: SideSums) -> None:
        self.clusters.values += other.clusters.values
        self.cells.values += other.cells.values
        self._add_fragments(other._fragments)

    def finalize_fragments(self) -> None:
        """Add the clusters that span several shards. Call it after all merges."""
        slices = np.array([slice_index for slice_index, _ in self._fragments], np.int32)
        totals = ClusterTotals.from_statistics([*self._fragments.values()])
        self.clusters.add_clusters(slices, totals)
        self._fragments = {}

    def _add_fragments(self, fragments: dict[tuple[int, Label], PartialClusterStatistics]) -> None:
        for key, fragment in fragments.items():
            previous_fragment = self._fragments.get(key, PartialClusterStatistics())
            self._fragments[key] = previous_fragment.merge_with(fragment)


def combine_sums(
    fraction_bits: int, items: SliceSums, truth: SideSums, pred: SideSums, slice_index: int
) -> WeightedSums:
    """Return the statistics of one slice, from its finalized sums."""
    total_weight, item_squares = items.values[[_WEIGHT, _SQUARES], slice_index]
    table_sums = SliceSums(1)
    if total_weight:
        table_sums.add_groups(
            np.zeros(1, np.int32), np.array([total_weight]), np.array([total_weight])
        )
    total_square, total_entropy = table_sums.values[[_SQUARES, _ENTROPY], 0]
    groups = truth.cells, truth.clusters, pred.clusters
    cells, *sides = (group.values[:, slice_index].tolist() for group in groups)
    # Subtracting the squares of the items removes the pairs of an item with itself.
    yy, truth_pairs, pred_pairs, all_pairs = (
        (squares - item_squares) // 2
        for squares in (cells[_SQUARES], *(side[_SQUARES] for side in sides), total_square)
    )
    return WeightedSums(
        fraction_bits,
        total_weight,
        (yy, truth_pairs - yy, pred_pairs - yy, all_pairs - truth_pairs - pred_pairs + yy),
        cells[_ENTROPY] - total_entropy,
        *(
            WeightedSide(side[_ENTROPY] - total_entropy, side[_OVERLAP], side[_MAXIMA])
            for side in sides
        ),
    )


def _compute_entropy_terms(totals: Words, weights: Words) -> NDArray[np.float64]:
    """Return totals * ln(2^TOTAL_BITS / weights), for positive `weights`."""
    return np.asarray(totals * np.log(2.0**TOTAL_BITS / weights), np.float64)


def _get_singleton_weights(labels: FieldColumn) -> Words:
    """Return the weight that each of `labels` holds, or 0 for an ordinary label."""
    weights = np.zeros(len(labels.words), np.int64)
    if len(labels.pool):
        rows = np.flatnonzero(labels.words >> 32 == REFERENCE >> 32)
        starts = labels.words[rows] & LOW_32_BITS_MASK
        weights[rows] = labels.pool[starts + 1] * (labels.pool[starts] == _SINGLETON_HEADER)
    return weights
