"""Time JSON Lines and Arrow IPC against the peers, and cluster files against the same TSV."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import peer_tools
from benchmarks.job_spec import JobSpec, ToolContext, find_mismatched_keys
from benchmarks.measurement import REPOSITORY_ROOT, get_core_count
from benchmarks.peak_memory import get_process_peak_bytes

_CHUNK_ROWS = 1_000_000
_LONG_LINE_MEMBERS = 5_000_000
_CLUSTER_SIZE = 5
_CLUSTER_FILES = {"tsv": "csv", "members": "members", "clstr": "clstr", "uc": "uc"}


class FormatCase(NamedTuple):
    row_count: int
    write_files: Callable[[Path, int], None]
    tools: tuple[str, ...]
    """Each is compared with the first."""


def _iter_label_frames(row_count: int) -> Iterator[Any]:
    """Yield ids, and labels in 1,000 clusters on which 80% of the rows agree."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    for start in range(0, row_count, _CHUNK_ROWS):
        ids = np.arange(start, min(start + _CHUNK_ROWS, row_count))
        truth, noise = rng.integers(1000, size=(2, len(ids)), dtype=np.int32)
        pred = np.where(rng.random(len(ids)) < 0.8, truth, noise)
        yield pl.DataFrame({"id": ids, "truth": truth, "pred": pred})


def _write_json_lines(directory: Path, row_count: int, has_text: bool = False) -> None:
    import polars as pl

    with (directory / "labels.jsonl").open("wb") as file:
        for frame in _iter_label_frames(row_count):
            if has_text:
                text = pl.lit("A line of a document, with some words. " * 5 + '\n"Quoted."')
                frame = frame.with_columns(pl.format("topic-{}", "truth").alias("truth"), text=text)
            frame.write_ndjson(file)


def _write_arrow(directory: Path, row_count: int, compression: str | None = None) -> None:
    import pyarrow as pa

    schema = next(_iter_label_frames(1)).to_arrow().schema
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(directory / "labels.arrow", schema, options=options) as writer:
        for frame in _iter_label_frames(row_count):
            writer.write_table(frame.to_arrow(), max_chunksize=1 << 16)


def _write_cluster_files(directory: Path, row_count: int) -> None:
    """Write a truth, and one prediction in each format. Its first cluster has 10% of the items."""
    import polars as pl

    item_column, first_size = pl.col("item"), min(_LONG_LINE_MEMBERS, row_count // 10)
    centroid = (
        pl.when(item_column < first_size)
        .then(0)
        .otherwise(item_column - (item_column - first_size) % _CLUSTER_SIZE)
    )
    is_centroid, cluster = (
        item_column == centroid,
        ((centroid - first_size) // _CLUSTER_SIZE + 1).clip(0),
    )
    member, centroid_id = pl.format("seq{}", item_column), pl.format("seq{}", centroid)

    def select_line(for_centroid: pl.Expr, for_others: pl.Expr) -> pl.Expr:
        return pl.when(is_centroid).then(for_centroid).otherwise(for_others)

    expressions = {
        "truth": pl.format("{}\t{}\n", member, item_column // 7),
        "tsv": pl.format("{}\t{}\n", member, cluster),
        "members": select_line(pl.format("\n{}", member), pl.format("\t{}", member)),
        "clstr": select_line(
            pl.format(">Cluster {}\n0\t250aa, >{}... *\n", cluster, member),
            pl.format("{}\t250aa, >{}... at 98.40%\n", item_column - centroid, member),
        ),
        "uc": select_line(
            pl.format("S\t{}\t250\t*\t*\t*\t*\t*\t{}\t*\n", cluster, member),
            pl.format("H\t{}\t250\t98.4\t+\t0\t0\t250M\t{}\t{}\n", cluster, member, centroid_id),
        ),
    }
    for name, expression in expressions.items():
        with (directory / name).open("w") as file:
            file.write("id\tcluster\n" if name in ("truth", "tsv") else "")
            for start in range(0, row_count, _CHUNK_ROWS):
                items = pl.DataFrame({"item": range(start, min(start + _CHUNK_ROWS, row_count))})
                file.write(items.select(expression.str.join()).item())


_QUERY_TOOLS = "dask-pairs", "duckdb", "polars"
CASES = {
    "jsonl": FormatCase(50_000_000, _write_json_lines, _QUERY_TOOLS),
    "jsonl-text": FormatCase(10_000_000, partial(_write_json_lines, has_text=True), _QUERY_TOOLS),
    "arrow": FormatCase(100_000_000, _write_arrow, _QUERY_TOOLS),
    "arrow-lz4": FormatCase(100_000_000, partial(_write_arrow, compression="lz4"), _QUERY_TOOLS),
    "cluster-files": FormatCase(50_000_000, _write_cluster_files, tuple(_CLUSTER_FILES)),
}


def ensure_case_files(cache_directory: Path, case_name: str, row_count: int) -> Path:
    """Return the directory of the case's files, and generate it if it is missing."""
    directory = cache_directory / f"formats-{case_name}.{row_count}-rows"
    if not directory.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="_staging-", dir=cache_directory) as staging_name:
            (staged_directory := Path(staging_name, "staged")).mkdir()
            CASES[case_name].write_files(staged_directory, row_count)
            staged_directory.rename(directory)
    return directory


def _prepare_tool(tool_name: str, directory: Path, scratch: str) -> ToolContext:
    job = JobSpec(str(directory), "", 0, (), ("pred",), {}, get_core_count(), scratch, "")
    path = str(next(directory.iterdir()))
    is_json = path.endswith(".jsonl")
    if tool_name == "polars":
        import polars as pl

        scan_file = pl.scan_ndjson if is_json else pl.scan_ipc
        return peer_tools.prepare_polars_frame(job, lambda _: scan_file(path))
    if tool_name == "duckdb":

        def register_file(connection: Any, _: str) -> str:
            if is_json:
                connection.read_json(path, format="newline_delimited").create_view("labels")
            else:  # DuckDB reads Arrow IPC only through pyarrow, or an extension.
                from pyarrow import dataset

                connection.register("labels", dataset.dataset(path, format="ipc"))
            return "labels"

        return peer_tools.prepare_duckdb_relation(job, register_file)
    import dask_pairs as dp

    evaluate = partial(dp.evaluate, "truth", "pred", data=path)
    if tool_name in _CLUSTER_FILES:
        evaluate = partial(
            dp.evaluate,
            "cluster",
            "cluster",
            data=directory / "truth",
            pred_data=directory / tool_name,
            pred_format=_CLUSTER_FILES[tool_name],
            on="id",
            memory_limit="1GB",
            whole_process=True,
        )
    return iter([lambda: evaluate(threads=job.thread_count, scratch=scratch).pairs._asdict()])


def run_trial(tool_name: str, directory: Path, repeat_count: int) -> dict[str, Any]:
    """Return the answer, and the best times of `repeat_count` runs after a warm-up run."""
    with tempfile.TemporaryDirectory(prefix="_scratch-", dir=directory.parent) as scratch:
        tool = _prepare_tool(tool_name, directory, scratch)
        run_tool = next(tool)
        answer, wall_times, cpu_times = run_tool(), [], []
        for _ in range(repeat_count):
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            run_tool()
            wall_times.append(time.perf_counter() - wall_start)
            cpu_times.append(time.process_time() - cpu_start)
        next(tool, None)
    times = {"seconds": min(wall_times), "cpu_seconds": min(cpu_times)}
    return {"answer": answer, "peak_bytes": get_process_peak_bytes(), **times}


def iter_result_lines(arguments: argparse.Namespace) -> Iterator[str]:
    """Yield a Markdown table. Raises RuntimeError if two tools give different pair counts."""
    yield "| case | rows | tool | seconds | relative | CPU seconds | peak GB |"
    yield "|---|--:|---|--:|--:|--:|--:|"
    for case_name in arguments.cases or CASES:
        row_count = max(100, round(CASES[case_name].row_count * arguments.row_scale))
        directory = ensure_case_files(arguments.data.resolve(), case_name, row_count)
        first_result = None
        for tool_name in CASES[case_name].tools:
            trial = "--trial", tool_name, directory, "--repeats", str(arguments.repeats)
            command = sys.executable, "-m", "benchmarks.file_formats", *trial
            result = json.loads(subprocess.check_output(command, cwd=REPOSITORY_ROOT))
            first_result = first_result or result
            if keys := find_mismatched_keys(first_result["answer"], result["answer"]):
                raise RuntimeError(f"In {case_name}, {tool_name} gives different {keys}.")
            yield (
                f"| {case_name} | {row_count:,} | {tool_name} | {result['seconds']:.3f} | "
                f"{result['seconds'] / first_result['seconds']:.2f} | "
                f"{result['cpu_seconds']:.3f} | {result['peak_bytes'] / 1e9:.2f} |"
            )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.file_formats", description=__doc__)
    add_argument = parser.add_argument
    add_argument("cases", nargs="*", choices=CASES, help="default: all")
    add_argument("--row-scale", type=float, default=1, help="row count multiplier")
    add_argument("--repeats", type=int, default=2, help="warm runs per tool (default: 2)")
    add_argument("--data", type=Path, default=Path(__file__).parent / "data", help="dataset cache")
    add_argument("--trial", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv)
    if arguments.trial:
        tool_name, directory = arguments.trial
        print(json.dumps(run_trial(tool_name, Path(directory), arguments.repeats)))
        return
    for line in iter_result_lines(arguments):
        print(line, flush=True)


if __name__ == "__main__":
    main()
