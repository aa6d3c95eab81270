"""Detects pandas and Dask series whose indexes contradict pairing their rows by position."""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dask_pairs.errors import InputError, OptionName
from dask_pairs.sources.arrays.array_likes import detect_library

if TYPE_CHECKING:
    import pandas as pd

# The number of ids that are converted at once, which bounds the memory of a checksum.
_BLOCK_ROWS = 1 << 17


class IndexChecksum(NamedTuple):
    """Sums of an index's hashes modulo 2**64, so that distributed indexes can be compared."""

    row_count: int
    unordered_sum: int
    ordered_sum: int
    """Each hash is weighted by its position."""


def validate_pandas_indexes(arrays: Sequence[tuple[str, object]]) -> None:
    """Raise InputError if two pandas `arrays` have shared ids at different positions."""
    indexes = get_pandas_indexes(arrays)
    for (left_name, left_index), (right_name, right_index) in combinations(indexes, 2):
        is_reordered = len(left_index) == len(right_index) and not left_index.equals(right_index)
        if is_reordered and _have_shared_ids(left_index, right_index):
            raise _create_order_error(left_name, right_name)


def get_pandas_indexes(arrays: Sequence[tuple[str, Any]]) -> list[tuple[str, pd.Index]]:
    return [
        (name, labels.index)
        for name, labels in arrays
        if hasattr(type(labels), "iloc") and detect_library(labels) == "pandas"
    ]


def _have_shared_ids(left_index: pd.Index, right_index: pd.Index) -> bool:
    import pandas as pd

    left_index, right_index = left_index.to_flat_index(), right_index.to_flat_index()
    default_index = pd.RangeIndex(len(left_index))
    if default_index.equals(left_index) or default_index.equals(right_index):
        # The default index overlaps that of any filtered series, so only a permutation counts.
        return bool(left_index.isin(right_index).all() and right_index.isin(left_index).all())
    return bool(left_index.isin(right_index).any())


def compute_checksum(index: pd.Index) -> IndexChecksum:
    from pandas.util import hash_pandas_object

    from dask_pairs.sources.index_hashing import sum_hashes

    checksums = []
    for start in range(0, len(index), _BLOCK_ROWS):
        ids = index[start : start + _BLOCK_ROWS]
        if ids.dtype.kind not in "iu" or ids.hasnans:
            ids = hash_pandas_object(ids, index=False, categorize=False)
        # Equal ids of any width get one hash.
        checksums.append(IndexChecksum(len(ids), *sum_hashes(np.ascontiguousarray(ids, np.int64))))
    return concatenate_checksums(checksums)


def concatenate_checksums(partitions: Sequence[IndexChecksum]) -> IndexChecksum:
    row_count = unordered_sum = ordered_sum = 0
    for partition in partitions:
        ordered_sum += partition.ordered_sum + row_count * partition.unordered_sum
        unordered_sum += partition.unordered_sum
        row_count += partition.row_count
    return IndexChecksum(row_count, unordered_sum % 2**64, ordered_sum % 2**64)


def validate_checksums(checksums: Sequence[tuple[str, IndexChecksum]]) -> None:
    """Raise InputError if two named `checksums` are of the same ids in different orders."""
    for (left_name, left_checksum), (right_name, right_checksum) in combinations(checksums, 2):
        if (
            left_checksum.unordered_sum == right_checksum.unordered_sum
            and left_checksum.ordered_sum != right_checksum.ordered_sum
        ):
            raise _create_order_error(left_name, right_name)


def _create_order_error(left_name: str, right_name: str) -> InputError:
    return InputError(
        t"The indexes of {left_name!r} and {right_name!r} hold the same ids at different "
        t"positions. Align the series first, as with Series.align, or set "
        t"{OptionName('by_position', True)} to ignore the indexes."
    )
