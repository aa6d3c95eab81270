"""`evaluate` and `sweep` on edge lists, against SciPy's components."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import dask_pairs as dp
from dask_pairs.engine.shuffle.base import BlockLostError
from dask_pairs.engine.stages.edge_lists import components, threshold_sweep
from tests.helpers.edge_lists import (
    ID_FORMATS,
    compute_expected_row,
    create_edge_table,
    create_label_table,
    generate_graph,
    label_components,
)
from tests.helpers.engine import create_small_config

SCORED_EDGES = dp.Edges("l", "r", "s")
SMALL_CONFIG = create_small_config(2000, max_window_size=60)


def create_keywords(labels, edges, **keywords):
    tables = {"data": create_label_table(labels), "pred_data": create_edge_table(edges)}
    return {**tables, "on": "id", **keywords}


def assert_row_matches(row, expected):
    assert (row["yy"], row["yn"], row["ny"], row["nn"]) == expected.pairs
    assert (row["clusters"], row["largest"]) == (expected.clusters, expected.largest)
    scores = row["bcubed_precision"], row["bcubed_recall"]
    assert scores == pytest.approx((expected.bcubed_precision, expected.bcubed_recall), abs=1e-13)


def assert_curve_matches(curve, truth, edges):
    """Check that `curve` has exactly the thresholds at which the clustering changes."""
    expected_rows, cluster_count = {}, len(truth)
    for threshold in sorted({edge[2] for edge in edges}, reverse=True):
        expected = compute_expected_row(truth, label_components(truth, edges, threshold))
        if expected.clusters < cluster_count:
            expected_rows[threshold], cluster_count = expected, expected.clusters
    rows = curve.to_arrow().to_pylist()
    assert [row["threshold"] for row in rows] == [*expected_rows]
    for row in rows:
        assert_row_matches(row, expected_rows[row["threshold"]])


@st.composite
def draw_graph(draw):
    format_id = ID_FORMATS[draw(st.sampled_from(sorted(ID_FORMATS)))]
    ids = [*map(format_id, range(draw(st.integers(1, 14))))]
    labels = {value: draw(st.sampled_from([0, 1, 2, 3, -1, 9, None])) for value in ids}
    endpoints = st.sampled_from([*ids, *map(format_id, range(20, 23))])
    # The high bits of the last similarity equal those of a header word, once it is negated.
    similarities = st.sampled_from(
        [-np.inf, -0.5, 0.0, 0.25, 0.5, 1.0, np.inf, -1.7244570424287942e129]
    )
    edges = draw(st.lists(st.tuples(endpoints, endpoints, similarities), max_size=30))
    return labels, [*edges, (ids[0], ids[0], 1.0)]


@settings(max_examples=30)
@given(
    graph=draw_graph(),
    nulls=st.sampled_from(["singleton", "drop", "cluster"]),
    unmatched=st.sampled_from(["singleton", "drop"]),
    total_items=st.sampled_from([None, 25]),
    config=st.sampled_from([None, create_small_config(2000, max_window_size=3)]),
)
def test_rules_agree_with_brute_force(graph, nulls, unmatched, total_items, config):
    labels, edges = graph
    assume(any(label in (0, 1, 2, 3) for label in labels.values()))
    truth = {}
    for value in (all_ids := label_components(labels, edges)):
        label = labels.get(value, "absent")
        action = {"absent": unmatched, None: nulls, -1: "singleton", 9: "drop"}.get(label)
        if action != "drop":
            truth[value] = ("singleton", value) if action == "singleton" else label
    create_id = (lambda index: f"~{index}") if isinstance(value, str) else (2**70).__add__
    for index in range((total_items or 0) - len(all_ids)):
        truth[create_id(index)] = "unlisted", index
    rules = {"nulls": nulls, "unmatched": unmatched, "total_items": total_items}
    keywords = create_keywords(labels, edges, truth_noise=-1, truth_ignore=9, **rules)
    curve = dp.sweep("label", SCORED_EDGES, engine_config=config, **keywords)
    assert_curve_matches(curve, truth, edges)
    thresholds = [7.0, 0.5, 0.1]
    rows = dp.sweep("label", SCORED_EDGES, thresholds=thresholds, **keywords).to_arrow().to_pylist()
    for threshold, row in zip(thresholds, rows, strict=True):
        expected = compute_expected_row(truth, label_components(truth, edges, threshold))
        pred = dp.Edges("l", "r", "s", threshold)
        result = dp.evaluate("label", pred, engine_config=config, **keywords)
        assert (row["threshold"], result.pairs) == (threshold, expected.pairs)
        assert result.rules == curve.rules
        assert_row_matches(row, expected)


@pytest.mark.parametrize("config", [None, SMALL_CONFIG], ids=["default", "small"])
@pytest.mark.parametrize("id_format", ID_FORMATS)
def test_component_label_is_smallest_id(tmp_path, id_format, config):
    labels, edges = generate_graph(1, 40 if id_format == "long" else 400, 100, id_format)
    edges += generate_graph(2, len(labels) // 2, len(labels), id_format)[1]  # A heavy key.
    keywords = create_keywords(labels, edges, engine_config=config)
    dp.evaluate("label", dp.Edges("l", "r", "s", 0.25), save_table=tmp_path, **keywords)
    rows, pred = pq.read_table(tmp_path).to_pylist(), label_components(labels, edges, 0.25)
    assert {(row["truth"], row["pred"]): row["count"] for row in rows} == Counter(
        (label, pred[value]) for value, label in labels.items()
    )


@pytest.mark.parametrize("level_count", [1, 5, 10**9])
@pytest.mark.parametrize("config", [None, SMALL_CONFIG], ids=["default", "small"])
def test_sweep_agrees_at_every_threshold(config, level_count):
    labels, edges = generate_graph(3, 150, 300, level_count=level_count)
    curve = dp.sweep("label", SCORED_EDGES, **create_keywords(labels, edges, engine_config=config))
    assert_curve_matches(curve, labels, edges)


def test_sweep_separates_adjacent_floats_among_distant_ones():
    labels, edges = generate_graph(12, 150, 120)
    values = [
        *(0.5 + np.arange(60) * 2.0**-53),
        *np.geomspace(1e-300, 1e300, 60) * np.tile([1, -1], 30),
    ]
    edges = [(*edge[:2], float(value)) for edge, value in zip(edges, values, strict=True)]
    assert_curve_matches(
        dp.sweep("label", SCORED_EDGES, **create_keywords(labels, edges)), labels, edges
    )


def test_distance_reverses_the_order():
    labels, edges = generate_graph(4, 100, 150)
    distances = [(left, right, 1 - value) for left, right, value in edges]
    curve = dp.sweep(
        "label", dp.Edges("l", "r", distance="s"), **create_keywords(labels, distances)
    )
    expected = dp.sweep("label", SCORED_EDGES, **create_keywords(labels, edges)).to_arrow()
    assert curve.to_arrow().drop_columns("threshold") == expected.drop_columns("threshold")
    best_point = curve.best()
    pred = dp.Edges("l", "r", distance="s", threshold=best_point.threshold)
    assert (
        dp.evaluate("label", pred, **create_keywords(labels, distances)).pairs == best_point.pairs
    )


@pytest.mark.parametrize("id_format", ["small", "text"])
@pytest.mark.parametrize("config", [None, SMALL_CONFIG], ids=["default", "small"])
def test_edges_on_both_sides_agree_with_brute_force(config, id_format):
    ids, truth_edges = generate_graph(5, 200, 150, id_format)
    pred_edges = generate_graph(6, 200, 200, id_format)[1]
    truth = label_components(ids, truth_edges, 0.25)
    tables = {"data": create_edge_table(truth_edges), "pred_data": create_edge_table(pred_edges)}
    keywords = {**tables, "total_items": 200, "engine_config": config}
    result = dp.evaluate(dp.Edges("l", "r", "s", 0.25), dp.Edges("l", "r"), **keywords)
    assert result.pairs == compute_expected_row(truth, label_components(ids, pred_edges)).pairs
    curve = dp.sweep(dp.Edges("l", "r", "s", 0.25), SCORED_EDGES, **keywords)
    assert_curve_matches(curve, truth, pred_edges)


def test_true_edges_support_candidates_slices_and_explanations():
    labels, edges = generate_graph(7, 200, 150, "text")
    table = create_label_table(labels).append_column("part", pa.array(np.arange(200) % 3))
    truth = label_components(labels, edges)
    options = {"by": "part", "explain": 3}
    results = dp.compare(
        dp.Edges("l", "r"),
        ["label", "part"],
        data=create_edge_table(edges),
        pred_data=table,
        on="id",
        **options,
    )
    table = table.append_column("truth", pa.array([truth[value] for value in labels]))
    assert results == {
        name: type(result)(**vars(result) | {"rules": results[name].rules})
        for name, result in dp.compare("truth", ["label", "part"], data=table, **options).items()
    }


@pytest.mark.parametrize("shape", ["chain", "star", "reversed star"])
def test_skewed_graph_is_one_component_under_small_budget(shape):
    ids = np.arange(3000)
    left = ids[:-1] if shape == "chain" else np.zeros(2999, int)
    columns = (ids[1:], left) if shape == "reversed star" else (left, ids[1:])
    keywords = {
        "data": {"id": ids, "label": ids // 3},
        "pred_data": dict(zip("lrs", (*columns, np.ones(2999)), strict=True)),
        "on": "id",
        "engine_config": create_small_config(4000, max_window_size=700),
    }
    expected = (3000, 0, 3000 * 2999 // 2 - 3000, 0)
    assert dp.evaluate("label", SCORED_EDGES, **keywords).pairs == expected
    assert dp.sweep("label", SCORED_EDGES, **keywords).best().pairs == expected


def test_workers_agree_with_brute_force(client):
    labels, edges = generate_graph(8, 300, 400, "text")
    config = create_small_config(8000, max_window_size=120)
    keywords = create_keywords(labels, edges, scheduler=client, engine_config=config)
    result = dp.evaluate("label", dp.Edges("l", "r", "s", 0.5), **keywords)
    assert result.pairs == compute_expected_row(labels, label_components(labels, edges, 0.5)).pairs
    assert_curve_matches(dp.sweep("label", SCORED_EDGES, **keywords), labels, edges)


def write_inputs(directory, labels, edges):
    keywords = create_keywords(labels, edges, checkpoint=directory / "checkpoint")
    for name in "data", "pred_data":
        pq.write_table(keywords[name], path := directory / f"{name}.parquet", row_group_size=100)
        keywords[name] = path
    config = create_small_config(4000, max_window_size=120, checkpoint_task_count=3)
    return keywords | {"engine_config": config}


def interrupt_at(stage_name):
    def report_progress(name, fraction):
        if name == stage_name:
            raise KeyboardInterrupt

    return report_progress


@pytest.mark.parametrize("deleted_step", [None, 2, 3])
@pytest.mark.parametrize("stage_name", ["Finding components", "Counting"])
def test_checkpoint_resumes_with_any_finished_tasks(tmp_path, stage_name, deleted_step):
    labels, edges = generate_graph(9, 300, 400)
    keywords, pred = write_inputs(tmp_path, labels, edges), dp.Edges("l", "r", "s", 0.5)
    with pytest.raises(KeyboardInterrupt):
        dp.evaluate("label", pred, progress=interrupt_at(stage_name), **keywords)
    paths = sorted((tmp_path / "checkpoint").rglob("*.result"), key=lambda p: p.stat().st_mtime_ns)
    for path in paths[1::deleted_step] if deleted_step else ():
        path.unlink()
    result = dp.evaluate("label", pred, **keywords)
    assert result.run.resumed_tasks >= (1 if deleted_step else len(paths))
    assert result.pairs == compute_expected_row(labels, label_components(labels, edges, 0.5)).pairs


def test_checkpoint_of_other_thresholds_is_not_reused(tmp_path):
    labels, edges = generate_graph(10, 300, 400)
    keywords, progress = write_inputs(tmp_path, labels, edges), interrupt_at("Sweeping")
    for thresholds in None, [0.5]:
        with pytest.raises(KeyboardInterrupt):
            dp.sweep("label", SCORED_EDGES, thresholds=thresholds, progress=progress, **keywords)
    curve = dp.sweep("label", SCORED_EDGES, **keywords)
    assert curve.run.resumed_tasks
    assert_curve_matches(curve, labels, edges)


def test_lost_block_restarts_the_stage(monkeypatch):
    labels, edges = generate_graph(11, 200, 200)
    errors, find_roots = [BlockLostError("lost")], components.find_roots

    def fail_once(*arguments):
        if errors:
            raise errors.pop()
        return find_roots(*arguments)

    monkeypatch.setattr(components, "find_roots", fail_once)
    keywords = create_keywords(labels, edges, engine_config=SMALL_CONFIG)
    expected = compute_expected_row(labels, label_components(labels, edges))
    assert dp.evaluate("label", SCORED_EDGES, **keywords).pairs == expected.pairs
    assert not errors


def test_sweep_streams_the_edges_that_miss_every_threshold(monkeypatch):
    labels, edges = generate_graph(13, 100, 2000)
    byte_counts, argsort_edges = [], threshold_sweep.argsort_edges

    def record_size(words):
        byte_counts.append(words.nbytes)
        return argsort_edges(words)

    monkeypatch.setattr(threshold_sweep, "argsort_edges", record_size)
    keywords = create_keywords(labels, edges, unmatched="drop", engine_config=SMALL_CONFIG)
    (row,) = dp.sweep("label", SCORED_EDGES, thresholds=[0.8], **keywords).to_arrow().to_pylist()
    assert_row_matches(row, compute_expected_row(labels, label_components(labels, edges, 0.8)))
    assert max(byte_counts) <= SMALL_CONFIG.max_shard_limit
