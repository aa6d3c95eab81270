"""Task counts grow linearly with the data, and a dry run bounds the real job."""

import numpy as np
import pytest

import dask_pairs as dp
from dask_pairs.api import describe_plan
from tests.helpers.datasets import generate_noisy_labels, write_parts
from tests.helpers.engine import count_cells, create_small_config, write_join_job
from tests.helpers.oracle import assert_matches


@pytest.fixture
def graph_sizes(client, monkeypatch):
    """The task count of each graph that `client` receives."""
    sizes, get = [], client.get

    def record_graph(graph, *arguments, **keywords):
        if not any(key[0].startswith("planning") for key in graph):
            sizes.append(len(graph))
        return get(graph, *arguments, **keywords)

    monkeypatch.setattr(client, "get", record_graph)
    return sizes


def describe_job(truth, pred, **keywords):
    return describe_plan(truth, {"pred": pred}, keywords)


def test_task_count_is_linear_in_the_input_task_count(client, graph_sizes, tmp_path):
    # Each file is one input task and fills one shard.
    config, task_counts = create_small_config(2400, max_task_bytes=1600), {}
    for file_count in 40, 200:
        truth, pred = generate_noisy_labels(100 * file_count, 20 * file_count)
        data = write_parts(tmp_path / str(file_count), file_count, t=truth, p=pred)
        keywords = {"data": data, "scheduler": client, "engine_config": config}
        graph_sizes.clear()
        assert_matches(dp.evaluate("t", "p", **keywords), count_cells(truth, pred))
        assert graph_sizes[0] > file_count
        task_counts[file_count] = np.array(
            [sum(graph_sizes), describe_job("t", "p", **keywords).task_count]
        )
    assert all(task_counts[200] < 1500)
    assert all(task_counts[200] <= 6 * task_counts[40])


@pytest.mark.parametrize("row_count", [10**6, 10**8, 10**9])
def test_planned_task_count_is_linear_at_any_size(row_count):
    small_plan, large_plan = (
        describe_job(*[np.broadcast_to(0, size)] * 2, threads=16, memory_limit="32GB")
        for size in (row_count, 5 * row_count)
    )
    assert large_plan.task_count <= 6 * small_plan.task_count


@pytest.mark.parametrize(
    "job",
    ["distinct", "text", "sliced", "heavy truth", "heavy pred", "heavy both", "join", "unmatched"],
)
def test_plan_bounds_the_tasks_and_the_scratch_space_of_the_job(client, graph_sizes, tmp_path, job):
    ids = np.random.default_rng(0).permutation(20_000)
    zeros = np.zeros_like(ids)
    truth, pred = {
        "text": ([f"{'label ' * 12}{index}" for index in ids], ids),
        "heavy truth": (zeros, ids << 40),
        "heavy pred": (ids << 40, zeros),
        "heavy both": (ids * (ids % 2), ids * (1 - ids % 2)),
    }.get(job, (ids, ids))
    data = write_parts(tmp_path / "data", 8, id=ids, t=truth, p=pred, by=ids % 3)
    keywords = {"truth": "t", "pred": "p", "data": data, "by": "by" if job == "sliced" else None}
    if job == "join":
        keywords, _ = write_join_job(tmp_path, 20_000)
    if job == "unmatched":
        pred_data = write_parts(tmp_path / "pred", id=ids + 19_999, p=ids)
        keywords |= {"pred_data": pred_data, "on": "id", "unmatched": "singleton"}
    keywords |= {"scheduler": client, "engine_config": create_small_config(60_000)}
    plan = describe_job(**keywords)
    graph_sizes.clear()
    spilled_bytes = dp.evaluate(**keywords).run.spilled_bytes
    assert spilled_bytes <= plan.scratch_bytes <= 8 * spilled_bytes
    if job in ("distinct", "sliced"):  # The others repartition, and those tasks are not predicted.
        assert sum(graph_sizes) <= plan.task_count <= 2 * sum(graph_sizes)


def test_shard_size_grows_with_the_input_so_that_reads_stay_large():
    labels = np.broadcast_to(0, 10**11)
    plan = describe_job(labels, labels, threads=4, memory_limit="16GB")
    shard_count = 16 * plan.row_count / plan.max_shard_bytes
    assert plan.max_shard_bytes / shard_count > 30_000
    assert plan.thread_count == 4
