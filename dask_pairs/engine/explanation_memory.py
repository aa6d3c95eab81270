"""Fits the clusters that `explain` lists, as Python objects and as JSON, in the memory limit."""

from collections.abc import Sequence
from math import ceil

from dask_pairs.deploy.system_memory import release_free_memory
from dask_pairs.engine.config import MB
from dask_pairs.engine.memory import MemoryLimit
from dask_pairs.errors import LimitError, OptionName
from dask_pairs.summarizing.accumulator import TableAccumulator

# An entry is a cluster or an overlap. Its label is copied to a string and to the JSON text.
_BYTES_PER_ENTRY, _LABEL_COPY_COUNT = 520, 4
# Releasing memory slows the next job in this process, so small explanations skip it.
_MIN_RELEASE_BYTES = 50 * MB


def reserve_explanation_memory(
    accumulators: Sequence[TableAccumulator], memory_limit: MemoryLimit
) -> None:
    """Free memory for the explanations of `accumulators`. Raises LimitError if they cannot fit."""
    labels = [
        top_k.get_labels()[1]
        for accumulator in accumulators
        for side in accumulator.sides
        for top_k in (side.top_clusters, side.overlaps)
        if top_k
    ]
    byte_count = sum(
        _BYTES_PER_ENTRY * len(array) + _LABEL_COPY_COUNT * array.words.nbytes for array in labels
    )
    min_limit = byte_count + memory_limit.resident_bytes + memory_limit.config.reserved_bytes
    if min_limit > memory_limit.limit_bytes:
        raise LimitError(
            t"{OptionName('explain')} lists {sum(map(len, labels)):,} clusters and overlaps, which "
            t"exceed the memory limit. Lower it, or set {OptionName('memory_limit')} to "
            t"{20 * (ceil(min_limit / (20 * MB)) + 1)} MB or more."
        )
    if byte_count > _MIN_RELEASE_BYTES:
        release_free_memory()
