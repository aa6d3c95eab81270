import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dask_pairs.errors import InputError
from dask_pairs.storage.filesystem import Location
from dask_pairs.storage.staged_dataset import StagedDataset
from dask_pairs.workloads import WORKLOADS, generate
from dask_pairs.workloads.file_writers import WorkloadWriter
from dask_pairs.workloads.item_random import ItemBatch, permute_bits


def read_table(directory):
    return pa.concat_tables(
        pq.ParquetFile(file).read() for file in sorted(directory.glob("part-*"))
    )


def read_labels(directory):
    table = read_table(directory)
    return table["truth"].to_numpy(), table["pred"].to_numpy()


def read_file_contents(directory):
    files = filter(Path.is_file, directory.rglob("*"))
    return {file.relative_to(directory): file.read_bytes() for file in files}


def test_few_workload_has_80_percent_agreement_and_no_empty_cell(tmp_path):
    truth, pred = read_labels(generate("few", tmp_path, rows=100_000, clusters=20))
    assert truth.dtype == pred.dtype == np.int32
    cells = np.bincount(truth * 20 + pred).reshape(20, 20)
    assert np.diag(cells) == pytest.approx(np.full(20, 4050), rel=0.1)
    assert cells[~np.eye(20, dtype=bool)] == pytest.approx(np.full(380, 50), abs=35)
    assert abs(np.corrcoef(truth[1:], truth[:-1])[0, 1]) < 0.02


def test_words_workload_has_200_strings_of_20_bytes(tmp_path):
    truth, pred = read_labels(generate("words", tmp_path, rows=20_000))
    assert set(truth) == set(pred)
    assert Counter(len(word.encode()) for word in set(truth)) == {20: 200}


def test_wide_workload_errors_are_within_20_clusters(tmp_path):
    truth, pred = read_labels(generate("wide", tmp_path, rows=50_000))
    assert 99_000 < truth.max() < 100_000
    assert set((pred - truth) % 100_000) == set(range(21))
    assert np.mean(truth == pred) == pytest.approx(0.8, abs=0.01)


def test_many_workload_has_random_ids_and_new_clusters(tmp_path):
    truth, pred = read_labels(generate("many", tmp_path, rows=100_000))
    assert truth.min() < -(2**62) and truth.max() > 2**62
    assert len(set(truth)) == pytest.approx(20_000, rel=0.01)
    assert np.mean(truth == pred) == pytest.approx(0.9, abs=0.005)
    assert np.mean(~np.isin(pred, truth)) == pytest.approx(0.05, abs=0.005)


def test_names_workload_equals_many_as_decimal_strings(tmp_path):
    many_labels, name_labels = (
        read_table(generate(name, tmp_path / name, rows=1000)) for name in ("many", "names")
    )
    assert name_labels.schema.types == [pa.string(), pa.string()]
    assert name_labels.cast(many_labels.schema) == many_labels


@pytest.mark.parametrize("row_count", [1, 1024, 5001])
def test_join_workload_has_the_labels_of_many_in_two_row_orders(tmp_path, row_count):
    generate("join", tmp_path / "join", rows=row_count, file_rows=700)
    truth, pred = (read_table(tmp_path / "join" / side).to_pydict() for side in ("truth", "pred"))
    assert len(set(truth["id"])) == len(pred["id"]) == row_count
    assert row_count == 1 or np.mean(np.equal(truth["id"], pred["id"])) < 0.01
    pred_by_id = dict(zip(pred["id"], pred["label"], strict=True))
    joined_labels = zip(
        truth["label"], (pred_by_id[item_id] for item_id in truth["id"]), strict=True
    )
    many_labels = read_labels(generate("many", tmp_path / "many", rows=row_count))
    assert Counter(joined_labels) == Counter(zip(*many_labels, strict=True))


def test_volume_workload_prediction_is_a_shifted_copy_of_the_blocks(tmp_path):
    generate("volume", tmp_path, rows=48**3 + 5)
    truth, pred = np.load(tmp_path / "truth.npy"), np.load(tmp_path / "pred.npy")
    assert truth.shape == pred.shape == (48, 48, 48)
    assert truth.dtype == np.uint64 and truth.max() == 2**64 - 1
    assert np.unique(truth, return_counts=True)[1].tolist() == [16**3] * 27
    assert (truth[:16, 16:32, 32:] == truth[0, 16, 32]).all()
    assert np.array_equal(pred[:-3, :-5, :-7], truth[3:, 5:, 7:])


def test_permute_bits_is_a_bijection():
    for bit_count in range(1, 13):
        assert sorted(permute_bits(np.arange(2**bit_count), bit_count)) == list(range(2**bit_count))


def test_item_batch_supports_random_access_beyond_32_bits():
    row_count = 10**11
    items = ItemBatch(
        np.arange(row_count - 1000, row_count), row_count, cluster_count=row_count // 5, seed=0
    )
    assert 2**32 < items.draw_integers("truth", items.cluster_count).max() < items.cluster_count
    permuted_indices = items.permute_indices("order").indices
    assert (
        len(set(permuted_indices)) == 1000
        and permuted_indices.min() >= 0
        and permuted_indices.max() < row_count
    )


def test_labels_depend_on_the_seed_and_not_on_the_file_size(tmp_path):
    single_file_table = read_table(generate("few", tmp_path / "single_file", rows=70_000))
    split_directory = generate("few", tmp_path / "split_directory", rows=70_000, file_rows=33_000)
    row_counts = [
        pq.read_metadata(file).num_rows for file in sorted(split_directory.glob("part-*"))
    ]
    assert row_counts == [33_000, 33_000, 4000]
    assert read_table(split_directory) == single_file_table
    assert read_table(generate("few", tmp_path / "other", rows=70_000, seed=1)) != single_file_table


def test_custom_workload_sets_row_groups_and_format(tmp_path):
    options = {"compression": "zstd"}
    workload = replace(WORKLOADS["few"], row_count=250, rows_per_group=100, parquet_options=options)
    footer = pq.read_metadata(generate(workload, tmp_path / "a") / "part-00000.parquet")
    assert footer.num_row_groups == 3 and footer.row_group(0).column(0).compression == "ZSTD"
    text = (
        generate(replace(workload, layout="tsv"), tmp_path / "b") / "part-00000.tsv"
    ).read_text()
    label_pairs = zip(*read_labels(tmp_path / "a"), strict=True)
    assert text.splitlines() == [
        "truth\tpred",
        *(f"{truth}\t{pred}" for truth, pred in label_pairs),
    ]


@pytest.mark.parametrize("name", WORKLOADS)
def test_generate_reuses_an_identical_dataset(tmp_path, monkeypatch, name):
    generate(name, tmp_path, rows=100)
    expected_contents = read_file_contents(tmp_path)
    monkeypatch.delattr(WorkloadWriter, "write_files")
    assert generate(name, str(tmp_path), rows=100) == tmp_path
    assert read_file_contents(tmp_path) == expected_contents


@pytest.mark.parametrize(
    "modify_directory",
    [
        lambda directory: (directory / "notes.txt").write_text("foreign"),
        lambda directory: (directory / "part-00001.parquet").unlink(),
        lambda directory: (directory / "part-00001.parquet").write_text("truncated"),
        lambda directory: (directory / "_workload.json").write_text("{"),
        lambda directory: (directory / "_workload.json").unlink(),
    ],
)
def test_generate_rejects_and_preserves_a_modified_directory(tmp_path, modify_directory):
    modify_directory(generate("few", tmp_path, rows=100, file_rows=50))
    expected_contents = read_file_contents(tmp_path)
    with pytest.raises(InputError, match=r"already contains|is not empty"):
        generate("few", tmp_path, rows=100, file_rows=50)
    assert read_file_contents(tmp_path) == expected_contents


@pytest.mark.parametrize(
    "overrides", [{"name": "wide"}, {"rows": 101}, {"clusters": 5}, {"seed": 1}]
)
def test_generate_does_not_overwrite_a_different_dataset(tmp_path, overrides):
    arguments = {"name": "few", "output_directory": tmp_path, "rows": 100}
    generate(**arguments)
    with pytest.raises(InputError, match="a different or modified dataset"):
        generate(**arguments | overrides)


@pytest.mark.parametrize("name", ["few", "join", "volume"])
@pytest.mark.parametrize("relative_path", ["sample", "nested/sample", "."])
def test_generate_accepts_a_relative_path(tmp_path, monkeypatch, name, relative_path):
    expected_contents = read_file_contents(generate(name, tmp_path / "absolute", rows=100))
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")
    for _ in range(2):  # The second call reuses the dataset.
        assert generate(name, relative_path, rows=100) == Path(relative_path)
        assert read_file_contents(Path(relative_path)) == expected_contents


def test_interrupted_generate_leaves_no_files(tmp_path, monkeypatch):
    write_table = WorkloadWriter._write_table

    def write_or_interrupt(self, name, model, row_range):
        if row_range.start == 80:
            raise KeyboardInterrupt
        return write_table(self, name, model, row_range)

    monkeypatch.setattr(WorkloadWriter, "_write_table", write_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        generate("few", tmp_path, rows=100, file_rows=10)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["few", "join"])
def test_failed_commit_leaves_no_files(tmp_path, monkeypatch, name):
    move_file = Location.move

    def move_or_fail(source, target):
        if target.base_name == "part-00001.parquet":
            raise OSError(5, "Input/output error")
        move_file(source, target)

    monkeypatch.setattr(Location, "move", move_or_fail)
    with pytest.raises(InputError, match="Input/output error"):
        generate(name, tmp_path, rows=30, file_rows=10)
    assert not list(tmp_path.iterdir())


def test_generate_replaces_the_files_of_a_killed_run(tmp_path):
    killed_run = StagedDataset(tmp_path)
    killed_run.prepare()
    with killed_run.stage_part("part-00000.parquet", 1) as (_, sink):
        sink.write(b"partial")
    generate("few", tmp_path, rows=10)
    assert {path.name for path in tmp_path.iterdir()} == {"_workload.json", "part-00000.parquet"}


def test_generate_keeps_foreign_directory_that_resembles_staging(tmp_path):
    (tmp_path / "_temporary").mkdir()
    with pytest.raises(InputError, match=r"is not empty\. Set the output path"):
        generate("few", tmp_path, rows=10)
    assert (tmp_path / "_temporary").exists()


def test_generate_keeps_file_created_during_the_run(tmp_path, monkeypatch):
    foreign_file, write_table = tmp_path / "part-00000.parquet", WorkloadWriter._write_table

    def write_with_foreign_file(*arguments):
        foreign_file.write_text("foreign")
        return write_table(*arguments)

    monkeypatch.setattr(WorkloadWriter, "_write_table", write_with_foreign_file)
    with pytest.raises(InputError, match="Another process created"):
        generate("few", tmp_path, rows=10)
    assert list(tmp_path.iterdir()) == [foreign_file]
    assert foreign_file.read_text() == "foreign"


@pytest.mark.parametrize(
    ("name", "sizes", "message"),
    [
        ("fwe", {}, "Choose from few, words"),
        ("few", {"rows": 0}, "rows must be an integer"),
        ("few", {"file_rows": 1.5}, "file_rows must be an integer"),
        ("few", {"rows": 100, "clusters": 2**40}, "int32"),
        ("volume", {"clusters": 8}, "omit clusters"),
    ],
)
def test_invalid_arguments_raise_input_error(tmp_path, name, sizes, message):
    with pytest.raises(InputError, match=message):
        generate(name, tmp_path, **sizes)
    assert not list(tmp_path.iterdir())


def test_file_as_output_directory_raises_input_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Choose another directory"):
        generate("few", tmp_path / "file", rows=10)


def test_catalog_imports_no_numpy_and_generate_needs_no_pandas(tmp_path):
    script = """
import sys
from dask_pairs.workloads import WORKLOADS, generate
assert not {"numpy", "pyarrow"} & set(sys.modules)

class PandasImportBlocker:
    def find_spec(self, name, *arguments):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, PandasImportBlocker())
for name in WORKLOADS:
    generate(name, f"{sys.argv[1]}/{name}", rows=10)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert {directory.name for directory in tmp_path.iterdir()} == set(WORKLOADS)
