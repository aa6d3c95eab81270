"""Tests of TIFF stacks, HDF5 datasets by path, and AnnData `obs` columns."""

import sys

import numpy as np
import pytest
import tifffile
import zarr

import dask_pairs as dp
from dask_pairs.errors import InputError, MissingExtraError
from dask_pairs.sources.fingerprints import ZarrSnapshot, compute_input_fingerprint
from dask_pairs.storage.array_files import open_array_path
from dask_pairs.storage.discovery import is_array_path
from tests.helpers.file_formats import open_files, read_columns
from tests.helpers.hdf5 import import_h5py
from tests.helpers.source_reading import open_arrays, read_as_lists, write_parquet

VOLUME = np.random.default_rng(0).integers(0, 60_000, (3, 37, 41), dtype=np.uint16)
GRAYSCALE_OPTIONS = {"photometric": "minisblack"}


def assert_same_voxels(path, volume):
    indices = np.arange(volume.size).reshape(volume.shape)
    dataset = open_arrays([("labels", path), ("indices", indices)])
    for split in None, 300:
        labels, read_indices = read_as_lists(dataset, split)
        assert sorted(zip(read_indices, labels, strict=True)) == list(enumerate(volume.flat))


@pytest.mark.parametrize("volume", [VOLUME, VOLUME[0], np.stack([VOLUME, VOLUME + 1])])
@pytest.mark.parametrize(
    "options",
    [
        GRAYSCALE_OPTIONS,
        {"byteorder": ">", "bigtiff": True, **GRAYSCALE_OPTIONS},
        {"imagej": True},
        {
            "compression": "zlib",
            "rowsperstrip": 5,
            "predictor": True,
            "byteorder": ">",
            **GRAYSCALE_OPTIONS,
        },
        {"compression": "lzw", "ome": True, **GRAYSCALE_OPTIONS},
        {"tile": (16, 32), **GRAYSCALE_OPTIONS},
    ],
)
def test_tiff_voxels_are_preserved_across_layouts(tmp_path, volume, options):
    tifffile.imwrite(path := tmp_path / "a.TIF", volume, **options)
    assert_same_voxels(path, volume)


def test_tiff_planes_and_appended_pages_are_a_stack(tmp_path):
    path = tmp_path / "a.tiff"
    tifffile.imwrite(path, VOLUME, photometric="rgb", planarconfig="separate", compression="zlib")
    assert_same_voxels(path, VOLUME)
    with tifffile.TiffWriter(path) as writer:
        for page in VOLUME:
            writer.write(page)
    assert_same_voxels(path, VOLUME)
    tifffile.imwrite(path, VOLUME[0, :5], append=True)
    with pytest.raises(InputError, match="same shape"):
        open_array_path(path)


def test_tiff_region_may_start_inside_a_tile(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", VOLUME, tile=(16, 16), **GRAYSCALE_OPTIONS)
    outer_region, inner_region = np.s_[1:3, 5:36, 17:41], np.s_[0:1, 12:31, 3:20]
    region = open_array_path(path).select_region(outer_region).select_region(inner_region)
    assert np.array_equal(region.load(), VOLUME[outer_region][inner_region])


def test_color_or_truncated_tiff_is_rejected(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.zeros((5, 5, 3), np.uint8), photometric="rgb")
    with pytest.raises(InputError, match="3 samples in each pixel"):
        dp.evaluate(path, path)
    single_page_options = {"truncate": True}, {"imagej": True, "truncate": True}
    for options in {}, {"compression": "zlib"}, {"metadata": None}, *single_page_options:
        tifffile.imwrite(path, VOLUME, **options, **GRAYSCALE_OPTIONS)
        assert open_array_path(path).shape == VOLUME.shape
        path.write_bytes(path.read_bytes()[:-4000])
        with pytest.raises(InputError, match=r"a\.tif"):
            dp.evaluate(path, path)


def test_hdf5_dataset_is_read_by_path(tmp_path):
    with import_h5py().File(path := tmp_path / "a.hdf", "w") as file:
        file.create_dataset("volumes/ids", data=VOLUME, chunks=(1, 8, 8), compression="gzip")
        file["other"] = VOLUME
    assert_same_voxels(path / "volumes/ids", VOLUME)
    fingerprints = {compute_input_fingerprint([path / name]) for name in ("volumes/ids", "other")}
    assert len(fingerprints - {None}) == 2
    for invalid_path in path, path / "volumes", path / "absent":
        with pytest.raises(InputError, match=r"Name one of its datasets: .*a\.hdf/volumes/ids"):
            dp.evaluate(invalid_path, VOLUME)


def test_directory_with_an_hdf5_extension_is_not_an_array(tmp_path):
    (tmp_path / "run.h5").mkdir()
    assert not is_array_path(tmp_path / "run.h5" / "labels.csv")


def test_table_inside_a_zarr_store_is_read_as_a_table(tmp_path):
    write_parquet(tmp_path / "a.zarr" / "points.parquet" / "part-0", a=[1, 2])
    assert read_columns(tmp_path / "a.zarr" / "points.parquet", "a") == [[1, 2]]


@pytest.mark.parametrize(
    ("module", "name", "extra"),
    [("tifffile", "a.tif", "tiff"), ("h5py", "a.h5/x", "hdf5"), ("deltalake", "table", "delta")],
)
def test_missing_library_error_names_its_extra(tmp_path, monkeypatch, module, name, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "a.tif").touch()
    (tmp_path / "table" / "_delta_log").mkdir(parents=True)
    with pytest.raises(MissingExtraError, match=rf"\[{extra}\]"):
        open_files(tmp_path / name, "a") if extra == "delta" else open_array_path(tmp_path / name)


def write_element(group, key, value):
    """Write a list as an array, or a dictionary as a group, with `@` before attribute names."""
    if isinstance(value, dict):
        child = group.create_group(key)
        for name, child_value in value.items():
            if name.startswith("@"):
                child.attrs[name[1:]] = child_value
            else:
                write_element(child, name, child_value)
    elif isinstance(group, zarr.Group):
        group.create_array(key, data=np.array(value, "T" if isinstance(value[0], str) else None))
    else:
        group[key] = value


@pytest.fixture(params=["h5ad", "zarr"])
def write_anndata(request, tmp_path):
    def write_obs(obs):
        path, obs = tmp_path / f"cells.{request.param}", {"@encoding-type": "dataframe"} | obs
        if request.param == "zarr":
            write_element(zarr.open_group(path, mode="w"), "obs", obs)
        else:
            with import_h5py().File(path, "w") as file:
                write_element(file, "obs", obs)
        return path

    return write_obs


CATEGORICAL_COLUMN = {
    "@encoding-type": "categorical",
    "codes": [1, -1, 0],
    "categories": ["B", "é"],
}


def test_obs_encodings_give_labels_and_nulls(write_anndata):
    mask = [False, False, True]
    columns = {
        "type": CATEGORICAL_COLUMN,
        "size": [3, 4, 5],
        "count": {"@encoding-type": "nullable-integer", "values": [2**62, 1, 0], "mask": mask},
        "name": {"@encoding-type": "nullable-string-array", "values": [*"xyz"], "mask": mask},
    }
    attributes = {"@_index": "barcode", "@column-order": list(columns)}
    path = write_anndata(attributes | columns | {"barcode": [*"abc"]})
    assert read_columns(path, "obs_names", "barcode", *columns, split=2) == [
        *[["a", "b", "c"]] * 2,
        ["é", None, "B"],
        [3, 4, 5],
        [2**62, 1, None],
        ["x", "y", None],
    ]
    with pytest.raises(InputError, match="Did you mean 'type'"):
        open_files(path, "Type")


def test_obs_with_numbered_columns_is_read(write_anndata):
    columns = {"columns": ["", "a/b"], "column_0": [*"abc"], "column_1": CATEGORICAL_COLUMN}
    path = write_anndata({"@df:index": 0} | columns)
    assert read_columns(path, "obs_names", "a/b") == [["a", "b", "c"], ["é", None, "B"]]


def test_obs_code_out_of_bounds_is_rejected(write_anndata):
    column = CATEGORICAL_COLUMN | {"codes": [0, 2, 1]}
    path = write_anndata({"@_index": "a", "@column-order": ["a"], "a": column})
    with pytest.raises(InputError, match="invalid obs column"):
        read_columns(path, "a")


def test_obs_categories_by_reference_are_read(tmp_path):
    with import_h5py().File(path := tmp_path / "old.h5ad", "w") as file:
        attributes = {"@encoding-type": "dataframe", "@_index": "a", "@column-order": ["a"]}
        write_element(file, "obs", attributes | {"a": [0, -1], "__categories": {"a": ["x"]}})
        file["obs/a"].attrs["categories"] = file["obs/__categories/a"].ref
    assert read_columns(path, "a") == [["x", None]]


def test_write_to_anndata_zarr_changes_its_fingerprint(tmp_path):
    root = zarr.open_group(path := tmp_path / "cells.zarr", mode="w")
    write_element(root, "obs", {"a": [1, 2]})
    fingerprint, snapshot = compute_input_fingerprint([path]), ZarrSnapshot([path])
    root["obs/a"][:] = 0
    assert fingerprint != compute_input_fingerprint([path])
    with pytest.raises(InputError, match="changed while"):
        snapshot.verify_unchanged()
