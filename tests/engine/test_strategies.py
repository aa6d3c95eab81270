"""Strategies, thread counts and schedulers change no output, and the logger reports them."""

import logging
import re

import dask.array as da
import dask.config
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dask_pairs as dp
from dask_pairs.engine.config import Strategy
from tests.helpers.datasets import generate_noisy_labels, write_parts
from tests.helpers.engine import count_cells, create_small_config, write_join_job
from tests.helpers.oracle import assert_matches


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "dask_pairs")
    return caplog


@pytest.mark.parametrize("strategy", Strategy)
@pytest.mark.parametrize("scheduler", ["threads", "workers"])
def test_forced_strategy_is_used_and_exact(request, log, strategy, scheduler):
    truth, pred = generate_noisy_labels(20_000, 30)
    scheduler = request.getfixturevalue("client") if scheduler == "workers" else scheduler
    config = create_small_config(forced_strategy=strategy)
    result = dp.evaluate(truth, pred, explain=2, scheduler=scheduler, engine_config=config)
    assert_matches(result, count_cells(truth, pred), explain=2)
    assert f"strategy {strategy.name}" in log.text


@pytest.mark.parametrize("cluster_count", [20, 150, 400, 3000, 6000, 9000, 20_000])
@pytest.mark.parametrize("order", ["random", "sorted"])
@pytest.mark.parametrize("shuffle_memory_bytes", [10**6, 10**9])
def test_route_and_table_do_not_depend_on_the_thread_count(
    cluster_count, order, shuffle_memory_bytes
):
    truth, pred = generate_noisy_labels(60_000, cluster_count)
    rows = np.argsort(truth) if order == "sorted" else slice(None)
    # A real budget has at least four times the shard limit as shuffle memory.
    config = create_small_config(250_000, shuffle_memory_bytes, batch_bytes_per_thread=0)
    first_result, *other_results = (
        dp.evaluate(
            truth[rows], pred[rows], threads=thread_count, memory_limit="8GB", engine_config=config
        )
        for thread_count in (1, 2, 64)
    )
    assert other_results[-1].run.threads == 64
    for result in other_results:
        assert (result.summary, result.run.route) == (first_result.summary, first_result.run.route)
        assert result.table == first_result.table


@pytest.mark.parametrize("thread_count", [1, 2, 64])
def test_large_table_is_kept_without_spilling_at_any_thread_count(thread_count):
    truth = np.random.default_rng(0).permutation(4_500_000) // 3
    keywords = {"threads": thread_count, "memory_limit": "8GB"}
    result = dp.evaluate(truth, truth // 2, **keywords)
    assert (result.run.route, result.run.spilled_bytes) == ("tree", 0)
    assert (result.pairs.yy, result.pairs.yn) == (4_500_000, 0)
    assert len(result.table) == len(dp.contingency(truth, truth // 2, **keywords)) == 1_500_000


def test_spilled_job_reports_the_sharded_route_and_logs_its_steps(log, tmp_path):
    keywords, _ = write_join_job(tmp_path)
    config = create_small_config(8000)
    result = dp.evaluate(**keywords, threads=64, memory_limit="500MB", engine_config=config)
    assert result.run.route == "sharded"
    for pattern in "Lowering the thread count from 64", "Counting spilled", r"Repartitioning \d+":
        assert re.search(pattern, log.text)


def test_join_that_spills_a_small_table_reports_the_sharded_route(tmp_path):
    ids = np.arange(5000)
    data = write_parts(tmp_path, id=ids, t=ids % 2, p=ids % 3)
    config = create_small_config(20_000)
    run = dp.evaluate("t", "p", data=data, pred_data=data, on="id", engine_config=config).run
    assert (run.route, run.spilled_bytes > 0) == ("sharded", True)


@pytest.mark.parametrize("scheduler", ["threads", "workers"])
def test_progress_of_a_join_rises_to_one_in_each_stage(request, tmp_path, scheduler):
    scheduler = request.getfixturevalue("client") if scheduler == "workers" else scheduler
    fractions_by_stage = {}
    dp.evaluate(
        **write_join_job(tmp_path)[0],
        scheduler=scheduler,
        progress=lambda stage, fraction: fractions_by_stage.setdefault(stage, []).append(fraction),
        engine_config=create_small_config(8000),
    )
    assert "Sharding ids" in fractions_by_stage
    for fractions in fractions_by_stage.values():
        assert fractions == sorted(fractions)
        assert fractions[-1] == pytest.approx(1)


def test_dask_series_are_computed_only_on_the_requested_scheduler():
    def raise_error(*arguments, **keywords):
        raise AssertionError("The global scheduler was used.")

    truth, pred = generate_noisy_labels(100, 9)
    series = [dd.from_pandas(pd.Series(labels), 3) for labels in (truth, pred)]
    with dask.config.set(scheduler=raise_error):
        assert_matches(dp.evaluate(*series, scheduler="sync"), count_cells(truth, pred))


@pytest.mark.parametrize("collection", ["array", "dataframe"])
def test_dask_partitions_larger_than_a_shard_are_counted_on_workers(client, collection):
    ids = da.arange(60_000, chunks=30_000)
    ids = dd.from_dask_array(ids) if collection == "dataframe" else ids
    result = dp.evaluate(
        ids // 2, ids // 3, scheduler=client, engine_config=create_small_config(50_000)
    )
    assert_matches(result, count_cells(np.arange(60_000) // 2, np.arange(60_000) // 3))


def test_heavy_key_concentrated_in_one_file_is_detected_on_workers(client, tmp_path):
    truth, pred = np.r_[np.zeros(20_000, int), np.arange(200)], np.arange(20_200)
    paths = [
        write_parts(tmp_path / name, 1, t=truth[rows], p=pred[rows])
        for name, rows in {"a": slice(20_000), "b": slice(20_000, None)}.items()
    ]
    config = create_small_config(20_000, max_repartition_rounds=4)
    result = dp.evaluate("t", "p", data=paths, scheduler=client, engine_config=config)
    assert_matches(result, count_cells(truth, pred))


def test_join_of_many_dask_partitions_writes_at_most_one_file_per_task(tmp_path):
    ids, file_names = np.arange(30_000), set()
    frame = dd.from_pandas(pd.DataFrame({"id": ids, "t": ids // 2, "p": ids // 3}), 100)
    result = dp.evaluate(
        "t",
        "p",
        data=frame,
        pred_data=frame,
        on="id",
        scratch=tmp_path,
        progress=lambda *_: file_names.update(path.name for path in tmp_path.glob("*/*.blocks")),
        engine_config=create_small_config(20_000),
    )
    assert_matches(result, count_cells(ids // 2, ids // 3))
    assert 0 < len(file_names) < 3 * frame.npartitions


def test_deleted_shuffle_file_is_recomputed_and_logged(log, tmp_path):
    keywords, cells = write_join_job(tmp_path)
    deleted_paths = []

    def delete_files(stage, fraction):
        if stage == "Truth clusters" and not deleted_paths:
            deleted_paths.extend(tmp_path.glob("scratch/*/*.blocks"))
            for path in deleted_paths:
                path.unlink()

    result = dp.evaluate(
        **keywords,
        scratch=tmp_path / "scratch",
        progress=delete_files,
        engine_config=create_small_config(8000),
    )
    assert_matches(result, cells, explain=2)
    assert "Retrying the tasks whose output was lost" in log.text
