"""The sufficient statistics of a contingency table, from which scores are computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.labels import Label

type Int64Array = NDArray[np.int64]
# Keyed by size. Sizes sum to at most n, so there are at most sqrt(2n) keys. No value is zero.
Histogram = Mapping[int, int]


class Pairs(NamedTuple):
    """Pair confusion counts over unordered pairs of items.

    Attributes
    ----------
    yy, yn, ny, nn : int
        The pairs co-clustered on both sides, in the truth only, in the prediction only, and on
        neither side.
    """

    yy: int
    yn: int
    ny: int
    nn: int


@dataclass(frozen=True)
class Side:
    """The marginal statistics of one clustering."""

    sizes: Histogram = field(default_factory=dict)
    """The number of clusters of each size."""
    squares: Histogram = field(default_factory=dict)
    """For each cluster size, the sum of the squared cells of the clusters of that size."""
    maxima: int = 0
    """The sum over clusters of the largest cell."""

    @property
    def cluster_count(self) -> int:
        return sum(self.sizes.values())

    @property
    def singleton_count(self) -> int:
        return self.sizes.get(1, 0)

    @property
    def max_size(self) -> int:
        return max(self.sizes, default=0)


@dataclass(frozen=True)
class Summary:
    """Sufficient statistics. All are integers, so merge order cannot change a score."""

    cells: Histogram = field(default_factory=dict)
    """The number of nonzero cells of each size."""
    truth: Side = Side()
    pred: Side = Side()
    exact: int = 0
    """The number of clusters that are identical on both sides."""

    @cached_property
    def n(self) -> int:
        return sum(size * count for size, count in self.cells.items())

    @cached_property
    def pairs(self) -> Pairs:
        cell_pairs, truth_pairs, pred_pairs = map(
            _count_pairs_within, (self.cells, self.truth.sizes, self.pred.sizes)
        )
        all_pairs = self.n * (self.n - 1) // 2
        return Pairs(
            cell_pairs,
            truth_pairs - cell_pairs,
            pred_pairs - cell_pairs,
            all_pairs - truth_pairs - pred_pairs + cell_pairs,
        )


class CodedTable(NamedTuple):
    """A contingency table in coordinate format: parallel arrays with one entry per cell.

    Codes index the label sequences, which are unordered and decode lazily. A cell with code -1
    holds `count` items that are each a singleton cluster on that side.
    """

    truth: Int64Array
    pred: Int64Array
    counts: Int64Array
    truth_labels: Sequence[Label]
    pred_labels: Sequence[Label]


class Table(Protocol):
    """An in-memory contingency table, required by matching scores and the heat map."""

    def to_coded_table(self) -> CodedTable: ...


def _count_pairs_within(sizes: Histogram) -> int:
    return sum(size * (size - 1) // 2 * count for size, count in sizes.items())
