"""Time one threshold and all thresholds of an edge list, against DuckDB or Polars with SciPy."""

import argparse
import json
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import neg
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

import dask_pairs as dp
from benchmarks.measurement import get_core_count, warm_page_cache
from benchmarks.trials import Trial, format_trial_row, measure_call, run_trial_process

# The pair counts yy, yn and ny, by threshold.
type Answer = dict[str, list[int]]
# Both endpoints as row numbers of the truth, any similarities, and the true labels.
type IndexedEdges = tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None, NDArray[Any]]

THRESHOLD = 0.5
THRESHOLDS = [index / 20 for index in range(20)]
_FILE_ROWS = 2_500_000
_WARM_UP_EDGE_COUNT = 200_000


def ensure_edge_dataset(cache_directory: Path, edge_count: int) -> Path:
    """Return a directory with `truth` and `pairs`, and generate it if it is missing.

    There are two edges for each item, in random order. True clusters have 2, 4 or 8 items. Four
    fifths of the edges are within one, with similarities from 0.3 to 1. The others join random
    items, with similarities that are mostly lower. Nearly all similarities are distinct.
    """
    directory, item_count = cache_directory / f"edges.{edge_count}-rows", edge_count // 16 * 8

    def hash_ids(items: NDArray[np.int64]) -> NDArray[np.int64]:
        bits = items.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return ((bits ^ bits >> np.uint64(29)) * np.uint64(0xD6E8FEB86659FD93)).view(np.int64)

    def get_cluster_sizes(items: NDArray[np.int64]) -> NDArray[np.int64]:
        return 2 << (items >> 3) % 3

    def write_file(staged_directory: Path, name: str, start: int) -> None:
        random = np.random.default_rng(start)
        if name == "truth":
            # The multiplier is a prime, so this is a permutation.
            items = np.arange(start, min(start + _FILE_ROWS, item_count)) * 2654435761 % item_count
            columns = {"id": hash_ids(items), "entity": items & -get_cluster_sizes(items)}
        else:
            row_count = min(_FILE_ROWS, edge_count - start)
            left, random_ids = random.integers(item_count, size=(2, row_count))
            is_match, uniform_draws = random.random(row_count) < 0.8, random.random(row_count)
            right = np.where(
                is_match, left ^ random.integers(1, get_cluster_sizes(left)), random_ids
            )
            similarity = np.where(is_match, 1 - 0.7 * uniform_draws**2, 0.55 * uniform_draws**2)
            columns = {"l": hash_ids(left), "r": hash_ids(right), "s": similarity}
        pq.write_table(pa.table(columns), staged_directory / name / f"part-{start:012}.parquet")

    if not directory.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="_staging-", dir=cache_directory) as staging_name:
            staged_directory = Path(staging_name, "staged")
            for name, row_count in ("truth", item_count), ("pairs", edge_count):
                (staged_directory / name).mkdir(parents=True)
                with ThreadPoolExecutor(get_core_count()) as pool:
                    starts = range(0, row_count, _FILE_ROWS)
                    list(pool.map(partial(write_file, staged_directory, name), starts))
            staged_directory.rename(directory)
    return directory


def _get_keywords(directory: Path) -> dict[str, Any]:
    paths = {"data": directory / "truth", "pred_data": directory / "pairs"}
    return {**paths, "on": "id", "scratch": directory.parent, "whole_process": True}


def _run_evaluate(directory: Path, memory_limit: str | None = None) -> Answer:
    edges = dp.Edges("l", "r", "s", THRESHOLD)
    result = dp.evaluate("entity", edges, memory_limit=memory_limit, **_get_keywords(directory))
    return {str(THRESHOLD): [*result.pairs[:3]]}


def _run_sweep(directory: Path) -> Answer:
    curve = dp.sweep("entity", dp.Edges("l", "r", "s"), **_get_keywords(directory))
    curve.best()
    rows = [bisect_right(curve.columns.threshold, -value, key=neg) - 1 for value in THRESHOLDS]
    counts = np.stack(curve.count_pairs(curve.columns.take(np.array(rows)))[:3], axis=1)
    return dict(zip(map(str, THRESHOLDS), counts.tolist(), strict=True))


def _index_with_polars(directory: Path, threshold: float, needs_similarity: bool) -> IndexedEdges:
    import polars as pl

    truth = pl.read_parquet(directory / "truth")
    rows = truth.lazy().select("id", pl.int_range(pl.len(), dtype=pl.Int32).alias("row"))
    edges = (
        pl.scan_parquet(directory / "pairs")
        .filter(pl.col("s") >= threshold)
        .join(rows.rename({"row": "left"}), left_on="l", right_on="id")
        .join(rows.rename({"row": "right"}), left_on="r", right_on="id")
        .select("left", "right", *["s"] * needs_similarity)
        .collect(engine="streaming")
    )
    left, right, *similarities = (column.to_numpy() for column in edges)
    return left, right, next(iter(similarities), None), truth["entity"].to_numpy()


def _index_with_duckdb(directory: Path, threshold: float, needs_similarity: bool) -> IndexedEdges:
    import duckdb

    with duckdb.connect(config={"threads": get_core_count()}) as connection:
        connection.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false")
        truth = connection.read_parquet(str(directory / "truth" / "*")).fetchnumpy()
        row_numbers = np.arange(len(truth["id"]), dtype=np.int32)
        connection.register("items", pa.table({"id": truth["id"], "number": row_numbers}))
        connection.read_parquet(str(directory / "pairs" / "*")).create_view("pairs")
        edges = connection.execute(
            f"SELECT a.number AS l, b.number AS r {', s' * needs_similarity} FROM pairs "
            "JOIN items a ON l = a.id JOIN items b ON r = b.id WHERE s >= ?",
            [threshold],
        ).fetchnumpy()
    return edges["l"], edges["r"], edges.get("s"), truth["entity"]


def _run_peer(
    index_edges: Callable[..., IndexedEdges], thresholds: Sequence[float], directory: Path
) -> Answer:
    """Map the ids to row numbers once, and find and score the components at each threshold."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    def count_pairs(sizes: NDArray[Any]) -> int:
        return int(sizes @ (sizes - 1)) // 2

    left, right, similarities, labels = index_edges(directory, min(thresholds), len(thresholds) > 1)
    answer, shape, truth_pairs = {}, (len(labels),) * 2, count_pairs(np.bincount(labels))
    for threshold in thresholds:
        rows = slice(None) if similarities is None else np.flatnonzero(similarities >= threshold)
        endpoints = left[rows], right[rows]
        matrix = coo_array((np.ones(len(endpoints[0])), endpoints), shape=shape)
        # Repeated edges change no component, so this skips a sort.
        matrix.has_canonical_format = True
        components = connected_components(matrix.tocsr(), directed=False)[1]
        # NumPy's vectorized sort is faster here than a hash aggregation in either library.
        cells = np.sort(labels << 32 | components)
        yy = count_pairs(np.diff(np.flatnonzero(np.diff(cells, prepend=-1, append=-1))))
        answer[str(threshold)] = [yy, truth_pairs - yy, count_pairs(np.bincount(components)) - yy]
    return answer


TOOLS: dict[str, Callable[[Path], Answer]] = {
    "threshold": _run_evaluate,
    "threshold-2GB": partial(_run_evaluate, memory_limit="2GB"),
    "curve": _run_sweep,
    "polars": partial(_run_peer, _index_with_polars, [THRESHOLD]),
    "duckdb": partial(_run_peer, _index_with_duckdb, [THRESHOLD]),
    "polars-20": partial(_run_peer, _index_with_polars, THRESHOLDS),
    "duckdb-20": partial(_run_peer, _index_with_duckdb, THRESHOLDS),
}


def _run_trial(tool_name: str, warm_up_directory: Path, directory: Path) -> Trial:
    """Time one run, after one on a small dataset has loaded the libraries and kernels."""
    TOOLS[tool_name](warm_up_directory)
    return measure_call(partial(TOOLS[tool_name], directory))


def iter_result_lines(arguments: argparse.Namespace) -> Iterator[str]:
    """Yield a Markdown table. Raises RuntimeError if the pair counts of two tools differ."""
    yield "| edges | tool | seconds | CPU seconds | peak GB |\n|--:|---|--:|--:|--:|"
    warm_up_count = min(_WARM_UP_EDGE_COUNT, *arguments.edges)
    warm_up_directory = ensure_edge_dataset(arguments.data.resolve(), int(warm_up_count))
    for edge_count in map(int, arguments.edges):
        directory, expected = ensure_edge_dataset(arguments.data.resolve(), edge_count), {}
        warm_page_cache(directory)
        for tool_name in arguments.tools:
            result = run_trial_process(
                "benchmarks.edge_lists", tool_name, warm_up_directory, directory
            )
            for threshold, counts in result["answer"].items():
                if expected.setdefault(threshold, counts) != counts:
                    raise RuntimeError(
                        f"At {threshold}, {tool_name} counts {counts}, not {expected[threshold]}."
                    )
            yield format_trial_row(f"{edge_count:,}", tool_name, result)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.edge_lists", description=__doc__)
    add_argument = parser.add_argument
    add_argument("--edges", type=float, nargs="+", default=[1e7, 1e8], help="edge counts")
    add_argument("--tools", nargs="*", choices=TOOLS, default=[*TOOLS], help="none only generates")
    add_argument("--data", type=Path, default=Path(__file__).parent / "data", help="dataset cache")
    add_argument("--trial", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv)
    if arguments.trial:
        print(json.dumps(_run_trial(arguments.trial[0], *map(Path, arguments.trial[1:]))))
        return
    for line in iter_result_lines(arguments):
        print(line, flush=True)


if __name__ == "__main__":
    main()
