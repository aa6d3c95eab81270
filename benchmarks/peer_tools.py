"""The peers, each with the fastest exact query that we found for it.

They compute only pair counts, from the sums of size * (size - 1) over cells and clusters, and do
not validate their input. No sum overflows below three billion rows.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.job_spec import SIDES, Answer, JobSpec, ToolContext, compute_answer, prefix_keys

# The grouping keys of cells, truth clusters and predicted clusters.
_GROUPING_LEVELS = (SIDES, ("truth",), ("pred",))
_DUCKDB_SCRIPT = """
import duckdb, json, sys
connection = duckdb.connect(config=json.loads(sys.argv[1]))
connection.execute("SET enable_progress_bar = false")
print(json.dumps(connection.execute(sys.argv[2]).fetchall()))
"""


def _get_slice_keys(job: JobSpec) -> list[tuple[str, ...]]:
    """Return the extra grouping keys: none for the total, then the `by` column if it is set."""
    return [(), (job.options["by"],)] if "by" in job.options else [()]


def _convert_rows_to_answer(rows: Sequence[Sequence[Any]]) -> Answer:
    """Convert (item count, ordered pair count, slice label) rows in `_GROUPING_LEVELS` order."""
    item_counts, ordered_pair_counts = {}, defaultdict(list)
    for item_count, ordered_pair_count, label in rows:
        item_counts[label] = item_count
        ordered_pair_counts[label].append(ordered_pair_count or 0)
    answer: Answer = {}
    for label, item_count in item_counts.items():
        slice_answer = compute_answer(item_count, *ordered_pair_counts[label])
        answer |= slice_answer if label is None else prefix_keys(label, slice_answer)
    return answer


def _build_duckdb_config(job: JobSpec) -> dict[str, Any]:
    config = {"threads": job.thread_count, "temp_directory": job.scratch_directory}
    if "memory_limit" in job.options:
        config["memory_limit"] = job.options["memory_limit"]
    return config | {"preserve_insertion_order": False}


def _build_duckdb_query(job: JobSpec, relation: str) -> str:
    """Return the query over `relation`, which has the columns `truth` and `pred`.

    Grouping sets were as fast as a materialized cell table, a packed key and perfect hashing.
    """
    grouping_sets = ", ".join(
        f"({', '.join(keys + level)})"
        for keys in _get_slice_keys(job)
        for level in _GROUPING_LEVELS
    )
    # A singleton is in no pair, so null and noise labels are only excluded from the sums.
    has_pairs = "true"
    if "nulls" in job.options:
        has_pairs += " AND (grouping(truth) = 1 OR truth IS NOT NULL)"
    if "pred_noise" in job.options:
        has_pairs += f" AND pred IS DISTINCT FROM {job.options['pred_noise']}"
    return f"""
        SELECT sum(size), sum(size * (size - 1)) FILTER (has_pairs), label
        FROM (
            SELECT count(*) AS size, grouping(truth, pred) AS level,
                {job.options.get("by", "NULL")} AS label, {has_pairs} AS has_pairs
            FROM {relation} GROUP BY GROUPING SETS ({grouping_sets})
        ) GROUP BY level, label ORDER BY level"""


def _build_duckdb_file_relation(job: JobSpec, pred_column: str) -> str:
    def build_scan(subdirectory: str = "") -> str:
        pattern = os.path.join(job.get_path(subdirectory), "part-*").replace("'", "''")
        if job.layout == "tsv":
            # Declared integer columns are faster than the text labels that dask-pairs supports.
            types = "{'truth': 'INTEGER', 'pred': 'INTEGER'}"
            return f"read_csv('{pattern}', delim='\t', header=true, columns={types})"
        return f"read_parquet('{pattern}')"

    if job.layout == "join":
        id_columns = ", ".join(job.options.get("on", ["id"]))
        join = f"{build_scan('truth')} a JOIN {build_scan('pred')} b USING ({id_columns})"
        return f"(SELECT a.label AS truth, b.label AS pred FROM {join})"
    return f"(SELECT * REPLACE ({pred_column} AS pred) FROM {build_scan()})"


def prepare_duckdb_relation(job: JobSpec, get_relation: Callable[[Any, str], str]) -> ToolContext:
    import duckdb

    with duckdb.connect(config=_build_duckdb_config(job)) as connection:
        connection.execute("SET enable_progress_bar = false")

        def count_pairs(pred_column: str) -> Answer:
            query = _build_duckdb_query(job, get_relation(connection, pred_column))
            return _convert_rows_to_answer(connection.execute(query).fetchall())

        yield lambda: job.score_candidates(count_pairs)


def prepare_duckdb_files(job: JobSpec) -> ToolContext:
    yield from prepare_duckdb_relation(
        job, lambda _, column: _build_duckdb_file_relation(job, column)
    )


def prepare_duckdb_arrays(job: JobSpec) -> ToolContext:
    columns = job.load_arrays()

    def register_arrays(connection: Any, pred_column: str) -> str:
        connection.register("labels", columns)
        return "labels"

    yield from prepare_duckdb_relation(job, register_arrays)


def prepare_duckdb_process(job: JobSpec) -> ToolContext:
    """Each run is a new Python process that only imports DuckDB and executes the query."""
    query = _build_duckdb_query(job, _build_duckdb_file_relation(job, "pred"))
    arguments = ("-c", _DUCKDB_SCRIPT, json.dumps(_build_duckdb_config(job)), query)
    yield lambda: _convert_rows_to_answer(json.loads(job.run_python(*arguments)))


def prepare_polars_frame(job: JobSpec, scan_labels: Callable[[str], Any]) -> ToolContext:
    """One streaming plan with shared cells was faster than collecting them, or three scans."""
    import polars as pl

    size, cell_keys = pl.col("len"), _get_slice_keys(job)[-1] + SIDES
    size_uint64 = size.cast(pl.UInt64)
    has_pairs = {}
    if "nulls" in job.options:
        has_pairs["truth"] = pl.col("truth").is_not_null()
    if "pred_noise" in job.options:
        has_pairs["pred"] = pl.col("pred") != job.options["pred_noise"]

    def build_sum_plan(cells: Any, slice_keys: tuple[str, ...], level: tuple[str, ...]) -> Any:
        keys = slice_keys + level
        groups = cells if keys == cell_keys else cells.group_by(keys).agg(size.sum())
        ordered_pairs = size_uint64 * (size_uint64 - 1)
        for side in has_pairs.keys() & level:
            ordered_pairs *= has_pairs[side]
        totals = {"item_count": size_uint64.sum(), "ordered_pair_count": ordered_pairs.sum()}
        if slice_keys:
            return groups.group_by(slice_keys).agg(**totals).select(*totals, *slice_keys)
        return groups.select(**totals, label=None)

    def count_pairs(pred_column: str) -> Answer:
        cells = scan_labels(pred_column).group_by(cell_keys).len()
        plans = [
            build_sum_plan(cells, slice_keys, level)
            for slice_keys in _get_slice_keys(job)
            for level in _GROUPING_LEVELS
        ]
        frames = pl.collect_all(plans, engine="streaming")
        return _convert_rows_to_answer([row for frame in frames for row in frame.rows()])

    yield lambda: job.score_candidates(count_pairs)


def prepare_polars_files(job: JobSpec) -> ToolContext:
    import polars as pl

    def scan_labels(pred_column: str) -> Any:
        if job.layout == "join":
            truth, pred = (pl.scan_parquet(job.list_files(s)).rename({"label": s}) for s in SIDES)
            return truth.join(pred, on=job.options.get("on", "id"))
        paths = job.list_files()
        if job.layout == "tsv":
            return pl.scan_csv(paths, separator="\t", schema=dict.fromkeys(SIDES, pl.Int32))
        return pl.scan_parquet(paths).select("truth", *_get_slice_keys(job)[-1], pred=pred_column)

    yield from prepare_polars_frame(job, scan_labels)


def prepare_polars_arrays(job: JobSpec) -> ToolContext:
    import polars as pl

    columns = job.load_arrays()
    yield from prepare_polars_frame(job, lambda _: pl.LazyFrame(columns))


def prepare_dask_groupby(job: JobSpec) -> ToolContext:
    """An unsorted tree reduction was twice as fast as the default, and equal to a packed key."""
    import dask.dataframe as dd

    def count_pairs() -> Answer:
        groups = dd.read_parquet(job.list_files()).groupby(list(SIDES), sort=False)
        cells = groups.size(split_out=1).compute(scheduler="threads", num_workers=job.thread_count)
        marginals = (cells.groupby(level=side, sort=False).sum() for side in SIDES)
        ordered_pair_counts = ((sizes * (sizes - 1)).sum() for sizes in (cells, *marginals))
        return compute_answer(cells.sum(), *ordered_pair_counts)

    yield count_pairs


def prepare_sklearn_files(job: JobSpec) -> ToolContext:
    from sklearn.metrics.cluster import pair_confusion_matrix

    def count_pairs() -> Answer:
        columns = job.load_arrays()
        (_, ny), (yn, yy) = pair_confusion_matrix(columns["truth"], columns["pred"]).tolist()
        return compute_answer(len(columns["truth"]), yy, yy + yn, yy + ny)

    yield count_pairs


def prepare_sklearn_arrays(job: JobSpec) -> ToolContext:
    from sklearn.metrics import adjusted_rand_score

    columns = job.load_arrays()
    yield lambda: {"adjusted_rand": adjusted_rand_score(columns["truth"], columns["pred"])}


def prepare_sklearn_ami(job: JobSpec) -> ToolContext:
    from sklearn.metrics import adjusted_mutual_info_score

    truth, pred = job.load_arrays().values()
    yield lambda: {"adjusted_mutual_info": adjusted_mutual_info_score(truth, pred)}


def prepare_skimage(job: JobSpec, *, times_renumbering: bool) -> ToolContext:
    """scikit-image indexes by label, so 64-bit ids are renumbered, with pandas for speed."""
    import pandas as pd
    from skimage.metrics import adapted_rand_error

    def renumber_labels() -> list[Any]:
        return [pd.factorize(labels)[0] for labels in volumes]

    def compute_dice() -> Answer:
        error, _, _ = adapted_rand_error(*renumbered or renumber_labels(), ignore_labels=())
        return {"dice": 1 - float(error)}

    volumes = job.load_arrays().values()
    renumbered = None if times_renumbering else renumber_labels()
    yield compute_dice


def prepare_pyarrow_read(job: JobSpec) -> ToolContext:
    """Decode every column without counting: the lower bound for a tool that uses pyarrow."""
    from concurrent.futures import ThreadPoolExecutor

    import pyarrow.parquet as pq

    def read_file(path: str) -> None:
        footer = pq.read_metadata(path)
        first_group = footer.row_group(0)
        # Dictionary reads are fastest for strings, unless the writer fell back to plain encoding.
        is_dictionary_encoded = first_group.total_byte_size < 8 * first_group.num_rows
        dictionary_columns = footer.schema.names if is_dictionary_encoded else None
        with pq.ParquetFile(path, metadata=footer, read_dictionary=dictionary_columns) as file:
            for _ in file.iter_batches(use_threads=False):
                pass

    def read_files() -> Answer:
        with ThreadPoolExecutor(job.thread_count) as pool:
            list(pool.map(read_file, job.list_files()))
        return {}

    yield read_files
