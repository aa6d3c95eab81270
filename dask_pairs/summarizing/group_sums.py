"""Summary passes that also accumulate `RatioSums` for each jackknife group of truth clusters.

The record of a cell carries the group of its truth cluster to the prediction pass, so intervals
need no further shuffle. Each term is computed in float64 from one cell alone, and is then added in
125-bit fixed point, so the sums do not depend on the partitioning.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from dask_pairs.errors import LimitError, OptionName
from dask_pairs.jit import (
    Float64Array,
    Int32Array,
    Int64Array,
    MutableInt64Array,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.jit.intrinsics import likely
from dask_pairs.model.intervals import GroupSums, RatioSums, SampleDesign
from dask_pairs.model.labels import Label, LabelFlag
from dask_pairs.records.field_column import FieldColumn, is_reference
from dask_pairs.records.group_by import GroupedCells
from dask_pairs.records.hashing import derive_seed, map_hash_to_bucket, mix_hash
from dask_pairs.records.serialization import serialize_fields
from dask_pairs.records.skew import iter_cluster_groups
from dask_pairs.records.word_format import (
    CONTROL,
    LOW_32_BITS_MASK,
    SINGLETON_WORD,
    Words,
    hash_fields,
)
from dask_pairs.summarizing.accumulator import SummarySpec, TableAccumulator
from dask_pairs.summarizing.cluster_statistics import CellSizes, ClusterAccumulator
from dask_pairs.summarizing.inclusion_weights import compute_inverse_weight

_GROUP_COUNT = 256
# The group codes of the items that are singletons by a rule, and of those outside the sample.
_SINGLETON_GROUP, _UNSAMPLED_GROUP = _GROUP_COUNT, _GROUP_COUNT + 1
_UNSAMPLED_WORD = CONTROL | LabelFlag.NULL_CLUSTER
_GROUP_SEED = derive_seed(-9)

# A cell word holds, from bit 0: the group, whether it is the only cell of its truth cluster, and
# the cell size. For a cluster that was sampled by items, its size comes before the cell size.
_ONLY_CELL_BIT = 9
_SIZE_SHIFT = 10
_SIZE_BITS, _WEIGHTED_SIZE_BITS = 52, 26

# The indices of the fields of `RatioSums`.
_SHARED_PAIRS, _TRUTH_PAIRS, _PRED_PAIRS, _ITEM_RECALL, _ITEM_PRECISION, _ITEMS = range(6)
_TERM_COUNT = 6
# A sum is a high word and a low word of this many bits.
_LOW_BITS = 62
_LOW_MASK, _LOW_SCALE = (1 << _LOW_BITS) - 1, 2.0**_LOW_BITS
# The singletons of a cell are hashed one at a time, up to this many for each group.
_MAX_HASHED_SINGLETONS = 16


class GroupAccumulator(TableAccumulator):
    """The accumulator of an unsliced table, with the sums of each group."""

    def __init__(
        self,
        spec: SummarySpec,
        design: SampleDesign,
        known_sizes: Mapping[tuple[int, Label], int],
        draw_rate: float,
    ) -> None:
        """`known_sizes` has the sizes of clusters that span shards, by side index and label.

        `draw_rate` is the probability that an item was drawn, under the design "items".
        """
        super().__init__(spec)
        if spec.item_count >> _SIZE_BITS:
            raise LimitError(f"Intervals are limited to 2**{_SIZE_BITS} - 1 items.")
        self._design, self._known_sizes, self._draw_rate = design, known_sizes, draw_rate
        # The scales keep the high word of any sum below 2**62.
        item_bits = spec.item_count.bit_length()
        self._scales = 2.0 ** (62 - item_bits * np.array([2, 2, 2, 1, 1, 1]))
        self._sums = np.zeros(2 * _GROUP_COUNT * _TERM_COUNT, np.int64)
        self.unsampled_cell_count = 0
        self.missing_sizes = Counter[tuple[int, Label]]()
        """The sizes that `known_sizes` lacked. The sums are valid only if there are none."""

    def add_truth_cells(self, cells: GroupedCells, is_partial: bool) -> Iterator[Words]:
        """Add the terms that need no predicted size, and return the records for `add_records`."""
        labels = cells.keys[0]
        groups = np.empty(len(labels.words), np.int64)
        _assign_groups(labels.words, labels.pool, self._design != "full", groups)
        sizes = np.zeros(len(groups), np.int64)
        _add_cluster_sizes(cells.clusters, cells.counts, sizes)
        if is_partial:
            self._complete_sizes(0, labels, sizes, groups < _GROUP_COUNT)
        is_weighted = self._design == "items"
        if is_weighted and sizes[groups < _GROUP_COUNT].max(initial=0) >> _WEIGHTED_SIZE_BITS:
            raise LimitError(
                t"{OptionName('truth_sample', 'items')} is limited to sampled clusters of "
                t"{2**_WEIGHTED_SIZE_BITS - 1:,} items."
            )
        cell_words, repeats = np.empty((2, len(cells.counts)), np.int64)
        self.unsampled_cell_count += _add_truth_terms(
            cells.clusters,
            cells.last_fields.words,
            cells.counts,
            groups,
            sizes,
            is_weighted,
            self._draw_rate,
            self._scales,
            self._sums,
            cell_words,
            repeats,
        )
        return serialize_fields([cells.last_fields, FieldColumn(cell_words)], repeats)

    def add_records(self, records: Words, is_partial: bool) -> None:
        """Run the prediction pass on `records`, which `add_truth_cells` returned."""
        is_weighted = self._design == "items"
        for cells, has_fragments in iter_cluster_groups(records, 2, is_partial, False):
            labels, cell_words = cells.keys[0], cells.last_fields.words
            sizes = np.zeros(len(labels.words), np.int64)
            signed_sizes = np.empty(len(cell_words), np.int64)
            _unpack_sizes(
                cells.clusters, cell_words, cells.counts, is_weighted, signed_sizes, sizes
            )
            is_singleton = labels.words == SINGLETON_WORD
            if has_fragments:
                self._complete_sizes(1, labels, sizes, ~is_singleton)
            sizes[is_singleton] = 1
            _add_pred_terms(
                cells.clusters,
                cell_words,
                cells.counts,
                labels.words,
                labels.pool,
                sizes,
                is_weighted,
                self._draw_rate,
                self._scales,
                self._sums,
            )
            pred = ClusterAccumulator(labels, np.zeros(len(sizes), np.int32), has_fragments)
            pred.add_cells(cells.clusters, CellSizes(np.abs(signed_sizes), cells.counts))
            pred.count_exact_matches(cells.clusters, signed_sizes, cells.counts, self.exact_counts)
            pred.flush_to(self.sides[1])

    def merge_from(self, other: TableAccumulator) -> None:
        assert isinstance(other, GroupAccumulator)
        super().merge_from(other)
        self._sums += other._sums
        self._sums[::2] += self._sums[1::2] >> _LOW_BITS
        self._sums[1::2] &= _LOW_MASK
        self.unsampled_cell_count += other.unsampled_cell_count
        self.missing_sizes.update(other.missing_sizes)

    def to_group_sums(self) -> GroupSums:
        """Return the sums of the non-empty groups."""
        high, low = self._sums.reshape(_GROUP_COUNT, _TERM_COUNT, 2).transpose(2, 0, 1)
        rows = ((high + low / _LOW_SCALE) / self._scales).tolist()
        return {group: RatioSums(*row) for group, row in enumerate(rows) if row[_ITEMS]}

    def _complete_sizes(
        self, side_index: int, labels: FieldColumn, sizes: Words, is_required: NDArray[np.bool_]
    ) -> None:
        """Replace the partial `sizes` with the known ones, or record them in `missing_sizes`."""
        decoded_labels = labels.to_labels().decode(self.sides[side_index].label_type)
        for row in np.flatnonzero(is_required).tolist():
            if (key := (side_index, decoded_labels[row])) in self._known_sizes:
                sizes[row] = self._known_sizes[key]
            else:
                self.missing_sizes[key] += int(sizes[row])


@inline_kernel
def _hash_label(word: int, pool: Int64Array) -> int:
    if is_reference(word):
        return hash_fields(pool, word & LOW_32_BITS_MASK, 1, _GROUP_SEED)[1]
    return mix_hash(_GROUP_SEED, word)


@inline_kernel
def _select_group(hash_value: int, index: int) -> int:
    # With one round of mixing, consecutive labels would fill the groups in a regular pattern.
    return map_hash_to_bucket(mix_hash(hash_value, index), _GROUP_COUNT)


@inline_kernel
def _add_fixed_point(sums: MutableInt64Array, offset: int, high: int, low: int) -> None:
    low += sums[as_unsigned(offset + 1)]
    sums[as_unsigned(offset + 1)] = low & _LOW_MASK
    sums[as_unsigned(offset)] += high + (low >> _LOW_BITS)


@inline_kernel
def _add_term(
    sums: MutableInt64Array, scales: Float64Array, group: int, term: int, value: float, repeat: int
) -> None:
    """Add `value` `repeat` times. The product is exact, as equal records may have been combined."""
    offset, scaled_value = 2 * (group * _TERM_COUNT + term), value * scales[term]
    high = int(scaled_value)
    low = int((scaled_value - high) * _LOW_SCALE)
    while not likely(repeat == 1):
        if repeat & 1:
            _add_fixed_point(sums, offset, high, low)
        high, low, repeat = 2 * high + (2 * low >> _LOW_BITS), 2 * low & _LOW_MASK, repeat >> 1
    _add_fixed_point(sums, offset, high, low)


@inline_kernel
def _unpack_cell(word: int, is_weighted: bool) -> tuple[int, int, int]:
    """Return the group, the cell size and, if it is weighted, the size of its truth cluster."""
    group, size = word & (1 << _ONLY_CELL_BIT) - 1, word >> _SIZE_SHIFT
    if is_weighted and group < _GROUP_COUNT:
        return group, size >> _WEIGHTED_SIZE_BITS, size & (1 << _WEIGHTED_SIZE_BITS) - 1
    return group, size, 1


@kernel
def _assign_groups(
    labels: Int64Array, pool: Int64Array, is_sample: bool, groups: MutableInt64Array
) -> None:
    for cluster in range(len(labels)):
        if labels[cluster] == SINGLETON_WORD:
            groups[cluster] = _SINGLETON_GROUP
        elif is_sample and labels[cluster] == _UNSAMPLED_WORD:
            groups[cluster] = _UNSAMPLED_GROUP
        else:
            groups[cluster] = _select_group(_hash_label(labels[cluster], pool), 0)


@kernel
def _add_cluster_sizes(clusters: Int32Array, counts: Int64Array, sizes: MutableInt64Array) -> None:
    for cell in range(len(clusters)):
        sizes[np.uint32(clusters[cell])] += counts[cell]


@kernel
def _add_truth_terms(
    clusters: Int32Array,
    pred_labels: Int64Array,
    counts: Int64Array,
    groups: Int64Array,
    cluster_sizes: Int64Array,
    is_weighted: bool,
    draw_rate: float,
    scales: Float64Array,
    sums: MutableInt64Array,
    cell_words: MutableInt64Array,
    repeats: MutableInt64Array,
) -> int:
    """Also fill `cell_words` and `repeats`, and return the number of unsampled cells."""
    unsampled_count = 0
    for cell in range(len(clusters)):
        cluster = np.uint32(clusters[cell])
        group, cluster_size = groups[cluster], cluster_sizes[cluster]
        size, repeat = counts[cell], 1
        if group == _SINGLETON_GROUP:
            size, repeat, cluster_size = 1, size, 1
        elif pred_labels[cell] == SINGLETON_WORD:
            size, repeat = 1, size
        packed_size = size
        if likely(group < _GROUP_COUNT):
            fraction = size / cluster_size
            weight = float(size)
            if is_weighted:
                weight /= compute_inverse_weight(cluster_size, draw_rate)
            _add_term(sums, scales, group, _SHARED_PAIRS, weight * (size - 1), repeat)
            _add_term(sums, scales, group, _TRUTH_PAIRS, weight * (cluster_size - 1), repeat)
            _add_term(sums, scales, group, _ITEM_RECALL, weight * fraction, repeat)
            _add_term(sums, scales, group, _ITEMS, weight, repeat)
            if is_weighted:
                packed_size = size << _WEIGHTED_SIZE_BITS | cluster_size
        elif group == _UNSAMPLED_GROUP:
            unsampled_count += repeat
        is_only_cell = np.int64((size == cluster_size) & (group != _UNSAMPLED_GROUP))
        cell_words[cell] = packed_size << _SIZE_SHIFT | is_only_cell << _ONLY_CELL_BIT | group
        repeats[cell] = repeat
    return unsampled_count


@kernel
def _unpack_sizes(
    clusters: Int32Array,
    cell_words: Int64Array,
    repeats: Int64Array,
    is_weighted: bool,
    signed_sizes: MutableInt64Array,
    cluster_sizes: MutableInt64Array,
) -> None:
    """Write each cell size, negated for a truth cluster's only cell. Update `cluster_sizes`."""
    for cell in range(len(clusters)):
        size = _unpack_cell(cell_words[cell], is_weighted)[1]
        is_only_cell = cell_words[cell] >> _ONLY_CELL_BIT & 1
        signed_sizes[cell] = (size ^ -is_only_cell) + is_only_cell
        cluster_sizes[np.uint32(clusters[cell])] += size * repeats[cell]


@kernel
def _add_pred_terms(
    clusters: Int32Array,
    cell_words: Int64Array,
    repeats: Int64Array,
    labels: Int64Array,
    pool: Int64Array,
    cluster_sizes: Int64Array,
    is_weighted: bool,
    draw_rate: float,
    scales: Float64Array,
    sums: MutableInt64Array,
) -> None:
    for cell in range(len(clusters)):
        cluster, repeat = np.uint32(clusters[cell]), repeats[cell]
        group, size, truth_size = _unpack_cell(cell_words[cell], is_weighted)
        cluster_size = cluster_sizes[cluster]
        if likely(group < _GROUP_COUNT):
            weight = float(size)
            if is_weighted:
                weight /= compute_inverse_weight(truth_size, draw_rate)
            _add_term(sums, scales, group, _PRED_PAIRS, weight * (cluster_size - 1), repeat)
            _add_term(sums, scales, group, _ITEM_PRECISION, weight * (size / cluster_size), repeat)
        elif group == _SINGLETON_GROUP:
            _add_singletons(sums, scales, _hash_label(labels[cluster], pool), cluster_size, repeat)


@inline_kernel
def _add_singletons(
    sums: MutableInt64Array, scales: Float64Array, hash_value: int, pred_size: int, count: int
) -> None:
    """Distribute `count` truth singletons, which have no label to hash, over the groups."""
    mean_count = count // _GROUP_COUNT
    even_group_count = _GROUP_COUNT if mean_count > _MAX_HASHED_SINGLETONS else 0
    # Many singletons are divided evenly, plus or minus the standard deviation of a random draw.
    deviation = int(sqrt(mean_count) + 0.5)
    for index in range(even_group_count + count - even_group_count * mean_count):
        group, repeat = _select_group(hash_value, index), 1
        if index < even_group_count:
            sign = 2 * ((_select_group(hash_value, index >> 1) ^ index) & 1) - 1
            group, repeat = index, mean_count + sign * deviation
        _add_term(sums, scales, group, _PRED_PAIRS, pred_size - 1.0, repeat)
        _add_term(sums, scales, group, _ITEM_PRECISION, 1 / pred_size, repeat)
        _add_term(sums, scales, group, _ITEM_RECALL, 1.0, repeat)
        _add_term(sums, scales, group, _ITEMS, 1.0, repeat)
