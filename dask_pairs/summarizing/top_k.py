"""Keeps the highest-scoring labels of many groups at once, in arrays."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.labels import Label, LabelType
from dask_pairs.records.field_column import FieldColumn
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.serialization import concatenate_blocks, parse_records, serialize_fields
from dask_pairs.records.word_format import NO_WORDS, Words

# The dtype is int64, or object for Python integers where int64 could overflow.
type ExactIntegers = NDArray[Any]

_MIN_PRUNED_BYTES = 1 << 21


class _Entries(NamedTuple):
    groups: NDArray[np.integer]
    values: ExactIntegers
    """A row for each entry: its score, and then any further values."""
    labels: Words
    """Their fields, in order."""

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.labels.nbytes


class TopK:
    """The `k` entries with the highest positive score in each group. Ties go by label order."""

    def __init__(self, k: int, group_count: int, label_type: LabelType) -> None:
        self._k, self._label_type = k, label_type
        # Rounding to floats is monotonic, so these never exclude an entry that belongs.
        self._min_scores = np.ones(group_count)
        self._chunks: list[_Entries] = []
        self._pending_bytes = 0

    def add_entries(
        self, groups: NDArray[np.integer], labels: FieldColumn, *values: ExactIntegers
    ) -> None:
        """Add a candidate entry for each of `labels`. The first of `values` holds the scores."""
        rows = np.flatnonzero(values[0].astype(float) >= self._min_scores[groups])
        if len(rows):
            fields = concatenate_blocks(list(serialize_fields([labels.take(rows)], None)))
            self._add_chunk(
                _Entries(groups[rows], np.stack([column[rows] for column in values], 1), fields)
            )

    def merge_from(self, other: TopK) -> None:
        for chunk in other._chunks:
            self._add_chunk(chunk)

    def get_labels(self) -> tuple[NDArray[np.integer], LabelArray]:
        """Return the group and the label of each entry, by group and then from the best down."""
        self.prune_entries()
        groups, _, fields = self._chunks[0] if self._chunks else (NO_WORDS, NO_WORDS, NO_WORDS)
        return groups, parse_records(fields, 1).get_field(0)

    def iter_entries(self) -> Iterator[tuple[int, Label, list[int]]]:
        """Yield the group, label and values of each entry, in the order of `get_labels`."""
        groups, labels = self.get_labels()
        values = self._chunks[0].values.tolist() if self._chunks else []
        return zip(groups.tolist(), labels.decode(self._label_type), values, strict=True)

    def prune_entries(self) -> None:
        """Discard all but the best `k` entries of each group."""
        if not self._pending_bytes:
            return
        groups, values, fields = map(np.concatenate, zip(*self._chunks, strict=True))
        labels, scores = parse_records(fields, 1).get_field(0), values[:, 0]
        scores = np.unique(scores, return_inverse=True)[1] if scores.dtype == object else scores
        # Scores alone rule out most entries, so that few labels need sorting.
        rows = np.lexsort((-scores, groups))
        last_rows = rows[_rank_within_groups(groups[rows]) == self._k - 1]
        self._min_scores[groups[last_rows]] = values[last_rows, 0]
        rows = np.flatnonzero(values[:, 0].astype(float) >= self._min_scores[groups])
        rows = rows[labels.take(rows).argsort(self._label_type)]
        rows = rows[np.lexsort((-scores[rows], groups[rows]))]
        rows = rows[_rank_within_groups(groups[rows]) < self._k]
        kept_labels = FieldColumn.from_labels(labels.take(rows))
        fields = concatenate_blocks(list(serialize_fields([kept_labels], None)))
        self._chunks, self._pending_bytes = [_Entries(groups[rows], values[rows], fields)], 0

    def _add_chunk(self, chunk: _Entries) -> None:
        self._chunks.append(chunk)
        self._pending_bytes += chunk.nbytes
        if self._pending_bytes > max(_MIN_PRUNED_BYTES, self._chunks[0].nbytes):
            self.prune_entries()


def _rank_within_groups(sorted_groups: NDArray[np.integer]) -> NDArray[np.intp]:
    return np.arange(len(sorted_groups)) - sorted_groups.searchsorted(sorted_groups)
