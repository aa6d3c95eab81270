import pickle

import dask
import dask.array as da
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dask_pairs as dp
from dask_pairs.errors import InputError
from dask_pairs.sources.positional import align_by_position
from tests.helpers.oracle import count_pairs_brute_force
from tests.helpers.source_reading import SCHEDULER, open_arrays, open_dataset, read_as_lists

ITEMS = np.arange(20)


def create_series(values, *boundaries):
    partitions = [dask.delayed(pd.Series)(chunk) for chunk in np.split(values, boundaries)]
    return dd.from_delayed(partitions, meta=(None, values.dtype))


CONVERTERS = {
    "numpy": lambda values: values,
    "array": lambda values: da.from_array(values, 7),
    "finer array": lambda values: da.from_array(values, 3),
    "unknown chunks": lambda values: create_series(values, 4).values,
    "series": lambda values: create_series(values, 5, 5),
    "other series": lambda values: create_series(values, 2, 11),
}


@pytest.mark.parametrize("truth_type", ["array", "series"])
@pytest.mark.parametrize("pred_type", CONVERTERS)
def test_collections_align_across_chunkings(truth_type, pred_type):
    truth = CONVERTERS[truth_type](ITEMS)
    dataset = open_arrays([("truth", truth), ("pred", CONVERTERS[pred_type](-ITEMS))])
    assert read_as_lists(dataset, 4) == [list(ITEMS), list(-ITEMS)]
    with pytest.raises(InputError, match="truth has 20 labels but pred has 19"):
        open_arrays([("truth", truth), ("pred", CONVERTERS[pred_type](ITEMS[1:]))])


def test_volumes_are_not_computed_when_opened():
    def fail_on_block(block):
        raise AssertionError

    volume = ITEMS.reshape(4, 5)
    dask_volume = da.from_array(volume, (3, 2))
    assert (
        len(open_arrays([("truth", dask_volume.map_blocks(fail_on_block, meta=volume))]).partitions)
        == 6
    )
    labels, rechunked_labels, numpy_labels = read_as_lists(
        open_arrays([("a", dask_volume), ("b", dask_volume.rechunk((2, 5))), ("c", volume)])
    )
    assert (rechunked_labels, numpy_labels, sorted(labels)) == (labels, labels, list(ITEMS))


def test_partition_pickle_excludes_graph():
    (partition,) = open_arrays([("truth", da.from_array(np.arange(10**5), -1))]).partitions
    assert len(pickle.dumps(partition)) < 2000


def test_series_of_one_frame_share_its_partitions():
    def shuffle_rows(partition):
        return partition.sample(frac=1)

    frame = dd.from_pandas(pd.DataFrame({"t": ITEMS, "p": -ITEMS}), 2).shuffle("t")
    frame = frame.map_partitions(shuffle_rows)
    truth, pred = read_as_lists(open_arrays([("truth", frame.t), ("pred", frame.p)]))
    assert (sorted(truth), pred) == (list(ITEMS), [-label for label in truth])


def test_dask_dataframe_columns_are_read():
    table = pd.DataFrame({"t": [1, 2, 3], "p": ["a", None, "b"], "other": 0.5})
    frame = dd.from_pandas(table, 2)
    dataset = open_dataset(frame.assign(c=frame.t.astype("category")), "p", "t", "c", "t")
    assert read_as_lists(dataset) == [["a", None, "b"], *[[1, 2, 3]] * 3]
    assert list(dataset.partitions[0].dependencies[0].compute().columns) == ["p", "t", "c"]
    aligned_dataset = align_by_position(
        open_dataset(frame, "t"), open_dataset(table, "p"), SCHEDULER
    )
    assert read_as_lists(aligned_dataset) == [[1, 2, 3], ["a", None, "b"]]


def test_incorrect_meta_is_rejected():
    frame = dd.from_map(lambda _: pd.DataFrame({"t": ["1"]}), [0], meta={"t": "int64"})
    with pytest.raises(InputError, match=r"'t'.*meta"):
        read_as_lists(open_dataset(frame, "t"))


def test_dask_objects_that_are_not_arrays_are_rejected():
    for collection in dask.delayed(ITEMS), dask.bag.from_sequence(ITEMS):
        with pytest.raises(InputError, match="must be an array"):
            open_arrays([("t", collection), ("p", ITEMS)])


@pytest.mark.parametrize("scheduler", ["sync", "threads", "client"])
def test_run_does_not_use_global_scheduler(scheduler, request):
    def fail_compute(*_, **__):
        pytest.fail("Dask's global scheduler was used")

    if scheduler == "client":
        scheduler = request.getfixturevalue("client")
    frame = dd.from_pandas(pd.DataFrame({"t": ITEMS // 2, "p": ITEMS // 3}), 2)
    calls = [
        ((frame.t, frame.p), {}),
        ((frame.t.values, ITEMS // 3), {}),
        (("t", "p"), {"data": frame, "pred_data": frame, "by_position": True}),
    ]
    with dask.config.set(scheduler=fail_compute):
        for arguments, keywords in calls:
            result = dp.evaluate(*arguments, scheduler=scheduler, **keywords)
            assert result.pairs == count_pairs_brute_force(ITEMS // 2, ITEMS // 3)
