"""The data of a `Curve`, which adds the score and output methods."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.result_data import Run
from dask_pairs.model.summary import Pairs


class CurveColumns(NamedTuple):
    """Parallel arrays with a row for each threshold, from the most to the least restrictive."""

    threshold: NDArray[np.float64]
    yy: NDArray[np.int64]
    pred_pairs: NDArray[np.int64]
    """The pairs that the prediction joins: yy + ny."""
    bcubed_precision: NDArray[np.float64]
    bcubed_recall: NDArray[np.float64]
    clusters: NDArray[np.int64]
    largest: NDArray[np.int64]

    def take(self, rows: slice | NDArray[np.intp]) -> CurveColumns:
        return CurveColumns._make(column[rows] for column in self)


class CurvePoint(NamedTuple):
    """The clustering at one threshold.

    Attributes
    ----------
    threshold : float
        The value to pass to `Edges`.
    pairs : Pairs
        The exact pair counts (yy, yn, ny, nn).
    clusters, largest : int
        The number of predicted clusters, and the size of the largest.
    scores : mapping of str to float
        Every score of the curve. An undefined one is 0.
    """

    threshold: float
    pairs: Pairs
    clusters: int
    largest: int
    scores: Mapping[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class CurveData:
    """The fields of a `Curve`. The output writers depend only on this class."""

    columns: CurveColumns
    n: int
    truth_pairs: int
    """The pairs that the truth joins: yy + yn."""
    is_distance: bool
    rules: Mapping[str, int]
    run: Run

    def __len__(self) -> int:
        return len(self.columns.threshold)

    def count_pairs(self, columns: CurveColumns) -> tuple[NDArray[np.int64], ...]:
        """Return yy, yn, ny and nn for the rows of `columns`."""
        yy, ny = columns.yy, columns.pred_pairs - columns.yy
        return yy, self.truth_pairs - yy, ny, self.n * (self.n - 1) // 2 - self.truth_pairs - ny
