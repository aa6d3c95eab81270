"""Generate missing datasets, time dask-pairs and its peers, and check that their answers agree."""

import argparse
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from benchmarks.cases import SUITES, Case, resolve_cases
from benchmarks.datasets import ensure_dataset
from benchmarks.measurement import RunLimits, create_job, measure_tool, warm_page_cache
from benchmarks.results import Measurement, describe_machine, group_by_case, save_measurements
from benchmarks.tables import format_seconds, render_markdown
from benchmarks.tools import BASELINE, TOOLS, get_role
from dask_pairs import DaskPairsError


def _parse_positive_number(text: str) -> float:
    if not 0 < float(text) < 1e18:
        raise argparse.ArgumentTypeError(f"must be positive, not {text}")
    return float(text)


def _parse_count(text: str) -> int:
    return max(1, int(_parse_positive_number(text)))


def _parse_checkout(text: str) -> Path:
    if not Path(text, "dask_pairs", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} does not contain the package dask_pairs")
    return Path(text).resolve()


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "selectors",
        nargs="*",
        default=["workloads"],
        metavar="CASE",
        help="a case, a suite, all, random-SEED or random-FIRST..LAST (default: workloads)",
    )
    add_argument("--list", action="store_true", help="describe the suites, cases and tools")
    add_argument("--data", type=Path, default=Path(__file__).parent / "data", help="dataset cache")
    add_argument("--rows", type=_parse_count, help="rows per dataset; a cap for fixed-size cases")
    add_argument("--row-scale", type=_parse_positive_number, default=1, help="row count multiplier")
    add_argument("--tools", nargs="+", help="names or glob patterns; also selects optional tools")
    add_argument("--baseline", type=_parse_checkout, help="also time this checkout of dask-pairs")
    add_argument("--repeats", type=_parse_count, default=3, help="warm runs per tool (default: 3)")
    add_argument(
        "--repeat-seconds",
        type=_parse_positive_number,
        default=10,
        help="start no further repeat after this time (default: 10)",
    )
    add_argument("--timeout", type=float, default=600, help="seconds per tool (default: 600)")
    add_argument("--save", type=Path, help="merge each measurement into this JSON file")
    add_argument("--generate-only", action="store_true", help="only generate the datasets")
    arguments = parser.parse_args(argv)
    unknown_names = [selector for selector in arguments.selectors if not resolve_cases(selector)]
    unknown_names += [p for p in arguments.tools or () if not any(fnmatchcase(t, p) for t in TOOLS)]
    if unknown_names:
        parser.error(f"unknown case or tool: {', '.join(unknown_names)}. See --list.")
    return arguments


def _describe_case(case: Case, row_count: int) -> str:
    options = "".join(f"; {name}={value}" for name, value in case.options.items())
    return f"{row_count:,} rows: {case.dataset.workload.description}{options}"


def _format_listing() -> str:
    lines = []
    for suite_name, cases in SUITES.items():
        lines.append(suite_name)
        for name, case in cases.items():
            tools = " ".join([*case.tools, *(f"[{tool}]" for tool in case.optional_tools)])
            lines += [f"  {name:16}{_describe_case(case, case.get_row_count())}", f"{'':18}{tools}"]
    lines.append("tools (those in brackets above run only if --tools selects them)")
    return "\n".join([*lines, *(f"  {name:30}{tool.description}" for name, tool in TOOLS.items())])


def _select_tools(case: Case, patterns: Sequence[str] | None) -> list[str]:
    if patterns is None:
        return list(case.tools)
    tool_names = case.tools + case.optional_tools
    return [name for name in tool_names if any(fnmatchcase(name, p) for p in patterns)]


def _iter_measurements(
    cases: Mapping[str, Case], arguments: argparse.Namespace
) -> Iterator[Measurement]:
    limits = RunLimits(arguments.repeats, arguments.repeat_seconds, arguments.timeout)
    invocation_time, machine = time.strftime("%Y-%m-%d %H:%M:%S"), describe_machine()
    peer_cache: dict[str, dict[str, Any]] = {}
    for name, case in cases.items():
        if not (tool_names := _select_tools(case, arguments.tools)):
            continue
        row_count = case.get_row_count(arguments.rows, arguments.row_scale)
        print(f"{name}: {_describe_case(case, row_count)}", file=sys.stderr)
        data_directory = ensure_dataset(case.dataset, arguments.data.resolve(), row_count)
        if arguments.generate_only:
            continue
        warm_page_cache(data_directory)
        job = create_job(case, data_directory, row_count)
        if arguments.baseline:
            tool_names.insert(1, BASELINE)
        for tool_name in tool_names:
            if tool_name == BASELINE:
                baseline_job = replace(job, checkout_directory=str(arguments.baseline))
                fields = measure_tool(case.tools[0], baseline_job, limits)
            elif get_role(tool_name) == "peer":
                # Peers ignore `explain`, so cases that differ only in it share one measurement.
                options = {key: value for key, value in job.options.items() if key != "explain"}
                cache_key = repr((tool_name, replace(job, options=options)))
                fields = peer_cache.get(cache_key) or measure_tool(tool_name, job, limits)
                peer_cache[cache_key] = fields
            else:
                fields = measure_tool(tool_name, job, limits)
            yield Measurement(name, row_count, tool_name, invocation_time, machine, **fields)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. Returns 1 if a tool failed or two answers differ, and otherwise 0."""
    arguments = _parse_arguments(argv)
    if arguments.list:
        print(_format_listing())
        return 0
    cases: dict[str, Case] = {}
    for selector in arguments.selectors:
        cases |= resolve_cases(selector)
    measurements: list[Measurement] = []
    measured_keys = set()
    for measurement in _iter_measurements(cases, arguments):
        seconds = measurement.warm_seconds or measurement.cold_start_seconds
        status = measurement.error or format_seconds(seconds)
        print(f"  {measurement.tool_name}: {status}", file=sys.stderr)
        measured_keys.add((measurement.case_name, measurement.row_count))
        measurements.append(measurement)
        if arguments.save:
            # Saved immediately, so that an interrupted invocation keeps its measurements.
            measurements = save_measurements(arguments.save, [measurement])
    results = [r for r in group_by_case(measurements) if (r.name, r.row_count) in measured_keys]
    if results:
        print(render_markdown(results))
    return int(any(case_results.list_failures() for case_results in results))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except DaskPairsError as error:
        sys.exit(str(error))
