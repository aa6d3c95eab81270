"""Every type of input, scored on threads and on worker processes."""

from uuid import UUID

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zarr

import dask_pairs as dp
from dask_pairs.errors import InputError
from tests.helpers.hdf5 import import_h5py
from tests.helpers.oracle import count_pairs_brute_force
from tests.helpers.source_reading import write_parquet

TRUTH, PRED = np.random.default_rng(0).integers(0, 5, (2, 60))
FRAME = pd.DataFrame({"id": range(60), "t": TRUTH, "p": PRED})


@pytest.fixture(scope="module")
def inputs_by_name(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    FRAME.to_parquet(root / "hive", partition_cols=["t"])
    FRAME.to_parquet(root / "a.parquet", row_group_size=7)
    FRAME.to_csv(root / "a.tsv.gz", sep="\t")
    FRAME[::-1].astype(float).to_csv(root / "floats.csv")
    FRAME[:30].to_csv(root / "half-1.csv")
    FRAME[30:].astype(float).to_csv(root / "half-2.csv")
    dp.evaluate(TRUTH, PRED, save_table=root / "table")
    truth, pred = TRUTH.reshape(3, 4, 5), PRED.reshape(3, 4, 5)
    np.save(root / "t.npy", truth)
    zarr.create_array(root / "p.zarr", data=pred, chunks=(2, 2, 2))
    dask_frame = dd.from_pandas(FRAME, 3)
    columns = {
        "hive": {"data": root / "hive"},
        "gzip": {"data": root / "a.tsv.gz"},
        "two number formats": {"data": root / "half-*"},
        "float ids": {"data": root / "a.parquet", "pred_data": root / "floats.csv", "on": "id"},
        "position": {"data": root / "half-*", "pred_data": root / "a.parquet", "by_position": True},
        "polars": {"data": pl.from_pandas(FRAME.astype(str))},
        "dask frame": {"data": dask_frame},
    }
    return {name: (("t", "p"), options) for name, options in columns.items()} | {
        "saved": (("truth", "pred"), {"data": root / "table", "count": "count"}),
        "paths": ((root / "t.npy", root / "p.zarr"), {}),
        "dask array": ((truth, da.from_array(pred, 2)), {}),
        "series": ((dask_frame.t, dask_frame.p), {}),
        "series and list": (
            (dask_frame.t, [[0, "0", b"0", -1, 2**63][label] for label in PRED]),
            {},
        ),
        "categorical": ((FRAME.t.astype("category"), PRED.astype(str)), {}),
    }


@pytest.mark.parametrize("on_workers", [False, True])
def test_every_input_type_matches_brute_force(inputs_by_name, on_workers, request):
    scheduler = request.getfixturevalue("client") if on_workers else "threads"
    pairs = {
        name: dp.evaluate(*arguments, scheduler=scheduler, **options).pairs
        for name, (arguments, options) in inputs_by_name.items()
    }
    assert pairs == dict.fromkeys(inputs_by_name, count_pairs_brute_force(TRUTH, PRED))


def test_rules_match_float_formatted_integers(tmp_path):
    (file := tmp_path / "a.csv").write_text("t,p\n0,0.0\n0,0.0\n1,-1.0\n1,-1.0\n1,\n")
    result = dp.evaluate("t", "p", data=file, pred_noise=-1, nulls="singleton")
    assert result.pairs == count_pairs_brute_force([0, 0, 1, 1, 1], [0, 0, 1, 2, 3])


def test_uuid_ids_match_string_ids(tmp_path):
    ids = [UUID(int=3**power) for power in range(20, 80)]
    column = pa.array([uuid.bytes for uuid in ids], pa.uuid())
    file = write_parquet(tmp_path / "a.parquet", id=column, t=TRUTH)
    pred = {"id": [str(uuid) for uuid in ids[::-1]], "p": PRED[::-1]}
    result = dp.evaluate("t", "p", data=file, pred_data=pred, on="id")
    assert result.pairs == count_pairs_brute_force(TRUTH, PRED)


def test_hdf5_truth_with_dask_prediction_matches_brute_force(tmp_path, client):
    pred = da.from_array(PRED.reshape(3, 4, 5), 2)
    with import_h5py().File(tmp_path / "t.h5", "w") as file:
        truth = file.create_dataset("t", data=TRUTH.reshape(3, 4, 5))
        for scheduler in "threads", client:
            assert dp.evaluate(truth, pred, scheduler=scheduler).pairs == count_pairs_brute_force(
                TRUTH, PRED
            )


@pytest.mark.parametrize("container", [list, lambda paths: (path for path in paths)])
def test_one_column_of_several_paths_is_not_compared_with_itself(tmp_path, container):
    paths = [
        write_parquet(tmp_path / "t.parquet", c=TRUTH),
        write_parquet(tmp_path / "p.parquet", c=PRED),
    ]
    with pytest.raises(InputError, match="pred_data"):
        dp.evaluate("c", "c", data=container(paths))
    assert dp.evaluate("c", "c", data=container(paths[:1])).pairs == count_pairs_brute_force(
        TRUTH, TRUTH
    )


@pytest.mark.parametrize("pattern", ["", "*.parquet"])
def test_one_column_of_a_directory_or_glob_is_not_compared_with_itself(tmp_path, pattern):
    write_parquet(tmp_path / "t.parquet", c=TRUTH, other=PRED)
    write_parquet(tmp_path / "p.parquet", c=PRED, other=TRUTH)
    with pytest.raises(InputError, match=r"2 files .* compared with itself.*pred_data"):
        dp.evaluate("c", "c", data=tmp_path / pattern)
    comparison = dp.compare("c", ["c", "other"], data=tmp_path / pattern)
    assert comparison["other"].pairs == count_pairs_brute_force([*PRED, *TRUTH], [*TRUTH, *PRED])
