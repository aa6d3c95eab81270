"""The specification and state of a job, and the interface of its stages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dask_pairs.counting.rules import FlagPairCounts
from dask_pairs.engine.counted_tables import CountedTables
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import TaskContext, TaskInput
from dask_pairs.model.curve_data import CurveColumns
from dask_pairs.model.intervals import IntervalData, SampleDesign
from dask_pairs.model.labels import Label, LabelFlag, LabelType
from dask_pairs.model.options import Rules
from dask_pairs.records.column import Column
from dask_pairs.records.word_format import Words
from dask_pairs.sources.base import ColumnRole
from dask_pairs.summarizing.accumulator import ResultFields, TableAccumulator, TableSpec

if TYPE_CHECKING:
    import pyarrow as pa

    from dask_pairs.storage.staged_dataset import DatasetWriter, StagedPart

# A role, and the index among the columns of the job that have it.
type ColumnKey = tuple[ColumnRole, int]


@dataclass(frozen=True)
class ColumnSpec:
    """The read specification of one column."""

    key: ColumnKey
    name: str
    label_type: LabelType
    rule_labels: Mapping[LabelFlag, Sequence[Label]]
    label_bytes: int
    """The estimated encoded size of a label. An error affects run time, not peak memory."""
    is_real: bool = False
    """Whether it has real numbers rather than labels. See `records.real_values`."""
    decimal_type: pa.DataType | None = None
    """For a kept column of decimals, which are encoded as text, the type to save."""


class Batch(NamedTuple):
    """A batch of encoded rows."""

    columns: Mapping[ColumnKey, Column]
    weights: NDArray[np.int64] | None
    """The item count of each row, unless all are 1."""
    item_count: int
    row_count: int
    """The rows that were read, before runs of equal rows were collapsed."""
    locate_column: Callable[[ColumnSpec, NDArray[np.bool_]], str]
    """Names a column, and the file of the first row that a mask selects, for an error."""


class InputSplit(Protocol):
    """The rows that one task counts."""

    @property
    def row_count(self) -> int:
        """The estimated number of rows."""

    def iter_batches(self, context: TaskContext) -> Iterator[Batch]: ...


class TableKey(NamedTuple):
    is_sliced: bool
    candidate_index: int


@dataclass(frozen=True)
class JobSpec:
    truth: ColumnSpec
    preds: Sequence[ColumnSpec]
    by: ColumnSpec | None
    rules: Rules
    estimated_row_count: int
    rereads_splits: bool = False
    """Whether a stage reads the splits again after they are counted."""
    truths: Sequence[ColumnSpec] = field(default=(), kw_only=True)
    """In an all-against-all job, the column that replaces `truth` for each of `preds`."""
    sample_design: SampleDesign | None = field(default=None, kw_only=True)
    """Set if the job computes intervals."""

    @property
    def has_truth_sample(self) -> bool:
        return self.sample_design not in (None, "full")

    @cached_property
    def column_pairs(self) -> list[tuple[ColumnSpec, ColumnSpec]]:
        """The truth and the prediction of each candidate."""
        return list(zip(self.truths or [self.truth] * len(self.preds), self.preds, strict=True))

    @cached_property
    def table_indexes(self) -> dict[TableKey, int]:
        """The index in `tables` of each complete table, and then of each sliced table."""
        keys = product([False, True] if self.by else [False], range(len(self.preds)))
        return {TableKey(*key): index for index, key in enumerate(keys)}

    @cached_property
    def tables(self) -> list[TableSpec]:
        tables = []
        for is_sliced, candidate_index in self.table_indexes:
            truth, pred = self.column_pairs[candidate_index]
            slice_type = self.by.label_type if self.by and is_sliced else None
            tables.append(TableSpec(truth.label_type, pred.label_type, slice_type))
        return tables

    def get_sliced_table_index(self, candidate_index: int) -> int:
        return self.table_indexes[TableKey(is_sliced=True, candidate_index=candidate_index)]

    @property
    def record_bytes_per_row(self) -> int:
        """The estimated size of the records of a row, in all tables."""
        unsliced_bytes = sum(
            truth.label_bytes + pred.label_bytes for truth, pred in self.column_pairs
        )
        return (
            2 * unsliced_bytes + len(self.preds) * self.by.label_bytes
            if self.by
            else unsliced_bytes
        )

    @property
    def estimated_record_bytes(self) -> int:
        """The size of the records of all tables, if no two rows are equal."""
        return self.estimated_row_count * self.record_bytes_per_row

    @property
    def max_shuffle_bytes(self) -> int:
        """`estimated_record_bytes` plus a weight per record: an upper bound for either pass."""
        return self.estimated_record_bytes + 8 * self.estimated_row_count * len(self.tables)


@dataclass
class InputStatistics:
    """Totals over the rows that were counted."""

    flag_pair_counts: list[FlagPairCounts]
    """For each candidate."""
    row_count: int = 0
    item_count: int = 0
    slice_labels: set[Label] = field(default_factory=set)
    split_row_counts: list[int] = field(default_factory=list)
    """The exact row count of each split, in order."""

    def count_unlisted_items(self, rules: Rules) -> int:
        return 0 if rules.total_items is None else int(rules.total_items) - self.item_count


@dataclass
class JobState:
    """The outputs of the completed stages of one attempt."""

    job: JobSpec
    executor: Executor
    splits: Sequence[TaskInput[InputSplit]] = ()
    on_splits_counted: Callable[[InputStatistics], None] = lambda statistics: None
    """Lets the stage that made the splits check the totals, and release its files."""
    joined_row_count: int | None = None
    """The rows that a join read from both datasets."""
    statistics: InputStatistics = field(init=False)
    tables: CountedTables = field(init=False)
    accumulators: Sequence[TableAccumulator] = ()
    """For each table."""
    cells: Sequence[Iterable[Words]] | None = None
    """The records of each candidate's table, if they fit in memory."""
    intervals: Sequence[IntervalData] = ()
    """For each candidate, if the job computes intervals."""
    saved_parts: dict[DatasetWriter, Sequence[StagedPart]] = field(default_factory=dict)
    run_states: list[JobState] = field(default_factory=list)
    """The state of each run, if runs in separate datasets were joined one after another."""
    curve: tuple[CurveColumns, int] = field(init=False)
    """The rows of a sweep, and the number of pairs that the truth joins."""

    @cached_property
    def result_fields(self) -> list[dict[Label, ResultFields]]:
        """For each table and slice, once all stages have run."""
        return [accumulator.to_result_fields() for accumulator in self.accumulators]

    @property
    def spilled_bytes(self) -> int:
        return sum(executor.spilled_bytes for executor in {self.executor, self.tables.executor})


class StepEstimate(NamedTuple):
    """One reduction of a stage, if no two rows are equal and no shard needs repartitioning."""

    name: str
    map_task_count: int
    scratch_bytes: int = 0


class Stage(ABC):
    """One step of an execution plan."""

    @abstractmethod
    def run(self, state: JobState) -> None:
        """Run the tasks of this stage, and record their outcome in `state`."""

    @abstractmethod
    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        """Predict the cost of `run` without reading any rows."""
