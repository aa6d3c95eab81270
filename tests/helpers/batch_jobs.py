"""Builds inputs for the batch system tests, and runs `dask-pairs submit`."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dask_pairs as dp

DEFAULT_FLAGS = {"--cores": "1", "--memory": "1GB", "--walltime": "0:05:00", "--host": "127.0.0.1"}
SCORE_ARGUMENTS = ["labels", "--truth", "truth", "--pred", "pred", "--output", "result.json"]


def skip_or_fail(reason):
    """Skip the test, or fail it in CI, which provides every batch system."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def write_labels(path="labels", truth="truth", pred="pred", rows_per_file=2000):
    """Write four Parquet files under `path`, and return their result on the threaded scheduler."""
    os.mkdir(path)
    rng = np.random.default_rng(0)
    for file_index in range(4):
        columns = {
            truth: rng.integers(0, 30, rows_per_file),
            pred: rng.integers(-1, 20, rows_per_file),
        }
        with open(f"{path}/{file_index}.parquet", "wb") as file:
            pq.write_table(pa.table(columns), file)
    return dp.evaluate(truth, pred, data=path, scheduler="threads")


def run_submit(system_name, *arguments):
    """Run `submit` with `arguments`, and with each default flag that they do not contain."""
    flags = [f"{flag}={value}" for flag, value in DEFAULT_FLAGS.items() if flag not in arguments]
    command = [sys.executable, "-m", "dask_pairs", "submit", system_name, *flags, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=180)
