"""Reads a dataset into Python lists, as the engine would read it."""

import pickle

import dask
import pyarrow as pa
import pyarrow.parquet as pq

from dask_pairs.errors import RereadRequired
from dask_pairs.model.labels import LabelFlag
from dask_pairs.sources import dispatch
from dask_pairs.sources.base import BATCH_ROWS, ColumnRole, FlaggedValues, InputSpec, ReadOptions


def pickle_round_trip(value):
    return pickle.loads(pickle.dumps(value))


class PicklingScheduler:
    """Runs tasks in this thread, pickling their inputs and results as a cluster does."""

    def map_items(self, function, items):
        return [
            pickle_round_trip(pickle_round_trip(function)(pickle_round_trip(item)))
            for item in items
        ]

    def compute_collections(self, *collections):
        return dask.compute(*collections, scheduler="sync")


SCHEDULER = PicklingScheduler()


def open_arrays(arrays, by_position=False):
    return dispatch.open_arrays(arrays, SCHEDULER, by_position)


def open_dataset(
    data,
    *columns,
    has_header=True,
    delimiter=None,
    encoding=None,
    escape_char=None,
    null_values=None,
    has_count_column=False,
    **options,
):
    roles = (ColumnRole.TRUTH,) * (len(columns) - 1) + (
        ColumnRole.COUNT if has_count_column else ColumnRole.PRED,
    )
    spec = InputSpec(
        data,
        columns,
        roles,
        has_header=has_header,
        delimiter=delimiter,
        encoding=encoding,
        escape_char=escape_char,
        null_values=null_values,
    )
    return dispatch.open_dataset(spec, ReadOptions(**options), SCHEDULER)


def convert_to_list(values):
    if isinstance(values, FlaggedValues):
        pairs = zip(convert_to_list(values.values), values.flags.tolist(), strict=True)
        return [LabelFlag(flag) if flag else value for value, flag in pairs]
    return values.to_pylist() if isinstance(values, pa.Array) else values.tolist()


def read_batches(partition):
    return list(
        pickle_round_trip(partition).read(*dask.compute(*partition.dependencies, scheduler="sync"))
    )


def read_as_lists(dataset, split=None):
    """Return each column as a list, asserting the invariants of every partition."""
    columns = [[] for _ in dataset.columns]
    for unsplit_partition in dataset.partitions:
        for partition in unsplit_partition.split(split) if split else [unsplit_partition]:
            previous_row_count = len(columns[0])
            for batch in read_batches(partition):
                for column, values, column_info in zip(
                    columns, batch, dataset.columns, strict=True
                ):
                    items = convert_to_list(values)
                    if column_info.is_from_text:
                        items = [str(item) if type(item) is int else item for item in items]
                    assert len(items) <= BATCH_ROWS
                    column += items
            assert len(partition.source_names) == len(columns)
            assert {len(column) for column in columns} == {len(columns[0])}
            assert (
                not partition.has_exact_row_count
                or partition.row_count == len(columns[0]) - previous_row_count
            )
    return columns


def read_dataset(data, *columns, split=None, **options):
    try:
        return read_as_lists(open_dataset(data, *columns, **options), split)
    except RereadRequired:
        return read_as_lists(open_dataset(data, *columns, split_text=False, **options), split)


def write_parquet(path, options=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **(options or {}))
    return path
