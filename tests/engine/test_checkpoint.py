"""A job resumes from its checkpoint, and never reuses a stale or corrupt task file."""

import json
import os
import shutil
import signal
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import dask_pairs as dp
from tests.helpers.datasets import generate_noisy_labels, write_parts
from tests.helpers.engine import (
    STAGE_NAMES,
    count_cells,
    create_small_config,
    run_python,
    write_join_job,
)
from tests.helpers.oracle import assert_matches

CONFIG = create_small_config(8000, checkpoint_task_count=4)
KILLED_SCRIPT = """
    import json, os, signal, sys
    import dask_pairs as dp
    from tests.helpers.engine import create_small_config

    def kill_process(stage, fraction):
        if stage == sys.argv[2] and fraction > 0.6:
            os.kill(os.getpid(), signal.SIGKILL)

    config = create_small_config(8000, checkpoint_task_count=4)
    dp.evaluate(**json.loads(sys.argv[1]), threads=1, progress=kill_process, engine_config=config)
"""


@pytest.fixture
def job(tmp_path):
    """The keywords and the cells of a checkpointed join."""
    keywords, cells = write_join_job(tmp_path)
    return keywords | {"checkpoint": str(tmp_path / "checkpoint")}, cells


def interrupt_job(keywords, target_stage="Predicted clusters", engine_config=CONFIG):
    """Run a job until `target_stage` is 60% complete, and return its task files."""

    def raise_at_stage(stage, fraction):
        if stage == target_stage and fraction > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dp.evaluate(
            **keywords, scheduler="sync", progress=raise_at_stage, engine_config=engine_config
        )
    return sorted(Path(keywords["checkpoint"]).glob("*/*.result"))


@pytest.mark.parametrize("stage", STAGE_NAMES)
def test_job_killed_at_any_stage_resumes_exactly_on_other_resources(job, client, tmp_path, stage):
    keywords, cells = job
    checkpoint, table_directory = tmp_path / "checkpoint", tmp_path / "table"
    keywords["save_table"] = str(table_directory)
    process = run_python(KILLED_SCRIPT, json.dumps(keywords), stage)
    assert process.returncode == -signal.SIGKILL, process.stderr
    shutil.copytree(checkpoint, tmp_path / "backup")
    for resources in (
        {"threads": 5, "engine_config": CONFIG},
        {"threads": 2, "engine_config": create_small_config(5000, checkpoint_task_count=4)},
        {"memory_limit": "1GB", "engine_config": create_small_config(checkpoint_task_count=4)},
        {"scheduler": client, "engine_config": CONFIG},
    ):
        result = dp.evaluate(**keywords, **resources)
        assert_matches(result, cells, explain=2)
        assert result.run.resumed_tasks > 0
        assert dp.contingency("truth", "pred", data=table_directory, count="count") == cells
        assert list(checkpoint.iterdir()) == []
        shutil.rmtree(table_directory)
        shutil.copytree(tmp_path / "backup", checkpoint, dirs_exist_ok=True)


def test_resumed_job_reuses_every_finished_task(job):
    keywords, _ = job
    task_files = interrupt_job(keywords)
    assert dp.evaluate(**keywords, engine_config=CONFIG).run.resumed_tasks == len(task_files) > 10


def test_job_killed_while_removing_its_checkpoint_recomputes_nothing(tmp_path, monkeypatch):
    truth, pred = generate_noisy_labels(20_000, 10_000)
    data = write_parts(tmp_path / "data", 8, t=truth, p=pred)
    keywords = {"truth": "t", "pred": "p", "data": data, "checkpoint": tmp_path / "checkpoint"}
    unlink, removed_paths = os.unlink, []

    def unlink_and_interrupt(path, **options):
        unlink(path, **options)
        removed_paths.append(path)
        if len(removed_paths) == 10:
            raise KeyboardInterrupt

    keywords["engine_config"] = create_small_config(30_000, checkpoint_task_count=8)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "unlink", unlink_and_interrupt)
        dp.evaluate(**keywords)
    result = dp.evaluate(**keywords)
    assert_matches(result, count_cells(truth, pred))
    assert result.run.spilled_bytes == 0 < result.run.resumed_tasks


def test_keyed_tables_resume_exactly(tmp_path):
    truth, pred = generate_noisy_labels(40_000, 20)
    data = write_parts(tmp_path / "data", 8, t=truth, p=pred)
    keywords = {"truth": "t", "pred": "p", "data": data, "checkpoint": tmp_path / "checkpoint"}
    config = create_small_config(checkpoint_task_count=4)
    task_files = interrupt_job(keywords, "Counting", config)
    result = dp.evaluate(**keywords, engine_config=config)
    assert_matches(result, count_cells(truth, pred))
    assert (result.run.route, result.run.resumed_tasks) == ("tree", len(task_files))


@pytest.mark.parametrize("scheduler", ["threads", "workers"])
@pytest.mark.parametrize(("cluster_count", "has_table"), [(300, True), (40_000, False)])
def test_blocks_of_small_tasks_are_written_once(
    request, tmp_path, cluster_count, has_table, scheduler
):
    # The records of each task fit in its memory, and those of all tasks do not until combined.
    truth = np.random.default_rng(0).integers(0, cluster_count, 40_000) << 40
    pred = np.random.default_rng(1).integers(0, 8, 40_000) + truth
    data = write_parts(tmp_path / "data", 16, t=truth, p=pred)
    keywords = {"truth": "t", "pred": "p", "data": data, "checkpoint": tmp_path / "checkpoint"}
    config = create_small_config(40_000, checkpoint_task_count=16)
    interrupt_job(keywords, "Truth clusters", config)
    scheduler = request.getfixturevalue("client") if scheduler == "workers" else scheduler
    result = dp.evaluate(**keywords, scheduler=scheduler, engine_config=config)
    assert_matches(result, count_cells(truth, pred))
    assert (result.table is not None) == has_table
    assert result.run.spilled_bytes < 16 * len(truth) / 2


@pytest.mark.parametrize(
    "changed_option",
    [
        {"truth_noise": -1},
        {"pred_ignore": 3},
        {"nulls": "drop"},
        {"explain": 1},
        {"truth": "id"},
        {"total_items": 7000},
    ],
    ids=str,
)
def test_changed_option_reuses_no_task(job, changed_option):
    keywords, _ = job
    task_files = interrupt_job(keywords)
    result = dp.evaluate(**keywords | changed_option, engine_config=CONFIG)
    assert result.run.resumed_tasks == 0
    assert result == dp.evaluate(**keywords | changed_option | {"checkpoint": None})
    assert all(path.exists() for path in task_files)


@pytest.mark.parametrize("dataset", ["data", "pred_data"])
def test_changed_input_of_the_same_size_reuses_no_task(job, dataset):
    keywords, _ = job
    path = Path(keywords[dataset], "part-3.parquet")
    table, options = pq.read_table(path), {"compression": "none", "use_dictionary": False}
    pq.write_table(table, path, **options)
    interrupt_job(keywords)
    size = path.stat().st_size
    pq.write_table(table.set_column(0, "id", [table["id"].to_numpy()[::-1]]), path, **options)
    assert path.stat().st_size == size
    result = dp.evaluate(**keywords, engine_config=CONFIG)
    assert result.run.resumed_tasks == 0
    assert result == dp.evaluate(**keywords | {"checkpoint": None})


@pytest.mark.parametrize(
    ("suffix", "corruption"),
    [
        *product([".blocks"], ["start", "middle", "truncated", "deleted"]),
        *product([".result"], ["start", "middle", "truncated", "empty"]),
    ],
)
@pytest.mark.parametrize("scheduler", ["threads", "workers"])
def test_corrupt_task_files_are_recomputed(job, request, suffix, corruption, scheduler):
    keywords, cells = job
    interrupt_job(keywords)
    for path in sorted(Path(keywords["checkpoint"]).glob(f"*/*{suffix}"))[::2]:
        content = bytearray(path.read_bytes())
        offsets = {"start": 16 if suffix == ".blocks" else 0, "middle": len(content) // 2}
        if corruption == "deleted":
            path.unlink()
        elif corruption in offsets:
            content[offsets[corruption]] ^= 1
            path.write_bytes(content)
        else:
            os.truncate(path, 0 if corruption == "empty" else len(content) // 2)
    scheduler = request.getfixturevalue("client") if scheduler == "workers" else scheduler
    result = dp.evaluate(**keywords, scheduler=scheduler, engine_config=CONFIG)
    assert_matches(result, cells, explain=2)
    assert result.run.resumed_tasks > 0


def test_concurrent_run_of_the_same_job_is_rejected(job):
    keywords, cells = job
    errors = []

    def start_second_run(stage, fraction):
        if stage == "Counting" and not errors:
            with pytest.raises(dp.InputError, match="Another process is running") as error:
                dp.evaluate(**keywords)
            errors.append(error)

    result = dp.evaluate(**keywords, progress=start_second_run, engine_config=CONFIG)
    assert_matches(result, cells, explain=2)
    assert errors


def test_in_memory_inputs_are_rejected(tmp_path):
    with pytest.raises(dp.InputError, match="checkpoint needs inputs that are given by path"):
        dp.evaluate(np.arange(4), np.arange(4), checkpoint=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_success_removes_only_the_files_of_the_job(job, tmp_path):
    keywords, _ = job
    interrupt_job(keywords)
    user_file = tmp_path / "checkpoint" / "notes.result"
    user_file.write_text("text")
    dp.evaluate(**keywords, engine_config=CONFIG)
    assert list(user_file.parent.iterdir()) == [user_file]
