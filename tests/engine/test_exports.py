"""`save_clusters` and `save_errors`, against sets of items in plain Python."""

import os
from collections import Counter, defaultdict
from decimal import Decimal
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dask_pairs as dp
from dask_pairs.api import describe_plan
from dask_pairs.engine.config import Strategy
from dask_pairs.engine.stages import scan
from dask_pairs.storage.staged_dataset import UNFINISHED_MARKER_NAME
from tests.helpers.engine import create_small_config
from tests.helpers.items import expand_items, generate_rows
from tests.helpers.oracle import UniqueLabel

CLUSTER_COLUMNS = ["side", "label", "size", "parts", "best_match", "best_overlap", "wrong_pairs"]
ERROR_COLUMNS = ["truth", "pred", "is_split", "is_merged"]


def get_saved_label(label):
    return None if isinstance(label, UniqueLabel) else label


def get_tie_rank(label):
    return (2, 0) if isinstance(label, UniqueLabel) else (1, 0) if label is None else (0, label)


def compute_expected_clusters(items):
    rows = Counter()
    for side, index in ("truth", 1), ("pred", 2):
        clusters = defaultdict(Counter)
        for item in items:
            clusters[item[index]][item[3 - index]] += 1
        for label, parts in clusters.items():
            best_match = min(
                parts, key=lambda other_label: (-parts[other_label], get_tie_rank(other_label))
            )
            wrong_pairs = sum(left * right for left, right in combinations(parts.values(), 2))
            label, match = get_saved_label(label), get_saved_label(best_match)
            rows[side, label, parts.total(), len(parts), match, parts[best_match], wrong_pairs] += 1
    return rows


def compute_expected_errors(items, get_id=lambda row: (row,), get_kept=lambda row: ()):
    truth_sets, pred_sets = defaultdict(set), defaultdict(set)
    for index, (_, truth, pred) in enumerate(items):
        truth_sets[truth].add(index)
        pred_sets[pred].add(index)
    rows = set()  # A row that represents several items is saved once.
    for row, truth, pred in items:
        flags = not truth_sets[truth] <= pred_sets[pred], not pred_sets[pred] <= truth_sets[truth]
        if any(flags):
            rows.add((*get_id(row), *map(get_saved_label, (truth, pred)), *flags, *get_kept(row)))
    return Counter(rows)


def read_rows(directory, column_names):
    table = pq.read_table(directory)
    assert table.column_names == column_names
    assert all(name.endswith(".parquet") for name in os.listdir(directory))
    return Counter(zip(*table.to_pydict().values(), strict=True))


@pytest.fixture
def outputs(tmp_path):
    return {"save_clusters": tmp_path / "clusters", "save_errors": tmp_path / "errors"}


def assert_exports_match(result, outputs, items):
    clusters = read_rows(outputs["save_clusters"], CLUSTER_COLUMNS)
    assert clusters == compute_expected_clusters(items)
    for side, pair_count in ("truth", result.pairs.yn), ("pred", result.pairs.ny):
        assert sum(row[-1] for row in clusters.elements() if row[0] == side) == pair_count
    errors = read_rows(outputs["save_errors"], ["row", *ERROR_COLUMNS])
    assert errors == compute_expected_errors(items)


@pytest.mark.parametrize("seed", range(18))
def test_exports_match_oracle(seed, outputs):
    columns, rules = generate_rows(seed, [7, 60, 900][seed % 3], is_text=seed % 4 == 1)
    counts = columns["c"] if seed % 5 < 2 else None
    config = create_small_config(4000 if seed % 2 else 10**8, forced_strategy=Strategy(seed // 6))
    keywords = {"count": counts and "c", "by": "c" if seed == 8 else None, "threads": 2}
    keywords["confidence"] = 0.9 if seed == 11 else None
    result = dp.evaluate(
        "t", "p", data=pa.table(columns), engine_config=config, **rules, **outputs, **keywords
    )
    assert_exports_match(result, outputs, expand_items(columns, rules, counts))


@pytest.mark.parametrize("on_workers", [False, True])
def test_exports_of_sorted_dense_table_match_oracle(on_workers, outputs, request):
    truth = np.arange(9000) // 1000
    pred = np.where(np.arange(9000) % 4000 == 5, 7, truth)
    scheduler = request.getfixturevalue("client") if on_workers else "sync"
    result = dp.evaluate(truth, pred, scheduler=scheduler, **outputs)
    assert_exports_match(result, outputs, [*zip(range(9000), truth, pred, strict=True)])


@pytest.mark.parametrize("max_shard_bytes", [6000, 10**8])
def test_exports_on_workers_match_oracle(max_shard_bytes, client, outputs):
    columns, rules = generate_rows(5, 900)
    config = create_small_config(max_shard_bytes)
    result = dp.evaluate(
        "t", "p", data=pa.table(columns), engine_config=config, scheduler=client, **rules, **outputs
    )
    assert_exports_match(result, outputs, expand_items(columns, rules))


def test_errors_stream_a_cell_larger_than_a_shard(outputs):
    truth = np.where(np.arange(4000) % 2, -1, np.arange(4000) // 4)
    pred = np.where(np.arange(4000) % 2, 0, np.arange(4000) // 6)
    result = dp.evaluate(truth, pred, engine_config=create_small_config(4000), **outputs)
    assert_exports_match(result, outputs, [*zip(range(4000), truth, pred, strict=True)])


def test_errors_number_rows_of_text_files_and_keep_their_text(tmp_path):
    rows = [
        (f"t{row // 3}", f"p{row // 4}", ["1", "1.0", "007", "a b"][row % 4]) for row in range(300)
    ]
    for index in range(3):
        lines = ["t,p,note", *map(",".join, rows[100 * index : 100 * index + 100])]
        (tmp_path / f"{index}.csv").write_text("\n".join(lines))
    keywords = {"engine_config": create_small_config(), "threads": 3, "keep": "note"}
    dp.evaluate("t", "p", data=str(tmp_path / "*.csv"), save_errors=tmp_path / "e", **keywords)
    items = [(row, truth, pred) for row, (truth, pred, _) in enumerate(rows)]
    expected = compute_expected_errors(items, get_kept=lambda row: rows[row][2:])
    assert read_rows(tmp_path / "e", ["row", *ERROR_COLUMNS, "note"]) == expected


@pytest.mark.parametrize("max_shard_bytes", [5000, 10**8])
def test_errors_of_join_have_ids_and_columns_of_both_datasets(max_shard_bytes, outputs):
    ids = range(400)
    truth = [{"a": f"s{i % 2}", "b": i, "t": i // 3, "x": i / 7 if i % 5 else None} for i in ids]
    pred = [{"a": f"s{i % 2}", "b": i, "p": i // 5, "y": f"name {i}", "z": i > 9} for i in ids]
    dp.evaluate(
        "t",
        "p",
        data=pa.Table.from_pylist(truth[10:]),
        pred_data=pa.Table.from_pylist(pred[-11::-1]),
        on=["a", "b"],
        unmatched="singleton",
        keep=["y", "x", "z"],
        engine_config=create_small_config(max_shard_bytes),
        **outputs,
    )
    items = [
        (i, i // 3 if i >= 10 else UniqueLabel(), i // 5 if i < 390 else UniqueLabel()) for i in ids
    ]

    def get_kept(i):
        left, right = truth[i] if i >= 10 else {}, pred[i] if i < 390 else {}
        return right.get("y"), left.get("x"), right.get("z")

    expected = compute_expected_errors(items, lambda i: (f"s{i % 2}", i), get_kept)
    assert read_rows(outputs["save_errors"], ["a", "b", *ERROR_COLUMNS, "y", "x", "z"]) == expected
    assert read_rows(outputs["save_clusters"], CLUSTER_COLUMNS) == compute_expected_clusters(items)


def test_exports_of_edge_list_label_components_by_smallest_id(outputs):
    truth = {"id": [1, 2, 3, 4, 5], "t": [7, 7, 8, 8, 9], "x": [0.5, 1.5, 2.5, 3.5, 4.5]}
    edges = {"l": [2, 3], "r": [1, 2]}
    dp.evaluate("t", dp.Edges("l", "r"), data=truth, pred_data=edges, on="id", keep="x", **outputs)
    items = [(1, 7, 1), (2, 7, 1), (3, 8, 1), (4, 8, 4), (5, 9, 5)]
    expected = compute_expected_errors(items, get_kept=lambda i: (i - 0.5,))
    assert read_rows(outputs["save_errors"], ["id", *ERROR_COLUMNS, "x"]) == expected
    assert read_rows(outputs["save_clusters"], CLUSTER_COLUMNS) == compute_expected_clusters(items)


def test_exports_of_equal_clusterings_have_schema_and_unlisted_singletons(outputs):
    dp.evaluate([1, 1], ["a", "a"], total_items=3, **outputs)
    assert not read_rows(outputs["save_errors"], ["row", *ERROR_COLUMNS])
    assert read_rows(outputs["save_clusters"], CLUSTER_COLUMNS) == Counter(
        [("truth", "1", 2, 1, "a", 2, 0), ("pred", "a", 2, 1, "1", 2, 0)]
        + [(side, None, 1, 1, None, 1, 0) for side in ("truth", "pred")]
    )


def test_kept_integer_that_a_float_column_cannot_hold_is_rejected(tmp_path):
    for name, value in ("a", 0.5), ("b", 2**55 + 1):
        pq.write_table(
            pa.table({"t": [0], "p": [name], "x": [value]}), tmp_path / f"{name}.parquet"
        )
    with pytest.raises(dp.InputError, match=r"'x' of .*b\.parquet cannot be read as floats"):
        dp.evaluate("t", "p", data=tmp_path, keep="x", save_errors=tmp_path / "errors")


def test_wrong_pairs_beyond_int64_are_exact(tmp_path):
    counts = [2**62 - 1, 2**61 + 12345, 3, 2**31]
    result = dp.evaluate([0, 0, 1, 1], [0, 1, 1, 2], count=counts, save_clusters=tmp_path)
    rows = pq.read_table(tmp_path).to_pylist()
    for side, pair_count in ("truth", result.pairs.yn), ("pred", result.pairs.ny):
        assert sum(int(row["wrong_pairs"]) for row in rows if row["side"] == side) == pair_count


def test_too_many_singletons_are_rejected_and_leave_no_files(outputs):
    with pytest.raises(dp.LimitError, match="save_clusters would write"):
        dp.evaluate([1, 1], [1, 2], total_items=10**12, **outputs)
    assert not any(map(os.path.exists, outputs.values()))


def test_exports_resume_from_checkpoint_after_failure(tmp_path, outputs):
    columns, rules = generate_rows(2, 300)
    pq.write_table(pa.table(columns), path := tmp_path / "data.parquet")
    config = create_small_config(3000, checkpoint_task_count=3)
    keywords = {"data": path, "checkpoint": tmp_path / "state", "engine_config": config}

    def fail_at_last_stage(stage_name, fraction):
        if stage_name == "Saving errors":
            raise RuntimeError(stage_name)

    with pytest.raises(RuntimeError):
        dp.evaluate("t", "p", progress=fail_at_last_stage, **keywords, **rules, **outputs)
    assert not any(map(os.path.exists, outputs.values()))
    result = dp.evaluate("t", "p", **keywords, **rules, **outputs)
    assert result.run.resumed_tasks
    assert_exports_match(result, outputs, expand_items(columns, rules))


def test_checkpointed_job_replaces_only_an_unfinished_export(tmp_path):
    pq.write_table(pa.table({"t": [0, 0], "p": [0, 1]}), path := tmp_path / "data.parquet")
    keywords = {"data": path, "checkpoint": tmp_path / "state", "save_errors": tmp_path / "e"}
    dp.evaluate("t", "p", **keywords)
    with pytest.raises(dp.InputError, match="is not empty"):
        dp.evaluate("t", "p", **keywords)
    (tmp_path / "e" / UNFINISHED_MARKER_NAME).touch()  # As after a kill during the commit.
    dp.evaluate("t", "p", **keywords)
    assert read_rows(tmp_path / "e", ["row", *ERROR_COLUMNS]).total() == 2
    (tmp_path / "e" / UNFINISHED_MARKER_NAME).touch()
    pq.write_table(pa.table({"x": [1]}), tmp_path / "e" / "other.parquet")
    with pytest.raises(dp.InputError, match="is not empty"):
        dp.evaluate("t", "p", **keywords)


@pytest.mark.parametrize("option", ["save_clusters", "save_errors"])
def test_export_never_replaces_existing_files(option, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(dp.InputError, match=f"is not empty. Set {option}"):
        dp.evaluate([0, 0], [0, 1], **{option: tmp_path})
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_dry_run_lists_export_stages_and_writes_nothing(outputs):
    keywords = {"data": {"t": [0, 0], "p": [0, 1], "x": [0.5, 1.5]}, "keep": ["x"], **outputs}
    names = [stage.name for stage in describe_plan("t", {"p": "p"}, keywords).stages]
    assert {"Saving truth clusters", "Saving errors"} <= set(names)
    assert not any(map(os.path.exists, outputs.values()))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"truth_sample": "items", "save_errors": "e"}, "unsampled clusters"),
        ({"keep": ["x"]}, "keep adds columns to save_errors"),
        ({"keep": ["truth"], "save_errors": "e"}, "two columns named 'truth'"),
        ({"keep": ["x", "x"], "save_errors": "e"}, "two columns named 'x'"),
        ({"save_clusters": "e", "save_errors": "e/f"}, "separate directories"),
    ],
)
def test_invalid_export_is_rejected_before_reading(keywords, message):
    with pytest.raises(dp.InputError, match=message):
        dp.evaluate("t", "p", data="missing.parquet", **keywords)


def test_exports_reject_comparisons_volumes_and_tables(tmp_path):
    with pytest.raises(dp.InputError, match="2 candidates"):
        dp.compare("t", ["p", "q"], data="missing.parquet", save_clusters=tmp_path)
    with pytest.raises(dp.InputError, match="one-dimensional"):
        dp.evaluate(np.eye(2), np.eye(2), save_errors=tmp_path)
    with pytest.raises(dp.InputError, match="not of contingency"):
        dp.contingency([0], [0], save_errors=tmp_path)


@pytest.mark.parametrize("option", ["keep", "weight"])
def test_value_column_does_not_make_empty_csv_row_an_item(option, tmp_path):
    (path := tmp_path / "labels.csv").write_text("t,p,x\n1,1,0.5\n1,2,1\n,,\n")
    keywords = {option: "x", "nulls": "singleton", "save_errors": tmp_path / "errors"}
    assert dp.evaluate("t", "p", data=path, **keywords).n == 2


def test_kept_json_column_is_still_parsed_as_labels(tmp_path):
    (path := tmp_path / "labels.jsonl").write_text('{"t":1,"p":1,"x":0.5}\n{"t":1.0,"p":2,"x":2}\n')
    result = dp.evaluate("t", "p", data=path, keep=["t", "x"], save_errors=tmp_path / "errors")
    assert result.pairs == (0, 1, 0, 0)
    assert read_rows(tmp_path / "errors", ["row", *ERROR_COLUMNS, "t", "x"]) == Counter(
        [(0, "1", "1", True, False, "1", "0.5"), (1, "1", "2", True, False, "1", "2")]
    )


@pytest.mark.parametrize("type_", [pa.decimal128(10, 2), pa.decimal128(38, 10)])
def test_decimal_column_is_kept_and_used_as_weight(type_, tmp_path):
    for name, texts in ("a", ["1", "2"]), ("b", ["12.34", "0.07"]):
        values = pa.array(map(Decimal, texts), type_)
        pq.write_table(
            pa.table({"t": [0, 0], "p": [0, 1], "x": values}), tmp_path / f"{name}.parquet"
        )
    directory = tmp_path / "errors"
    result = dp.evaluate("t", "p", data=tmp_path, weight="x", keep="x", save_errors=directory)
    assert result.weights.total == pytest.approx(15.41)
    saved_values = pq.read_table(directory).sort_by("row")["x"]
    assert saved_values.equals(pa.chunked_array([[1, 2, Decimal("12.34"), Decimal("0.07")]], type_))


def test_kept_decimals_of_different_types_are_saved_exactly(tmp_path):
    columns = [
        pa.array([Decimal("12345678901234567.89"), None], pa.decimal128(22, 2)),
        pa.array([Decimal("-1e-30"), Decimal(0)], pa.decimal128(31, 30)),
        pa.array([-(2**63), 7]),
    ]
    for index, values in enumerate(columns):
        table = pa.table({"t": [0, 0], "p": [0, 1], "x": values})
        pq.write_table(table, tmp_path / f"{index}.parquet")
    directory = tmp_path / "errors"
    dp.evaluate("t", "p", data=tmp_path, keep="x", save_errors=directory)
    expected = [value for values in columns for value in values.to_pylist()]
    assert pq.read_table(directory).sort_by("row")["x"].to_pylist() == expected


def test_kept_decimals_mixed_with_floats_are_not_rounded(tmp_path):
    for name, value in ("a", Decimal("12345678901234567.89")), ("b", 0.5):
        table = pa.table({"t": [0, 0], "p": [0, 1], "x": [value, value]})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    with pytest.raises(dp.InputError, match="mixes floats with decimals"):
        dp.evaluate("t", "p", data=tmp_path, keep="x", save_errors=tmp_path / "errors")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2.5, None], [1.0, 2.5, None]),
        ([1.0, None, 3.0], [1.0, None, 3.0]),
        ([1, 2.0, 3], [1.0, 2.0, 3.0]),
        (["a", 2.5, float("nan")], ["a", "2.5", None]),
        ([2**53 + 1, 2.5, None], ["9007199254740993", "2.5", None]),
        ([Decimal("0.1"), Decimal(2), None], ["0.1", "2", None]),
        (pa.array([2**53 + 1, 2, None], pa.decimal128(18)), [2**53 + 1, 2, None]),
        (pa.array([Decimal("0.1"), Decimal(2), None]), [Decimal("0.1"), 2, None]),
        (pa.nulls(3), [None] * 3),
    ],
)
def test_kept_numbers_are_saved_exactly(values, expected, tmp_path):
    data = {"t": [0, 0, 0], "p": [0, 1, 2], "x": values}
    dp.evaluate("t", "p", data=data, keep="x", save_errors=tmp_path)
    assert pq.read_table(tmp_path).sort_by("row")["x"].to_pylist() == expected


def test_saved_errors_inside_input_directory_are_not_scored_as_items(tmp_path):
    pq.write_table(pa.table({"truth": [0, 0, 1], "pred": [0, 1, 2]}), tmp_path / "a.parquet")
    dp.evaluate("truth", "pred", data=tmp_path, save_errors=tmp_path / "errors")
    assert dp.evaluate("truth", "pred", data=tmp_path / "errors").n == 2
    with pytest.raises(dp.InputError, match="Move that directory out of the input"):
        dp.evaluate("truth", "pred", data=tmp_path)


@pytest.mark.parametrize(
    ("max_shard_bytes", "has_compiler", "should_release"),
    [(10**6, True, True), (10**6, False, False), (10**8, True, False)],
)
def test_reads_release_freed_memory_only_under_a_low_limit_after_compiling(
    max_shard_bytes, has_compiler, should_release, monkeypatch
):
    calls, modules = [], {"dask_pairs.jit.compiler"} if has_compiler else set()
    monkeypatch.setattr(scan, "sys", SimpleNamespace(modules=modules))
    monkeypatch.setattr(scan, "release_free_memory", lambda: calls.append(None))
    dp.evaluate([0, 0], [0, 1], engine_config=create_small_config(max_shard_bytes))
    assert bool(calls) == should_release
