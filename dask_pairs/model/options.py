"""The options of `evaluate`, grouped by the layer that reads them.

Each option is one dataclass field. Its keyword, its command line flag, its validation and its
documentation all derive from that field, so adding an option is one edit to this file.
"""

# ruff: noqa: RUF009 (declare_option returns a dataclasses.field)

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from os import PathLike
from os.path import splitext
from types import GeneratorType
from typing import Any, Literal

from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.option_declaration import OptionGroup, declare_option

type Path = str | PathLike[str]
type NullRule = Literal["error", "singleton", "drop", "cluster"]
type UnmatchedRule = Literal["error", "singleton", "drop"]
type TruthSample = Literal["clusters", "items"]
type FileFormatName = Literal["csv", "jsonl", "members", "clstr", "uc"]
# Called from any thread with the name of a stage and its completed fraction (0 to 1).
type ProgressCallback = Callable[[str, float], None]

# These accept objects of optional libraries, which have no common base class.
type LabelInput = Any  # An array of labels, the path of one, or a column name.
type DataSource = Any  # A path, glob or URL, a list of them, or a dataframe.
type LabelOrLabels = object
type SchedulerOrClient = Any

MAX_SLICES = 1000
MAX_EXPLAIN = 10_000
_MAX_THREADS = 4096
_MEMORY_LIMIT = OptionName("memory_limit")
_CSV_SECTION = "CSV and TSV"
_INTERVAL_SECTION = "Uncertainty"


@dataclass(frozen=True)
class RunDatasets:
    """The `pred_data` of a comparison in which each candidate has its own dataset."""

    datasets: Sequence[DataSource]


@dataclass(frozen=True, kw_only=True)
class InputOptions(OptionGroup):
    """The datasets that contain the labels, and how to read and align them."""

    data: DataSource | None = declare_option(
        None,
        "The dataset: a file, directory, glob or URL, a list of them, a table or a Dask dataframe.",
        has_flag=False,
    )
    pred_data: DataSource | None = declare_option(
        None, "A second dataset, which contains the prediction.", "PATH", repeatable=True
    )
    on: str | Sequence[str] | None = declare_option(
        None, "Join the two datasets by this id column, or by several.", "ID", repeatable=True
    )
    pred_on: str | Sequence[str] | None = declare_option(
        None, "The id columns of the second dataset, if their names differ.", "ID", repeatable=True
    )
    by_position: bool = declare_option(False, "Align the two inputs by row number.")
    count: LabelInput | None = declare_option(
        None, "A column with the number of items that each row represents.", "COL"
    )
    weight: LabelInput | None = declare_option(
        None, "A column of real item weights. A pair weighs the product of its two.", "COL"
    )
    by: LabelInput | None = declare_option(
        None, "Group the rows by this column, and also score each slice.", "COL"
    )
    truth_format: FileFormatName | None = declare_option(
        None,
        "The format of the first dataset: csv, jsonl, members, clstr or uc. Default: by extension.",
        "NAME",
    )
    pred_format: FileFormatName | None = declare_option(
        None, "The format of the second dataset.", "NAME"
    )
    no_header: bool = declare_option(
        False, "The text files have no header; the columns are 1, 2, ...", section=_CSV_SECTION
    )
    truth_no_header: bool = declare_option(
        False, "The first dataset has no header.", section=_CSV_SECTION
    )
    pred_no_header: bool = declare_option(
        False, "The second dataset has no header.", section=_CSV_SECTION
    )
    null_values: Sequence[str] | None = declare_option(
        None,
        "The strings to read as null, such as NA.",
        "A,B",
        repeatable=True,
        section=_CSV_SECTION,
    )
    delimiter: str | None = declare_option(
        None, "The field delimiter. It is detected by default.", "CHAR", section=_CSV_SECTION
    )
    encoding: str | None = declare_option(
        None, "The text encoding, such as latin-1. Default: UTF-8.", "NAME", section=_CSV_SECTION
    )
    escape_char: str | None = declare_option(
        None,
        "The character that escapes a quote or a delimiter, such as a backslash.",
        "CHAR",
        section=_CSV_SECTION,
    )

    @property
    def id_columns(self) -> tuple[Sequence[object], Sequence[object]]:
        """The id columns of the truth and of the prediction. Both are empty without a join."""
        truth_ids, pred_ids = (
            () if names is None else names if isinstance(names, list | tuple) else [names]
            for names in (self.on, self.on if self.pred_on is None else self.pred_on)
        )
        return truth_ids, pred_ids

    def __post_init__(self) -> None:
        super().__post_init__()
        _validate_text_options(self.encoding, self.escape_char)
        on, pred_on, pred_data, by_position = map(
            OptionName, ("on", "pred_on", "pred_data", "by_position")
        )
        is_join = self.on is not None
        for name in "data", "pred_data":
            # The paths are iterated more than once.
            if isinstance(paths := getattr(self, name), GeneratorType):
                object.__setattr__(self, name, list(paths))
        if self.pred_data is None:
            has_arrays = self.data is None or isinstance(self.data, Mapping)
            if is_join or self.pred_on is not None or (self.by_position and not has_arrays):
                raise InputError(
                    t"{on}, {pred_on} and {by_position} need a second dataset: {pred_data}."
                )
            if self.truth_no_header or self.pred_no_header:
                raise InputError(t"With one dataset, use {OptionName('no_header')} for both sides.")
            if self.pred_format is not None:
                raise InputError(
                    t"With one dataset, use {OptionName('truth_format')} for both sides."
                )
        elif self.data is None:
            raise InputError(t"{pred_data} needs data, the dataset that contains the truth.")
        elif is_join == self.by_position:
            raise InputError(
                t"Specify how to align the two datasets: either {OptionName('on', 'ID')} to join "
                t"them by an id column, or {OptionName('by_position', True)} if their rows are in "
                t"the same order."
            )
        elif self.pred_on is not None and not is_join:
            raise InputError(t"{pred_on} needs {on}, the id column of the first dataset.")
        elif is_join:
            truth_id_count, pred_id_count = map(len, self.id_columns)
            if not truth_id_count:
                raise InputError(t"{on} must name at least one column.")
            if truth_id_count != pred_id_count:
                raise InputError(
                    t"{on} and {pred_on} must name the same number of columns, not "
                    t"{truth_id_count} and {pred_id_count}."
                )


@dataclass(frozen=True, kw_only=True)
class Rules(OptionGroup):
    """The handling of null, noise, ignored, unmatched and unlisted items."""

    nulls: NullRule = declare_option("error", "How to handle a null label.")
    unmatched: UnmatchedRule = declare_option(
        "error", "How to handle an id that is in only one dataset."
    )
    total_items: int | None = declare_option(
        None, "Add singletons for unlisted items, up to this total.", "N", bounds=(1, 2**63 - 1)
    )
    truth_noise: LabelOrLabels | None = declare_option(
        None, "Count each item with this true label as a singleton.", "LABEL", repeatable=True
    )
    pred_noise: LabelOrLabels | None = declare_option(
        None,
        "Count each item with this predicted label, such as DBSCAN's -1, as a singleton.",
        "LABEL",
        repeatable=True,
    )
    truth_ignore: LabelOrLabels | None = declare_option(
        None, "Drop the rows with this true label.", "LABEL", repeatable=True
    )
    pred_ignore: LabelOrLabels | None = declare_option(
        None, "Drop the rows with this predicted label.", "LABEL", repeatable=True
    )

    @property
    def may_flag_labels(self) -> bool:
        """Whether some items may be counted with a `LabelFlag` instead of a label."""
        values = self.truth_noise, self.pred_noise, self.total_items
        actions = {self.nulls, self.unmatched}
        return any(value is not None for value in values) or not actions <= {"error", "drop"}


SCHEDULER_OPTIONS = ("scheduler", "scheduler_file", "workers")
"""The mutually exclusive options that select the scheduler."""


@dataclass(frozen=True, kw_only=True)
class Resources(OptionGroup):
    """The scheduler that runs the job, and the name and the limits of the job."""

    scheduler: SchedulerOrClient | None = declare_option(
        None,
        "threads, sync, or a scheduler address. Default: the active Client, else threads.",
        "NAME|ADDRESS",
    )
    scheduler_file: Path | None = declare_option(
        None, "A file that contains the address of a Dask scheduler.", "FILE"
    )
    workers: int | None = declare_option(
        None,
        "Start this many local worker processes, which share the threads and the memory limit.",
        "N",
        bounds=(1, _MAX_THREADS),
    )
    threads: int | None = declare_option(
        None, "The number of threads. The default is one per core.", "N", bounds=(1, _MAX_THREADS)
    )
    memory_limit: int | str | None = declare_option(
        None, "The maximum memory to use, such as 4GB.", "SIZE"
    )
    scratch: Path | None = declare_option(None, "The directory for spill files.", "DIR")
    name: str | None = declare_option(
        None,
        "A name to record in the result, which labels it in a comparison.",
        "TEXT",
        section="Outputs",
    )
    checkpoint: Path | None = declare_option(
        None, "Keep finished tasks in this directory, and resume from it.", "DIR"
    )
    timeout: float = declare_option(
        60.0,
        "Seconds to wait for a scheduler or workers. In a submitted job, the default is half "
        "the walltime.",
        "SECONDS",
        bounds=(0.0, 1e9),
    )
    whole_process: bool = declare_option(
        False, "Include the memory that the process already uses in the limit.", has_flag=False
    )
    progress: ProgressCallback | None = declare_option(
        None, "Called from any thread with a stage name and its completed fraction.", has_flag=False
    )
    engine_config: object = None
    """An `EngineConfig` that overrides the tuning thresholds. For tests only."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise InputError(t"{OptionName('name')} must be a non-empty string, not {self.name!r}.")
        names = [OptionName(name) for name in SCHEDULER_OPTIONS if getattr(self, name) is not None]
        if len(names) > 1:
            raise InputError(t"{names[0]} and {names[1]} both select a scheduler. Pass only one.")


@dataclass(frozen=True, kw_only=True)
class OutputOptions(OptionGroup):
    """The outputs to produce in addition to the summary."""

    explain: int = declare_option(
        0,
        "List this many of the worst splits and merges. With --report, the default is 10.",
        "K",
        bounds=(0, MAX_EXPLAIN),
    )
    truth_sample: TruthSample | None = declare_option(
        None,
        "Estimate the scores: the truth labels only some whole clusters, which were drawn "
        "uniformly (clusters) or found by drawing items (items).",
        section=_INTERVAL_SECTION,
    )
    confidence: float | None = declare_option(
        None,
        "Add intervals at this confidence level. With a truth sample or a baseline, the default "
        "is 0.95.",
        "LEVEL",
        bounds=(0.0, 0.9999),
        section=_INTERVAL_SECTION,
    )
    baseline: str | None = declare_option(
        None,
        "Add the paired difference of each other candidate from this one.",
        "NAME",
        section=_INTERVAL_SECTION,
    )
    save_table: Path | None = declare_option(
        None, "Write the contingency table as Parquet to this empty directory.", "DIR"
    )
    save_clusters: Path | None = declare_option(
        None, "Write a row for each cluster as Parquet to this empty directory.", "DIR"
    )
    save_errors: Path | None = declare_option(
        None, "Write the items whose two clusters differ as Parquet to this empty directory.", "DIR"
    )
    keep: str | Sequence[str] | None = declare_option(
        None, "An input column to copy into the saved errors.", "COL", repeatable=True
    )

    @property
    def kept_columns(self) -> list[str]:
        names = [self.keep] if isinstance(self.keep, str | int) else self.keep
        return [] if names is None else list(map(str, names))


DATASET_OPTIONS = ("save_table", "save_clusters", "save_errors")
"""The options that write a Parquet dataset."""

OPTION_GROUPS: tuple[type[OptionGroup], ...] = (InputOptions, Rules, Resources, OutputOptions)

_KEYWORD_NAMES = {group: {option.name for option in fields(group)} for group in OPTION_GROUPS}

# The reason for each pair of mutually exclusive options.
_CONFLICTS = {
    **{
        (name, "weight"): "there is no estimator for weighted items"
        for name in ("truth_sample", "confidence", "baseline")
    },
    ("total_items", "weight"): "the unlisted items have no weights",
    **{
        (name, "truth_sample"): "the errors of unsampled clusters are unknown"
        for name in ("explain", "save_clusters", "save_errors")
    },
    ("by", "truth_sample"): "there is no estimator for slices",
    ("save_table", "truth_sample"): "the contingency table of a sample gives biased scores",
    ("total_items", "truth_sample"): "the prediction must list every item",
    ("truth_ignore", "truth_sample"): "the ignored items outside the sample are unknown. To mark "
    "an item as unsampled, make its truth label null",
}


@dataclass(frozen=True)
class Options:
    """The validated options of one job."""

    inputs: InputOptions
    rules: Rules
    resources: Resources
    outputs: OutputOptions

    def __post_init__(self) -> None:
        keep = OptionName("keep")
        if self.outputs.keep is not None:
            if not isinstance(self.outputs.keep, str | int | list | tuple):
                raise InputError(t"{keep} must be a column name, or a list of them.")
            if self.outputs.save_errors is None:
                raise InputError(
                    t"{keep} adds columns to {OptionName('save_errors')}. Set that too."
                )
            if self.inputs.data is None:
                raise InputError(
                    t"{keep} names columns, so it needs a table as {OptionName('data')}."
                )
        values = vars(self.inputs) | vars(self.rules) | vars(self.outputs)
        values["explain"] = values["explain"] or None
        for (name, other_name), reason in _CONFLICTS.items():
            if values[other_name] is not None and values[name] is not None:
                raise InputError(
                    t"{OptionName(name)} cannot be combined with {OptionName(other_name)}: "
                    t"{reason}."
                )

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, object]) -> Options:
        """Group `keywords`. An unknown name raises TypeError, an invalid value InputError."""
        names = {group: keywords.keys() & _KEYWORD_NAMES[group] for group in OPTION_GROUPS}
        if unknown := set(keywords).difference(*names.values()):
            raise TypeError(f"Unknown keyword {min(unknown)!r}.")

        def create_group[G: OptionGroup](group: type[G]) -> G:
            return group(**{name: keywords[name] for name in names[group]})

        return cls(*map(create_group, OPTION_GROUPS))  # type: ignore[arg-type]


def parse_size(size: int | str, option: OptionName | str = _MEMORY_LIMIT) -> int:
    """Return `size` in bytes, or raise an InputError that names `option`."""
    from dask.utils import parse_bytes

    try:
        return int(parse_bytes(size))
    except ValueError, TypeError, AttributeError, OverflowError:
        raise InputError(t"{option} must be a size such as '4GB', not {size!r}.") from None


def check_extension(path: Path, file_format: Literal["HTML", "JSON"]) -> None:
    """Reject a path whose extension implies another format. A path without one is accepted."""
    extensions = (".html", ".htm") if file_format == "HTML" else (".json",)
    extension = splitext(path)[1].lower()
    if extension[1:2].isalpha() and extension not in extensions:
        raise InputError(
            f"The file is written as {file_format}, so its extension must be {extensions[0]}, "
            f"not {extension}."
        )


def _validate_text_options(encoding: str | None, escape_char: str | None) -> None:
    if encoding is not None:
        try:
            "".encode(encoding)
        except LookupError, TypeError, ValueError:
            raise InputError(
                t"{OptionName('encoding')} must name a text encoding, such as latin-1, "
                t"not {encoding!r}."
            ) from None
    if escape_char is not None and not (
        isinstance(escape_char, str) and len(escape_char) == 1 and " " < escape_char <= "~"
    ):
        raise InputError(
            t"{OptionName('escape_char')} must be one printable ASCII character, "
            t"not {escape_char!r}."
        )
