"""The stored array that was passed is the one that is scored, or the run fails."""

import os
import pickle

import numpy as np
import pytest
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

import dask_pairs as dp
from dask_pairs.errors import InputError
from dask_pairs.sources.arrays.on_disk import ChunkedView, MemoryMappedView
from tests.helpers.hdf5 import import_h5py
from tests.helpers.oracle import count_pairs_brute_force
from tests.helpers.source_reading import open_arrays, read_as_lists

TRUTH, PRED = np.random.default_rng(0).integers(0, 5, (2, 60))
EXPECTED_PAIRS = count_pairs_brute_force(TRUTH, PRED)


def test_replaced_memory_map_differing_in_one_item_is_not_reopened(tmp_path):
    path, labels = tmp_path / "a.npy", np.zeros(1000, int)
    np.save(path, labels)
    array = np.load(path, mmap_mode="r")
    labels[1] = 1
    path.unlink()
    np.save(path, labels)
    assert read_as_lists(open_arrays([("truth", array)])) == [[0] * 1000]


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's /proc")
def test_intact_memory_map_is_passed_by_reference(tmp_path):
    np.save(tmp_path / "a.npy", TRUTH)
    (partition,) = open_arrays(
        [("truth", np.load(tmp_path / "a.npy", mmap_mode="r")[5:])]
    ).partitions
    assert isinstance(partition.views[0], MemoryMappedView)


def test_replaced_hdf5_file_is_not_reopened(tmp_path):
    h5py = import_h5py()
    for name, labels in ("a.h5", TRUTH), ("b.h5", PRED):
        with h5py.File(tmp_path / name, "w") as file:
            file["labels"] = labels
    with h5py.File(tmp_path / "a.h5") as file:
        stale_dataset = open_arrays([("truth", file["labels"])])
        os.replace(tmp_path / "b.h5", tmp_path / "a.h5")
        os.utime(tmp_path / "a.h5", (0, 0))
        assert read_as_lists(open_arrays([("truth", file["labels"])])) == [list(TRUTH)]
        with pytest.raises(InputError, match="changed while"):
            read_as_lists(stale_dataset)


def test_two_datasets_of_writable_hdf5_file_are_scored(tmp_path, client):
    with import_h5py().File(tmp_path / "a.h5", "w") as file:
        sides = [
            file.create_dataset(name, data=labels) for name, labels in (("t", TRUTH), ("p", PRED))
        ]
        for scheduler in "threads", client:
            assert dp.evaluate(*sides, scheduler=scheduler).pairs == EXPECTED_PAIRS


@pytest.mark.parametrize("input_type", ["array", "path", "url", "mapping"])
def test_zarr_written_during_run_is_rejected(tmp_path, monkeypatch, input_type):
    path = tmp_path / "a.zarr"
    array = zarr.create_array(path, data=TRUTH, chunks=(10,))
    os.utime(path / "c" / "0", (0, 0))
    load = ChunkedView.load

    def write_and_load(view):
        array[:10] = PRED[:10]
        return load(view)

    monkeypatch.setattr(ChunkedView, "load", write_and_load)
    store = zarr.storage.FsspecStore.from_url(f"file://{path}")
    truth = {"array": array, "path": path, "url": zarr.open(store, mode="r")}.get(input_type)
    with pytest.raises(InputError, match=r"a\.zarr changed while"):
        if input_type == "mapping":
            dp.evaluate("t", "p", data={"t": array, "p": PRED})
        else:
            dp.evaluate(truth, PRED)


def test_zarr_replaced_after_opening_is_rejected(tmp_path):
    stale_array = zarr.create_array(tmp_path / "a.zarr", data=TRUTH, chunks=(10,))
    zarr.create_array(tmp_path / "a.zarr", data=PRED[:30], chunks=(10,), overwrite=True)
    with pytest.raises(InputError, match="replaced or resized"):
        dp.evaluate(stale_array, PRED)


def test_zarr_with_storage_options_is_not_reopened_without_them(tmp_path, client):
    zarr.create_array(tmp_path / "a.zarr", data=TRUTH)
    filesystem = DirFileSystem(str(tmp_path), LocalFileSystem())
    wrapper = AsyncFileSystemWrapper(filesystem, asynchronous=True)
    array = zarr.open(zarr.storage.FsspecStore(wrapper, path="a.zarr"), mode="r")
    assert dp.evaluate(array, PRED, scheduler="threads").pairs == EXPECTED_PAIRS
    with pytest.raises(InputError, match="storage_options"):
        dp.evaluate(array, PRED, scheduler=client)


def test_zarr_with_default_options_is_reopened_by_url(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=TRUTH)
    array = zarr.open(zarr.storage.FsspecStore.from_url(f"file://{tmp_path}/a.zarr"), mode="r")
    (partition,) = open_arrays([("truth", array)]).partitions
    assert list(pickle.loads(pickle.dumps(partition.views[0])).load()) == list(TRUTH)


def test_rectilinear_zarr_is_scored(tmp_path, client):
    path = tmp_path / "a.zarr"
    with zarr.config.set({"array.rectilinear_chunks": True}):
        array = zarr.create_array(path, shape=(6, 10), dtype=int, chunks=[[1, 5], [3, 2, 5]])
        array[:] = TRUTH.reshape(6, 10)
    for truth in array, path:
        for scheduler in "threads", client:
            assert (
                dp.evaluate(truth, PRED.reshape(6, 10), scheduler=scheduler).pairs == EXPECTED_PAIRS
            )
    assert not zarr.config.get("array.rectilinear_chunks")
