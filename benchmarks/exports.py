"""Time `save_clusters` and `save_errors` on the workload `many`, against DuckDB's queries."""

import argparse
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.datasets import DATASETS, ensure_dataset
from benchmarks.measurement import get_core_count, warm_page_cache
from benchmarks.trials import Trial, format_trial_row, measure_call, run_trial_process

TOOLS = ("dask-pairs", "duckdb")
_WARM_UP_ROW_COUNT = 200_000
_SIDE_QUERY = """
    SELECT '{0}' AS side, {0} AS label, sum(n)::BIGINT AS size, count(*) AS parts,
        arg_max({1}, n) AS best_match, max(n) AS best_overlap,
        ((sum(n) * sum(n) - sum(n * n)) // 2)::BIGINT AS wrong_pairs
    FROM cells GROUP BY {0}"""
# DuckDB does less: it breaks ties arbitrarily, numbers rows within a file, and computes no score.
_QUERIES = {
    "save_clusters": f"""
        WITH cells AS MATERIALIZED (SELECT truth, pred, count(*) AS n FROM items GROUP BY ALL)
        {_SIDE_QUERY.format("truth", "pred")} UNION ALL {_SIDE_QUERY.format("pred", "truth")}""",
    "save_errors": """
        WITH splits AS (SELECT truth FROM items GROUP BY truth HAVING min(pred) < max(pred)),
            merges AS (SELECT pred FROM items GROUP BY pred HAVING min(truth) < max(truth))
        SELECT file_row_number AS row, items.truth, items.pred,
            splits.truth IS NOT NULL AS is_split, merges.pred IS NOT NULL AS is_merged
        FROM items LEFT JOIN splits USING (truth) LEFT JOIN merges USING (pred)
        WHERE splits.truth IS NOT NULL OR merges.pred IS NOT NULL""",
}
_CHECKSUM_COLUMNS = {
    "save_clusters": ("label", "size", "parts", "best_overlap", "wrong_pairs"),
    "save_errors": ("truth", "pred", "is_split", "is_merged"),
}


def _run_tool(
    tool: str, option: str, data_directory: Path, directory: Path, memory_limit: str
) -> None:
    """Write the export `option` of `data_directory` to `directory / option`."""
    output, thread_count = directory / option, get_core_count()
    if tool == "dask-pairs":
        import dask_pairs as dp

        keywords: dict[str, Any] = {option: output, "scratch": directory, "whole_process": True}
        dp.evaluate("truth", "pred", data=data_directory, memory_limit=memory_limit, **keywords)
        return
    import duckdb

    config: dict[str, Any] = {"threads": thread_count, "memory_limit": memory_limit}
    config |= {"temp_directory": str(directory / "spill"), "preserve_insertion_order": False}
    with duckdb.connect(config=config) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.read_parquet(str(data_directory / "part-*"), file_row_number=True).create_view(
            "items"
        )
        connection.execute(
            f"COPY ({_QUERIES[option]}) TO ? (FORMAT parquet, PER_THREAD_OUTPUT)", [str(output)]
        )


def _compute_checksum(option: str, directory: Path) -> list[int]:
    """Return the row count, and the sum of each column that both tools define identically."""
    import duckdb

    sums = ", ".join(f"sum({name}::HUGEINT)" for name in _CHECKSUM_COLUMNS[option])
    relation = duckdb.read_parquet(str(directory / option / "*.parquet"))
    return list(relation.aggregate(f"count(*), {sums}").fetchall()[0])


def _run_trial(
    tool: str, option: str, limit: str, warm_up_directory: str, data_directory: str
) -> Trial:
    """Time one run, after one on a small dataset has loaded the libraries and kernels."""
    with tempfile.TemporaryDirectory() as directory:
        _run_tool(tool, option, Path(warm_up_directory), Path(directory), limit)
    with tempfile.TemporaryDirectory() as directory:
        trial = measure_call(
            lambda: _run_tool(tool, option, Path(data_directory), Path(directory), limit)
        )
        return trial | {"checksum": _compute_checksum(option, Path(directory))}


def iter_result_lines(arguments: argparse.Namespace) -> Iterator[str]:
    """Yield a Markdown table. Raises RuntimeError if the outputs of the tools differ."""
    yield "| export | tool | seconds | CPU seconds | peak GB |\n|---|---|--:|--:|--:|"
    warm_up_directory, data_directory = (
        ensure_dataset(DATASETS["many"], arguments.data.resolve(), int(row_count))
        for row_count in (min(_WARM_UP_ROW_COUNT, arguments.rows), arguments.rows)
    )
    warm_page_cache(data_directory)
    for option in arguments.exports:
        expected = None
        for tool in arguments.tools:
            trial_arguments = (
                tool,
                option,
                arguments.memory_limit,
                warm_up_directory,
                data_directory,
            )
            result = run_trial_process("benchmarks.exports", *trial_arguments)
            if (expected := expected or result["checksum"]) != result["checksum"]:
                raise RuntimeError(f"{tool} has the sums {result['checksum']}, not {expected}.")
            yield format_trial_row(option, tool, result)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exports", description=__doc__)
    add_argument = parser.add_argument
    add_argument("--rows", type=float, default=1e8, help="the row count")
    add_argument("--memory-limit", default="1GB", help="the limit of both tools")
    add_argument("--exports", nargs="+", choices=_QUERIES, default=[*_QUERIES])
    add_argument("--tools", nargs="*", choices=TOOLS, default=TOOLS, help="none only generates")
    add_argument("--data", type=Path, default=Path(__file__).parent / "data", help="dataset cache")
    add_argument("--trial", nargs=5, help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv)
    if arguments.trial:
        print(json.dumps(_run_trial(*arguments.trial)))
        return
    for line in iter_result_lines(arguments):
        print(line, flush=True)


if __name__ == "__main__":
    main()
