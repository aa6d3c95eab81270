import numpy as np
import pytest

import dask_pairs as dp
from dask_pairs.summarizing.small_arrays import MAX_ROW_COUNT, summarize_small_arrays


@pytest.mark.parametrize("seed", range(20))
def test_summary_matches_the_engine(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(1, MAX_ROW_COUNT + 1)
    truth = rng.integers(-3, rng.integers(1, 300), row_count)
    pred = np.where(rng.random(row_count) < rng.random(), truth, rng.integers(0, 9, row_count))
    assert summarize_small_arrays(truth, pred.tolist()) == dp.evaluate(truth, pred).summary


@pytest.mark.parametrize(
    "truth",
    [
        [],
        [1],
        [1, None],
        [1, True],
        [1.0, np.nan],
        np.ma.masked_equal([1, 2], 2),
        np.eye(2, dtype=int),
    ],
)
def test_unsupported_inputs_return_none(truth):
    assert summarize_small_arrays(truth, [1, 2]) is None
