"""Selects the contingency table cells that the heat map displays."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dask_pairs.model.explanation import Overlap
from dask_pairs.model.labels import Label, get_label_sort_key
from dask_pairs.model.summary import CodedTable, Int64Array

TOP_CLUSTER_COUNT = 7
# Ties are broken by label, and decoding labels is slow. Larger ties are omitted.
MAX_TIE_COUNT = 100_000


@dataclass(frozen=True)
class HeatMap:
    """The cells of the largest clusters of each side and of their best matches."""

    truth: tuple[Overlap, ...]
    """The label and total size of each row, by descending size."""
    pred: tuple[Overlap, ...]
    """The label and total size of each column, ordered to put large cells near the diagonal."""
    counts: tuple[tuple[int, ...], ...]


def build_heat_map(table: CodedTable) -> HeatMap:
    """Select at most 2 * TOP_CLUSTER_COUNT clusters per side, independently of code order."""
    truth = _Marginal(table.truth, table.counts, table.truth_labels)
    pred = _Marginal(table.pred, table.counts, table.pred_labels)
    top_rows, top_columns = truth.select_largest(), pred.select_largest()
    rows = truth.sort_by_size({*top_rows, *truth.find_best_matches(pred, top_columns)})
    columns = pred.sort_by_size({*top_columns, *pred.find_best_matches(truth, top_rows)})

    counts = np.zeros((len(rows), len(columns)), np.int64)
    for index in np.flatnonzero(np.isin(table.truth, rows) & np.isin(table.pred, columns)):
        row, column = rows.index(table.truth[index]), columns.index(table.pred[index])
        counts[row, column] += table.counts[index]
    if counts.size:
        # Sort a column by the first row whose maximum it holds, or else by its own maximum.
        is_row_maximum = (counts == counts.max(axis=1, keepdims=True)) & (counts > 0)
        sort_keys = np.where(
            is_row_maximum.any(axis=0), is_row_maximum.argmax(axis=0), counts.argmax(axis=0) + 0.5
        )
        order = np.argsort(sort_keys, kind="stable")
        columns, counts = [columns[index] for index in order], counts[:, order]
    row_counts = tuple(map(tuple, counts.tolist()))
    return HeatMap(truth.to_overlaps(rows), pred.to_overlaps(columns), row_counts)


class _Marginal:
    """The sizes and labels of one side's clusters, excluding singletons with code -1."""

    def __init__(self, codes: Int64Array, counts: Int64Array, labels: Sequence[Label]) -> None:
        self.codes, self.counts, self.labels = codes, counts, labels
        # bincount would convert the weights to floats. Code -1 indexes the extra last element.
        sizes = np.zeros(len(labels) + 1, np.int64)
        np.add.at(sizes, codes, counts)
        self.sizes = sizes[:-1]

    def select_largest(self) -> list[int]:
        codes = np.flatnonzero(self.sizes)
        if len(codes) <= 2 * TOP_CLUSTER_COUNT:
            return codes.tolist()
        return self._select_top_k(codes, self.sizes[codes], TOP_CLUSTER_COUNT)

    def find_best_matches(self, other: _Marginal, clusters: list[int]) -> list[int]:
        """For each of `clusters` in `other`, return the code with the largest overlap."""
        cells = np.flatnonzero(np.isin(other.codes, clusters) & (self.codes >= 0))
        other_codes = other.codes[cells]
        matches: list[int] = []
        # `clusters` can hold 2 * TOP_CLUSTER_COUNT codes; limit the matches that they add.
        for cluster in other.sort_by_size(set(clusters))[:TOP_CLUSTER_COUNT]:
            cluster_cells = cells[other_codes == cluster]
            matches += self._select_top_k(self.codes[cluster_cells], self.counts[cluster_cells], 1)
        return matches

    def sort_by_size(self, codes: set[int]) -> list[int]:
        return sorted(codes, key=lambda code: (-self.sizes[code], self._get_code_sort_key(code)))

    def to_overlaps(self, codes: list[int]) -> tuple[Overlap, ...]:
        return tuple(Overlap(self.labels[code], int(self.sizes[code])) for code in codes)

    def _select_top_k(self, codes: Int64Array, weights: Int64Array, k: int) -> list[int]:
        if len(codes) <= k:
            return codes.tolist()
        threshold = np.partition(weights, -k)[-k]
        larger_codes, tied_codes = codes[weights > threshold].tolist(), codes[weights == threshold]
        if len(tied_codes) > MAX_TIE_COUNT:
            return larger_codes
        tie_count, sort_key = k - len(larger_codes), self._get_code_sort_key
        return larger_codes + heapq.nsmallest(tie_count, tied_codes.tolist(), key=sort_key)

    def _get_code_sort_key(self, code: int) -> tuple[int, int | str | bytes]:
        return get_label_sort_key(self.labels[code])
