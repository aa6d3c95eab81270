"""Measurements: their storage, their speedups, and the comparison of their answers."""

import json
import platform
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from importlib.metadata import distributions
from itertools import combinations
from pathlib import Path
from typing import Any, Literal

import psutil

from benchmarks.cases import Case, resolve_cases
from benchmarks.job_spec import Answer, find_mismatched_keys
from benchmarks.measurement import get_core_count
from benchmarks.tools import BASELINE, TOOLS, get_role

type TimeField = Literal["warm_seconds", "cold_start_seconds"]
_PEER_PACKAGES = ("duckdb", "polars", "scikit-learn", "scikit-image")
_REPORTED_PACKAGES = ("dask-pairs", "dask", "numba", "pyarrow", *_PEER_PACKAGES)


@dataclass(frozen=True)
class Measurement:
    """The result of one tool on one case."""

    case_name: str
    row_count: int
    tool_name: str
    invocation_time: str
    """When the command started. Machine speed varies, so compare times within one invocation."""
    machine: str
    answer: Answer = field(default_factory=dict)
    run_count: int = 0
    warm_seconds: float | None = None
    warm_peak_bytes: int | None = None
    cold_start_seconds: float | None = None
    cold_start_peak_bytes: int | None = None
    scratch_peak_bytes: int = 0
    metadata: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None
    timed_out: bool = False


@dataclass(frozen=True)
class CaseResults:
    """The measurements of one case at one row count, by tool name."""

    name: str
    case: Case
    row_count: int
    measurements: dict[str, Measurement]

    @property
    def primary(self) -> Measurement | None:
        """The measurement of the case's first tool."""
        return self.measurements.get(self.case.tools[0])

    @property
    def primary_time_field(self) -> TimeField:
        return "cold_start_seconds" if TOOLS[self.case.tools[0]].is_subprocess else "warm_seconds"

    def find_reference(self, time_field: TimeField) -> Measurement | None:
        """Return the measurement of the case's `reference_tool`, or else of the fastest peer."""
        reference_tool = self.case.reference_tool
        candidates = [
            measurement
            for name, measurement in self.measurements.items()
            if (name == reference_tool if reference_tool else get_role(name) == "peer")
            and getattr(measurement, time_field)
        ]
        return min(candidates, key=lambda candidate: getattr(candidate, time_field), default=None)

    def is_verified(self, measurement: Measurement) -> bool:
        """Return whether a peer or an oracle computed a value that `measurement` also has."""
        return any(
            measurement.answer.keys() & other_measurement.answer.keys()
            for name, other_measurement in self.measurements.items()
            if get_role(name) in ("peer", "control")
        )

    def list_failures(self) -> list[str]:
        """Return a message per crash and mismatch. A timeout is a failure only for dask-pairs."""
        failures = [
            f"{name} failed: {measurement.error}"
            for name, measurement in self.measurements.items()
            if measurement.error and (get_role(name) == "dask-pairs" or not measurement.timed_out)
        ]
        for left, right in combinations(self.measurements.values(), 2):
            for key in find_mismatched_keys(left.answer, right.answer)[:1]:
                failures.append(
                    f"{left.tool_name} and {right.tool_name} disagree on {key}: "
                    f"{left.answer[key]} and {right.answer[key]}"
                )
        return [f"{self.name}: {failure}" for failure in failures]


def compute_speedup(
    measurement: Measurement | None, reference: Measurement | None, time_field: TimeField
) -> float | None:
    """Return the time of `reference` divided by that of `measurement`, if both have one."""
    seconds, reference_seconds = (getattr(m, time_field, None) for m in (measurement, reference))
    return reference_seconds / seconds if seconds and reference_seconds else None


def group_by_case(measurements: Iterable[Measurement]) -> list[CaseResults]:
    """Group `measurements` by case and row count, with the tools in the case's order."""
    groups: dict[tuple[str, int], dict[str, Measurement]] = {}
    for measurement in measurements:
        key = measurement.case_name, measurement.row_count
        groups.setdefault(key, {})[measurement.tool_name] = measurement
    results = []
    for (name, row_count), group in groups.items():
        case = resolve_cases(name)[name]
        tool_names = (*case.tools, *case.optional_tools, BASELINE)
        ordered_group = {tool: group[tool] for tool in tool_names if tool in group}
        results.append(CaseResults(name, case, row_count, ordered_group))
    return results


def load_measurements(path: Path) -> list[Measurement]:
    return [Measurement(**fields) for fields in json.loads(path.read_text())]


def save_measurements(path: Path, new_measurements: Iterable[Measurement]) -> list[Measurement]:
    """Merge into the file at `path`, replacing by case, row count and tool. Returns its content."""
    measurements = (*(load_measurements(path) if path.exists() else ()), *new_measurements)
    merged_measurements = list(
        {(m.case_name, m.row_count, m.tool_name): m for m in measurements}.values()
    )
    temporary_path = path.with_name(f"{path.name}.tmp")
    temporary_path.write_text(
        "[\n" + ",\n".join(json.dumps(asdict(m)) for m in merged_measurements) + "\n]\n"
    )
    temporary_path.replace(path)
    return merged_measurements


def describe_machine() -> str:
    """Return the hardware and the package versions as one line."""
    cpu_info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    cpu_model = cpu_info.partition("model name")[2].partition("\n")[0].rpartition(": ")[2]
    versions = [
        f"{name} {d.version}" for name in _REPORTED_PACKAGES for d in distributions(name=name)
    ]
    return (
        f"{get_core_count()} cores of {cpu_model or platform.machine()}, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}; "
        f"Python {platform.python_version()}, {', '.join(dict.fromkeys(versions))}"
    )
