"""Both routes and every scheduler give the table of a pure Python count."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_pairs as dp
from dask_pairs.records import group_by as grouping
from dask_pairs.records import skew
from tests.helpers.datasets import generate_noisy_labels, write_parts
from tests.helpers.engine import count_cells, create_small_config
from tests.helpers.oracle import assert_matches, count_pairs_brute_force

LABEL_CONVERTERS = {
    "small": lambda ids: ids.astype(np.int32) - 5,
    "scattered": lambda ids: ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15),
    "multiples": lambda ids: ids << 32,
    "numerals": lambda ids: np.where(ids % 9, ids.astype(str), "0" + ids.astype(str)),
    "text": lambda ids: np.array([f"é{i}" * (i % 23) + str(i) for i in ids.tolist()], object),
}


def create_distributions(row_count):
    random, indices = np.random.default_rng(1), np.arange(row_count)
    heavy_key_labels = np.where(random.random(row_count) < 0.5, 0, indices // 3 + 1)
    return {
        "noisy": generate_noisy_labels(row_count, row_count // 5),
        "heavy truth": (heavy_key_labels, indices),
        "heavy pred": (indices, heavy_key_labels),
        "heavy cell": (heavy_key_labels, heavy_key_labels),
        "singletons": (indices, indices[::-1]),
        "zipf": (random.zipf(1.3, row_count) % row_count, random.zipf(1.3, row_count) % row_count),
        "sorted": (indices // 5, (indices + 2) // 7),
        "few against singletons": (indices % 3, indices),
    }


ROWS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=60)


@given(
    ROWS, st.sampled_from([200, 1000, 10**8]), st.sampled_from(list(LABEL_CONVERTERS)), st.randoms()
)
def test_pairs_ignore_route_names_order_and_side(rows, max_shard_bytes, label_kind, random):
    config = create_small_config(max_shard_bytes * (20 if label_kind == "text" else 1))
    yy, yn, ny, nn = count_pairs_brute_force(*zip(*rows, strict=True))
    random.shuffle(rows)
    truth, pred = np.array(rows).T
    truth = LABEL_CONVERTERS[label_kind](truth)
    assert dp.evaluate(truth, pred, engine_config=config).pairs == (yy, yn, ny, nn)
    assert dp.evaluate(pred, truth, scheduler="sync", engine_config=config).pairs == (
        yy,
        ny,
        yn,
        nn,
    )


@settings(max_examples=15)
@given(ROWS, st.integers(1, 9), st.integers(1, 20))
def test_pairs_ignore_partitioning(tmp_path_factory, rows, file_count, row_group_size):
    truth, pred = zip(*rows, strict=True)
    data = write_parts(
        tmp_path_factory.mktemp("parts"), file_count, row_group_size, t=truth, p=pred
    )
    assert dp.evaluate(
        "t", "p", data=data, engine_config=create_small_config()
    ).pairs == count_pairs_brute_force(truth, pred)


@pytest.mark.parametrize("label_kind", LABEL_CONVERTERS)
@pytest.mark.parametrize("distribution", create_distributions(10))
def test_routes_agree_on_skewed_distributions(distribution, label_kind):
    truth, pred = map(LABEL_CONVERTERS[label_kind], create_distributions(3000)[distribution])
    cells = count_cells(truth, pred)
    tree_result = dp.evaluate(truth, pred, explain=4)
    assert_matches(tree_result, cells, explain=4)
    config = create_small_config(20_000 if label_kind == "text" else 4000, 20_000)
    sharded_result = dp.evaluate(truth, pred, explain=4, engine_config=config)
    assert (tree_result.run.route, sharded_result.run.route) == ("tree", "sharded")
    assert sharded_result.run.spilled_bytes > 0 == tree_result.run.spilled_bytes
    assert sharded_result == tree_result


@pytest.mark.parametrize("label_kind", ["scattered", "text"])
@pytest.mark.parametrize("distribution", ["noisy", "heavy truth", "heavy cell"])
def test_routes_agree_on_workers(client, tmp_path, distribution, label_kind):
    truth, pred = map(LABEL_CONVERTERS[label_kind], create_distributions(2000)[distribution])
    data = write_parts(tmp_path, 4, 250, t=truth, p=pred)
    tree_result = dp.evaluate("t", "p", data=data, explain=3, scheduler=client)
    assert_matches(tree_result, count_cells(truth, pred), explain=3)
    assert tree_result == dp.evaluate("t", "p", data=data, explain=3, scheduler="sync")
    config = create_small_config(25_000 if label_kind == "text" else 6000, max_shard_count=3)
    sharded_result = dp.evaluate(
        "t", "p", data=data, explain=3, scheduler=client, engine_config=config
    )
    assert (sharded_result.run.route, sharded_result.run.scheduler) == ("sharded", "distributed")
    assert sharded_result == tree_result


@pytest.mark.parametrize("label", [0, 1, -1])
def test_heavy_key_is_detected_in_any_shard(client, label):
    config = create_small_config(30_000, cached_shard_bytes=2000, max_repartition_rounds=4)
    truth, pred = np.full(6000, label), np.arange(6000)
    truth[::10] = pred[::10]
    assert_matches(
        dp.evaluate(truth, pred, scheduler=client, engine_config=config), count_cells(truth, pred)
    )


def test_small_shards_on_workers_join_slice_and_explain(client, tmp_path):
    truth, pred = generate_noisy_labels(3000, 600)
    ids = np.arange(3000)
    truth_data = write_parts(tmp_path / "gold", id=ids, t=truth, by=ids % 2)
    pred_data = write_parts(tmp_path / "run", id=ids[::-1], p=pred[::-1])
    config = create_small_config(40_000, cached_shard_bytes=5000)
    keywords = {"on": "id", "by": "by", "explain": 2, "scheduler": client}
    result = dp.evaluate(
        "t", "p", data=truth_data, pred_data=pred_data, **keywords, engine_config=config
    )
    assert result.run.route == "sharded"
    assert_matches(result, count_cells(truth, pred), explain=2)
    assert_matches(result.slices[1], count_cells(truth[1::2], pred[1::2]), explain=2)


def test_labels_longer_than_estimated_are_repartitioned_on_workers(client, tmp_path):
    ids = np.arange(1500)
    truth = np.array([f"{i // 2:04000}" for i in ids], object)
    data = write_parts(tmp_path, 2, t=truth, p=ids // 3)
    config = create_small_config(500_000)
    result = dp.evaluate("t", "p", data=data, scheduler=client, engine_config=config)
    assert result.run.route == "sharded"
    assert_matches(result, count_cells(truth, ids // 3))


def test_cardinality_that_rises_in_later_files_is_sharded(tmp_path):
    truth = np.concatenate([np.arange(50_000) % 3, np.arange(10_000) // 2])
    pred = np.concatenate([np.arange(50_000) % 2, np.arange(10_000) // 3])
    config = create_small_config(30_000)
    result = dp.evaluate(
        "t", "p", data=write_parts(tmp_path, 12, t=truth, p=pred), engine_config=config
    )
    assert result.run.route == "sharded"
    assert_matches(result, count_cells(truth, pred))


@pytest.mark.parametrize("max_shard_bytes", [3000, 10**8])
def test_counts_whose_squares_overflow_64_bits_are_exact(max_shard_bytes):
    random = np.random.default_rng(2)
    truth, pred = generate_noisy_labels(600, 150)
    counts = 2 ** random.integers(0, 54, 600) * (random.random(600) < 0.9)
    cells = Counter()
    for t, p, count in zip(truth.tolist(), pred.tolist(), counts.tolist(), strict=True):
        cells[t, p] += count
    config = create_small_config(max_shard_bytes)
    assert_matches(
        dp.evaluate(truth, pred, count=counts, explain=3, engine_config=config), cells, explain=3
    )


def test_count_whose_negation_equals_a_header_word_is_exact():
    for count in 0x5AC3E7 << 40, 2**63 - 1:
        result = dp.evaluate([1], [2], count=[count])
        assert_matches(result, {(1, 2): count})


@pytest.mark.parametrize("max_shard_bytes", [6000, 10**8])
@pytest.mark.parametrize("by_type", [pa.int8(), pa.string()])
def test_candidates_and_slices_match_the_oracle(tmp_path, max_shard_bytes, by_type):
    truth, first_pred = generate_noisy_labels(1500, 200)
    truth[:600] = 7
    preds = {"a": first_pred, "b": LABEL_CONVERTERS["text"](np.arange(1500) % 700), "c": truth}
    by = pa.array([None if i % 11 == 0 else i % 3 for i in range(1500)]).cast(by_type)
    data = write_parts(tmp_path, t=truth, by=by, **preds)
    config = create_small_config(max_shard_bytes * 4)
    results = dp.compare("t", list(preds), data=data, by="by", explain=2, engine_config=config)
    assert list(results) == list(preds)
    for name, result in results.items():
        assert_matches(result, count_cells(truth, preds[name]), explain=2)
        assert list(result.slices) == [*sorted(by.drop_null().unique().to_pylist()), None]
        for label, slice_result in result.slices.items():
            is_in_slice = np.array([value == label for value in by.to_pylist()])
            assert_matches(
                slice_result, count_cells(truth[is_in_slice], preds[name][is_in_slice]), explain=2
            )


def test_wrong_pairs_sum_to_the_pair_counts():
    result = dp.evaluate(*generate_noisy_labels(2000, 50), explain=50)
    assert sum(cluster.wrong_pairs for cluster in result.splits) == result.pairs.yn
    assert sum(cluster.wrong_pairs for cluster in result.merges) == result.pairs.ny


def test_too_many_slices_are_rejected():
    ids = np.arange(1001)
    assert len(dp.evaluate(ids[1:], ids[1:], by=ids[1:]).slices) == 1000
    with pytest.raises(dp.DaskPairsError, match="more than 1,000 distinct"):
        dp.evaluate(ids, ids, by=ids)


def test_progress_is_monotonic_within_a_stage():
    config = create_small_config(4000)
    reports = []
    dp.evaluate(
        *generate_noisy_labels(3000, 600),
        progress=lambda *report: reports.append(report),
        engine_config=config,
    )
    fractions = [fraction for stage, fraction in reports if stage == "Counting"]
    assert fractions == sorted(fractions)
    assert fractions[-1] == pytest.approx(1)


@pytest.mark.parametrize("distribution", ["heavy truth", "heavy pred", "heavy cell", "zipf"])
@pytest.mark.parametrize("is_sliced", [False, True])
def test_heavy_keys_within_a_shard_are_counted_exactly(monkeypatch, distribution, is_sliced):
    monkeypatch.setattr(skew, "_MAX_BUCKET_WORDS", 100)
    monkeypatch.setattr(grouping, "_BUCKET_WORDS", 32)
    truth, pred = create_distributions(1500)[distribution]
    result = dp.evaluate(truth, pred, explain=3, by=np.zeros(1500, int) if is_sliced else None)
    assert_matches(result.slices[0] if is_sliced else result, count_cells(truth, pred), explain=3)
