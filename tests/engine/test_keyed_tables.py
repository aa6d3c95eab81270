"""Tables that are merged and summarized by key equal a pure Python count."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import dask_pairs as dp
from dask_pairs.counting import aggregator, sparse_counts
from dask_pairs.counting.keyed_table import KeyedTable
from dask_pairs.engine.config import Strategy
from tests.helpers.datasets import generate_noisy_labels, write_parts
from tests.helpers.engine import create_small_config
from tests.helpers.oracle import UniqueLabel, assert_matches

ROW_COUNT = 1500
DISTRIBUTIONS = [
    lambda random, _: generate_noisy_labels(ROW_COUNT, 3, random.integers(99)),
    lambda random, _: generate_noisy_labels(ROW_COUNT, 40, random.integers(99)),
    lambda random, _: generate_noisy_labels(ROW_COUNT, 700, random.integers(99)),
    lambda _, indices: (indices // 20, (indices + 5 * (indices > 700)) // 20),
    lambda _, indices: (-(indices // 30), indices % 4),
    lambda random, indices: (indices % 5 + 300 * (indices > 1000), random.zipf(2, ROW_COUNT) % 900),
]
LABEL_CONVERTERS = [
    lambda ids: pa.array(ids, pa.int32()),
    lambda ids: pa.array(ids + 2**62),
    lambda ids: pa.array(ids * 2**50 - 7),
    lambda ids: pa.array(ids.astype(str)),
    lambda ids: pa.array([f"label {i}" for i in ids]).dictionary_encode(),
]


@pytest.fixture(params=["dense", "sparse"])
def summarized_tables(monkeypatch, request):
    """Aggregate inputs of any size, and return the list of summarized keyed tables."""
    monkeypatch.setattr(aggregator, "_MIN_AGGREGATION_ROWS", 0)
    monkeypatch.setattr(aggregator, "_SMALL_KEY_COUNT", 10**8)
    monkeypatch.setattr(aggregator, "_SMALL_CLUSTER_COUNT", 10**6)
    if request.param == "sparse":
        monkeypatch.setattr(aggregator, "_MAX_KEY_COUNT", 0)
        monkeypatch.setattr(sparse_counts, "_CHUNK_CELL_COUNT", 37)
    tables, iter_cells = [], KeyedTable.iter_coded_cells
    monkeypatch.setattr(
        KeyedTable, "iter_coded_cells", lambda table: tables.append(table) or iter_cells(table)
    )
    return tables


def evaluate_in_six_tasks(*arguments, max_shard_bytes=10**8, **keywords):
    config = create_small_config(max_shard_bytes)
    return dp.evaluate(*arguments, threads=6, memory_limit="16GB", engine_config=config, **keywords)


def compute_expected_cells(truth, pred, counts, noise=(), nulls="cluster"):
    cells = Counter()
    for t, p, count in zip(truth, pred, counts, strict=True):
        is_singleton = t is None and nulls == "singleton", p in noise
        if t is None and nulls == "drop":
            continue
        if not any(is_singleton):
            cells[t, p] += count
        for _ in range(count if any(is_singleton) else 0):
            cells[
                UniqueLabel() if is_singleton[0] else t, UniqueLabel() if is_singleton[1] else p
            ] += 1
    return +cells


@pytest.mark.parametrize("seed", range(90))
def test_keyed_tables_match_the_oracle_on_random_jobs(summarized_tables, tmp_path, seed):
    random = np.random.default_rng(seed)
    ids = DISTRIBUTIONS[seed % len(DISTRIBUTIONS)](random, np.arange(ROW_COUNT))
    truth, pred = (LABEL_CONVERTERS[random.integers(len(LABEL_CONVERTERS))](side) for side in ids)
    counts, rules, noise = np.ones(ROW_COUNT, int), {}, []
    if random.random() < 0.4:
        truth = truth.take(pa.array(range(ROW_COUNT), mask=random.random(ROW_COUNT) < 0.1))
        noise = [pred[0].as_py()]
        rules = {"nulls": random.choice(["cluster", "singleton", "drop"]), "pred_noise": noise}
    if random.random() < 0.4:
        counts = random.choice([0, 1, 3] if rules else [0, 1, 128, 256, 9999], ROW_COUNT)
    by = np.arange(ROW_COUNT) // 400 if seed % 2 else random.integers(0, 3, ROW_COUNT)
    data = write_parts(tmp_path, 9, 100, t=truth, p=pred, n=counts, by=by)
    count = "n" if counts.max() > 1 else None
    result = evaluate_in_six_tasks("t", "p", data=data, count=count, by="by", explain=2, **rules)
    assert summarized_tables
    for label, part in [(None, result), *result.slices.items()]:
        rows = np.flatnonzero((by == label) | (label is None))
        columns = (pa.array(column).take(rows).to_pylist() for column in (truth, pred, counts))
        assert_matches(part, compute_expected_cells(*columns, noise, rules.get("nulls")), explain=2)
    assert result.table.evaluate().summary == result.summary


@pytest.mark.parametrize("convert_labels", LABEL_CONVERTERS)
def test_table_and_saved_table_contain_every_cell(summarized_tables, tmp_path, convert_labels):
    truth, pred = map(convert_labels, generate_noisy_labels(ROW_COUNT, 30))
    cells = Counter(zip(truth.to_pylist(), pred.to_pylist(), strict=True))
    assert evaluate_in_six_tasks(truth, pred, save_table=tmp_path).table == cells
    assert summarized_tables
    assert dp.contingency("truth", "pred", data=tmp_path, count="count") == cells


@pytest.mark.parametrize("max_shard_bytes", [30_000, 100_000, 300_000])
def test_merged_tables_that_exceed_the_budget_stay_exact(summarized_tables, max_shard_bytes):
    truth, pred = np.random.default_rng(0).integers(0, 500, (2, 9000))
    cells = Counter(zip(truth.tolist(), pred.tolist(), strict=True))
    assert_matches(
        evaluate_in_six_tasks(truth, pred, explain=2, max_shard_bytes=max_shard_bytes),
        cells,
        explain=2,
    )


@pytest.mark.parametrize("strategy", [Strategy.KEYED_TREE, Strategy.RECORD_TREE])
@pytest.mark.parametrize("row_count", [1000, 1100, 1300, 3000])
def test_table_is_kept_up_to_the_same_size_under_each_strategy(
    summarized_tables, strategy, row_count
):
    truth, pred = np.divmod(np.arange(row_count) % 1000, 40)
    for max_table_bytes, is_kept in (24_000, True), (23_999, False):
        config = create_small_config(max_table_bytes=max_table_bytes, forced_strategy=strategy)
        result = dp.evaluate(truth, pred, threads=2, engine_config=config)
        assert (result.table is not None) == is_kept


def test_overflowing_squares_and_unlisted_items_are_exact(summarized_tables):
    truth, pred = (side.tolist() for side in generate_noisy_labels(ROW_COUNT, 5))
    counts = [2**40 + row for row in range(ROW_COUNT)]
    assert_matches(
        evaluate_in_six_tasks(truth, pred, count=counts),
        compute_expected_cells(truth, pred, counts),
    )
    cells = compute_expected_cells(truth, pred, [1] * ROW_COUNT) + Counter(
        {(UniqueLabel(), UniqueLabel()): 1}
    )
    assert_matches(evaluate_in_six_tasks(truth, pred, total_items=ROW_COUNT + 1), cells)


@pytest.mark.parametrize("convert_labels", LABEL_CONVERTERS)
@pytest.mark.parametrize("cluster_count", [20, 3000])
def test_keyed_tables_on_workers_match_the_oracle(client, tmp_path, convert_labels, cluster_count):
    config = create_small_config(10**7)
    truth, pred = map(convert_labels, generate_noisy_labels(30_000, cluster_count))
    data = write_parts(tmp_path, 4, t=truth, p=pred)
    cells = Counter(zip(truth.to_pylist(), pred.to_pylist(), strict=True))
    result = dp.evaluate("t", "p", data=data, scheduler=client, engine_config=config)
    assert_matches(result, cells)
    assert result.table == cells
