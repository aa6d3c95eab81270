"""The base class of the views, which writes every kind of result in every format."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self, TextIO

from dask_pairs.model.curve_data import CurveData
from dask_pairs.model.options import Path
from dask_pairs.model.result_data import ResultData, Run
from dask_pairs.output.display_options import DisplayOptions
from dask_pairs.output.display_table import DisplayTable
from dask_pairs.output.findings import Finding
from dask_pairs.output.result_file import get_library_versions
from dask_pairs.output.value_formatting import format_byte_size, format_count, format_run_text


@dataclass(frozen=True)
class View(ABC):
    """A result with the scores to output."""

    report_template: ClassVar[str]
    display: DisplayOptions = field(default=DisplayOptions(), kw_only=True)

    @property
    @abstractmethod
    def sources(self) -> Sequence[ResultData | CurveData]:
        """The results whose runs and item counts the output describes."""

    @property
    def runs(self) -> list[Run]:
        return [source.run for source in self.sources]

    @abstractmethod
    def write_result_file(self, path: Path) -> None: ...

    @abstractmethod
    def iter_json(self) -> Iterable[str]: ...

    @abstractmethod
    def iter_csv(self) -> Iterable[str]: ...

    @abstractmethod
    def list_findings(self) -> Sequence[Finding]: ...

    @abstractmethod
    def build_tables(self) -> Iterable[DisplayTable]:
        """Return the tables of the terminal and the notebook view. Empty ones are not displayed."""

    def format_heading(self) -> str:
        return format_run_text(f"{self.runs[0].pred} scored against {self.runs[0].truth}")

    def format_item_count(self) -> str:
        """Return the item count, or its range if rules dropped different items."""
        counts = sorted(source.n for source in self.sources) or [0]
        return f"{counts[0]:,} to " * (counts[0] != counts[-1]) + format_count(counts[-1], "item")

    def list_inputs(self) -> list[str]:
        return [*dict.fromkeys(format_run_text(name) for run in self.runs for name in run.inputs)]

    def get_run_name(self) -> str | None:
        """Return the name that all runs share, if there is one."""
        names = {run.name for run in self.runs}
        return format_run_text(name) if len(names) == 1 and (name := names.pop()) else None

    def build_run_table(self) -> DisplayTable:
        rows = dict.fromkeys(row for run in self.runs for row in _iter_run_details(run))
        texts = [(title, format_run_text(text)) for title, text in rows if text]
        return DisplayTable("Run", ("", ""), texts, has_text_column=True)

    def write_output(self, output_format: str, stream: TextIO) -> None:
        """Write "table", "json" or "csv". Nothing is written if a score raises an error."""
        if output_format != "table":
            write_chunks(self.iter_json() if output_format == "json" else self.iter_csv(), stream)
            return
        from dask_pairs.output.terminal import render_text

        name, inputs = self.get_run_name(), ", ".join(self.list_inputs())
        title = f"{name}: " * bool(name) + self.format_heading()
        line = self.format_item_count() + f" from {inputs}" * bool(inputs)
        tables = [table for table in self.build_tables() if table.rows]
        tables += [self.build_run_table()] if self.display.is_verbose else []
        write_chunks([render_text(title, [line], tables, stream, self.list_findings())], stream)

    def to_report_view(self) -> Self:
        """Return a view with the data and the display options of the report."""
        return replace(self, display=replace(self.display, uses_titles=True))


def write_chunks(chunks: Iterable[str], stream: TextIO) -> None:
    # Escape characters that the stream cannot encode, instead of failing the write.
    encoding = getattr(stream, "encoding", None) or "utf-8"
    for text in chunks:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()  # Raises a full-disk or broken-pipe error here instead of at exit.


def _iter_run_details(run: Run) -> Iterator[tuple[str, str | None]]:
    """Yield titles and texts. A text is empty if it is unknown or does not apply."""
    yield "Started", run.started_at
    yield "Read", f"{format_count(run.rows, 'row')}, {format_count(run.files, 'file')}"
    yield "Elapsed", f"{run.seconds:,.2f} s"
    yield "Scheduler", f"{run.scheduler}, {format_count(run.threads, 'thread')}"
    yield "Route", f"{run.route}, {format_byte_size(run.spilled_bytes)} spilled"
    yield "Resumed", format_count(run.resumed_tasks, "task") if run.resumed_tasks else None
    yield "Options", ", ".join(f"{name}={value!r}" for name, value in run.options.items())
    yield "Versions", ", ".join(map(" ".join, get_library_versions(run).items()))
