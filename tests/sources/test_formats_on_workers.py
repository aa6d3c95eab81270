"""Every file format gives the exact pair counts on worker processes."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
import zarr
from deltalake import write_deltalake
from pyarrow import feather

import dask_pairs as dp
from tests.helpers.file_formats import join_with_truth
from tests.helpers.hdf5 import import_h5py
from tests.helpers.oracle import count_pairs_brute_force

TRUTH, PRED = [0, 0, 0, 1, 1, 2], [0, 0, 1, 1, 1, 1]
TABLE = pa.table({"truth": TRUTH, "pred": PRED})
EXPECTED_PAIRS = count_pairs_brute_force(TRUTH, PRED)


def write_obs(root):
    obs = root.create_group("obs")
    obs.attrs.update({"encoding-type": "dataframe", "_index": "truth", "column-order": ["pred"]})
    obs["truth"], obs["pred"] = np.array(TRUTH), np.array(PRED)


def test_tables_are_read_on_workers(tmp_path, client):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, TABLE.to_pylist())))
    feather.write_feather(TABLE, tmp_path / "a.feather")
    write_deltalake(tmp_path / "delta", TABLE, partition_by=["pred"])
    write_obs(zarr.open_group(tmp_path / "a.zarr", mode="w"))
    for name in "a.jsonl", "a.feather", "delta", "a.zarr":
        options = {"scheduler": client, "checkpoint": tmp_path / "checkpoint"}
        assert dp.evaluate("truth", "pred", data=tmp_path / name, **options).pairs == EXPECTED_PAIRS


def test_member_lists_are_read_on_workers(tmp_path, client):
    (tmp_path / "out").write_text("0 1\n2 3 4 5\n")
    lists = pa.table({"id": [[0, 1], [2, 3, 4, 5]], "cluster": [0, 1]})
    pq.write_table(lists, tmp_path / "a.parquet")
    for name, file_format in ("out", "members"), ("a.parquet", None):
        options = {"scheduler": client, "pred_format": file_format}
        result = join_with_truth(dict(enumerate(TRUTH)), tmp_path / name, **options)
        assert result.pairs == EXPECTED_PAIRS


def test_tiff_is_read_on_workers(tmp_path, client):
    truth, pred = tmp_path / "truth.tif", tmp_path / "pred.tif"
    tifffile.imwrite(truth, np.uint8(TRUTH).reshape(3, 2))
    tifffile.imwrite(pred, np.uint8(PRED).reshape(3, 2), compression="zlib")
    options = {"scheduler": client, "checkpoint": tmp_path / "checkpoint"}
    assert dp.evaluate(truth, pred, **options).pairs == EXPECTED_PAIRS


def test_hdf5_is_read_on_workers(tmp_path, client):
    with import_h5py().File(path := tmp_path / "a.h5ad", "w") as file:
        write_obs(file)
    options = {"scheduler": client, "checkpoint": tmp_path / "checkpoint"}
    assert dp.evaluate("truth", "pred", data=path, **options).pairs == EXPECTED_PAIRS
    assert dp.evaluate(path / "obs/truth", path / "obs/pred", **options).pairs == EXPECTED_PAIRS
