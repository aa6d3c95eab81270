"""A Zarr path is a table if columns are named, and otherwise a volume."""

import numpy as np
import zarr

import dask_pairs as dp


def test_score_reads_the_obs_columns_of_a_zarr_store(run_cli):
    obs = zarr.open_group("cells.zarr", mode="w").create_group("obs")
    obs.attrs.update({"encoding-type": "dataframe", "_index": "a", "column-order": ["b"]})
    obs["a"], obs["b"] = np.array([0, 0, 1]), np.array([0, 0, 0])
    for arguments in "cells.zarr --truth a --pred b", "cells.zarr/obs/a cells.zarr/obs/b":
        run_cli(f"score {arguments} --output result.json")
        assert dp.load("result.json").pairs == (1, 0, 2, 0)
    error = run_cli("score cells.zarr/obs/a --truth a --pred b", exit_status=1).stderr
    assert "no columns" in error
