"""Small Parquet datasets for tests."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def write_parts(directory, file_count=3, row_group_size=None, **columns):
    """Write `columns` to `file_count` Parquet files in `directory`, and return `directory`."""
    table = pa.table(columns)
    directory.mkdir(parents=True, exist_ok=True)
    row_bounds = np.linspace(0, len(table), file_count + 1).astype(int)
    for index, (start, end) in enumerate(pairwise(row_bounds)):
        path = directory / f"part-{index}.parquet"
        pq.write_table(table[start:end], path, row_group_size=row_group_size)
    return directory


def generate_noisy_labels(row_count, cluster_count, seed=0):
    """Return truth labels, and predicted labels that copy about 80% of them."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, cluster_count, row_count)
    return truth, np.where(
        rng.random(row_count) < 0.8, truth, rng.integers(0, cluster_count, row_count)
    )
