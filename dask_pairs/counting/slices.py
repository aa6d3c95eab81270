"""Collects the distinct values of the `by` column, within the limit on slices."""

import numpy as np

from dask_pairs.errors import LimitError, OptionName
from dask_pairs.model.labels import LabelFlag
from dask_pairs.model.options import MAX_SLICES
from dask_pairs.records.column import Column
from dask_pairs.records.dictionary import LabelDictionary


def encode_slices(column: Column, slices: LabelDictionary) -> Column:
    """Add the values of `column` to `slices`, and return it with nulls as a slice of their own."""
    if not _are_all_slices_known(column, slices):
        unflagged_column = column if column.flags is None else column.take(column.flags == 0)
        labels = unflagged_column.get_dictionary()
        if unflagged_column.label_array is not None:
            labels = labels.take(np.bincount(unflagged_column.values, minlength=len(labels)) > 0)
        slices.encode_labels(labels)
        validate_slice_count(len(slices))
    if column.flags is None:
        return column
    return column._replace(flags=np.minimum(column.flags, np.uint8(LabelFlag.NULL_CLUSTER)))


def validate_slice_count(slice_count: int) -> None:
    """Raise LimitError if `slice_count` exceeds `MAX_SLICES`."""
    if slice_count > MAX_SLICES:
        raise LimitError(
            t"{OptionName('by')} has more than {MAX_SLICES:,} distinct values, which is the limit "
            t"on slices. Use a coarser column."
        )


def _are_all_slices_known(column: Column, slices: LabelDictionary) -> bool:
    """Whether every value in the range of `column` is a slice, so that no row needs a lookup."""
    min_value, max_value = int(column.values.min()), int(column.values.max())
    if max_value - min_value >= MAX_SLICES:
        return False
    values = np.arange(max_value - min_value + 1) + min_value
    labels = (
        column.label_array.take(values) if column.label_array else Column(values).get_dictionary()
    )
    return bool(slices.lookup_codes(labels).min() >= 0)
