"""Mergeable partial summaries of contingency tables, with all slices of a table in one array."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.explanation import Overlap, WrongCluster
from dask_pairs.model.labels import Label, LabelType
from dask_pairs.model.summary import Side, Summary
from dask_pairs.records.field_column import FieldColumn
from dask_pairs.records.label_array import encode_labels
from dask_pairs.summarizing.top_k import ExactIntegers, TopK

# Sizes below a limit have an array entry. Few clusters can be larger.
_MIN_DENSE_SIZE_LIMIT, _MAX_DENSE_ENTRY_COUNT = 256, 1 << 14


@dataclass(frozen=True)
class TableSpec:
    """The label types of one candidate's table. `by` is None if it is unsliced."""

    truth: LabelType
    pred: LabelType
    by: LabelType | None = None

    @property
    def field_count(self) -> int:
        return 2 if self.by is None else 3


class ResultFields(TypedDict):
    summary: Summary
    splits: tuple[WrongCluster, ...]
    merges: tuple[WrongCluster, ...]


class PartialClusterStatistics(NamedTuple):
    """The size, cell count, largest cell and sum of squares of a subset of a cluster's cells."""

    size: int = 0
    cell_count: int = 0
    max_cell_size: int = 0
    square_sum: int = 0

    def merge_with(self, other: PartialClusterStatistics) -> PartialClusterStatistics:
        return PartialClusterStatistics(
            self.size + other.size,
            self.cell_count + other.cell_count,
            max(self.max_cell_size, other.max_cell_size),
            self.square_sum + other.square_sum,
        )


class SizeHistogram:
    """A sum for each slice and size. Kernels add to `dense`, and list the larger sizes."""

    def __init__(self, slice_count: int, size_limit: int) -> None:
        self.dense = np.zeros((slice_count, size_limit), np.int64)
        self._sparse = Counter[tuple[int, int]]()

    def add_large_sizes(
        self, slices: NDArray[np.integer], sizes: ExactIntegers, increments: ExactIntegers
    ) -> None:
        for key, increment in zip(
            zip(slices.tolist(), sizes.tolist(), strict=True), increments.tolist(), strict=True
        ):
            self._sparse[key] += increment

    def merge_from(self, other: SizeHistogram) -> None:
        self.dense += other.dense
        self._sparse.update(other._sparse)

    def to_dicts(self) -> list[dict[int, int]]:
        """Return the histogram of each slice, by rising size."""
        histograms: list[dict[int, int]] = [{} for _ in self.dense]
        slices, sizes = self.dense.nonzero()
        entries = zip(
            slices.tolist(), sizes.tolist(), self.dense[slices, sizes].tolist(), strict=True
        )
        for slice_index, size, increment in entries:
            histograms[slice_index][size] = increment
        for (slice_index, size), increment in sorted(self._sparse.items()):
            histograms[slice_index][size] = histograms[slice_index].get(size, 0) + increment
        return histograms


class MarginalAccumulator:
    """The statistics of one side's clusters, and its `explain` clusters with most pair errors."""

    def __init__(
        self, label_type: LabelType, slice_count: int, size_limit: int, explain: int
    ) -> None:
        self.label_type = label_type
        self.sizes, self.squares = (SizeHistogram(slice_count, size_limit) for _ in range(2))
        self.maxima = np.zeros(slice_count, np.int64)
        self.top_clusters = TopK(explain, slice_count, label_type) if explain else None
        """By slice, with the values (wrong pairs, size, parts)."""
        self.overlaps: TopK | None = None
        """The largest cells of each entry of `top_clusters`, once they have been searched for."""
        self.fragments: dict[tuple[int, Label], PartialClusterStatistics] = {}
        """By slice and label, for the clusters that span several shards."""

    def add_fragment(self, key: tuple[int, Label], fragment: PartialClusterStatistics) -> None:
        self.fragments[key] = fragment.merge_with(
            self.fragments.get(key, PartialClusterStatistics())
        )

    def add_top_clusters(
        self, slices: NDArray[np.integer], labels: FieldColumn, statistics: ExactIntegers
    ) -> None:
        """Add clusters, each a row of `PartialClusterStatistics`, to `top_clusters`."""
        if self.top_clusters:
            sizes, parts, _, squares = statistics.T
            self.top_clusters.add_entries(
                slices, labels, (sizes * sizes - squares) >> 1, sizes, parts
            )

    def merge_from(self, other: MarginalAccumulator) -> None:
        self.sizes.merge_from(other.sizes)
        self.squares.merge_from(other.squares)
        self.maxima += other.maxima
        if self.top_clusters and other.top_clusters:
            self.top_clusters.merge_from(other.top_clusters)
        for key, fragment in other.fragments.items():
            self.add_fragment(key, fragment)

    def finalize_fragments(self) -> None:
        """Move `fragments` into the statistics. Call it after all fragments are merged."""
        if not self.fragments:
            return
        slice_indices, labels = zip(*self.fragments, strict=True)
        slices, statistics = np.array(slice_indices), np.array([*self.fragments.values()], object)
        sizes, _, largest, squares = statistics.T
        self.sizes.add_large_sizes(slices, sizes, np.ones_like(slices))
        self.squares.add_large_sizes(slices, sizes, squares)
        np.add.at(self.maxima, slices, largest.astype(np.int64))
        self.add_top_clusters(
            slices, FieldColumn.from_labels(encode_labels(labels, self.label_type)), statistics
        )
        self.fragments = {}

    def to_sides(self) -> list[Side]:
        """Return the marginal of each slice."""
        return [
            *map(
                Side,
                self.sizes.to_dicts(),
                self.squares.to_dicts(),
                self.maxima.tolist(),
                strict=True,
            )
        ]

    def list_top_clusters(self) -> list[list[WrongCluster]]:
        """Return the worst clusters of each slice, with their overlaps."""
        clusters: list[list[WrongCluster]] = [[] for _ in self.maxima]
        if self.top_clusters and self.overlaps:
            entries = list(self.top_clusters.iter_entries())
            overlaps: list[list[Overlap]] = [[] for _ in entries]
            for entry_index, label, (size,) in self.overlaps.iter_entries():
                overlaps[entry_index].append(Overlap(label, size))
            for (slice_index, label, (wrong_pairs, size, parts)), largest in zip(
                entries, overlaps, strict=True
            ):
                clusters[slice_index].append(
                    WrongCluster(label, size, parts, wrong_pairs, tuple(largest))
                )
        return clusters


class SummarySpec(NamedTuple):
    """The properties of an accumulator's table, which are known after counting."""

    table: TableSpec
    slice_labels: Sequence[Label]
    """An unsliced table has the one slice None."""
    item_count: int
    explain: int


class TableAccumulator:
    """The cell histogram, both marginals and the exact match count of each slice of a table."""

    def __init__(self, spec: SummarySpec) -> None:
        self.spec, slice_count = spec, len(spec.slice_labels)
        size_limit = min(4 * isqrt(spec.item_count), _MAX_DENSE_ENTRY_COUNT) // slice_count
        size_limit = min(max(size_limit, _MIN_DENSE_SIZE_LIMIT), spec.item_count + 1)
        self.cells = SizeHistogram(slice_count, size_limit)
        self.sides = [
            MarginalAccumulator(label_type, slice_count, size_limit, spec.explain)
            for label_type in (spec.table.truth, spec.table.pred)
        ]
        self.exact_counts = np.zeros(slice_count, np.int64)

    def merge_from(self, other: TableAccumulator) -> None:
        self.cells.merge_from(other.cells)
        self.exact_counts += other.exact_counts
        for side, other_side in zip(self.sides, other.sides, strict=True):
            side.merge_from(other_side)

    def to_result_fields(self) -> dict[Label, ResultFields]:
        """Return the arguments of `Result` for each slice that has items, in label order."""
        truths, preds = (side.to_sides() for side in self.sides)
        summaries = map(
            Summary, self.cells.to_dicts(), truths, preds, self.exact_counts.tolist(), strict=True
        )
        splits, merges = (side.list_top_clusters() for side in self.sides)
        return {
            self.spec.slice_labels[index]: ResultFields(
                summary=summary, splits=tuple(splits[index]), merges=tuple(merges[index])
            )
            for index, summary in enumerate(summaries)
            if summary.cells
        }
