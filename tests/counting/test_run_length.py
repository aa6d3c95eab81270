from itertools import groupby

import numpy as np
import pytest

import dask_pairs as dp
from dask_pairs.counting.run_length import encode_runs


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", ">i4", "u4", "u8", ">i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("row_count", [4096, 4097, 5055])
def test_runs_match_groupby(dtype, row_count):
    rng = np.random.default_rng(row_count)
    truth = np.repeat(rng.integers(0, 3, row_count), rng.integers(1, 30, row_count))
    truth = truth.astype(dtype)[:row_count]
    strided_pred = (np.arange(2 * row_count) // 128 << 40)[::2]
    strided_pred[-1] = -1
    columns, lengths = encode_runs([truth, strided_pred])
    rows = zip(truth.tolist(), strided_pred.tolist(), strict=True)
    expected = [(*row, len(list(run))) for row, run in groupby(rows)]
    assert list(zip(*(array.tolist() for array in (*columns, lengths)), strict=True)) == expected


@pytest.mark.parametrize("column_count", [1, 2, 3, 5])
def test_each_column_ends_runs(column_count):
    arrays = [np.arange(5000, dtype=np.int32) // (50 + index) for index in range(column_count)]
    columns, lengths = encode_runs(arrays)
    assert [np.repeat(column, lengths).tolist() for column in columns] == np.array(arrays).tolist()


def test_short_runs_are_not_encoded():
    assert encode_runs([np.zeros(5000, int), np.arange(5000) // 2]) is None


def test_run_of_nan_is_counted_as_singletons():
    truth = np.repeat([np.nan, 1.0], 2500)
    result = dp.evaluate(truth, np.zeros(5000, int), nulls="singleton")
    assert (result.n, result.pairs.yy, result.pairs.yn) == (5000, 2500 * 2499 // 2, 0)
