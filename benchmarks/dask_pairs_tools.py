"""One tool per dask-pairs interface. Imports are local, so each tool loads only what it uses."""

import json
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

from benchmarks.job_spec import SIDES, Answer, JobSpec, ToolContext, prefix_keys
from benchmarks.peak_memory import get_process_peak_bytes

_CLI_ARGUMENTS = ("-m", "dask_pairs")
_WORKER_COUNT = 2
_CHUNK_ROWS = 5_000_000


def _select_comparable(pairs: Mapping[str, int], scores: Mapping[str, float]) -> Answer:
    """Return the values that a peer also computes."""
    return {**pairs, "adjusted_rand": scores["adjusted_rand"], "dice": scores["dice"]}


def _extract_answer(job: JobSpec, result: Any) -> Answer:
    """Compute all default scores of `result`, and record its run metadata in `job`."""
    job.metadata.update(route=result.run.route, spilled_bytes=result.run.spilled_bytes)
    answer = _select_comparable(result.pairs._asdict(), result.scores())
    for label, slice_result in result.slices.items():
        slice_answer = _select_comparable(slice_result.pairs._asdict(), slice_result.scores())
        answer |= prefix_keys(label, slice_answer)
    return answer


def _get_local_options(job: JobSpec) -> dict[str, Any]:
    """Return the `evaluate` keywords for threads. A memory limit covers the entire process."""
    options = {**job.options, "threads": job.thread_count, "scratch": job.scratch_directory}
    return options | ({"whole_process": True} if "memory_limit" in options else {})


def _evaluate_files(job: JobSpec, pred_column: str, options: Mapping[str, Any]) -> Answer:
    from dask_pairs import evaluate

    if job.layout == "volume":
        import numpy as np

        volumes = (np.load(job.get_path(f"{side}.npy"), mmap_mode="r") for side in SIDES)
        result = evaluate(*volumes, **options)
    elif job.layout == "join":
        truth_path, pred_path = map(job.get_path, SIDES)
        options = {"on": "id", **options}
        result = evaluate("label", "label", data=truth_path, pred_data=pred_path, **options)
    else:
        result = evaluate("truth", pred_column, data=job.data_directory, **options)
    return _extract_answer(job, result)


def prepare_separate_calls(job: JobSpec) -> ToolContext:
    options = _get_local_options(job)
    yield lambda: job.score_candidates(lambda column: _evaluate_files(job, column, options))


def prepare_files(job: JobSpec) -> ToolContext:
    import dask_pairs as dp

    def compare_candidates() -> Answer:
        options = _get_local_options(job)
        results = dp.compare("truth", list(job.pred_columns), data=job.data_directory, **options)
        return job.score_candidates(lambda column: _extract_answer(job, results[column]))

    yield from [compare_candidates] if len(job.pred_columns) > 1 else prepare_separate_calls(job)


def _score_column_pairs(job: JobSpec, get_result: Callable[[str, str], Any]) -> Answer:
    """Merge the answers of all pairs of `job.pred_columns`; the first has no key prefix."""
    answer: Answer = {}
    for truth, pred in combinations(job.pred_columns, 2):
        pair_answer = _extract_answer(job, get_result(truth, pred))
        answer |= prefix_keys(f"{truth}.{pred}", pair_answer) if answer else pair_answer
    return answer


def prepare_pairwise(job: JobSpec) -> ToolContext:
    from dask_pairs import pairwise

    def score_all_pairs() -> Answer:
        results = pairwise(job.pred_columns, data=job.data_directory, **_get_local_options(job))
        return _score_column_pairs(job, lambda *pair: results[pair])

    yield score_all_pairs


def prepare_separate_pairs(job: JobSpec) -> ToolContext:
    from dask_pairs import evaluate

    options = {"data": job.data_directory, **_get_local_options(job)}
    yield lambda: _score_column_pairs(job, lambda *pair: evaluate(*pair, **options))


def prepare_scores_only(job: JobSpec) -> ToolContext:
    excluded_names = "explain", "by", "confidence"
    options = {name: value for name, value in job.options.items() if name not in excluded_names}
    yield from prepare_files(replace(job, options=options))


def prepare_arrays(job: JobSpec) -> ToolContext:
    from dask_pairs import evaluate

    columns, options = job.load_arrays(), _get_local_options(job)
    yield lambda: _extract_answer(job, evaluate(columns["truth"], columns["pred"], **options))


def prepare_ami(job: JobSpec) -> ToolContext:
    from dask_pairs import evaluate

    columns, name = job.load_arrays(), "adjusted_mutual_info"
    options = {**_get_local_options(job), "count": columns.get("count")}
    yield lambda: {name: evaluate(columns["truth"], columns["pred"], **options).score(name)}


def prepare_metrics(job: JobSpec) -> ToolContext:
    from dask_pairs.metrics import adjusted_rand_score

    columns = job.load_arrays()
    yield lambda: {"adjusted_rand": adjusted_rand_score(columns["truth"], columns["pred"])}


def prepare_clustering_metric(job: JobSpec) -> ToolContext:
    from dask_pairs import ClusteringMetric

    columns = job.load_arrays()

    def compute_scores() -> Answer:
        metric = ClusteringMetric(y_true=columns["truth"], y_pred=columns["pred"])
        return {"hubert_gamma": metric.HGS(), "adjusted_rand": metric.ARS(), "dice": metric.CDS()}

    yield compute_scores


def prepare_dask_array(job: JobSpec) -> ToolContext:
    import dask.array as da

    from dask_pairs import evaluate

    columns = job.load_arrays()
    truth, pred = (da.from_array(columns[side], chunks=_CHUNK_ROWS, name=False) for side in SIDES)
    yield lambda: _extract_answer(job, evaluate(truth, pred, **_get_local_options(job)))


def prepare_dask_dataframe(job: JobSpec) -> ToolContext:
    import dask.dataframe as dd

    from dask_pairs import evaluate

    def evaluate_dataframe() -> Answer:
        dataframe = dd.read_parquet(job.list_files())
        return _extract_answer(
            job, evaluate("truth", "pred", data=dataframe, **_get_local_options(job))
        )

    yield evaluate_dataframe


def prepare_workers(job: JobSpec, *, shares_scratch: bool) -> ToolContext:
    """Start two loopback workers that divide the job's threads and memory limit equally.

    With `shares_scratch` they use one scratch directory. Otherwise each uses its own, and shuffle
    blocks are transferred over TCP.
    """
    from dask.utils import parse_bytes
    from distributed import Client, LocalCluster, SchedulerPlugin

    class WorkerRemovalRecorder(SchedulerPlugin):
        def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
            removed_workers.append(worker)

    removed_workers: list[str] = []
    options = dict(job.options)
    memory_limit = options.pop("memory_limit", None)
    if shares_scratch:
        options["scratch"] = job.scratch_directory
    else:
        # Internal API: by default, workers on one machine read each other's files.
        from dask_pairs.engine.config import EngineConfig

        options["engine_config"] = EngineConfig(read_peer_files=False)
    start_time = time.perf_counter()
    with (
        LocalCluster(
            n_workers=_WORKER_COUNT,
            threads_per_worker=max(1, job.thread_count // _WORKER_COUNT),
            memory_limit=parse_bytes(memory_limit) // _WORKER_COUNT if memory_limit else "auto",
            local_directory=job.scratch_directory,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scheduler.add_plugin(WorkerRemovalRecorder())
        job.metadata["cluster_start_seconds"] = time.perf_counter() - start_time
        yield lambda: _evaluate_files(job, "pred", {**options, "scheduler": client})
        job.metadata["restart_count"] = len(removed_workers)
        job.metadata["worker_peak_bytes"] = list(client.run(get_process_peak_bytes).values())


def _run_score_command(job: JobSpec, **environment: str) -> Answer:
    options = {**job.options, "threads": job.thread_count, "scratch": job.scratch_directory}
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in options.items())
    arguments = (*_CLI_ARGUMENTS, "score", *job.score_arguments, *flags, "--format=json")
    output = json.loads(job.run_python(*arguments, **environment))
    return _select_comparable(output["pairs"], output["scores"])


def prepare_cli(job: JobSpec) -> ToolContext:
    yield lambda: _run_score_command(job)


def prepare_cli_with_empty_cache(job: JobSpec) -> ToolContext:
    yield lambda: _run_score_command(
        job, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=job.scratch_directory)
    )


def _run_without_answer(job: JobSpec, *arguments: str) -> Answer:
    job.run_python(*arguments)
    return {}


def prepare_cli_help(job: JobSpec) -> ToolContext:
    yield lambda: _run_without_answer(job, *_CLI_ARGUMENTS, "--help")


def prepare_import(job: JobSpec) -> ToolContext:
    yield lambda: _run_without_answer(job, "-c", "import dask_pairs")
