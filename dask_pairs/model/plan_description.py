"""The description of an execution plan, as `--dry-run` prints it."""

from collections.abc import Sequence
from typing import NamedTuple


class StageDescription(NamedTuple):
    """The cost of a stage if no two rows are equal. Only `scratch_bytes` allows for skew."""

    name: str
    task_count: int
    scratch_bytes: int


class PlanDescription(NamedTuple):
    row_count: int
    has_exact_row_count: bool
    file_count: int
    scheduler: str
    thread_count: int
    memory_limit_bytes: int
    """The limit of this process, or of each worker."""
    max_shard_bytes: int
    shuffle_memory_bytes: int
    stages: Sequence[StageDescription]

    @property
    def task_count(self) -> int:
        return sum(stage.task_count for stage in self.stages)

    @property
    def scratch_bytes(self) -> int:
        return sum(stage.scratch_bytes for stage in self.stages)
