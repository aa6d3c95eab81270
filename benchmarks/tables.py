"""Print saved measurements as Markdown: `python -m benchmarks.tables RESULTS.json`."""

import argparse
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks.cases import RANDOM_SUITE, SUITES, get_suite_name
from benchmarks.results import (
    CaseResults,
    Measurement,
    compute_speedup,
    group_by_case,
    load_measurements,
)
from benchmarks.tools import BASELINE, get_role

_LEGEND = (
    "Warm is the median of the runs after the first. Cold is from the start of a new process to "
    "its first answer. Peaks are resident memory, summed over processes. A speedup is relative to "
    "the fastest peer, or to the tool with 1.00x. The summary has warm times, except for commands."
)
_DETAIL_HEADER = "case | rows | tool | runs | warm | speedup | peak | cold | speedup | peak | notes"
_SUMMARY_HEADER = (
    "case | rows | time | peak | reference | its time | its peak | speedup | over baseline"
)


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.1:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.{2 if seconds < 10 else 1}f} s"


def format_speedup(speedup: float | None) -> str:
    if speedup is None:
        return ""
    return f"{speedup:.2g}x" if speedup < 0.1 else f"{speedup:.{2 if speedup < 10 else 0}f}x"


def format_count(count: int) -> str:
    for unit, suffix in (10**9, "B"), (10**6, "M"), (10**3, "k"):
        if count >= unit:
            return f"{count / unit:.3g}{suffix}"
    return str(count)


def _format_bytes(byte_count: int | None) -> str:
    if byte_count is None:
        return ""
    return f"{byte_count / 1e6:.0f} MB" if byte_count < 1e9 else f"{byte_count / 1e9:.2f} GB"


def _format_notes(results: CaseResults, measurement: Measurement) -> str:
    metadata = measurement.metadata
    notes = [measurement.error, metadata.get("route")]
    if spilled_bytes := metadata.get("spilled_bytes"):
        notes.append(f"spilled {_format_bytes(spilled_bytes)}")
    if measurement.scratch_peak_bytes >= 10**6:
        notes.append(f"peak scratch {_format_bytes(measurement.scratch_peak_bytes)}")
    if "restart_count" in metadata:
        worker_peak = _format_bytes(max(metadata["worker_peak_bytes"]))
        notes.append(f"largest worker {worker_peak}, {metadata['restart_count']} restarts")
    is_dask_pairs = get_role(measurement.tool_name) == "dask-pairs"
    if is_dask_pairs and measurement.answer and not results.is_verified(measurement):
        notes.append("not verified by a peer")
    if measurement.invocation_time != (results.primary or measurement).invocation_time:
        notes.append("from another invocation")
    return "; ".join(filter(None, notes))


def _iter_detail_rows(results: CaseResults) -> Iterator[Sequence[str]]:
    for index, measurement in enumerate(results.measurements.values()):
        warm_speedup, cold_speedup = (
            compute_speedup(measurement, results.find_reference(time_field), time_field)
            for time_field in ("warm_seconds", "cold_start_seconds")
        )
        yield (
            *(("", "") if index else (f"`{results.name}`", format_count(results.row_count))),
            measurement.tool_name,
            str(measurement.run_count),
            format_seconds(measurement.warm_seconds),
            format_speedup(warm_speedup),
            _format_bytes(measurement.warm_peak_bytes),
            format_seconds(measurement.cold_start_seconds),
            format_speedup(cold_speedup),
            _format_bytes(measurement.cold_start_peak_bytes),
            _format_notes(results, measurement),
        )


def _build_summary_row(results: CaseResults) -> Sequence[str]:
    primary, time_field = results.primary, results.primary_time_field
    reference, baseline = results.find_reference(time_field), results.measurements.get(BASELINE)
    if reference is primary:
        reference = None

    def format_cost(measurement: Measurement | None) -> tuple[str, str]:
        if measurement is None:
            return "", ""
        peak_bytes = measurement.warm_peak_bytes or measurement.cold_start_peak_bytes
        return format_seconds(getattr(measurement, time_field)), _format_bytes(peak_bytes)

    return (
        f"`{results.name}`",
        format_count(results.row_count),
        *format_cost(primary),
        reference.tool_name if reference else "",
        *format_cost(reference),
        format_speedup(compute_speedup(primary, reference, time_field)),
        format_speedup(compute_speedup(primary, baseline, time_field)),
    )


def _format_speedup_statistics(suite_results: Sequence[CaseResults]) -> str:
    speedups = []
    for results in suite_results:
        reference = None if results.case.reference_tool else results.find_reference("warm_seconds")
        if speedup := compute_speedup(results.primary, reference, "warm_seconds"):
            speedups.append((speedup, results.name))
    if len(speedups) < 2:
        return ""
    median = statistics.median(speedup for speedup, _ in speedups)
    min_speedup, min_case_name = min(speedups)
    return (
        f"Warm speedup over the fastest peer in {len(speedups)} cases: median "
        f"{format_speedup(median)}, minimum {format_speedup(min_speedup)} (`{min_case_name}`)."
    )


def _format_table(header: str, rows: Iterable[Sequence[str]]) -> str:
    lines = [header, " | ".join("---" for _ in header.split("|"))]
    lines += (" | ".join(cell.replace("|", "/") for cell in row) for row in rows)
    return "\n".join(f"| {line} |" for line in lines)


def render_markdown(all_results: Sequence[CaseResults]) -> str:
    """Return a summary table, a table per suite, and the failures."""
    machines = (m.machine for results in all_results for m in results.measurements.values())
    blocks = [*(f"{machine}." for machine in dict.fromkeys(machines)), _LEGEND]
    if summary_rows := [_build_summary_row(results) for results in all_results if results.primary]:
        blocks += ["## Summary", _format_table(_SUMMARY_HEADER, summary_rows)]
    for suite_name in (*SUITES, RANDOM_SUITE):
        suite_results = [r for r in all_results if get_suite_name(r.name) == suite_name]
        if not suite_results:
            continue
        rows = [row for results in suite_results for row in _iter_detail_rows(results)]
        blocks += [f"## {suite_name.capitalize()}", _format_table(_DETAIL_HEADER, rows)]
        if suite_name == RANDOM_SUITE:
            rows = [(f"`{r.name}`", r.case.dataset.workload.description) for r in suite_results]
            blocks.append(_format_table("case | parameters", rows))
        blocks.append(_format_speedup_statistics(suite_results))
    failures = [f"- **{failure}**" for r in all_results for failure in r.list_failures()]
    blocks.append("\n".join(failures) or "No two answers disagree.")
    return "\n\n".join(filter(None, blocks))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("results", type=Path, help="a file written by --save")
    print(render_markdown(group_by_case(load_measurements(parser.parse_args().results))))
