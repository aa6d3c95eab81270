"""Summarizes short integer sequences in Python, which takes less time than planning a job."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from dask_pairs.model.summary import Side, Summary

MAX_ROW_COUNT = 500


def summarize_small_arrays(truth: object, pred: object) -> Summary | None:
    """Return the summary, or None unless both are integer sequences of the same short length."""
    truth_labels, pred_labels = _get_integer_labels(truth), _get_integer_labels(pred)
    if not truth_labels or len(truth_labels) != len(pred_labels):
        return None
    cells = Counter(zip(truth_labels, pred_labels, strict=True))
    truth_sizes, pred_sizes = Counter(truth_labels), Counter(pred_labels)
    return Summary(
        Counter(cells.values()),
        _summarize_side(truth_sizes, ((key[0], count) for key, count in cells.items())),
        _summarize_side(pred_sizes, ((key[1], count) for key, count in cells.items())),
        sum(truth_sizes[key[0]] == count == pred_sizes[key[1]] for key, count in cells.items()),
    )


def _get_integer_labels(labels: object) -> list[int]:
    """Return `labels` as a list, which is empty unless they are few and all are integers."""
    if type(labels) is np.ndarray:  # A subclass may have a mask.
        is_supported = labels.ndim == 1 and labels.dtype.kind in "iu"
        return labels.tolist() if is_supported and len(labels) <= MAX_ROW_COUNT else []
    if type(labels) is list and len(labels) <= MAX_ROW_COUNT and set(map(type, labels)) == {int}:
        return labels
    return []


def _summarize_side(sizes: Counter[int], cells: Iterable[tuple[int, int]]) -> Side:
    """Summarize one clustering from its cluster `sizes`, and the label and count of each cell."""
    squares: Counter[int] = Counter()
    maxima = dict.fromkeys(sizes, 0)
    for label, count in cells:
        squares[sizes[label]] += count * count
        maxima[label] = max(maxima[label], count)
    return Side(Counter(sizes.values()), squares, sum(maxima.values()))
