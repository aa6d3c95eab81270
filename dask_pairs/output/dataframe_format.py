"""Converts results to pandas DataFrames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dask_pairs.model.labels import SINGLETON, Label, get_label_sort_key
from dask_pairs.model.summary import CodedTable, Int64Array
from dask_pairs.output.scored_result import ScoredResults
from dask_pairs.output.tabular_format import build_score_record


def build_score_dataframe(results: ScoredResults, index_name: str) -> pd.DataFrame:
    """Return a row for each candidate. In a comparison, its label is the index `index_name`."""
    labels = [scored_result.label for scored_result in results.candidates]
    index = pd.Index(_create_label_series(labels), name=index_name)
    records = [build_score_record(scored_result) for scored_result in results.candidates]
    return pd.DataFrame(records, index if results.is_comparison else None)


def build_best_match_dataframe(table: CodedTable, is_truth_side: bool) -> pd.DataFrame:
    """Return a row for each labeled cluster of one side, in label order."""
    sides = [_sort_labels(table.truth, table.truth_labels)]
    sides.insert(int(is_truth_side), _sort_labels(table.pred, table.pred_labels))
    (ranks, labels), (other_ranks, other_labels) = sides
    # A cell of singletons has as many clusters as items, and each overlap is one item.
    overlaps = np.where(other_ranks == len(other_labels), 1, table.counts)
    order = np.lexsort((other_ranks, -overlaps, ranks))
    starts = ranks[order].searchsorted(np.arange(len(labels) + 1))
    cumulative_sizes, best_cells = np.r_[0, table.counts[order].cumsum()], order[starts[:-1]]
    other_labels.append(SINGLETON)
    matches = [other_labels[rank] for rank in other_ranks[best_cells].tolist()]
    columns = {
        "label": _create_label_series(labels),
        "size": np.diff(cumulative_sizes[starts]),
        "best_match": _create_label_series(matches),
        "best_overlap": overlaps[best_cells],
    }
    return pd.DataFrame(columns)


def _sort_labels(codes: Int64Array, labels: Sequence[Label]) -> tuple[Int64Array, list[Label]]:
    """Return the rank of each cell's label, and the sorted labels. Singletons rank last."""
    decoded_labels = list(labels)
    order = sorted(
        range(len(decoded_labels)), key=lambda code: get_label_sort_key(decoded_labels[code])
    )
    ranks = np.argsort([*order, len(order)])
    return ranks[codes], [decoded_labels[code] for code in order]


def _create_label_series(labels: list[Label]) -> pd.Series:
    # With None among them, pandas would convert integers to floats.
    return pd.Series(labels, dtype=object if None in labels else None)
