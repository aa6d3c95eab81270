"""Divides a memory limit between the result table, the shuffle and the threads.

In a `MemoryBudget`, only `thread_count` and `task_bytes` depend on the requested thread count.
"""

from dataclasses import dataclass
from math import ceil, isqrt

from dask_pairs.engine.config import MB, EngineConfig
from dask_pairs.errors import LimitError, OptionName

# In multiples of the shard limit: the peak of one task, the result table and the minimum shuffle
# memory.
_TASK_FACTOR, _TABLE_FACTOR, _SHUFFLE_FACTOR = 7, 2, 4
_AGGREGATOR_FACTOR = 1.7
# A task also holds the copies that sorting makes, and tables that wait for a merge.
_TASK_TO_TABLE_RATIO = 8
_MIN_SEGMENT_BYTES, _BYTES_PER_RECORD = 40_000, 16
# Up to this many threads take precedence over further shuffle memory.
_PREFERRED_THREAD_COUNT = 16


@dataclass(frozen=True)
class MemoryBudget:
    """The memory of one process: this one, or each worker."""

    max_shard_bytes: int
    """The maximum bytes of records that a task processes at once."""
    shuffle_bytes: int
    """Shuffle blocks stay in memory up to this size, and are written to disk beyond it."""
    thread_count: int
    task_bytes: int = 0
    """The memory of each thread, if count tables may use that of threads which do not run."""

    @property
    def max_combined_bytes(self) -> int:
        """The size up to which a task combines equal records rather than shuffling them."""
        return _TABLE_FACTOR * self.max_shard_bytes

    @property
    def max_aggregator_bytes(self) -> int:
        """The size of the count tables of a task."""
        return max(
            int(_AGGREGATOR_FACTOR * self.max_shard_bytes), self.task_bytes // _TASK_TO_TABLE_RATIO
        )


@dataclass(frozen=True)
class MemoryLimit:
    """A process may use `limit_bytes`, of which `resident_bytes` are in use already."""

    limit_bytes: int
    resident_bytes: int
    config: EngineConfig

    @property
    def headroom_bytes(self) -> int:
        """By how much the limit exceeds what one thread needs. Negative if it is too small."""
        config = self.config
        record_bytes = (_TASK_FACTOR + _TABLE_FACTOR + _SHUFFLE_FACTOR - 1) * config.min_shard_limit
        required_bytes = config.reserved_bytes + config.batch_bytes_per_thread + record_bytes
        return self.limit_bytes - self.resident_bytes - required_bytes

    def get_task_pool_bytes(self, budget: MemoryBudget) -> int:
        """Return the memory of all threads together, which a task that runs alone may use."""
        free_bytes = self.limit_bytes - self.resident_bytes - self.config.reserved_bytes
        return free_bytes - budget.shuffle_bytes

    def compute_budget(
        self, thread_count: int, table_count: int = 1, reader_bytes: int = 0, row_count: int = 0
    ) -> MemoryBudget:
        """Divide the limit between at most `thread_count` threads, for `table_count` tables.

        `reader_bytes` is what each thread's reader holds beyond its batches, and a large
        `row_count` gets larger shards. Raises LimitError, naming the minimum, if the limit is too
        small for one thread.
        """
        config = self.config
        if self.headroom_bytes < 0:
            # The resident size varies slightly between runs.
            steps = ceil((self.limit_bytes - self.headroom_bytes) / (20 * MB)) + bool(
                self.resident_bytes
            )
            raise LimitError(
                t"A memory limit of {self.limit_bytes / MB:,.0f} MB is too small. The minimum is "
                t"{20 * steps} MB: set {OptionName('memory_limit')} to that or more."
            )
        free_bytes = self.limit_bytes - self.resident_bytes - config.reserved_bytes
        read_bytes = config.batch_bytes_per_thread + reader_bytes
        two_thread_factor = 2 * _TASK_FACTOR + _TABLE_FACTOR + _SHUFFLE_FACTOR
        preferred_limit = max(
            config.preferred_shard_limit,
            min(config.preferred_shard_limit * table_count, free_bytes // 64),
            free_bytes // 2048,
            # Each shard reads a segment of each block, and both counts fall as the limit rises.
            isqrt(_MIN_SEGMENT_BYTES * _BYTES_PER_RECORD * row_count * table_count),
        )
        shard_limit = min(preferred_limit, (free_bytes - 2 * read_bytes) // two_thread_factor)
        shard_limit = min(config.max_shard_limit, max(config.min_shard_limit, shard_limit))
        bytes_per_thread = read_bytes + _TASK_FACTOR * shard_limit
        free_bytes -= _TABLE_FACTOR * shard_limit
        thread_pool_bytes = min(
            max(bytes_per_thread, free_bytes - _SHUFFLE_FACTOR * shard_limit),
            max(free_bytes // 2, _PREFERRED_THREAD_COUNT * bytes_per_thread),
        )
        max_thread_count = thread_pool_bytes // bytes_per_thread
        shuffle_bytes = config.shuffle_memory_bytes
        if shuffle_bytes is None:
            shuffle_bytes = free_bytes - max_thread_count * bytes_per_thread
        return MemoryBudget(shard_limit, shuffle_bytes, min(thread_count, max_thread_count))
