"""Reads and scores files of any format, for the tests of the readers."""

import dask_pairs as dp
from dask_pairs.sources import dispatch
from dask_pairs.sources.base import ColumnRole, InputSpec, ReadOptions
from tests.helpers.source_reading import SCHEDULER, read_as_lists


def open_files(
    data, *columns, has_id=False, last_role=ColumnRole.PRED, options=None, **spec_fields
):
    roles = (ColumnRole.ID if has_id else ColumnRole.TRUTH,) + (last_role,) * len(columns[1:])
    spec = InputSpec(data, columns, roles, **spec_fields)
    return dispatch.open_dataset(spec, options or ReadOptions(), SCHEDULER)


def read_columns(data, *columns, split=None, **keywords):
    """Return each of `columns` as a list, read in partitions of about `split` rows."""
    return read_as_lists(open_files(data, *columns, **keywords), split)


def join_with_truth(truth_by_id, pred_data, pred="cluster", **keywords):
    """Return the result of joining `pred_data` with a mapping of ids to truth labels."""
    data = {"id": list(truth_by_id), "truth": list(truth_by_id.values())}
    return dp.evaluate("truth", pred, data=data, pred_data=pred_data, on="id", **keywords)
