"""The interface between readers and the engine: typed columns, and partitions of batches."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial
from itertools import batched, chain, islice
from time import perf_counter
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.errors import InputError
from dask_pairs.model.labels import LabelType

# Small enough for the CPU cache, and large enough to amortize the interpreter's overhead.
BATCH_ROWS = 1 << 18
# Batches of long strings have fewer rows, so that each column stays near this size.
BATCH_BYTES = 1 << 21
# Enough planning tasks for every worker, each long enough to amortize its scheduling.
_MAX_PLANNING_TASKS = 64
_MIN_LOCAL_FILES_PER_TASK = 32
# Planning a file in less time than this is bound by the GIL, rather than by I/O or decoding.
_GIL_BOUND_FILE_SECONDS = 400e-6
_SHORT_CALL_LOCK_TIMEOUT_SECONDS = 0.03

_short_call_lock = threading.Lock()


class FlaggedValues(NamedTuple):
    """Values with one `LabelFlag` per row, as in a saved table. A nonzero flag replaces a label."""

    values: np.ndarray | pa.Array
    flags: NDArray[np.uint8]


# One column of one batch:
# - a 1-D NumPy array of booleans, integers or floats (any width, stride or byte order),
#   or of Python objects for LabelType.MIXED;
# - an Arrow array (not chunked) of those, of nulls, of strings or bytes, or a dictionary of them;
# - an Arrow array of decimals, if they are not all 64-bit integers;
# - any of these in a FlaggedValues.
# In a text column, an integer represents its canonical decimal string.
# Readers do not validate nulls, NaN or fractional floats: the column encoder does.
type Values = np.ndarray | pa.Array | FlaggedValues


class TaskScheduler(Protocol):
    """Runs the planning tasks of readers on the job's threads or workers."""

    def map_items[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Call the picklable `function` on each item in parallel; return the results in order."""

    def compute_collections(self, *collections: object) -> tuple[Any, ...]:
        """Compute Dask `collections` in one graph, like `dask.compute`."""


class Partition(Protocol):
    """A row range. Its pickle is small, and every read yields the same batches."""

    @property
    def source_names(self) -> Sequence[str]:
        """Each column's path without credentials, or "" if it is in memory."""

    @property
    def row_count(self) -> int: ...

    @property
    def has_exact_row_count(self) -> bool:
        """Whether `row_count` is exact, and verified by `read_partitions`, or an estimate."""

    @property
    def dependencies(self) -> Sequence[object]:
        """Delayed objects whose values are the arguments of `read`. Empty for files."""

    def split(self, row_count: int) -> Sequence[Self]:
        """Return the same rows in order, in partitions of about `row_count` where possible."""

    def read(self, *dependency_values: Any) -> Iterator[Sequence[Values]]:
        """Yield batches with one entry for each column of the dataset."""


class ColumnRole(StrEnum):
    """The purpose of a column in a job."""

    ID = auto()
    TRUTH = auto()
    PRED = auto()
    BY = auto()
    COUNT = auto()
    SIMILARITY = auto()
    WEIGHT = auto()
    KEEP = auto()


# The roles of columns that are not labels, whose numbers readers pass on as they are written.
VALUE_ROLES = (ColumnRole.SIMILARITY, ColumnRole.WEIGHT, ColumnRole.KEEP)


@dataclass(frozen=True)
class ColumnInfo:
    """The metadata of one column of a dataset."""

    name: str
    label_type: LabelType
    is_from_text: bool = False
    """Whether it is parsed from text, where the number -1 may be written `-1` or `-1.0`."""
    has_flags: bool = False
    """Whether batches may contain `FlaggedValues`."""
    is_all_null: bool = False
    """Whether it has the null type in every file, so that `label_type` is only a default."""
    bounds: tuple[int, int] = (-(2**63), 2**64 - 1)
    """The minimum and maximum integer that the column's types can represent."""
    is_real: bool = False
    """Whether one of its types is a float."""
    digit_counts: tuple[int, int] = (20, 0)
    """The most digits that its exact numbers have before and after the decimal point."""
    role: ColumnRole | None = None
    """Set by `open_inputs` for every column."""


@dataclass(frozen=True)
class Dataset:
    """The requested columns of one input, as partitions in row order."""

    columns: tuple[ColumnInfo, ...]
    partitions: Sequence[Partition]
    name: str = ""
    """The input's paths without credentials, or its type, for messages and results."""
    file_count: int = 0
    reader_bytes: int = 0
    """The peak memory of one reader excluding its batches, such as pages and a footer."""

    @property
    def row_count(self) -> int:
        """The sum over `partitions`, which is an estimate unless all of theirs are exact."""
        return sum(partition.row_count for partition in self.partitions)


@dataclass(frozen=True)
class InputSpec:
    """One side's input: its data, the requested columns and its file format options."""

    data: object
    columns: tuple[str, ...]
    """The column names. A name may occur more than once."""
    roles: tuple[ColumnRole, ...]
    """The role of each of `columns`."""
    format: str | None = None
    """A key of `dispatch.FILE_FORMATS`, or None to detect the format of each file."""
    has_header: bool = True
    no_header_option: str = "no_header"
    """The option that an error suggests for setting `has_header` of this input alone."""
    delimiter: str | None = None
    encoding: str | None = None
    """The name of a Python codec, or None for UTF-8."""
    escape_char: str | None = None
    null_values: Sequence[str] | None = None
    """The strings that mean null in text. With None, ambiguous ones such as NA are rejected."""

    def __post_init__(self) -> None:
        if (values := self.null_values) is not None:
            values = [values] if isinstance(values, str) else values
            object.__setattr__(self, "null_values", tuple(map(str.strip, values)))


@dataclass(frozen=True)
class ReadOptions:
    """The engine's settings for all readers of a job."""

    split_text: bool = True
    """Whether a text file may be split at line ends and read in parallel."""
    batch_scale: float = 1.0
    """The size of a Parquet batch or a batch of list members, as a multiple of the default size."""
    max_reader_bytes: int = 2**63 - 1
    """The limit on `Dataset.reader_bytes`. A file that needs more is rejected before it is read."""
    memory_limit: int = 2**63 - 1
    """The limit from which `max_reader_bytes` is derived, for error messages."""
    sample_bytes: int = 1 << 16
    """The size of the blocks from which the layout and types of a text file are inferred."""
    csv_block_bytes: int = BATCH_BYTES
    line_block_bytes: int = 1 << 20
    """The size of the blocks in which JSON Lines and cluster files are parsed."""
    max_row_bytes: int = 1 << 24
    """The limit on one row of text, or on one member of a member list."""
    numbered_partition_bytes: int = 1 << 22
    """The minimum size of a partition of a cluster file whose clusters are numbered in order."""


def get_row_count(batch: Sequence[Values]) -> int:
    """Return the number of rows in `batch`."""
    return len(batch[0].values if isinstance(batch[0], FlaggedValues) else batch[0])


def read_partitions(
    partitions: Sequence[Partition], dependency_values: Iterable[object]
) -> Iterator[tuple[Sequence[Values], int, Sequence[str]]]:
    """Yield each non-empty batch of `partitions`, with its row count and source names.

    `dependency_values` has the values of all partitions' dependencies, in order.
    Raises InputError if a partition with an exact row count yields a different number of rows.
    """
    remaining_values = iter(dependency_values)
    for partition in partitions:
        total_row_count, source_names = 0, partition.source_names
        for batch in partition.read(*islice(remaining_values, len(partition.dependencies))):
            if row_count := get_row_count(batch):
                total_row_count += row_count
                yield batch, row_count, source_names
        if partition.has_exact_row_count and total_row_count != partition.row_count:
            raise InputError(
                f"{source_names[0] or 'The input'} should have {partition.row_count:,} rows in "
                f"this partition, but {total_row_count:,} were read. It is corrupt, or it changed "
                "during the job."
            )


def map_over_files[T, R](
    scheduler: TaskScheduler, function: Callable[[T], R], items: Sequence[T], is_remote: bool
) -> list[R]:
    """Call `function` on `items`, one per file, with several local files in each task."""
    min_batch_size = 1 if is_remote else _MIN_LOCAL_FILES_PER_TASK
    batch_size = max(min_batch_size, -(-len(items) // _MAX_PLANNING_TASKS))
    batches = list(batched(items, batch_size, strict=False))
    results = scheduler.map_items(partial(_map_batch, function), batches) if batches else []
    return list(chain.from_iterable(results))


def _map_batch[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call `function` on `items`, in one thread at a time while the calls are bound by the GIL."""
    results: list[R] = []
    if len(items) >= _MIN_LOCAL_FILES_PER_TASK:
        with serialize_short_calls():
            start_time = perf_counter()
            for item in items:
                results.append(function(item))
                if perf_counter() - start_time > _GIL_BOUND_FILE_SECONDS * (len(results) + 8):
                    break
    return [*results, *map(function, items[len(results) :])]


@contextmanager
def serialize_short_calls() -> Iterator[None]:
    """Serialize the threads' sequences of system calls on cached files.

    Threads would otherwise exchange the GIL at each call, which doubles the time. After the
    timeout a thread proceeds without the lock, so that slow storage is still read in parallel.
    """
    is_acquired = _short_call_lock.acquire(timeout=_SHORT_CALL_LOCK_TIMEOUT_SECONDS)
    try:
        yield
    finally:
        if is_acquired:
            _short_call_lock.release()
