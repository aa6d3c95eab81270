import json
import os
import stat
from dataclasses import replace
from pathlib import Path

import pytest

import dask_pairs
from dask_pairs import evaluate
from dask_pairs.comparison import Comparison
from dask_pairs.errors import InputError
from dask_pairs.loading import load
from dask_pairs.model.labels import SINGLETON
from dask_pairs.model.result_data import Run
from dask_pairs.output.result_file import write_result_file
from dask_pairs.output.scored_result import score_results
from dask_pairs.result import Result
from dask_pairs.scores import ScoreSelection
from tests.helpers.sample_results import (
    LARGE_COUNT_CELLS,
    SMALL_CELLS,
    DictTable,
    create_comparison,
    create_edge_case_result,
    create_result,
    render_output,
)

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def result_path(tmp_path):
    return tmp_path / "result.json"


def assert_results_equal(loaded_result, result):
    assert type(loaded_result) is Result
    assert (loaded_result, loaded_result.run, loaded_result.heat_map) == (
        result,
        result.run,
        result.heat_map,
    )
    # 1 == True, but their reprs differ.
    assert repr([loaded_result.splits, loaded_result.merges, *loaded_result.slices]) == repr(
        [result.splits, result.merges, *result.slices]
    )
    assert loaded_result.scores() == result.scores()


@pytest.mark.parametrize(
    "result",
    [
        create_edge_case_result(),
        create_result(LARGE_COUNT_CELLS, 2, table=DictTable(LARGE_COUNT_CELLS)),
    ],
)
def test_save_and_load_preserve_all_fields(result_path, result):
    result.save(result_path)
    assert_results_equal(load(result_path), result)
    original_bytes = result_path.read_bytes()
    load(str(result_path)).save(result_path)
    assert result_path.read_bytes() == original_bytes


def test_save_and_load_preserve_candidate_order(result_path):
    create_comparison().save(result_path)
    loaded_result = load(result_path)
    assert type(loaded_result) is Comparison
    assert list(loaded_result) == list(create_comparison())
    for name, result in create_comparison().items():
        assert_results_equal(loaded_result[name], result)


def test_load_reads_version_1_files():
    result = load(FIXTURE_DIRECTORY / "result-v1.json")
    assert result == replace(
        create_edge_case_result(), slices={SINGLETON: create_result(SMALL_CELLS, 1)}
    )
    assert result.run == create_edge_case_result().run
    assert result.run.versions["dask-pairs"] == "0.1.0"
    assert result.heat_map.counts[0][0] == 24
    assert load(FIXTURE_DIRECTORY / "comparison-v1.json") == create_comparison()


def test_save_and_load_preserve_resumed_task_count(result_path):
    create_result(SMALL_CELLS, run=Run(resumed_tasks=7)).save(result_path)
    assert load(result_path).run.resumed_tasks == 7
    assert load(FIXTURE_DIRECTORY / "result-v1.json").run.resumed_tasks == 0


def test_result_file_contains_json_output(result_path):
    result = create_result(SMALL_CELLS, 2)
    result.save(result_path)
    document = json.loads(result_path.read_text())
    assert json.loads(render_output(result, "json")).items() <= document.items()
    assert document["format_version"] == 1
    assert document["versions"]["dask-pairs"] == dask_pairs.__version__


def test_result_file_stores_selected_scores(result_path):
    result = create_result(SMALL_CELLS, table=DictTable(SMALL_CELLS))
    write_result_file(score_results(result, ScoreSelection(["matching_accuracy"])), result_path)
    assert json.loads(result_path.read_text())["scores"] == {"matching_accuracy": 5 / 6}
    assert load(result_path).score("rand") == 0.8


def test_save_converts_non_json_options_to_strings(result_path):
    run = Run(options={"pred_noise": b"-", "truth_noise": float("nan")})
    replace(create_result(SMALL_CELLS), run=run).save(result_path)
    assert load(result_path).run.options == {"pred_noise": "b'-'", "truth_noise": "NaN"}


def test_load_accepts_reformatted_json(result_path):
    create_edge_case_result().save(result_path)
    result_path.write_text(json.dumps(json.loads(result_path.read_text()), sort_keys=True))
    assert load(result_path) == create_edge_case_result()


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text.replace('"format_version": 1', '"format_version": 3'), "newer"),
        (lambda text: text.replace('"exact": 1', '"exact": 2'), "corrupt"),
        (lambda text: text.replace('"summary"', '"other"'), "corrupt"),
        (lambda text: text[: len(text) // 2], "corrupt"),
        (lambda text: render_output(create_result(SMALL_CELLS), "json"), "not a saved"),
        (lambda text: "[1, 2]", "not a saved"),
        (lambda text: "[" * 100_000, "not a saved"),
        (lambda text: "PAR1\xff\x00", "not a saved"),
        (lambda text: "", "not a saved"),
    ],
)
def test_load_rejects_corrupt_and_unrelated_files(result_path, corrupt_text, message):
    create_result(SMALL_CELLS).save(result_path)
    result_path.write_text(corrupt_text(result_path.read_text()), encoding="latin-1")
    with pytest.raises(InputError, match=f"result.json .*{message}"):
        load(result_path)


def test_invalid_path_raises_input_error(tmp_path):
    for invalid_path in tmp_path, tmp_path / "missing" / "result.json":
        with pytest.raises(InputError, match="Cannot read"):
            load(invalid_path)
        with pytest.raises(InputError, match="Cannot write"):
            create_result(SMALL_CELLS).save(invalid_path)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_save_preserves_existing_file(result_path, monkeypatch, error):
    def raise_error(descriptor):
        raise error

    create_result(SMALL_CELLS).save(result_path)
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises((InputError, KeyboardInterrupt)):
        create_result(LARGE_COUNT_CELLS).save(result_path)
    assert load(result_path) == create_result(SMALL_CELLS)
    assert list(result_path.parent.iterdir()) == [result_path]


def test_save_uses_default_or_existing_permissions(result_path):
    reference_path = result_path.with_name("reference")
    reference_path.write_text("")
    create_result(SMALL_CELLS).save(result_path)
    assert result_path.stat().st_mode == reference_path.stat().st_mode
    result_path.chmod(0o640)
    create_result(SMALL_CELLS).save(result_path)
    assert stat.S_IMODE(result_path.stat().st_mode) == 0o640


def test_save_writes_through_symlinks_and_fifos(result_path):
    link, pipe = result_path.with_name("link"), result_path.with_name("pipe")
    link.symlink_to(result_path)
    create_result(SMALL_CELLS).save(link)
    assert link.is_symlink()
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        create_result(SMALL_CELLS).save(pipe)
        assert reader.read() == result_path.read_bytes()


@pytest.mark.parametrize(
    ("column", "message"),
    [("uneven", "other weights"), ("moved", "other weights"), ("renamed", "weighted by 'v'")],
)
def test_load_rejects_runs_with_other_weights_of_equal_total(tmp_path, column, message):
    weights = {"uneven": [0.5, 2.5, 3, 4], "moved": [1, 4, 3, 2], "renamed": [2, 1, 3, 4]}[column]
    labels = {"t": [0, 0, 1, 1], "p": [0, 1, 1, 1], "q": [0, 0, 0, 1]}
    name = "v" if column == "renamed" else "w"
    for pred in "pq":
        result = evaluate("t", pred, data=labels | {"w": [1, 2, 3, 4]}, weight="w")
        result.save(tmp_path / f"{pred}.json")
    evaluate("t", "p", data=labels | {name: weights}, weight=name).save(tmp_path / "other.json")
    assert list(load(tmp_path / "p.json", tmp_path / "q.json")) == ["p", "q"]
    with pytest.raises(InputError, match=message):
        load(tmp_path / "p.json", tmp_path / "other.json")
