from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest

from benchmarks import __main__ as command
from benchmarks.cases import CASES, SUITES, resolve_cases
from benchmarks.chart import draw_chart
from benchmarks.closed_form import compute_expected_answer
from benchmarks.datasets import DATASETS, ensure_dataset
from benchmarks.job_spec import compute_answer, find_mismatched_keys
from benchmarks.measurement import RunLimits, create_job, measure_tool
from benchmarks.random_shapes import create_random_dataset, draw_shape
from benchmarks.results import Measurement, group_by_case, load_measurements, save_measurements
from benchmarks.tables import render_markdown
from benchmarks.tools import TOOLS

LIMITS = RunLimits(repeat_count=1, repeat_seconds=1, timeout_seconds=120)
ROW_COUNT = 3000


def create_measurement(tool_name, seconds, case_name="few"):
    times = {"warm_seconds": seconds, "cold_start_seconds": seconds + 1}
    return Measurement(case_name, 1000, tool_name, "today", "a machine", **times)


def create_small_job(case, cache_directory):
    return create_job(case, ensure_dataset(case.dataset, cache_directory, ROW_COUNT), ROW_COUNT)


def run_tool(tool_name, case_name, cache_directory):
    case = resolve_cases(case_name)[case_name]
    # A process-wide memory limit would include the memory of earlier tests.
    options = {name: value for name, value in case.options.items() if name != "memory_limit"}
    job = create_small_job(replace(case, options=options), cache_directory)
    with contextmanager(TOOLS[tool_name].prepare)(job) as compute:
        return compute()


def run_command(cache_directory, *arguments):
    options = ["--rows", "2e3", "--repeats", "1", "--data", cache_directory]
    return command.main([*map(str, arguments), *map(str, options)])


def test_command_times_verifies_and_saves(tmp_path, capsys):
    path = tmp_path / "results.json"
    assert run_command(tmp_path, "few", "--save", path, "--tools", "dask-pairs", "duckdb") == 0
    primary, peer = load_measurements(path)
    assert (primary.tool_name, peer.tool_name) == ("dask-pairs", "duckdb")
    assert sum(primary.answer[key] for key in ("yy", "yn", "ny", "nn")) == 2000 * 1999 // 2
    assert primary.answer["yy"] == peer.answer["yy"] > 0
    assert primary.warm_peak_bytes > 10**7 and primary.metadata["route"] == "tree"
    assert "| `few` | 2k | dask-pairs |" in capsys.readouterr().out


def test_command_fails_on_a_mismatch_of_one_pair(tmp_path, monkeypatch, capsys):
    def measure_with_wrong_count(tool_name, job, limits):
        fields = measure_tool("duckdb", job, limits)
        fields["answer"]["yy"] += tool_name == "dask-pairs"
        return fields

    monkeypatch.setattr(command, "measure_tool", measure_with_wrong_count)
    assert run_command(tmp_path, "few", "--tools", "dask-pairs", "duckdb") == 1
    assert "few: dask-pairs and duckdb disagree on yy" in capsys.readouterr().out


@pytest.mark.parametrize("case_name", ["few", "process-10k"])
def test_baseline_imports_the_specified_checkout(tmp_path, capsys, case_name):
    (tmp_path / "dask_pairs").mkdir()
    (tmp_path / "dask_pairs/__init__.py").write_text("raise SystemExit('other checkout')")
    assert run_command(tmp_path, case_name, "--baseline", tmp_path, "--tools", "duckdb*") == 1
    output = capsys.readouterr()
    assert f"{case_name}: baseline failed" in output.out and "other checkout" in output.err


def test_peer_is_measured_once_for_cases_with_the_same_job(tmp_path, monkeypatch):
    measured_tools = []

    def record_tool(tool_name, job, limits):
        measured_tools.append(tool_name)
        return {"warm_seconds": 1.0}

    monkeypatch.setattr(command, "measure_tool", record_tool)
    run_command(tmp_path, "many", "explain", "many-1gb", "--tools", "dask-pairs", "duckdb")
    assert Counter(measured_tools) == {"dask-pairs": 3, "duckdb": 2}


@pytest.mark.parametrize(
    "case_name",
    [
        *("words", "names", "join", "nulls-and-noise", "slices", "candidates", "tsv", "heavy-key"),
        *("uuids", *SUITES["single-files"], *resolve_cases("random-0..5")),
    ],
)
def test_query_engines_agree_with_dask_pairs(tmp_path, case_name):
    answer = run_tool("dask-pairs", case_name, tmp_path)
    for peer_name in "duckdb", "polars":
        peer_answer = run_tool(peer_name, case_name, tmp_path)
        assert peer_answer.keys() == {key for key in answer if not key.endswith("dice")}
        assert find_mismatched_keys(answer, peer_answer) == []


def test_answers_are_exact_beyond_float_precision():
    item_count = 10**10
    ordered_pairs = item_count * (item_count - 1)
    answer = compute_answer(item_count, 2 * 5, ordered_pairs, 2 * 5)
    assert answer == {"yy": 5, "yn": ordered_pairs // 2 - 5, "ny": 0, "nn": 0, "adjusted_rand": 0}
    assert find_mismatched_keys(answer, answer | {"yn": answer["yn"] + 1}) == ["yn"]
    assert find_mismatched_keys({"dice": 0.5}, {"dice": 0.5 + 1e-15}) == []
    assert find_mismatched_keys({"dice": 0.5}, {"dice": float("nan")}) == ["dice"]


def test_closed_form_matches_brute_force():
    for item_count in range(2, 110):
        expected = Counter(
            "ny"[i // 5 == j // 5] + "ny"[i // 7 == j // 7]
            for i, j in combinations(range(item_count), 2)
        )
        answer = compute_expected_answer(item_count)
        assert Counter({key: answer[key] for key in ("yy", "yn", "ny", "nn")}) == expected


@pytest.mark.parametrize(
    "tool_name", ["duckdb", "dask-pairs-workers-shared", "dask-pairs-workers-isolated"]
)
def test_closed_form_dataset_has_the_expected_counts(tmp_path, tool_name):
    fields = measure_tool(tool_name, create_small_job(CASES["closed-form"], tmp_path), LIMITS)
    assert fields.get("error") is None
    assert fields["answer"].items() >= compute_expected_answer(ROW_COUNT).items()


def test_measurement_reports_a_crash_and_a_timeout(tmp_path):
    directory = ensure_dataset(DATASETS["few"], tmp_path, 10)
    job = create_job(CASES["few"], directory, 10)
    timeout_fields = measure_tool("duckdb", job, replace(LIMITS, timeout_seconds=0))
    (directory / "part-00000.parquet").write_text("not Parquet")
    crash_fields = measure_tool("duckdb", job, LIMITS)

    def list_failures(tool_name, fields):
        [results] = group_by_case([Measurement("few", 10, tool_name, "", "", **fields)])
        return results.list_failures()

    assert list_failures("duckdb", timeout_fields) == []
    assert list_failures("dask-pairs", timeout_fields) == [
        "few: dask-pairs failed: timed out after 0 s"
    ]
    assert "exit status 1" in list_failures("duckdb", crash_fields)[0]
    assert list(tmp_path.iterdir()) == [directory]


def test_warm_time_excludes_the_first_run_under_a_short_repeat_limit(tmp_path):
    job = create_small_job(CASES["few"], tmp_path)
    fields = measure_tool("formula", job, replace(LIMITS, repeat_seconds=1e-9))
    assert fields["run_count"] > 1


def test_summary_speedups_use_the_fastest_peer_and_the_baseline():
    times = {"dask-pairs": 1.0, "duckdb": 6.0, "polars": 4.0, "pyarrow-read": 0.5, "baseline": 2.0}
    text = render_markdown(
        group_by_case(create_measurement(*tool_time) for tool_time in times.items())
    )
    assert "| polars | 4.00 s |  | 4.00x | 2.00x |" in text
    assert "| dask-pairs | 0 | 1.00 s | 4.00x |  | 2.00 s | 2.50x |" in text


def test_random_suite_reports_parameters_median_and_minimum():
    measurements = [
        create_measurement(tool_name, seconds, f"random-{seed}")
        for seed, peer_seconds in enumerate([9.0, 2.0, 3.0])
        for tool_name, seconds in [("dask-pairs", 1.0), ("duckdb", peer_seconds)]
    ]
    text = render_markdown(group_by_case(measurements))
    assert "median 3.00x, minimum 2.00x (`random-1`)" in text
    assert draw_shape(2).format_parameters() in text


@pytest.mark.parametrize("seed", range(12))
def test_random_dataset_matches_its_shape(tmp_path, seed):
    shape = draw_shape(seed)
    [path] = ensure_dataset(create_random_dataset(seed), tmp_path, ROW_COUNT).glob("part-*")
    parquet_file = pq.ParquetFile(path)
    writer_name = "arrow" if shape.writer == "pyarrow" else shape.writer
    assert writer_name in parquet_file.metadata.created_by.lower()
    compression = parquet_file.metadata.row_group(0).column(0).compression.lower()
    assert compression == shape.compression.replace("none", "uncompressed")
    rows = parquet_file.read().to_pylist()
    agreement = sum(row["truth"] == row["pred"] for row in rows) / ROW_COUNT
    assert agreement == pytest.approx(shape.agreement, abs=0.04)


def test_saved_measurements_merge_and_render_as_a_chart(tmp_path):
    path = tmp_path / "results.json"
    save_measurements(
        path, [create_measurement("dask-pairs", 9.0), create_measurement("polars", 4.0)]
    )
    save_measurements(
        path, [replace(create_measurement("dask-pairs", 1.25), invocation_time="later")]
    )
    results = group_by_case(load_measurements(path))
    assert [m.warm_seconds for m in results[0].measurements.values()] == [1.25, 4.0]
    assert "from another invocation" in render_markdown(results)
    draw_chart(results, tmp_path / "chart.svg")
    chart_texts = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"dask-pairs", "Polars", "1.25 s", "4.00 s"} <= chart_texts


def test_cases_use_every_dataset_and_tool():
    assert len(CASES) == sum(map(len, SUITES.values()))
    assert not CASES.keys() & SUITES.keys()
    assert {case.dataset.name for case in CASES.values()} == set(DATASETS)
    used_tools = {tool for case in CASES.values() for tool in case.tools + case.optional_tools}
    assert used_tools == set(TOOLS)


@pytest.mark.parametrize(
    ("name", "predicate"),
    [
        ("heavy-key", lambda truth, pred: max(Counter(truth).values()) > 1400 < len(set(pred))),
        ("singletons", lambda truth, pred: len(set(truth)) == len(set(pred)) == 3000),
        ("many-zipf", lambda truth, pred: max(Counter(truth).values()) > 250 < len(set(truth))),
        ("many-sorted", lambda truth, pred: truth == [row // 5 for row in range(3000)]),
        ("strided", lambda truth, pred: {label % 2**32 for label in truth + pred} == {0}),
        ("few-2", lambda truth, pred: set(truth) == set(pred) == {0, 1}),
        ("few-sorted", lambda truth, pred: truth == sorted(truth) != pred),
        ("uuids", lambda truth, pred: list(map(len, truth[0].split("-"))) == [8, 4, 4, 4, 12]),
        ("nulls-and-noise", lambda truth, pred: 100 < truth.count(None) < pred.count(-1)),
        ("zipf-halves", lambda truth, pred: pred == [label // 2 for label in truth]),
        ("sorted-12", lambda truth, pred: truth == [row // 12 for row in range(3000)]),
        ("singletons-85", lambda truth, pred: 2450 < list(Counter(truth).values()).count(1) < 2650),
    ],
)
def test_dataset_matches_its_description(tmp_path, name, predicate):
    path = ensure_dataset(DATASETS[name], tmp_path, ROW_COUNT) / "part-00000.parquet"
    assert predicate(**pq.ParquetFile(path).read().to_pydict())


@pytest.mark.parametrize(
    ("case_name", "peer_name"),
    [("join", "duckdb"), ("volume", "duckdb-arrays"), ("process-10k", "duckdb-process")],
)
def test_cli_accepts_the_score_arguments(tmp_path, case_name, peer_name):
    answer = run_tool("dask-pairs-cli", case_name, tmp_path)
    assert answer["yy"] > 0
    assert find_mismatched_keys(answer, run_tool(peer_name, case_name, tmp_path)) == []
