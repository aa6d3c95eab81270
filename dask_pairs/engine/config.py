"""Every tuning threshold of the engine. None of them changes a count."""

from dataclasses import dataclass
from enum import IntEnum

MB = 1_000_000


class Strategy(IntEnum):
    """How counted cells reach the summary, in ascending order of cost and generality."""

    KEYED_TREE = 0
    """Count tables are merged by key, and summarized as they are."""
    RECORD_TREE = 1
    """Records are merged in memory, and summarized by the process that receives them."""
    SHUFFLE = 2
    """Records are shuffled, and each shard is summarized on the worker that Dask selects."""


@dataclass(frozen=True)
class EngineConfig:
    """Thresholds for planning and execution. Tests pass small ones to shard small inputs."""

    default_memory_fraction: float = 0.6
    """The default `memory_limit`, as a fraction of the available memory."""
    reserved_bytes: int = 200 * MB
    """Memory for compiling kernels, and for libraries that a job imports late."""
    worker_reserved_bytes: int = 200 * MB
    """Further memory for the interpreter and the buffers of a Dask worker."""
    default_worker_thread_bytes: int = 2000 * MB
    """The memory assumed for each thread of a worker that has no limit."""
    batch_bytes_per_thread: int = 56 * MB
    """Memory for the reader and the batches of one thread."""
    min_shard_limit: int = 2 * MB
    preferred_shard_limit: int = 40 * MB
    """A larger shard limit is no faster, and leaves memory for fewer threads."""
    max_shard_limit: int = 2000 * MB
    """Kernels index the words of a shard with 32 bits."""
    max_table_bytes: int = 80 * MB
    """The largest contingency table that a result keeps, in bytes of records."""
    max_aggregator_bytes: int = 1 << 29
    """Bounds the time to merge and summarize a count table, which one thread does."""
    max_merged_cell_count: int = 1 << 18
    """Beyond `merge_fan_in` tasks, a larger sparse table is shuffled, which all threads share."""
    shuffle_memory_bytes: int | None = None
    """Overrides the memory for shuffle blocks, which is otherwise derived from the limit."""

    min_task_bytes: int = 8 * MB
    """With fewer bytes of records, a task costs more to schedule than it saves."""
    max_task_bytes: int = 2000 * MB
    """Bounds the work that a lost worker costs, and leaves tasks for workers that join late."""
    checkpoint_task_count: int = 64
    """The task count of a checkpointed stage, within the two bounds above."""
    reduce_tasks_per_thread: int = 4
    merge_fan_in: int = 4

    cached_shard_bytes: int = MB
    """A shard of this size is processed within the cache, without further partitioning."""
    max_cached_shard_count: int = 1024
    """A larger fan-out slows partitioning, so only the shard limit raises it further."""
    max_shard_count: int = 1 << 16
    shard_fill_fraction: float = 0.8
    """The target shard size relative to the limit, as size estimates and hashes are not exact."""
    shards_per_task: int = 8
    """Several shards for each task balance the tasks."""
    segment_bytes: int = 32_000
    """The target size of one shard's part of a block, which amortizes a read."""
    read_bytes: int = 8 * MB
    """Adjacent shards are read together up to this size, which amortizes a request to a worker."""
    max_repartition_rounds: int = 16
    max_recovery_count: int = 20
    """The number of times that a job recomputes lost or corrupt shuffle blocks before it fails."""

    max_window_size: int = 1 << 40
    """The maximum node count of a union-find task, subject to the memory limit."""

    id_sample_count: int = 8
    """The number of partitions that a join samples to choose the encoding of a composite id."""
    id_sample_row_count: int = 1024

    poll_seconds: float = 1.0
    """The interval between checks that the workers are alive and have disk space."""
    read_peer_files: bool = True
    """Whether a worker opens other workers' files where it can, rather than fetching them."""
    forced_strategy: Strategy = Strategy.KEYED_TREE
    """Excludes the strategies before this one."""
