"""Expands an id column that holds lists to one row for each member."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from dask_pairs.sources.arrow_conversion import (
    convert_to_label_array,
    split_by_byte_limit,
    wrap_integers,
)
from dask_pairs.sources.base import BATCH_BYTES, BATCH_ROWS, ColumnRole, InputSpec
from dask_pairs.sources.schema import is_list_type


def unwrap_list_type(
    types: Sequence[pa.DataType], spec: InputSpec
) -> tuple[tuple[pa.DataType, ...], int | None]:
    """Return `types` with the member type for the first id column of lists, and its index."""
    for index, (type_, role) in enumerate(zip(types, spec.roles, strict=False)):
        if role is ColumnRole.ID and is_list_type(type_):
            return (*types[:index], type_.value_type, *types[index + 1 :]), index
    return tuple(types), None


def expand_lists(
    columns: Sequence[pa.Array], list_index: int, column_location: str, batch_scale: float
) -> Iterator[Sequence[pa.Array]]:
    """Yield a row for each member of the lists at `list_index`. A null list has no members."""
    lists = columns[list_index]
    members = lists.flatten()
    ends = np.from_dlpack(lists.value_lengths().fill_null(0)).cumsum(dtype=np.int64)
    # Each member repeats the other values of its row.
    row_bytes = sum(column.nbytes for column in columns if column is not lists) // len(lists)
    max_batch_rows = int(min(batch_scale, 1) * BATCH_ROWS)
    batch_rows = max(1, min(max_batch_rows, BATCH_BYTES // max(row_bytes, 1)))
    for start in range(0, len(members), batch_rows):
        stop = min(start + batch_rows, len(members))
        first_row, last_row = ends.searchsorted([start, stop - 1], "right")
        member_counts = np.diff(ends[first_row : last_row + 1].clip(max=stop), prepend=start)
        indices = wrap_integers(np.arange(first_row, last_row + 1).repeat(member_counts))
        ids = convert_to_label_array(members[start:stop], column_location)
        yield from split_by_byte_limit(
            [ids if column is lists else column.take(indices) for column in columns]
        )
